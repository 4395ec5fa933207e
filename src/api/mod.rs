//! The public library. All that is public stays compatible, so there is little of it.

mod changes;
mod embedding;
mod expr;
mod functions;
mod job;
mod operator;
mod session;
mod table;
mod tables;

pub use changes::{Change, Changes, Row, escape_formula};
pub use embedding::{Embedding, Health};
pub use expr::{Expr, call, col, lit};
pub use functions::{Aggregate, Function};
pub use job::{Event, Job, Status, Stopper};
pub use operator::{Context, Operator};
pub use session::{Outcome, Session, Statement};
pub use table::{Table, Window};
pub use tables::{Input, Sink, Source};
