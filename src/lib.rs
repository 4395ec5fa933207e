//! Apache Flink's SQL on timely and differential dataflow.

mod api;
mod catalog;
mod connectors;
mod dataflow;
mod error;
mod expr;
mod formats;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod plan;
mod runtime;
mod sql;
mod types;

pub use api::*;
pub use connectors::ChangeKind;
pub use error::{Error, ErrorKind, Result};
