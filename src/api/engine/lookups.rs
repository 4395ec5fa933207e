//! Answers a client's lookups in stored tables without binding the same table and columns again and again.

use std::collections::HashMap;
use std::sync::Arc;

use crate::api::changes::Shape;
use crate::api::{Event, Job, Session};
use crate::connectors::StoredTable;
use crate::error::Result;
use crate::plan::bind::Selection;
use crate::plan::stored_inputs;
use crate::runtime::selected_rows;
use crate::sql::ast;

/// With more forms than this, the session starts anew.
const MOST_FORMS: usize = 64;

/// By the text before the condition. None for one that is no lookup. They hold only until the catalog or a setting changes.
#[derive(Default)]
pub(in crate::api) struct Lookups(HashMap<String, Option<Lookup>>);

struct Lookup {
    selection: Selection,
    tables: Vec<Arc<StoredTable>>,
    shape: Arc<Shape>,
}

impl Lookups {
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl Session {
    /// For a query in batch mode. None if it needs the general way, which then also has the word on any fault in it.
    pub(super) fn look_up(&mut self, query: &ast::Query) -> Result<Option<Job>> {
        let Some((head, condition)) = Selection::split(query) else { return Ok(None) };
        if !self.lookups.0.contains_key(head) {
            if self.lookups.0.len() == MOST_FORMS {
                self.lookups.clear();
            }
            let lookup = self.bind_lookup(query);
            self.lookups.0.insert(head.to_owned(), lookup);
        }
        let Some(Lookup { selection, tables, shape }) = &self.lookups.0[head] else {
            return Ok(None);
        };
        let Ok(condition) = selection.condition(&self.catalog, condition) else { return Ok(None) };
        let warnings = self.settle(tables)?;
        let now = (self.options.clock)();
        let Ok(Some(rows)) =
            selected_rows(selection.table(), &condition, &selection.projections, now)
        else {
            return Ok(None);
        };
        let mut job = Job::of_rows(Arc::clone(shape), rows);
        job.say_first(warnings.into_iter().map(Event::Warning));
        Ok(Some(job))
    }

    fn bind_lookup(&self, query: &ast::Query) -> Option<Lookup> {
        let selection = Selection::bind(&self.catalog, query).ok()??;
        let tables = stored_inputs([selection.table()]);
        if tables.is_empty() || !self.catalog.rules.is_empty() {
            return None;
        }
        let fields = &selection.projections.last().unwrap_or(selection.table()).fields;
        let shape = Shape::new(fields, &self.catalog.settings.zone, &[]);
        Some(Lookup { selection, tables, shape })
    }
}
