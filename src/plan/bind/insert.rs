//! INSERT: fits a query's columns to a table's.

use super::expr::ExprBinder;
use super::schema::Schema;
use super::*;
use crate::catalog::Object;
use crate::connectors;
use crate::expr::Kernel;

/// The table of an INSERT, and what is said of it.
pub(super) struct Target<'a> {
    pub table: &'a Table,
    pub options: &'a [ast::Property],
    /// Empty for all but the partition columns that are given a value.
    pub columns: &'a [ast::Name],
    pub partition: &'a [(ast::Name, ast::Expr)],
    pub overwrite: bool,
    pub on_conflict: Option<ast::OnConflict>,
}

impl Binder<'_> {
    pub(super) fn insert(&mut self, insert: &ast::Insert) -> Result<Output> {
        let ast::Insert { table: name, options, columns, partition, overwrite, query, .. } = insert;
        let Object::Table(table) = self.catalog.lookup(name, &self.namespace)? else {
            return Err(Error::sql(format!(
                "`{}` is a view, and cannot be written to",
                name.span.text()
            ))
            .at(&name.span));
        };
        if table.materialized.is_some() {
            let message =
                format!("`{}` is a materialized table, which only its query writes", table.name);
            return Err(Error::sql(message).at(&name.span));
        }
        if !self.catalog.parameters.given.is_empty() {
            let mut fields = table.physical_fields();
            if !columns.is_empty() {
                let named =
                    |name: &ast::Name| fields.iter().find(|it| it.name == name.text).cloned();
                fields = columns.iter().map_while(named).collect();
            }
            self.expect_columns(query, &Vec::from_iter(fields.into_iter().map(|field| field.ty)));
        }
        let plan = self.query(query, true)?;
        self.write(
            &plan,
            &Target {
                table: &table,
                options,
                columns,
                partition,
                overwrite: *overwrite,
                on_conflict: insert.on_conflict,
            },
            &name.span,
        )
    }

    pub(super) fn sink(
        &mut self,
        table: &Table,
        schema: &Schema,
        hints: &[ast::Property],
        overwrite: bool,
        span: &Span,
    ) -> Result<Arc<dyn Sink>> {
        let Some(supplied) = &table.supplied else {
            return self.connect(table, schema, hints, |spec, notes| {
                connectors::sink(spec, overwrite, notes)
            });
        };
        if overwrite {
            return table::from_program(table, None, "overwritten", span);
        }
        table::from_program(table, supplied.sink.clone(), "written", span)
    }

    pub(super) fn write(&mut self, plan: &Plan, target: &Target, span: &Span) -> Result<Output> {
        let table = target.table;
        let schema = self.schema(table)?;
        let sink = self.sink(table, &schema, target.options, target.overwrite, span)?;
        let metadata = sink.metadata();
        let written = metadata.iter().map(|(at, _)| &schema.stored[schema.physical + at]);
        let fields: Vec<_> =
            schema.stored[..schema.physical].iter().chain(written).cloned().collect();
        let scope = Scope::new(table::constant(fields.to_vec(), &[], span), None);

        let mut values = vec![None; fields.len()];
        let mut assign =
            |name: &ast::Name, value: Expr| match values[scope.index_of(name)?].replace(value) {
                None => Ok(()),
                Some(_) => {
                    Err(Error::sql(format!("column `{}` is given twice", name.text)).at(&name.span))
                }
            };
        for (name, expr) in target.partition {
            if !table.definition.partitioned_by.contains(name) {
                return Err(
                    Error::sql(format!("`{}` is not a partition column", name.text)).at(&name.span)
                );
            }
            let (value, ty) = ExprBinder::simple(self, &scope, "PARTITION")
                .constant(expr, "a partition's value")?;
            assign(
                name,
                self.partition_value(
                    Expr::literal(value, ty),
                    &fields[scope.index_of(name)?].ty,
                    &expr.span,
                )?,
            )?;
        }
        let is_open =
            |field: &&Field| target.partition.iter().all(|(name, _)| name.text != field.name);
        let declared = table.definition.columns.iter();
        let all = declared
            .filter_map(|column| fields.iter().find(|field| field.name == column.name.text))
            .filter(is_open)
            .map(|field| ast::Name { text: field.name.clone(), span: span.clone() });
        let columns =
            if target.columns.is_empty() { all.collect() } else { target.columns.to_vec() };
        if columns.len() != plan.width() {
            let names: Vec<_> = columns.iter().map(|name| name.text.as_str()).collect();
            let message = format!(
                "the query gives {} columns, but {} are to be written",
                plan.width(),
                names.len()
            );
            return Err(Error::sql(message)
                .at(span)
                .help(format!("they are: {}", names.join(", "))));
        }
        columns
            .iter()
            .enumerate()
            .try_for_each(|(column, name)| assign(name, plan.column(column)))?;

        let (mut items, mut required) = (Vec::new(), Vec::new());
        for (field, value) in fields.iter().zip(values) {
            let what = format!("column `{}` of table `{}`", field.name, table.name);
            let value = match value {
                None if !field.nullable => {
                    return Err(
                        Error::sql(format!("{what} is NOT NULL, and needs a value")).at(span)
                    );
                }
                None => Expr::null(field.ty.clone()),
                Some(value) => {
                    let may_overflow =
                        matches!(field.ty, DataType::Decimal(..)) && value.ty != field.ty;
                    let converted = self.assignable(plan, value.clone(), &field.ty, &what, span)?;
                    // Flink's cast gives NULL for that. A table that keeps its rows itself must not lose a value so.
                    if may_overflow && sink.stored_table().is_some() {
                        kept(value, converted, &what, span)
                    } else {
                        converted
                    }
                }
            };
            let value = self.enforce_nested(value, field, &what, &mut required, span);
            let value = match value.nullable && !field.nullable {
                true if self.catalog.settings.drop_null_in_not_null => {
                    self.notes.push(format!(
                        "rows with a NULL in {what} are dropped, as the not-null-enforcer is set"
                    ));
                    required.push(value.present());
                    value
                }
                true => enforced(value, what, span),
                false => value,
            };
            items.push((value, field.name.clone()));
        }
        for ((value, _), (_, ty)) in items[schema.physical..].iter_mut().zip(&metadata) {
            *value = self.cast(value.clone(), ty, span)?;
        }
        let primary_key = schema.primary_key(table);
        let is_keyed = !primary_key.is_empty() && sink.accepts_updates();
        // `DO DEDUPLICATE` names what any sink does with inserts anyway.
        let on_conflict = match target.on_conflict {
            Some(ast::OnConflict::Deduplicate) if !is_keyed => None,
            Some(_) if !is_keyed => {
                let message = format!(
                    "ON CONFLICT needs a table that takes updates by a PRIMARY KEY, and `{}` is none",
                    table.name
                );
                return Err(Error::sql(message).at(span));
            }
            given => given,
        };
        let table = SinkTable {
            name: table.name.clone(),
            sink,
            primary_key,
            on_conflict,
            span: span.clone(),
        };
        Ok(Output::new(plan.filter(required).project(items), Some(table)))
    }
}

