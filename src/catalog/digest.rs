//! Tells whether a statement still means what it meant when a checkpoint was taken.

use std::collections::BTreeSet;

use super::show_create::column;
use super::{Catalog, Object};
use crate::sql::{self, ast::ColumnDefinition};

impl Catalog {
    /// Covers a statement, the views and tables that it names, and the settings that shape its results.
    /// The options of tables are left out, so that a password or an address can change.
    pub fn digest(&self, statement: &str) -> String {
        let (mut texts, mut names) = (vec![statement.to_owned()], BTreeSet::new());
        let mut unnamed: Vec<_> = self.temporary.iter().chain(&self.permanent).collect();
        let mut read = 0;
        while let Some(text) = texts.get(read) {
            names.extend(sql::words(text));
            texts.extend(
                unnamed
                    .extract_if(.., |(path, _)| names.contains(&path.name))
                    .map(|(_, it)| meaning(it)),
            );
            read += 1;
        }
        let digests: Vec<_> = texts.iter().map(|text| sql::digest(text)).collect();
        sql::digest(&format!("'{}' {}", digests.concat(), self.settings.shaping()))
    }
}

fn meaning(object: &Object) -> String {
    match object {
        Object::View(view) => {
            let columns = view.columns.iter().map(|name| format!("{} ", name.span.text()));
            columns.chain([view.query.span.text().to_owned()]).collect()
        }
        Object::Table(table) => {
            let table = &table.definition;
            let columns = table
                .columns
                .iter()
                .map(|it| column(&ColumnDefinition { comment: None, ..it.clone() }));
            let watermark = table.watermark.iter().map(|(_, expr)| expr.span.text().to_owned());
            let key =
                table.primary_key.iter().map(|name| super::show_create::quote_name(&name.text));
            columns.chain(watermark).chain(key).collect::<Vec<_>>().join("\n")
        }
    }
}
