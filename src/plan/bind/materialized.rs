//! The statements on materialized tables. They only change the catalog, so a script can be checked without running it.

use std::collections::BTreeMap;

use super::*;
use crate::catalog::{Materialized, Path, QueryTraits, RefreshFacts};
use crate::connectors::WrittenBy;
use crate::sql::ast::{MaterializedChange, MaterializedStatement, RefreshMode};

/// From this FRESHNESS on, Flink refreshes a table by batch jobs.
const FULL_FRESHNESS: i64 = 30 * 60_000;

/// Gives what the user should know.
pub(crate) fn materialized(
    catalog: &mut Catalog,
    statement: &MaterializedStatement,
) -> Result<Vec<String>> {
    let before = catalog.clone();
    let mut notes = match statement {
        MaterializedStatement::Create(create) => self::create(catalog, create)?,
        MaterializedStatement::Alter { name, change } => {
            alter(catalog, name, change)?;
            Vec::new()
        }
        MaterializedStatement::Drop { name, if_exists } => {
            return catalog.drop_materialized(name, *if_exists).map(|()| Vec::new());
        }
    };
    notes.extend(renew_dependents(&before, catalog)?);
    Ok(notes)
}

/// One table as it is to be.
struct Draft {
    path: Path,
    table: ast::CreateTable,
    query: ast::Query,
    /// Where the query is bound.
    context: Catalog,
    freshness: Option<i64>,
    mode: Option<RefreshMode>,
    /// Whether it keeps its rows if it still means the same.
    keeps_rows: bool,
}

fn create(catalog: &mut Catalog, create: &ast::CreateMaterialized) -> Result<Vec<String>> {
    let (mut table, mut notes) = (create.table.clone(), Vec::new());
    if !catalog.admits_materialized(&table)? {
        return Ok(notes);
    }
    let options = &mut table.definition.options;
    if let Some(connector) = options.iter().find(|option| option.key == "connector") {
        return Err(Error::sql("a materialized table has no connector: plimsoll keeps its rows")
            .at(&connector.span)
            .help("to send them elsewhere as well, INSERT them into another table"));
    }
    for option in options.extract_if(.., |option| !option.key.starts_with("scan.watermark.")) {
        notes.push(format!(
            "'{}' is for the storage that Flink needs, and has no effect",
            option.key
        ));
    }
    let draft = Draft {
        path: catalog.path_of(&table.name),
        table,
        query: create.query.clone(),
        context: catalog.clone(),
        freshness: create.freshness,
        mode: create.refresh_mode,
        keeps_rows: true,
    };
    define(catalog, draft)?;
    Ok(notes)
}

fn alter(catalog: &mut Catalog, name: &ast::ObjectName, change: &MaterializedChange) -> Result<()> {
    let (table, old) = catalog.find_materialized(name)?;
    let (path, mut new) = (catalog.path_of(name), Materialized::clone(&old));
    let mut draft = draft_of(catalog, &path, &table, &old);
    match change {
        MaterializedChange::Suspend => new.facts.is_suspended = true,
        MaterializedChange::Refresh if old.facts.is_suspended => {
            return Err(Error::sql(format!("`{}` is suspended", table.name))
                .at(&name.span)
                .help("RESUME it first"));
        }
        MaterializedChange::Refresh => {
            let keeps_rows = draft.mode == Some(RefreshMode::Full);
            return define(catalog, Draft { keeps_rows, ..draft });
        }
        MaterializedChange::Resume => {
            new.context = old.context.with_connectors_of(catalog);
            (new.facts.is_suspended, new.facts.starts) = (false, old.facts.starts + 1);
        }
        MaterializedChange::Query(query) => {
            draft.table.column_order.clear();
            return define(
                catalog,
                Draft { query: (**query).clone(), context: catalog.clone(), ..draft },
            );
        }
    }
    catalog.put_table(&path, Table { materialized: Some(Arc::new(new)), ..Table::clone(&table) });
    Ok(())
}

/// The table as it is, on the present definitions of what it reads.
fn draft_of(catalog: &Catalog, path: &Path, table: &Table, old: &Materialized) -> Draft {
    let is_full = table.stored.as_ref().is_some_and(|it| it.layout.writer == WrittenBy::Batches);
    let mut definition = table.definition.clone();
    definition.columns.retain(|column| old.facts.declared.contains(&column.name.text));
    let name = |text: &String| ast::Name { text: text.clone(), span: definition.span.clone() };
    Draft {
        path: path.clone(),
        table: ast::CreateTable {
            name: ast::ObjectName {
                parts: vec![table.name.clone()],
                span: definition.span.clone(),
            },
            mode: ast::CreateMode::OrReplace,
            temporary: false,
            column_order: old.facts.order.iter().map(name).collect(),
            like: None,
            definition,
        },
        query: old.query.clone(),
        context: old.context.updated_from(catalog),
        freshness: old.facts.freshness,
        mode: Some(if is_full { RefreshMode::Full } else { RefreshMode::Continuous }),
        keeps_rows: true,
    }
}

