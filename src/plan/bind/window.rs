//! Table functions: the four kinds of window, and APPLY_WATERMARK.

use super::expr::ExprBinder;
use super::*;
use crate::expr::functions::refusal;
use crate::sql::ast::TableArgumentValue as Argument;
use crate::types::Zone;

/// The most windows that may hold one row.
const MAX_WINDOWS: i64 = 100_000;

/// Each function, how many of its parameters are required, and their names after DATA and TIMECOL.
const FUNCTIONS: [(&str, usize, &[&str]); 5] = [
    ("TUMBLE", 1, &["SIZE", "OFFSET"]),
    ("HOP", 2, &["SLIDE", "SIZE", "OFFSET"]),
    ("CUMULATE", 2, &["STEP", "SIZE", "OFFSET"]),
    ("SESSION", 1, &["GAP"]),
    ("APPLY_WATERMARK", 1, &["WATERMARK"]),
];

/// The argument of each of a table function's `parameters`, which may be given by place or by name.
pub(super) fn fit_arguments<'a>(
    function: &str,
    parameters: &[&str],
    args: &'a [ast::TableArgument],
    fault: &dyn Fn(String, &Span) -> Error,
) -> Result<Vec<Option<&'a Argument>>> {
    let mut given = vec![None; parameters.len()];
    for (position, arg) in args.iter().enumerate() {
        if let Some(key) = arg.order_by.first() {
            return Err(fault(format!("{function} takes no ORDER BY"), &key.expr.span));
        }
        let place = match &arg.name {
            Some(name) => parameters
                .iter()
                .position(|it| it.eq_ignore_ascii_case(&name.text))
                .ok_or_else(|| {
                    fault(format!("{function} has no parameter `{}`", name.text), &name.span)
                        .suggest(&name.text, parameters)
                })?,
            None => position,
        };
        match given.get_mut(place) {
            Some(slot @ None) => *slot = Some(&arg.value),
            _ => return Err(fault(format!("{function} has one argument too many"), &arg.span)),
        }
    }
    Ok(given)
}

impl Binder<'_> {
    pub(super) fn table_function(
        &mut self,
        name: &ast::Name,
        args: &[ast::TableArgument],
        span: &Span,
    ) -> Result<Plan> {
        if let Some(error) = refusal(&name.text) {
            return Err(error.at(&name.span));
        }
        if changelog::FUNCTIONS.contains(&&*name.text) {
            return self.changelog_function(&name.text, args, span);
        }
        let Some((function, required, own)) = FUNCTIONS.into_iter().find(|it| it.0 == name.text)
        else {
            let error =
                Error::sql(format!("unknown table function `{}`", name.span.text())).at(&name.span);
            return Err(error.suggest(
                &name.text,
                FUNCTIONS.map(|it| it.0).into_iter().chain(changelog::FUNCTIONS),
            ));
        };
        let parameters = [&["DATA", "TIMECOL"], own].concat();
        let fault = |message: String, span: &Span| {
            let optional = if own.len() > required { " [, offset]" } else { "" };
            let form = format!(
                "{function}(TABLE t, DESCRIPTOR(ts), {}{optional})",
                own[..required].join(", ").to_lowercase()
            );
            Error::sql(message).at(span).help(format!("its form is {form}"))
        };
        let given = fit_arguments(function, &parameters, args, &fault)?;
        if let Some(missing) = given[..2 + required].iter().position(Option::is_none) {
            return Err(fault(
                format!("{function} lacks its {} argument", parameters[missing]),
                span,
            ));
        }
        let as_expr = |arg: &&'_ Argument| {
            if let Argument::Expr(expr) = arg { Some(expr.clone()) } else { None }
        };
        let exprs: Option<Vec<_>> = given[2..].iter().flatten().map(as_expr).collect();
        let (
            Some(Argument::Table { table, partition_by }),
            Some(Argument::Descriptor(times)),
            Some(exprs),
        ) = (given[0], given[1], exprs)
        else {
            return Err(fault(format!("these arguments do not fit {function}"), span));
        };
        let [time] = &times[..] else {
            return Err(fault("DESCRIPTOR must name one column".to_owned(), span));
        };
        if let Some(key) = partition_by.first()
            && function != "SESSION"
        {
            return Err(fault(
                format!("{function} takes no PARTITION BY; put the key in GROUP BY"),
                &key.span,
            ));
        }

        let scope = Scope::new(self.from(table, &[])?.visible(), None);
        if function == "APPLY_WATERMARK" {
            let (time, watermark) = self.watermark(&scope, time, &exprs[0])?;
            let batch = self.catalog.settings.batch_mode;
            return Ok(if batch {
                scope.plan
            } else {
                scope.plan.then(Operator::Watermark { time, watermark }, span)
            });
        }
        let column = scope.index_of(time)?;
        let windows = ExprBinder::simple(self, &scope, "a window's size")
            .windows(function, column, &exprs, span)?;
        let partition =
            partition_by.iter().map(|key| scope.index_of(key)).collect::<Result<_>>()?;
        // The columns of an earlier window would be ambiguous beside the new ones.
        let plan = scope.plan.then(
            Operator::Window {
                time: column,
                windows,
                partition,
                form: WindowForm::Timed,
                in_pieces: false,
            },
            &time.span,
        );
        let (old, new) = plan.fields.split_at(scope.plan.width());
        let kept = (0..old.len()).filter(|&i| new.iter().all(|it| it.name != old[i].name));
        Ok(plan.select(kept.chain(old.len()..plan.width())))
    }
}

