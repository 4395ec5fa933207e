//! The public library. All that is public stays compatible, so there is little of it.

mod changes;
mod job;
mod session;

pub use changes::{Change, Changes};
pub use job::{Event, Job, Status, Stopper};
pub use session::{Outcome, Session, Statement};
