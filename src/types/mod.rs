//! SQL types, their values one at a time and a column at a time, their text forms, and casts.

pub(crate) mod arrow;
mod batch;
mod blob;
pub(crate) mod bridge;
mod builder;
pub(crate) mod calendar;
pub(crate) mod cast;
mod charset;
mod column;
mod counts;
mod data_type;
pub(crate) mod decimal;
pub(crate) mod duration;
pub(crate) mod import;
mod order;
mod packed;
pub(crate) mod parse;
mod shape;
mod store;
pub(crate) mod text;
mod value;
mod zone;

pub(crate) use batch::{Batch, Marks, NO_WATERMARK, Origin};
pub(crate) use blob::Blob;
pub(crate) use builder::{ColumnBuilder, SharedText, TextBuilder, is_inline};
pub(crate) use charset::Charset;
pub(crate) use column::{Column, Data};
pub(crate) use counts::add_count;
pub(crate) use data_type::{DataType, Field, Meeting, NotNullElements, UNLIMITED};
pub(crate) use order::SortKey;
pub(crate) use packed::{Row, Rows};
pub(crate) use shape::shape_of;
pub(crate) use store::RowStore;
pub(crate) use value::Value;
pub(crate) use zone::Zone;
