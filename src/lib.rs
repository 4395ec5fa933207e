//! Apache Flink's SQL on timely and differential dataflow.
//!
//! A [`Session`] runs [`Statement`]s. A query becomes a [`Job`], whose [`Event`]s are the changes to
//! its result.
//!
//! ```
//! use plimsoll::{Event, Outcome, Session, Statement};
//!
//! let sql = "SELECT name, SUM(score)
//!            FROM (VALUES ('alice', 10), ('bob', 20), ('alice', 30)) AS scores (name, score)
//!            GROUP BY name";
//! let mut session = Session::new();
//! let mut changelog = String::new();
//! for statement in Statement::parse_all("example", sql)? {
//!     let Outcome::Job(mut job) = session.execute(&statement)? else { continue };
//!     loop {
//!         match job.next_event(None)? {
//!             Event::Changes(changes) => changes.iter().for_each(|it| it.write_text(&mut changelog)),
//!             Event::Finished => break,
//!             _ => {}
//!         }
//!     }
//! }
//! assert_eq!(changelog, "+I[alice, 40]+I[bob, 20]");
//! # Ok::<(), plimsoll::Error>(())
//! ```

// The layers, in the order of a query's way, are: types, sql, expr, formats, connectors, catalog,
// plan, dataflow, runtime, api. `docs/architecture.md` follows a query through them.

#![deny(missing_docs)]

mod api;
mod catalog;
mod connectors;
mod dataflow;
mod error;
mod expr;
mod formats;
#[cfg(feature = "internals")]
#[doc(hidden)]
#[allow(missing_docs)]
pub mod internals;
mod plan;
mod runtime;
mod sql;
mod types;

pub use api::*;
pub use connectors::ChangeKind;
pub use error::{Error, ErrorKind, Result};
