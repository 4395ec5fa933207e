//! `/catalog`: the tables and views that all sessions share, for the page.

use axum::extract::State;
use axum::response::Response;
use plimsoll::{Engine, TableInfo, TableKind};
use serde_json::{Value as Json, json};

use super::fault::Fault;
use super::respond;

pub async fn tables(State(engine): State<Engine>) -> Result<Response, Fault> {
    respond(move || {
        let tables: Vec<Json> = engine.session().tables()?.iter().map(describe).collect();
        Ok(json!({ "tables": tables }))
    })
    .await
}

fn describe(table: &TableInfo) -> Json {
    let kind = match table.kind {
        TableKind::View => "view",
        TableKind::Materialized => "materialized",
        _ => "table",
    };
    let mut columns = Vec::new();
    for column in &table.columns {
        let ty = column.ty.to_string();
        columns.push(json!({ "name": column.name, "type": ty, "nullable": column.nullable }));
    }
    json!({
        "catalog": table.catalog,
        "database": table.database,
        "name": table.name,
        "kind": kind,
        "columns": columns,
        "primary_key": table.primary_key,
        "definition": table.definition,
    })
}