/// `converted`, which fails where it is NULL and `value` is not.
fn kept(value: Expr, converted: Expr, what: &str, span: &Span) -> Expr {
    let (ty, nullable) = (converted.ty.clone(), value.nullable);
    let message = format!("a value does not fit into {what}, which is {ty}");
    let kernel = Kernel::total(move |args| match args {
        [value, Value::Null] if !value.is_null() => Err(Error::data(&message)),
        _ => Ok(args[1].clone()),
    });
    Expr::call(
        "KEPT",
        vec![value, converted],
        ty,
        if nullable { kernel.nullable() } else { kernel },
        span,
    )
}

fn enforced(value: Expr, what: String, span: &Span) -> Expr {
    let fault = move || {
        Error::data(format!("{what} is NOT NULL, but a row has NULL there"))
            .help("filter such rows out, or SET 'table.exec.sink.not-null-enforcer' = 'DROP'")
    };
    let of_column = fault.clone();
    let kernel = Kernel::total(
        move |args| if args[0].is_null() { Err(fault()) } else { Ok(args[0].clone()) },
    )
    .columnar(
        move |args| if args[0].nulls().is_some() { Err(of_column()) } else { Ok(args[0].clone()) },
    );
    Expr::call("REQUIRED", vec![value.clone()], value.ty, kernel, span)
}
