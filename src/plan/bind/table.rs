//! Tables and views by name, and the scans that read tables.

use super::schema::Schema;
use super::*;
use crate::catalog::Object;
use crate::connectors::{self, Source, TableSpec, Timing};
use crate::formats::{CHANGE_DETAIL, change_detail_type};
use crate::sql::ast::ColumnKind;
use crate::types::Batch;

pub(crate) const NEVER_ENDS: &str = "never ends, so batch mode would give nothing";

const MAX_VIEW_DEPTH: usize = 200;

/// The column in which a [database's log](Source::is_database_log) gives the key of a table that declares none.
const HIDDEN_KEY: &str = "DATABASE_KEY()";

/// As in Flink, a time attribute is read to the millisecond even if it is declared with fewer digits.
fn with_exact_time(table: &Table) -> Table {
    let mut table = table.clone();
    let time = table.definition.watermark.as_ref().map(|(time, _)| time);
    for column in table.definition.columns.iter_mut().filter(|column| Some(&column.name) == time) {
        if let ColumnKind::Physical {
            ty: DataType::Timestamp(digits @ 0..3) | DataType::TimestampLtz(digits @ 0..3),
            ..
        } = &mut column.kind
        {
            *digits = 3;
        }
    }
    table
}

/// The source or the sink of a table that the program has made, if it has that.
pub(super) fn from_program<T>(
    table: &Table,
    end: Option<T>,
    wanted: &str,
    span: &Span,
) -> Result<T> {
    let stored = table.definition.columns.iter().filter_map(|column| match &column.kind {
        ColumnKind::Physical { ty, .. } | ColumnKind::Metadata { ty, .. } => Some(ty),
        ColumnKind::Computed(_) => None,
    });
    let refuse = |why: &str| {
        Error::sql(format!("table `{}` cannot be {wanted}: {why}", table.name)).at(span)
    };
    if !stored.eq(table.supplied.iter().flat_map(|it| &it.fields).map(|field| &field.ty)) {
        return Err(refuse("its stored columns are not those that the program made it with"));
    }
    end.ok_or_else(|| refuse("the program made it for the other direction"))
}

/// How the changes of a table are made to add up.
#[derive(Clone, Copy, PartialEq)]
enum Checks {
    /// It has only inserts, or is believed.
    None,
    ByKey,
    /// A retraction must equal an earlier row.
    ByRow,
}

impl Checks {
    fn of(
        source: &dyn Source,
        table: &Table,
        key: &[usize],
        settings: &Settings,
    ) -> Result<Checks> {
        if source.is_database_log() {
            return Ok(Checks::ByKey);
        }
        let is_asked_for = source.is_upsert()
            || source.is_updating() && settings.cdc_events_duplicate == Some(true);
        if is_asked_for && key.is_empty() {
            return Err(Error::sql(format!(
                "'table.exec.source.cdc-events-duplicate' needs a PRIMARY KEY on `{}`",
                table.name
            )));
        }
        // The program's own changes are believed, like any other call of the library.
        let is_default = source.fields_of_changes().is_some()
            && settings.cdc_events_duplicate.is_none()
            && !settings.plans_as_format_1;
        Ok(match (is_asked_for || is_default, key) {
            (false, _) => Checks::None,
            (true, []) => Checks::ByRow,
            (true, _) => Checks::ByKey,
        })
    }
}

/// A scan of rows that are already known.
pub(super) fn constant(fields: Vec<Field>, rows: &[Vec<Value>], span: &Span) -> Plan {
    let types: Vec<_> = fields.iter().map(|field| field.ty.clone()).collect();
    let scan = Scan::of_rows(fields, Batch::from_rows(&types, rows));
    Node::new(Operator::Scan(scan), Vec::new(), span)
}

/// One row without columns, which a SELECT without FROM reads.
pub(super) fn unit(span: &Span) -> Plan {
    constant(Vec::new(), &[Vec::new()], span)
}

