//! Tests through the `plimsoll` binary. They are one crate, since each crate takes seconds to link.

mod calls;
mod changelogs;
mod changing;
mod charsets;
mod conformance;
#[cfg(all(unix, feature = "mysql", feature = "postgres", feature = "sqlite"))]
mod databases;
#[cfg(target_os = "linux")]
mod delivery;
mod dependencies;
mod engine;
mod examples;
mod faults;
mod files;
mod flink_faults;
mod flink_lists;
mod formats;
mod functions;
mod harness;
mod iceberg;
mod inserts;
mod joins;
#[cfg(feature = "kafka")]
mod kafka;
mod large_state;
mod library;
mod made_up;
mod manual;
mod patterns;
mod pipelines;
mod planning;
mod plans;
mod publishing;
mod recovery;
mod references;
mod rejects;
mod relational;
mod set_aside;
mod settings;
#[cfg(unix)]
mod shell;
mod shortcuts;
mod silence;
mod sinks;
mod slt;
mod statements;
mod stopping;
mod streaming;
mod time;
mod variant;
#[cfg(unix)]
mod watching;
mod writers;
