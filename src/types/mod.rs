//! SQL types, their values one at a time and a column at a time, their text forms, and casts.

mod data_type;

pub(crate) use data_type::{DataType, Field, UNLIMITED};
