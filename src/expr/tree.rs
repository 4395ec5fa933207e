//! The expression tree, and the ways to build, walk and print it.

use std::fmt;
use std::sync::Arc;

use arrow_buffer::NullBuffer;

use crate::error::{Result, Span};
use crate::types::{Column, Data, DataType, Field, Value, Zone, duration, text};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    pub ty: DataType,
    pub nullable: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Op {
    Column(usize),
    /// A column of an enclosing query. Binding a subquery ends with these turned into joins.
    Outer {
        scope: usize,
        column: usize,
    },
    /// An aggregate, a window function or a subquery, by its number in the SELECT being bound.
    /// Its arguments are all that it reads of the row. It becomes a column once it is planned.
    Pending(usize),
    Literal(Value),
    Call(Call),
    /// These four raise an argument's errors only for rows that reach it.
    And,
    Or,
    /// Conditions and results in turn, then the ELSE.
    Case,
    Coalesce,
    /// The watermark that the rows before this one made.
    Watermark,
    /// The processing time, a TIMESTAMP_LTZ(3). `PROCTIME()` is a time attribute; `NOW()` is not.
    Now {
        attribute: bool,
    },
}

/// A function applied to arguments of known types. The name, arguments and type identify it.
#[derive(Clone)]
pub(crate) struct Call {
    pub name: &'static str,
    pub kernel: Arc<Kernel>,
    /// Where an error on some row will point.
    pub span: Span,
    /// See [`Expr::harmless`].
    pub(super) is_harmless: bool,
}

type RowFn = dyn Fn(&[Value]) -> Result<Value> + Send + Sync;
pub(super) type ColumnFn = dyn Fn(&[Column]) -> Result<Column> + Send + Sync;

/// How a call is computed.
pub(crate) struct Kernel {
    /// The definition.
    pub(super) row: Box<RowFn>,
    /// A faster way to the same results. It gets every row, with its NULLs.
    pub(super) columns: Option<Box<ColumnFn>>,
    /// A NULL argument gives NULL, without a call of `row`.
    pub(super) strict: bool,
    /// Equal arguments may give different results.
    pub(super) volatile: bool,
    /// For a strict kernel, it may give NULL for arguments that are not; otherwise, at all.
    makes_nulls: bool,
    /// A call of `columns` takes a while however few its rows are, as one of another language does.
    pub(super) is_slow_to_call: bool,
}

impl Kernel {
    /// A function that gives NULL exactly when an argument is NULL.
    pub fn strict(row: impl Fn(&[Value]) -> Result<Value> + Send + Sync + 'static) -> Self {
        let row = Box::new(row);
        Kernel {
            row,
            columns: None,
            strict: true,
            volatile: false,
            makes_nulls: false,
            is_slow_to_call: false,
        }
    }

    /// A function that sees NULL arguments, and never gives NULL.
    pub fn total(row: impl Fn(&[Value]) -> Result<Value> + Send + Sync + 'static) -> Self {
        Kernel { strict: false, ..Self::strict(row) }
    }

    /// `ROW(..)` of these fields, and its type.
    pub(super) fn of_row(fields: &[Expr]) -> (DataType, Self) {
        let field =
            |(index, arg): (usize, &Expr)| Field::new(format!("EXPR${index}"), arg.ty.clone());
        let ty = DataType::Row(fields.iter().enumerate().map(field).collect());
        (ty.clone(), Kernel::of_row_type(ty))
    }

    fn of_row_type(ty: DataType) -> Self {
        Kernel::total(|args| Ok(Value::List(args.into()))).columnar(move |args| {
            let data = Data::Row(args.into(), NullBuffer::new_valid(args[0].len()));
            Ok(Column { ty: ty.clone(), data })
        })
    }

    /// Declares that the function may give NULL of its own accord.
    pub fn nullable(self) -> Self {
        Kernel { makes_nulls: true, ..self }
    }

    pub fn volatile(self) -> Self {
        Kernel { volatile: true, ..self }
    }

    pub fn columnar(
        self,
        run: impl Fn(&[Column]) -> Result<Column> + Send + Sync + 'static,
    ) -> Self {
        Kernel { columns: Some(Box::new(run)), ..self }
    }
}

