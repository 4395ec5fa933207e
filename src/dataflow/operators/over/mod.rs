//! OVER windows: on a stream in the order of time, and on a table that changes.

mod frames;
mod indexed;
mod reach;
mod shift;
mod stream;
mod table;

pub(in crate::dataflow) use stream::StreamingOver;
pub(in crate::dataflow) use table::TableOver;
