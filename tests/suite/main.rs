//! Tests through the `plimsoll` binary. They are one crate, since each crate takes seconds to link.

mod calls;
mod conformance;
mod faults;
mod files;
mod formats;
mod harness;
mod slt;
mod stopping;
mod streaming;