impl Call {
    pub(super) fn new(name: &'static str, kernel: Kernel, span: &Span) -> Call {
        Call { name, kernel: Arc::new(kernel), span: span.clone(), is_harmless: false }
    }
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        // Two calls of RAND() are two different values.
        self.name == other.name
            && (!self.kernel.volatile || Arc::ptr_eq(&self.kernel, &other.kernel))
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl Expr {
    pub fn leaf(op: Op, ty: DataType, nullable: bool) -> Expr {
        Expr { op, args: Vec::new(), ty, nullable }
    }

    pub fn column(index: usize, field: &Field) -> Expr {
        Expr::leaf(Op::Column(index), field.ty.clone(), field.nullable)
    }

    pub fn literal(value: Value, ty: DataType) -> Expr {
        let nullable = value.is_null();
        Expr::leaf(Op::Literal(value), ty, nullable)
    }

    pub fn null(ty: DataType) -> Expr {
        Expr::literal(Value::Null, ty)
    }

    pub fn boolean(truth: bool) -> Expr {
        Expr::literal(Value::Bool(truth), DataType::Boolean)
    }

    pub fn call(
        name: &'static str,
        args: Vec<Expr>,
        ty: DataType,
        kernel: Kernel,
        span: &Span,
    ) -> Expr {
        let nullable = kernel.makes_nulls || kernel.strict && args.iter().any(|arg| arg.nullable);
        let op = Op::Call(Call::new(name, kernel, span));
        Expr { op, args, ty, nullable }.folded()
    }

    pub fn and(operands: Vec<Expr>) -> Expr {
        Self::connective(Op::And, operands)
    }

    pub fn or(operands: Vec<Expr>) -> Expr {
        Self::connective(Op::Or, operands)
    }

    fn connective(op: Op, operands: Vec<Expr>) -> Expr {
        let neutral = Expr::boolean(op == Op::And);
        let flatten = |operand: Expr| if operand.op == op { operand.args } else { vec![operand] };
        let mut args: Vec<_> = operands.into_iter().flat_map(flatten).collect();
        args.retain(|arg| arg.op != neutral.op);
        if args.len() < 2 {
            return args.pop().unwrap_or(neutral);
        }
        let nullable = args.iter().any(|arg| arg.nullable);
        Expr { op, args, ty: DataType::Boolean, nullable }.folded()
    }

    /// The results must all have the type of `otherwise`.
    pub fn case(branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
        let nullable = otherwise.nullable || branches.iter().any(|(_, result)| result.nullable);
        let ty = otherwise.ty.clone();
        let args = branches.into_iter().flat_map(<[Expr; 2]>::from).chain([otherwise]).collect();
        Expr { op: Op::Case, args, ty, nullable }.folded()
    }

    /// This value where `condition` holds, and NULL elsewhere.
    pub fn only_if(self, condition: Expr) -> Expr {
        if condition.as_literal().is_some_and(Value::is_true) {
            return self;
        }
        let otherwise = Expr::null(self.ty.clone());
        Expr::case(vec![(condition, self)], otherwise)
    }

    /// `ROW(..)`.
    pub fn row(fields: Vec<Expr>) -> Expr {
        let (ty, kernel) = Kernel::of_row(&fields);
        Expr::call("ROW", fields, ty, kernel, &Span::default())
    }

    /// Likewise with the names that the ROW `ty` gives them.
    pub fn named_row(fields: Vec<Expr>, ty: DataType) -> Expr {
        Expr::call("ROW", fields, ty.clone(), Kernel::of_row_type(ty), &Span::default())
    }

    /// One or more arguments of one type.
    pub fn coalesce(args: Vec<Expr>) -> Expr {
        let (ty, nullable) = (args[0].ty.clone(), args.iter().all(|arg| arg.nullable));
        Expr { op: Op::Coalesce, args, ty, nullable }.folded()
    }

    /// Computes a constant now. One that fails is left for the rows that reach it, if any do.
    fn folded(self) -> Expr {
        if self.args.iter().any(|arg| arg.as_literal().is_none()) || self.is_volatile() {
            return self;
        }
        match self.evaluate_row(&|_| Value::Null, 0) {
            Ok(Value::Null) => Expr::null(self.ty),
            Ok(value) => Expr::leaf(Op::Literal(value), self.ty, self.nullable),
            Err(_) => self,
        }
    }

    pub fn as_literal(&self) -> Option<&Value> {
        if let Op::Literal(value) = &self.op { Some(value) } else { None }
    }

    pub fn as_column(&self) -> Option<usize> {
        if let Op::Column(index) = self.op { Some(index) } else { None }
    }

    /// The name and arguments of a call.
    pub fn as_call(&self) -> Option<(&'static str, &[Expr])> {
        if let Op::Call(call) = &self.op { Some((call.name, &self.args)) } else { None }
    }

    /// The conditions that must all hold.
    pub fn into_conjuncts(self) -> Vec<Expr> {
        match self.op {
            Op::And => self.args,
            Op::Literal(Value::Bool(true)) => Vec::new(),
            _ => vec![self],
        }
    }

    /// Whether any node passes the test.
    pub fn any(&self, test: &dyn Fn(&Op) -> bool) -> bool {
        test(&self.op) || self.args.iter().any(|arg| arg.any(test))
    }

    /// Whether the value depends on more than the row's columns, so that it matters where and how
    /// often it is computed.
    pub fn is_volatile(&self) -> bool {
        self.any(&|op| match op {
            Op::Call(call) => call.kernel.volatile,
            op => matches!(op, Op::Now { .. } | Op::Watermark),
        })
    }

    /// Whether it calls a function of the program's on batches.
    pub fn wants_long_batches(&self) -> bool {
        self.any(&|op| matches!(op, Op::Call(call) if call.kernel.is_slow_to_call))
    }

    /// Whether every column that it reads passes the test.
    pub fn reads_only(&self, test: impl Fn(usize) -> bool) -> bool {
        !self.any(&|op| matches!(op, Op::Column(index) if !test(*index)))
    }

    /// Whether it cannot be TRUE when all the columns that pass the test are NULL.
    pub fn rejects_nulls(&self, test: &dyn Fn(usize) -> bool) -> bool {
        match (&self.op, self.as_call()) {
            (Op::And, _) => self.args.iter().any(|arg| arg.rejects_nulls(test)),
            (Op::Or, _) => self.args.iter().all(|arg| arg.rejects_nulls(test)),
            (_, Some(("NOT", [inner]))) if matches!(inner.as_call(), Some(("IS NULL", _))) => {
                inner.args[0].is_null_with(test)
            }
            _ => self.is_null_with(test),
        }
    }

    /// Whether its constants alone keep this condition from being TRUE.
    pub fn is_never_true(&self) -> bool {
        match &self.op {
            Op::Literal(value) => !value.is_true(),
            Op::And => self.args.iter().any(Expr::is_never_true),
            Op::Or => self.args.iter().all(Expr::is_never_true),
            Op::Call(call) if call.kernel.strict => {
                self.args.iter().any(|arg| arg.as_literal().is_some_and(Value::is_null))
            }
            _ => false,
        }
    }

    fn is_null_with(&self, test: &dyn Fn(usize) -> bool) -> bool {
        match &self.op {
            Op::Column(index) => test(*index),
            Op::Call(call) => {
                call.kernel.strict && self.args.iter().any(|arg| arg.is_null_with(test))
            }
            _ => false,
        }
    }

    /// For `x`, `x + interval` and `x - interval`: the column, and the constant milliseconds added.
    pub fn as_shifted_column(&self) -> Option<(usize, i64)> {
        match self.as_call() {
            Some((sign @ ("+" | "-"), [time, shift])) if shift.ty == DataType::IntervalMillis => {
                let (column, so_far) = time.as_shifted_column()?;
                let shift = shift.as_literal().filter(|shift| !shift.is_null())?.int();
                Some((
                    column,
                    if sign == "+" {
                        so_far.checked_add(shift)
                    } else {
                        so_far.checked_sub(shift)
                    }?,
                ))
            }
            _ => Some((self.as_column()?, 0)),
        }
    }

    pub fn for_each_column(&self, visit: &mut dyn FnMut(usize)) {
        self.as_column().map(&mut *visit);
        self.args.iter().for_each(|arg| arg.for_each_column(visit));
    }

    pub fn size(&self) -> usize {
        1 + self.args.iter().map(Expr::size).sum::<usize>()
    }

    /// Replaces the outermost parts for which `replace` has a replacement.
    pub fn rewrite(&self, replace: &mut dyn FnMut(&Expr) -> Option<Expr>) -> Expr {
        replace(self).unwrap_or_else(|| {
            let args: Vec<_> = self.args.iter().map(|arg| arg.rewrite(replace)).collect();
            // A key of a ROLLUP, for one, turns out to be nullable only when it is replaced.
            let loosened =
                args.iter().zip(&self.args).any(|(new, old)| new.nullable && !old.nullable);
            let absorbs = matches!(&self.op, Op::Call(call) if !call.kernel.strict);
            let nullable = self.nullable || loosened && !absorbs;
            Expr { op: self.op.clone(), args, ty: self.ty.clone(), nullable }
        })
    }

    pub fn renumber(&self, index: impl Fn(usize) -> usize) -> Expr {
        self.rewrite(&mut |part| {
            Some(Expr { op: Op::Column(index(part.as_column()?)), ..part.clone() })
        })
    }

    /// The columns that it reads, in order, and itself over just those.
    pub fn narrowed(&self) -> (Vec<usize>, Expr) {
        let mut read = Vec::new();
        self.for_each_column(&mut |index| read.push(index));
        read.sort_unstable();
        read.dedup();
        let narrowed = self.renumber(|index| read.partition_point(|&other| other < index));
        (read, narrowed)
    }

    /// Puts `columns[i]` in the place of each column `i`.
    pub fn substitute(&self, columns: &[Expr]) -> Expr {
        self.rewrite(&mut |part| Some(columns[part.as_column()?].clone()))
    }

    /// As SQL, for EXPLAIN and for messages.
    pub fn show(&self, name_of: &dyn Fn(usize) -> String) -> String {
        let is_infix = |expr: &Expr| match &expr.op {
            Op::Call(call) => expr.args.len() == 2 && !call.name.starts_with(char::is_alphabetic),
            op => matches!(op, Op::And | Op::Or),
        };
        let args: Vec<_> = self.args.iter().map(|arg| arg.show(name_of)).collect();
        let infix = |symbol: &str| {
            let nested =
                |arg| is_infix(arg) && (is_infix(self) && self.op != Op::And || arg.op == Op::Or);
            let enclose =
                |(arg, text)| if nested(arg) { format!("({text})") } else { String::clone(text) };
            self.args
                .iter()
                .zip(&args)
                .map(enclose)
                .collect::<Vec<_>>()
                .join(&format!(" {symbol} "))
        };
        match &self.op {
            Op::Column(index) => name_of(*index),
            Op::Outer { .. } | Op::Pending(_) => "?".to_owned(),
            Op::Literal(Value::Text(text)) => format!("'{}'", text.replace('\'', "''")),
            Op::Literal(Value::Int(n)) if self.ty == DataType::IntervalMillis => duration::show(*n),
            Op::Literal(value) => text::show(value, &self.ty, &Zone::utc()),
            Op::Call(call) if is_infix(self) => infix(call.name),
            Op::Call(call) if call.name.ends_with("CAST") => {
                format!("{}({} AS {})", call.name, args[0], self.ty)
            }
            Op::Call(call) if call.name.starts_with("IS ") => {
                let operand = if is_infix(&self.args[0]) {
                    format!("({})", args[0])
                } else {
                    args[0].clone()
                };
                format!("{operand} {} {}", call.name, args[1..].join(" ")).trim_end().to_owned()
            }
            Op::Call(call) => format!("{}({})", call.name, args.join(", ")),
            Op::And => infix("AND"),
            Op::Or => infix("OR"),
            Op::Case => {
                let arm = |arm: &[String]| match arm {
                    [condition, result] => format!("WHEN {condition} THEN {result} "),
                    otherwise => format!("ELSE {}", otherwise[0]),
                };
                format!("CASE {} END", args.chunks(2).map(arm).collect::<String>())
            }
            Op::Coalesce => format!("COALESCE({})", args.join(", ")),
            Op::Watermark => "CURRENT_WATERMARK()".to_owned(),
            Op::Now { attribute } => if *attribute { "PROCTIME()" } else { "NOW()" }.to_owned(),
        }
    }
}