fn define(catalog: &mut Catalog, mut draft: Draft) -> Result<()> {
    let settings = &mut draft.context.settings;
    let is_full = draft.mode == Some(RefreshMode::Full);
    settings.assign("execution.runtime-mode", if is_full { "batch" } else { "streaming" })?;
    settings.assign("execution.state-recovery.path", "")?;
    settings.pin_zone();
    let plan = query(&draft.context, &draft.query)?;
    // A table that follows its input is never staler than one that is computed now and then.
    let is_rare = draft.freshness.is_some_and(|freshness| freshness >= FULL_FRESHNESS);
    if draft.mode.is_none() && is_rare && plan.is_bounded() {
        return define(catalog, Draft { mode: Some(RefreshMode::Full), ..draft });
    }
    let root = &plan.outputs[0].plan;
    // An operator that has forgotten a key gives it again, and a table that only grows then has it twice.
    let forgets = |node: &Plan| matches!(state::bound(node), Some(state::StateBound::Ttl(_)));
    let may_repeat_keys = root.updates.is_none() && plan.nodes().iter().any(forgets);
    let traits = QueryTraits {
        fields: root.fields.clone(),
        keys: if may_repeat_keys { Vec::new() } else { root.keys.clone() },
        is_updating: root.updates.is_some(),
        writer: if is_full { WrittenBy::Batches } else { WrittenBy::Stream },
    };
    let is_other_input = |node: &Plan| matches!(&node.op, Operator::Scan(scan) if !scan.is_literal && scan.source.stored_table().is_none());
    let facts = RefreshFacts {
        columns: root.fields.iter().map(|field| field.name.clone()).collect(),
        declared: draft.table.definition.columns.iter().map(|it| it.name.text.clone()).collect(),
        order: draft.table.column_order.iter().map(|name| name.text.clone()).collect(),
        freshness: draft.freshness,
        inputs: plan.stored_inputs().iter().map(|table| table.id.clone()).collect(),
        has_other_inputs: plan.nodes().iter().any(is_other_input),
        ..RefreshFacts::default()
    };
    let context = draft.context.restricted_to(draft.query.whole.text());
    let materialized = Materialized { query: draft.query, context, facts };
    catalog.define_materialized(
        &draft.path,
        &draft.table,
        materialized,
        &traits,
        draft.keeps_rows,
        &Checker,
    )
}

/// A table that is computed anew is another table to those that read it, so they are computed anew as well.
fn renew_dependents(before: &Catalog, catalog: &mut Catalog) -> Result<Vec<String>> {
    let stored_ids = |catalog: &Catalog| -> BTreeMap<String, String> {
        let tables = catalog.own_tables(false);
        tables
            .filter_map(|(_, it)| Some((it.stored.as_ref()?.id.clone(), it.name.clone())))
            .collect()
    };
    let (mut known, mut renewals) = (stored_ids(before), BTreeMap::<Path, usize>::new());
    let most_renewals = known.len();
    loop {
        let present = stored_ids(catalog);
        known.extend(present.clone());
        let stale = catalog.own_tables(false).find_map(|(path, table)| {
            let inputs = &table.materialized.as_ref()?.facts.inputs;
            let gone =
                inputs.iter().find(|id| !present.contains_key(*id) && known.contains_key(*id))?;
            Some((path.clone(), Arc::clone(table), known[gone].clone()))
        });
        let Some((path, table, input)) = stale else {
            let note =
                |path: &Path| format!("`{}` reads that table, and is computed anew too", path.name);
            return Ok(renewals.keys().map(note).collect());
        };
        let (name, old) = (&table.name, table.materialized.as_ref().expect("it has inputs"));
        let count = renewals.entry(path.clone()).or_default();
        *count += 1;
        if *count > most_renewals {
            return Err(Error::sql(format!("`{name}` would be computed from its own rows")));
        }
        let draft = draft_of(catalog, &path, &table, old);
        if old.facts.has_other_inputs && draft.mode == Some(RefreshMode::Continuous) {
            return Err(Error::sql(format!(
                "`{name}` reads `{input}`, and also a table that may no longer have all its rows"
            ))
            .help(format!("drop `{name}` first, and create it again afterwards")));
        }
        define(catalog, draft)
            .map_err(|error| error.context(format!("`{name}` reads `{input}`")))?;
    }
}