impl Binder<'_> {
    pub(super) fn named(
        &mut self,
        name: &ast::ObjectName,
        hints: &[ast::Property],
    ) -> Result<Plan> {
        let no_options = |what: &str| match hints.first() {
            Some(hint) => {
                Err(Error::sql(format!("an OPTIONS hint applies to a table, not to {what}"))
                    .at(&hint.span))
            }
            None => Ok(()),
        };
        if let Some((_, plan)) =
            self.ctes.iter().rfind(|(cte, _)| name.parts == std::slice::from_ref(cte))
        {
            return no_options("a WITH query").map(|()| Arc::clone(plan));
        }
        let object = self.catalog.lookup(name, &self.namespace);
        let object = object
            .map_err(|error| error.suggest(&name.parts[0], self.ctes.iter().map(|cte| &cte.0)))?;
        let is_same = |other: &Object| match (&object, other) {
            (Object::Table(a), Object::Table(b)) => Arc::ptr_eq(a, b),
            (Object::View(a), Object::View(b)) => Arc::ptr_eq(a, b),
            _ => false,
        };
        if let Some((.., plan)) =
            self.bound.iter().find(|(other, options, _)| is_same(other) && options == hints)
        {
            return Ok(Arc::clone(plan));
        }
        let plan = match &object {
            Object::Table(table) => self.scan(table, hints, &name.span)?,
            Object::View(view) => {
                no_options("a view")?;
                if self.expanding.iter().any(|outer| Arc::ptr_eq(outer, view)) {
                    return Err(Error::sql(format!("view `{}` is defined by itself", view.name))
                        .at(&name.span));
                }
                if self.expanding.len() >= MAX_VIEW_DEPTH {
                    return Err(Error::sql(format!(
                        "views are nested more than {MAX_VIEW_DEPTH} deep"
                    ))
                    .at(&name.span));
                }
                self.expanding.push(Arc::clone(view));
                let plan = self.view_query(view)?;
                self.expanding.pop();
                rename(&plan, &view.columns)?
            }
        };
        self.bound.push((object, hints.to_vec(), Arc::clone(&plan)));
        Ok(plan)
    }

    /// A view sees none of the names around its use.
    pub(super) fn view_query(&mut self, view: &View) -> Result<Plan> {
        let namespace = std::mem::replace(&mut self.namespace, view.namespace.clone());
        let around = (std::mem::take(&mut self.ctes), std::mem::take(&mut self.enclosing));
        let plan = self.query(&view.query, false);
        (self.ctes, self.enclosing) = around;
        self.namespace = namespace;
        plan
    }

    /// Describes the table to its connector, with `hints` in the place of the options they name.
    pub(super) fn connect<T>(
        &mut self,
        table: &Table,
        schema: &Schema,
        hints: &[ast::Property],
        open: impl FnOnce(&TableSpec, &mut Vec<String>) -> Result<T>,
    ) -> Result<T> {
        let definition = &table.definition;
        let kept = definition
            .options
            .iter()
            .filter(|option| hints.iter().all(|hint| hint.key != option.key));
        let mut written = Vec::from_iter(kept.chain(hints).cloned());
        if !hints.is_empty() {
            self.catalog.confine(&mut written)?;
        }
        let options = connectors::with_references_resolved(&written)?;
        let partitioned_by: Vec<_> =
            definition.partitioned_by.iter().map(|name| name.text.clone()).collect();
        let spec = TableSpec {
            name: &table.name,
            span: &definition.span,
            options: &options,
            physical: &schema.stored[..schema.physical],
            metadata: &schema.metadata,
            persisted: &schema.persisted,
            primary_key: &schema.primary_key(table),
            partitioned_by: &partitioned_by,
            has_watermark: definition.watermark.is_some(),
            log: &table.log,
            stored: table.stored.as_ref(),
            zone: &self.context.zone,
            batch_mode: self.catalog.settings.batch_mode,
            s3: &self.catalog.settings.s3,
            idle_timeout: self.catalog.settings.idle_timeout,
            watermark_interval: self.catalog.settings.watermark_interval,
        };
        open(&spec, &mut self.notes)
    }

    fn scan(&mut self, table: &Table, hints: &[ast::Property], span: &Span) -> Result<Plan> {
        let exact = table.supplied.is_none().then(|| with_exact_time(table));
        let schema = self.schema(exact.as_ref().unwrap_or(table))?;
        let (source, timing) = match &table.supplied {
            Some(supplied) => {
                let source = from_program(table, supplied.source.clone(), "read", span)?;
                (source, self.connect(table, &schema, hints, Timing::of)?)
            }
            None => self.connect(table, &schema, hints, connectors::source)?,
        };
        let mut key = schema.primary_key(table);
        let Schema { mut stored, physical, mut columns, watermark, metadata, .. } = schema;
        let named = stored[physical..].iter().zip(metadata);
        let metadata_keys = named.map(|(field, (key, _))| (field.name.clone(), key.text)).collect();
        let hints: Vec<_> = hints.iter().map(|hint| (&hint.key, &hint.value)).collect();
        let settings = &self.catalog.settings;
        if settings.batch_mode && !source.is_bounded() {
            let message = format!("table `{}` {NEVER_ENDS}", table.name);
            return Err(Error::sql(message)
                .at(span)
                .help("SET 'execution.runtime-mode' = 'streaming'"));
        }
        let checks = Checks::of(&*source, table, &key, settings).map_err(|error| error.at(span))?;
        let source_watermark = stored.last().map(|field| Expr::column(stored.len() - 1, field));
        if source.is_database_log() && key.is_empty() {
            key.push(stored.len());
            stored.push(Field::new(HIDDEN_KEY, DataType::BYTES));
        }
        let mut detail = None;
        if let (Checks::ByKey, Some(fields)) = (checks, source.fields_of_changes())
            && !settings.plans_as_format_1
        {
            detail = Some(Detail {
                column: stored.len(),
                fields: fields.into(),
                moves_rows: source.moves_rows(),
            });
            stored.push(Field::new(CHANGE_DETAIL, change_detail_type()));
        }
        let event_time = watermark.map(|(time, watermark)| {
            // The scan computes a time attribute that is not stored, as its last column.
            let column = columns[time].0.as_column().unwrap_or(stored.len());
            let read = Expr {
                op: crate::expr::Op::Column(column),
                args: Vec::new(),
                ..columns[time].0.clone()
            };
            let computed = std::mem::replace(&mut columns[time].0, read);
            let exprs: Vec<_> =
                columns.iter().map(|(expr, _)| expr.clone()).chain(source_watermark).collect();
            EventTime {
                timing,
                computed: (column == stored.len()).then(|| (computed, columns[time].1.clone())),
                column,
                watermark: (!settings.batch_mode).then(|| watermark.substitute(&exprs)),
            }
        });
        // Flink keeps no state for the default, and so forgets no row. A TTL of 0 means for ever.
        let is_flinks = source.is_upsert() || settings.cdc_events_duplicate.is_some();
        let is_for_ever = source.is_database_log() || !is_flinks;
        let keeping = Keeping { ttl: is_for_ever.then_some(0), ..Keeping::default() };
        let source_is_stored = source.stored_table().is_some();
        let scan = Scan {
            table: table.name.clone(),
            source,
            columns: stored.into_iter().enumerate().collect(),
            primary_key: match &table.stored {
                Some(stored) if source_is_stored => stored.layout.key.clone(),
                _ => (!key.is_empty() && checks == Checks::None).then(|| key.clone()),
            },
            event_time,
            metadata_keys,
            variant: (!hints.is_empty()).then(|| Digest::of(&hints)),
            is_literal: false,
        };
        let plan = Node::new(Operator::Scan(scan), Vec::new(), span);
        let plan = match checks {
            Checks::None => plan,
            Checks::ByKey => {
                let normalize = Normalize { key, detail, version_time: None, keeping };
                plan.then(Operator::Normalize(normalize), span)
            }
            Checks::ByRow => {
                plan.then(Operator::Remember(Remember::checking(physical, plan.width())), span)
            }
        };
        Ok(plan.project(columns))
    }
}