impl ExprBinder<'_, '_> {
    /// `lengths` are the arguments of `function` after its time attribute, column `time`.
    pub fn windows(
        &mut self,
        function: &str,
        time: usize,
        lengths: &[ast::Expr],
        span: &Span,
    ) -> Result<Windows> {
        let Some((_, required, names)) = FUNCTIONS
            .into_iter()
            .find(|it| it.0 == function && (it.1..=it.2.len()).contains(&lengths.len()))
        else {
            return Err(wrong_argument_count(function, span));
        };
        let (mut values, mut months) = ([0; 3], false);
        for (at, (expr, name)) in lengths.iter().zip(names).enumerate() {
            let what = format!("the {} of a window", name.to_lowercase());
            let fault =
                |problem: &str| Err(Error::sql(format!("{what} must be {problem}")).at(&expr.span));
            let (value, ty) = self.constant(expr, &what)?;
            match ty {
                DataType::IntervalMillis
                    if value.int().unsigned_abs() < Windows::MAX_MILLIS as u64 => {}
                DataType::Time(_) if at >= required => {}
                DataType::IntervalMonths
                    if function == "TUMBLE" && at == 0 && value.int() < 1 << 20 =>
                {
                    months = true
                }
                DataType::IntervalMonths => {
                    return fault("in days or less: only TUMBLE takes months and years");
                }
                _ => return fault("an interval, such as INTERVAL '10' SECOND"),
            }
            if at < required && value.int() <= 0 {
                return fault("positive");
            }
            values[at] = value.int();
        }
        let [first, second, _] = values;
        let shape = match function {
            "TUMBLE" if months => Shape::Months(first),
            "TUMBLE" => Shape::Hop { slide: first, size: first },
            "HOP" => Shape::Hop { slide: first, size: second },
            "CUMULATE" if second % first == 0 => Shape::Cumulate { step: first, size: second },
            "CUMULATE" => {
                return Err(
                    Error::sql("the size of CUMULATE must be a multiple of its step").at(span)
                );
            }
            _ => Shape::Session { gap: first },
        };
        if required == 2 && second / first > MAX_WINDOWS {
            let message = format!(
                "each row would be in {} windows, and the limit is {MAX_WINDOWS}",
                second / first
            );
            return Err(Error::sql(message)
                .at(span)
                .help(format!("make the {} longer", names[0].to_lowercase())));
        }
        let is_instant = matches!(self.scope.plan.fields[time].ty, DataType::TimestampLtz(_));
        let zone = if is_instant { self.binder.context.zone.clone() } else { Zone::utc() };
        Ok(Windows { shape, offset: values[required], zone })
    }
}
