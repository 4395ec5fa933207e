//! UPDATE and DELETE. Each is a query for the rows that are to replace those with their keys, or to go.

use super::*;
use crate::catalog::Object;
use crate::connectors::StoredTable;

/// Gives the query, whose columns are the physical ones of the table.
pub(crate) fn modification(
    catalog: &Catalog,
    modify: &ast::Modify,
) -> Result<(Plan, Arc<StoredTable>)> {
    let (name, span) = (&modify.table, &modify.span);
    let verb = if modify.assignments.is_some() { "UPDATE" } else { "DELETE" };
    let refuse = |why: &str| {
        Error::sql(format!("{verb} is not supported for `{}`, {why}", name.parts.join(".")))
            .at(&name.span)
    };
    let Object::Table(table) = catalog.lookup(name, catalog.namespace())? else {
        return Err(refuse("which is a view"));
    };
    let stored = match &table.stored {
        _ if table.materialized.is_some() => {
            return Err(refuse("whose rows are those of its query"));
        }
        Some(stored) if stored.layout.key.is_some() => Arc::clone(stored),
        Some(_) => return Err(refuse("which has no PRIMARY KEY")),
        None => {
            return Err(refuse("whose rows no server keeps").help(
                "it is for a table of `plimsoll serve` that has a PRIMARY KEY and no connector",
            ));
        }
    };
    let assignments = modify.assignments.as_deref().unwrap_or_default();
    for (at, (column, _)) in assignments.iter().enumerate() {
        let names = stored.layout.fields.iter().map(|field| &field.name);
        let error = if !names.clone().any(|name| *name == column.text) {
            Error::sql(format!("the table stores no column `{}`", column.text))
                .suggest(&column.text, names)
        } else if table.definition.primary_key.iter().any(|key| key.text == column.text) {
            Error::sql(format!("`{}` is of the PRIMARY KEY, and cannot be updated", column.text))
                .help("INSERT the row with its new key, and DELETE the old one")
        } else if assignments[..at].iter().any(|(earlier, _)| earlier.text == column.text) {
            Error::sql(format!("column `{}` is given twice", column.text))
        } else {
            continue;
        };
        return Err(error.at(&column.span));
    }

    let mut items = Vec::new();
    for field in &stored.layout.fields {
        let column = ast::Name { text: field.name.clone(), span: name.span.clone() };
        let expr = match assignments.iter().find(|(assigned, _)| assigned.text == field.name) {
            Some((_, value)) => value.clone(),
            None => {
                ast::Expr { kind: ast::ExprKind::Column(vec![column]), span: name.span.clone() }
            }
        };
        items.push(ast::SelectItem::Expr { expr, alias: None });
    }
    let kind = ast::TableKind::Named { name: name.clone(), options: Vec::new(), as_of: None };
    let select = ast::Select {
        state_ttl: Vec::new(),
        distinct: false,
        items,
        from: Some(ast::Table { kind, alias: None, span: name.span.clone() }),
        filter: modify.filter.clone(),
        group_by: None,
        having: None,
        windows: Vec::new(),
        qualify: None,
        span: span.clone(),
    };
    let query = ast::Query {
        with: Vec::new(),
        recursive: false,
        body: ast::QueryBody::Select(Box::new(select)),
        order_by: Vec::new(),
        limit: None,
        offset: ast::RowCount::Number(0),
        whole: span.clone(),
        span: span.clone(),
    };
    let insert = ast::Insert {
        table: name.clone(),
        options: Vec::new(),
        columns: Vec::new(),
        partition: Vec::new(),
        overwrite: false,
        query,
        on_conflict: None,
        span: span.clone(),
    };
    Ok((Binder::new(catalog).insert(&insert)?.plan, stored))
}
