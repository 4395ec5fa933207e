//! Apache Flink's SQL on timely and differential dataflow.
//!
//! # A tour
//!
//! A [`Session`] holds tables and settings. A query on it is a [`Job`]: an iterator of [`Change`]s to
//! the query's result, or with [`final_table`](Job::final_table) the [`Row`]s that they add up to.
//!
//! ```
//! let mut session = plimsoll::Session::new();
//! session.create_table("scores", "name STRING, score INT", [("alice", 10), ("bob", 20), ("alice", 30)])?;
//!
//! for change in session.query("SELECT name FROM scores WHERE score > 10")? {
//!     println!("{}", change?); // +I[bob], +I[alice]
//! }
//!
//! let mut totals = session.query("SELECT name, SUM(score) FROM scores GROUP BY name ORDER BY name")?;
//! let first: (String, i32) = totals.final_table()?[0].to()?;
//! assert_eq!(first, ("alice".to_owned(), 40));
//! # Ok::<(), plimsoll::Error>(())
//! ```
//!
//! [`Session::run`] takes any script, so `CREATE TABLE` gives you files and Kafka topics. A [`Table`]
//! builds the same queries from method calls. An [`Error`] has a kind and a place in the SQL. The
//! library never prints: [`Job::take_warnings`] has what there is to know.
//!
//! ## Step by step
//!
//! An [`Input`] feeds a table, and [`Job::step`] returns once all that follows from the input so far is
//! out. With [`Session::set_clock`], processing time is yours too. So an experiment needs no sleeps, and
//! is the same on every run.
//!
//! ```
//! let mut session = plimsoll::Session::new();
//! let mut clicks = session.create_input("clicks", "page STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS SOURCE_WATERMARK()")?;
//! let mut job = session.query(
//!     "SELECT page, COUNT(*) FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '10' SECOND)
//!      GROUP BY page, window_start, window_end",
//! )?;
//!
//! clicks.insert(("home", 1_000))?;
//! clicks.insert(("home", 4_000))?;
//! assert!(job.step()?.is_empty()); // the window is still open
//!
//! clicks.advance_watermark(10_000)?;
//! assert_eq!(job.step()?[0].to_string(), "+I[home, 2]");
//! # Ok::<(), plimsoll::Error>(())
//! ```
//!
//! ## Tables that last
//!
//! An [`Engine`] keeps a catalog, materialized tables and jobs in a folder, for any number of sessions. `plimsoll serve` is
//! one behind its protocols.
//!
//! ## Your own code in a query
//!
//! | To write | See | In `examples/` |
//! | --- | --- | --- |
//! | A scalar or table function | [`Function`] | |
//! | One on Arrow batches | [`Function::scalar_on_batches`], [`BatchAggregate`] | |
//! | One that waits, with calls that overlap | [`Function::asynchronous`], [`Function::on_threads`] | |
//! | An aggregate | [`Aggregate`] | `aggregate_in_window` |
//! | A stateful operator, called from SQL | [`Operator`] | `own_top_n` |
//! | A source or a sink | [`Source`], [`Sink`] | |
//! | A source that resumes from checkpoints | [`Source::is_resumable`] | |
//! | A rule that rewrites plans | [`Session::add_rule`], [`Plan`] | |
//! | Timely and differential operators before and after SQL | [`Embedding`] | `between_operators` |
//! | SQL on an arrangement, or an arrangement of its result | [`Embedding::add_arrangement`], [`Embedding::arrange`] | |
//!
//! [`Job::metrics`] and `EXPLAIN ANALYZE` tell the rows, time and state of each operator. `examples/watermark_delay.rs` is a whole
//! experiment. [`Job::into_stream`] is for asynchronous programs.
//!
//! ## Rust types
//!
//! Rows are any serde types. A struct or a map has the columns by name, and a tuple in order. For a row
//! of one column, the bare value will do. Arrow batches go in by [`Session::create_arrow_table`] and [`Input::insert_arrow`], and
//! come out by [`Job::final_arrow`] and [`Changes::to_arrow`].
//!
//! | SQL | Rust |
//! | --- | --- |
//! | NULL | `Option` |
//! | Integers, `FLOAT`, `DOUBLE`, `BOOLEAN`, `STRING` | Any integer that holds the value, `f32`, `f64`, `bool`, `String` or an enum without data |
//! | `DECIMAL` | `String` or `f64` |
//! | `TIMESTAMP`, `TIMESTAMP_LTZ` | `i64` of milliseconds since 1970, or a text in ISO 8601, as jiff's and chrono's types have it |
//! | `DATE`, `TIME`, intervals | Days since 1970, milliseconds, or months; or a text for the first two |
//! | `BYTES`, `ARRAY`, `MAP`, `ROW` | `Vec<u8>`, `Vec`, any map, a struct or a tuple |
//!
//! ## Features
//!
//! `cli`, `kafka`, `parquet`, `avro`, `protobuf`, `postgres`, `mysql`, `sqlite`, `s3` and `iceberg` are on by default.
//! With `default-features = false`,
//! the crate builds without Kafka's and the TLS libraries.
//!
//! Cargo gives a whole build the features that any crate in it asks for. With `kafka` or `avro`, your own
//! use of the crate `openssl` gets an OpenSSL built from source, unless `OPENSSL_NO_VENDOR=1` is set for
//! the build. With `parquet`, your own use of that crate checks the checksums of pages too.

// The layers, in the order of a query's way, are: types, sql, expr, storage, formats, connectors, catalog,
// plan, dataflow, runtime, api. `docs/architecture.md` follows a query through them.

#![deny(missing_docs)]

mod api;
mod catalog;
mod connectors;
mod dataflow;
mod error;
mod expr;
mod formats;
#[cfg(test)]
mod fuzz;
#[cfg(feature = "internals")]
#[doc(hidden)]
#[allow(missing_docs)]
pub mod internals;
mod plan;
mod runtime;
mod sql;
mod storage;
mod sync;
mod types;

pub use api::*;
pub use connectors::{ChangeKind, set_interruption_check};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use runtime::{
    EventTime, Metrics, OperatorOverview, Overview, PartitionOverview, Phase, Position, Sample,
    SavedJob, SavedOperator, SavedPartition, SavedTable, StateFolder, TableOverview, Wait,
};
pub use {arrow_array, arrow_schema, differential_dataflow, timely};
