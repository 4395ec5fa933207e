//! Functions that read and write JSON text.

pub(super) mod building;
mod node;
mod path;
pub(super) mod querying;
mod write;

pub(crate) use building::is_json_text;
pub(crate) use write::write_json;
