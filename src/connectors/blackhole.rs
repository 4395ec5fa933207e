//! The connector `blackhole`, which discards what it is given.

use std::sync::Arc;

use super::{Connector, Sink, SinkContext, TableSpec, Writer};
use crate::error::Result;
use crate::formats::Options;

struct Blackhole;

pub(super) fn configure(_: &TableSpec, _: &mut Options) -> Result<Box<dyn Connector>> {
    Ok(Box::new(Blackhole))
}

impl Connector for Blackhole {
    fn sink(self: Box<Self>, _: &TableSpec, _: bool) -> Result<Option<Arc<dyn Sink>>> {
        Ok(Some(Arc::new(*self)))
    }
}

impl Sink for Blackhole {
    fn wants_rows(&self) -> bool {
        false
    }

    fn accepts_updates(&self) -> bool {
        true
    }

    fn open(&self, _: &SinkContext) -> Result<Vec<Box<dyn Writer>>> {
        Ok(Vec::new())
    }
}
