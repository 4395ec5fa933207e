//! Tables and views by name.

use super::expr::ExprBinder;
use super::*;
use crate::catalog::Object;
use crate::connectors::{self, SOURCE_WATERMARK, TableSpec, Timing, Values};
use crate::sql::ast::ColumnKind;
use crate::types::Batch;

const MAX_VIEW_DEPTH: usize = 200;

/// A table's definition with its expressions bound.
pub(super) struct Schema {
    /// What the connector reads: the physical columns, and then the metadata.
    pub stored: Vec<Field>,
    pub physical: usize,
    metadata: Vec<(ast::Name, DataType)>,
    /// Those of `metadata` that are not VIRTUAL.
    persisted: Vec<usize>,
    /// The declared columns, over `stored`.
    columns: Vec<(Expr, String)>,
    /// The time attribute among `columns`, and the watermark over them. A column after them is
    /// the last of `stored`, which holds the source's own watermark.
    watermark: Option<(usize, Expr)>,
}

impl Schema {
    pub fn fields(&self) -> Vec<Field> {
        let field = |(expr, name): &(Expr, String)| Field {
            name: name.clone(),
            ty: expr.ty.clone(),
            nullable: expr.nullable,
        };
        self.columns.iter().map(field).collect()
    }

    pub fn primary_key(&self, table: &Table) -> Vec<usize> {
        let place = |name: &ast::Name| self.stored.iter().position(|field| field.name == name.text);
        table.definition.primary_key.iter().filter_map(place).collect()
    }
}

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

