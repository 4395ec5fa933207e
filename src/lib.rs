//! Apache Flink's SQL on timely and differential dataflow.

// Until the layers are joined, each has items that nothing calls.
#![allow(dead_code, unused_imports)]

mod catalog;
mod connectors;
mod error;
mod expr;
mod formats;
mod plan;
mod sql;
mod types;

pub use error::{Error, ErrorKind, Result};
