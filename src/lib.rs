//! Apache Flink's SQL on timely and differential dataflow.

// Until the layers are joined, each has items that nothing calls.
#![allow(dead_code, unused_imports)]

mod api;
mod catalog;
mod connectors;
mod dataflow;
mod error;
mod expr;
mod formats;
mod plan;
mod runtime;
mod sql;
mod types;

pub use api::*;
pub use connectors::ChangeKind;
pub use error::{Error, ErrorKind, Result};