/// The column that WATERMARK FOR names, and the type of its watermark.
fn time_attribute(scope: &Scope, time: &ast::Name) -> Result<(usize, DataType)> {
    let column = scope.index_of(time)?;
    let ty = scope.plan.fields[column].ty.clone();
    let millis = match ty {
        _ if scope.plan.roles[column] == Role::Time(Domain::Processing) => {
            return Err(Error::sql("processing time needs no watermark, and cannot have one")
                .at(&time.span));
        }
        DataType::Timestamp(0..=3) => DataType::Timestamp(3),
        DataType::TimestampLtz(0..=3) => DataType::TimestampLtz(3),
        _ => {
            let wanted = "a TIMESTAMP or TIMESTAMP_LTZ of at most 3 digits";
            let cure = match ty.is_timestamp() {
                true => "declare it as TIMESTAMP(3)".to_owned(),
                false => format!(
                    "compute one, as in `ts AS TO_TIMESTAMP_LTZ({}, 3)` for milliseconds",
                    time.text
                ),
            };
            let message = format!("a time attribute must be {wanted}, but `{}` is {ty}", time.text);
            return Err(Error::sql(message).at(&time.span).help(cure));
        }
    };
    Ok((column, millis))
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

/// A scan of rows that are already known.
pub(super) fn constant(fields: Vec<Field>, rows: &[Vec<Value>], span: &Span) -> Plan {
    let types: Vec<_> = fields.iter().map(|field| field.ty.clone()).collect();
    let scan = Scan {
        table: "VALUES".to_owned(),
        source: Arc::new(Values(Batch::from_rows(&types, rows))),
        columns: fields.into_iter().enumerate().collect(),
        primary_key: (rows.len() <= 1).then(Vec::new),
        event_time: None,
    };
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

    pub(super) fn schema(&mut self, table: &Table) -> Result<Schema> {
        let definition = &table.definition;
        let (mut stored, mut extra, mut metadata) = (Vec::new(), Vec::new(), Vec::new());
        let mut persisted = Vec::new();
        for ast::ColumnDefinition { name, kind, .. } in &definition.columns {
            let field = |ty: &DataType, nullable: &bool| Field {
                name: name.text.clone(),
                ty: ty.clone(),
                nullable: *nullable,
            };
            match kind {
                ColumnKind::Physical { ty, nullable } => stored.push(field(ty, nullable)),
                ColumnKind::Metadata { ty, nullable, key, is_virtual } => {
                    persisted.extend((!is_virtual).then_some(metadata.len()));
                    extra.push(field(ty, nullable));
                    metadata.push((
                        ast::Name { text: key.clone(), span: name.span.clone() },
                        ty.clone(),
                    ));
                }
                ColumnKind::Computed(_) => {}
            }
        }
        let physical = stored.len();
        stored.append(&mut extra);

        let around = std::mem::take(&mut self.enclosing);
        let scope = Scope::new(constant(stored.clone(), &[], &definition.span), Some(&table.name));
        let mut columns = Vec::new();
        for ast::ColumnDefinition { name, kind, .. } in &definition.columns {
            let expr = match kind {
                ColumnKind::Computed(expr) => {
                    ExprBinder::simple(self, &scope, "a computed column").bind(expr)?
                }
                _ => scope.plan.column(scope.index_of(name)?),
            };
            columns.push((expr, name.text.clone()));
        }
        let scope = Scope::new(scope.plan.project(columns.clone()), Some(&table.name));
        let mut bind = |(time, expr): &(ast::Name, ast::Expr)| {
            if !matches!(&expr.kind, ast::ExprKind::Call(call) if call.name == "SOURCE_WATERMARK") {
                return self.watermark(&scope, time, expr);
            }
            let (column, ty) = time_attribute(&scope, time)?;
            let field = Field::new(SOURCE_WATERMARK, ty.clone());
            metadata.push((ast::Name { text: field.name.clone(), span: expr.span.clone() }, ty));
            stored.push(field.clone());
            Ok((column, Expr::column(columns.len(), &field)))
        };
        let watermark = definition.watermark.as_ref().map(&mut bind).transpose();
        self.enclosing = around;
        Ok(Schema { stored, physical, metadata, persisted, columns, watermark: watermark? })
    }

    /// The time attribute's column, and its watermark in the same type.
    pub(super) fn watermark(
        &mut self,
        scope: &Scope,
        time: &ast::Name,
        expr: &ast::Expr,
    ) -> Result<(usize, Expr)> {
        let (column, millis) = time_attribute(scope, time)?;
        let watermark = ExprBinder::simple(self, scope, "a watermark").bind(expr)?;
        if !watermark.ty.is_timestamp() {
            let message =
                format!("a watermark must be a timestamp, but this has type {}", watermark.ty);
            return Err(Error::sql(message)
                .at(&expr.span)
                .help(format!("write `{} - INTERVAL '5' SECOND`", time.text)));
        }
        let is_alike = matches!(
            (&watermark.ty, &millis),
            (DataType::Timestamp(0..=3), DataType::Timestamp(_))
                | (DataType::TimestampLtz(0..=3), DataType::TimestampLtz(_))
        );
        Ok((column, if is_alike { watermark } else { self.cast(watermark, &millis, &expr.span)? }))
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
        let options: Vec<_> = kept.chain(hints).cloned().collect();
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
            log: &table.log,
            zone: &self.context.zone,
            batch_mode: self.catalog.settings.batch_mode,
            idle_timeout: self.catalog.settings.idle_timeout,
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
        let key = schema.primary_key(table);
        let Schema { stored, mut columns, watermark, .. } = schema;
        let settings = &self.catalog.settings;
        if settings.batch_mode && !source.is_bounded() {
            let message =
                format!("table `{}` never ends, so batch mode would give nothing", table.name);
            return Err(Error::sql(message)
                .at(span)
                .help("SET 'execution.runtime-mode' = 'streaming'"));
        }
        let event_time = watermark.map(|(time, watermark)| {
            let column = columns[time].0.as_column().unwrap_or(stored.len());
            let read = Expr {
                op: crate::expr::Op::Column(column),
                args: Vec::new(),
                ..columns[time].0.clone()
            };
            let computed = std::mem::replace(&mut columns[time].0, read);
            let last = stored.last().map(|field| Expr::column(stored.len() - 1, field));
            let exprs: Vec<_> = columns.iter().map(|(expr, _)| expr.clone()).chain(last).collect();
            EventTime {
                timing,
                computed: (column == stored.len()).then(|| (computed, columns[time].1.clone())),
                column,
                watermark: (!settings.batch_mode).then(|| watermark.substitute(&exprs)),
            }
        });
        let repeats = source.is_upsert() || settings.cdc_events_duplicate && source.is_updating();
        if repeats && key.is_empty() {
            let message = format!(
                "'table.exec.source.cdc-events-duplicate' needs a PRIMARY KEY on `{}`",
                table.name
            );
            return Err(Error::sql(message).at(span));
        }
        let scan = Scan {
            table: table.name.clone(),
            source,
            columns: stored.into_iter().enumerate().collect(),
            primary_key: (!key.is_empty() && !repeats).then(|| key.clone()),
            event_time,
        };
        let plan = Node::new(Operator::Scan(scan), Vec::new(), span);
        Ok(if repeats { plan.then(Operator::Normalize { key, ttl: None }, span) } else { plan }
            .project(columns))
    }
}
