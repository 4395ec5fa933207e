//! The public library. All that is public stays compatible, so there is little of it.

mod aggregate;
mod changes;
mod declare;
mod embedding;
mod engine;
mod expr;
mod final_table;
mod functions;
mod input;
mod inspecting;
mod job;
mod monitor;
mod operator;
mod resuming;
mod schema;
mod session;
mod sink;
mod source;
mod statement;
mod table;

pub use aggregate::Aggregate;
pub use changes::{Change, Changes, Row, escape_formula};
pub use embedding::{Embedding, Health};
pub use engine::{ClientRights, Engine, JobStatus, NamedJob};
pub use expr::{Expr, call, col, count_all, lit};
pub use functions::Function;
pub use input::Input;
pub use job::{Event, Job, Status, Stopper};
pub use monitor::Monitor;
pub use operator::{Context, Operator};
pub use schema::{Cell, Column, Parameter, Signature, SqlType, TableInfo, TableKind};
pub use session::{Outcome, Session};
pub use sink::Sink;
pub use source::Source;
pub use statement::Statement;
pub use table::{Table, Window};
