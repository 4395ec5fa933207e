//! Tells whether a statement is still written as it was when a checkpoint was taken.

use std::collections::{BTreeMap, HashSet};

use super::show_create::{column, quote_name};
use super::{Catalog, Object, Path};
use crate::sql;
use crate::sql::ast::{ColumnDefinition, ColumnKind};
use crate::types::NotNullElements;

impl Catalog {
    /// Covers a statement, the views and tables that it names, and the settings that shape its results.
    /// The options of tables are left out, so that a password or an address can change.
    pub fn digest(&self, statement: &str) -> String {
        let named = self.named_by(statement).into_iter().map(|(_, object)| meaning(object));
        let texts: Vec<_> = [statement.to_owned()].into_iter().chain(named).collect();
        let digests: Vec<_> = texts.iter().map(|text| sql::digest(text)).collect();
        sql::digest(&format!("'{}' {}", digests.concat(), self.settings.shaping()))
    }

    /// Covers a query, the views that it names and the settings that shape its results, but no table.
    pub(super) fn digest_of_query(&self, query: &str) -> String {
        let mut digests = sql::digest(query);
        for (_, object) in self.named_by(query) {
            if let Object::View(_) = object {
                digests += &sql::digest(&meaning(object));
            }
        }
        sql::digest(&format!("'{digests}' {}", self.settings.shaping()))
    }

    /// The views and tables that a statement may name, and those that they name in turn. Any word may be a name.
    /// Their order is part of the digest.
    pub(super) fn named_by(&self, statement: &str) -> Vec<(&Path, &Object)> {
        let (mut objects, mut seen) = (Vec::new(), HashSet::new());
        let (mut text, mut read) = (statement.to_owned(), 0);
        loop {
            let mut names = sql::words(&text);
            names.retain(|name| seen.insert(name.clone()));
            for shelf in [&self.temporary, &self.permanent] {
                let named: BTreeMap<_, _> =
                    names.iter().flat_map(|name| shelf.named(name)).collect();
                objects.extend(named);
            }
            let Some((_, next)) = objects.get(read) else { return objects };
            (text, read) = (meaning(next), read + 1);
        }
    }
}

fn meaning(object: &Object) -> String {
    match object {
        Object::View(view) => {
            let columns = view.columns.iter().map(|name| format!("{} ", quote_name(&name.text)));
            columns.chain([view.query.span.text().to_owned()]).collect()
        }
        Object::Table(table) => {
            let table = &table.definition;
            let columns = table.columns.iter().map(column_meaning);
            let watermark = table
                .watermark
                .iter()
                .map(|(column, expr)| format!("{} {}", quote_name(&column.text), expr.span.text()));
            let key = table.primary_key.iter().map(|name| quote_name(&name.text));
            columns.chain(watermark).chain(key).collect::<Vec<_>>().join("\n")
        }
    }
}

/// A column without its comment and the NOT NULL of its elements, which change no value.
fn column_meaning(definition: &ColumnDefinition) -> String {
    let mut definition = ColumnDefinition { comment: None, ..definition.clone() };
    match &mut definition.kind {
        ColumnKind::Physical { ty, not_null_elements, .. } => {
            *ty = ty.with_nullable_elements();
            *not_null_elements = NotNullElements::default();
        }
        ColumnKind::Metadata { ty, .. } => *ty = ty.with_nullable_elements(),
        ColumnKind::Computed(_) => {}
    }
    column(&definition)
}
