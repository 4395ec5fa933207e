//! Kernels from one closure, which serves for a row and for a column, so the two cannot disagree.
//!
//! | Method of [`Site`] | The closure reads | and gives |
//! | --- | --- | --- |
//! | `computes` | numbers, times and texts in place | an [`Outcome`] |
//! | `slices` | the same | a part of an argument |
//! | `writes` | the same | a text, into a buffer that is used again |
//! | `on_values` | values of any type | an [`Outcome`] |
//! | `on_first_value` | the same, NULL too except in the first | an [`Outcome`] |
//! | `on_nullable_values` | the same, NULL anywhere | an [`Outcome`] |
//!
//! A NULL argument that the closure does not read gives NULL, without a call of it.

use std::sync::Arc;

use arrow_array::StringViewArray;
use arrow_buffer::{NullBuffer, NullBufferBuilder};
use smallvec::SmallVec;

use crate::error::Result;
use crate::expr::size::{check_column_size, check_size};
use crate::expr::tree::ColumnFn;
use crate::expr::{Call, Expr, Kernel, Op, Site};
use crate::types::{Column, Data, DataType, TextBuilder, Value, calendar};

/// The arguments of one row, none of them NULL.
#[derive(Clone, Copy)]
pub(super) struct Args<'a> {
    inputs: &'a [Input<'a>],
    row: usize,
}

enum Input<'a> {
    Value(&'a Value),
    Ints(&'a [i64]),
    Floats(&'a [f64]),
    Wides(&'a [i128]),
    Text(&'a StringViewArray),
    /// A layout that only `on_values` can read.
    Other,
}

type Inputs<'a> = SmallVec<[Input<'a>; 4]>;

impl<'a> Args<'a> {
    pub fn len(self) -> usize {
        self.inputs.len()
    }

    #[inline(always)]
    pub fn str(self, index: usize) -> &'a str {
        match self.inputs[index] {
            Input::Text(array) => array.value(self.row),
            Input::Value(value) => value.str(),
            _ => "",
        }
    }

    /// An integer, DATE, TIME or interval, or the milliseconds of a timestamp.
    #[inline(always)]
    pub fn int(self, index: usize) -> i64 {
        match self.inputs[index] {
            Input::Ints(values) => values[self.row],
            Input::Wides(values) => calendar::to_millis(values[self.row]),
            Input::Value(Value::Timestamp(nanos)) => calendar::to_millis(*nanos),
            Input::Value(value) => value.int(),
            _ => 0,
        }
    }

    #[inline]
    pub fn float(self, index: usize) -> f64 {
        match self.inputs[index] {
            Input::Floats(values) => values[self.row],
            Input::Value(value) => value.float(),
            _ => 0.0,
        }
    }

    /// The digits of a decimal or an integer.
    #[inline]
    pub fn digits(self, index: usize) -> i128 {
        match self.inputs[index] {
            Input::Wides(values) => values[self.row],
            Input::Ints(values) => values[self.row].into(),
            Input::Value(value) => value.wide(),
            _ => 0,
        }
    }

    /// The nanoseconds of a timestamp or a TIME.
    #[inline]
    pub fn nanos(self, index: usize) -> i128 {
        match self.inputs[index] {
            Input::Ints(_) | Input::Value(Value::Int(_)) => calendar::from_millis(self.int(index)),
            _ => self.digits(index),
        }
    }

    #[inline]
    pub fn str_or(self, index: usize, default: &'a str) -> &'a str {
        if index < self.len() { self.str(index) } else { default }
    }

    #[inline]
    pub fn int_or(self, index: usize, default: i64) -> i64 {
        if index < self.len() { self.int(index) } else { default }
    }
}

/// A result in the form in which a column keeps it.
pub(super) trait Stored: Default {
    fn value(self, ty: &DataType) -> Value;
    fn column(ty: DataType, values: Vec<Self>, nulls: Option<NullBuffer>) -> Column;
}

/// What [`Args::int`] reads; a timestamp must have at most three digits.
impl Stored for i64 {
    fn value(self, ty: &DataType) -> Value {
        if ty.is_timestamp() { Value::Timestamp(calendar::from_millis(self)) } else { self.into() }
    }

    fn column(ty: DataType, values: Vec<i64>, nulls: Option<NullBuffer>) -> Column {
        Column::from_ints(ty, values, nulls)
    }
}

/// The digits of an exact number, or the nanoseconds of a timestamp.
impl Stored for i128 {
    fn value(self, ty: &DataType) -> Value {
        match ty {
            DataType::Decimal(..) => Value::Decimal(self),
            _ if ty.is_timestamp() => Value::Timestamp(self),
            _ => Value::Int(self as i64),
        }
    }

    fn column(ty: DataType, values: Vec<i128>, nulls: Option<NullBuffer>) -> Column {
        let narrow: fn(i128) -> i64 = match ty {
            DataType::Timestamp(0..=3) | DataType::TimestampLtz(0..=3) => calendar::to_millis,
            _ if ty.is_integer() => |n| n as i64,
            _ => return Column::from_wides(ty, values, nulls),
        };
        Column::from_ints(ty, values.into_iter().map(narrow).collect(), nulls)
    }
}

impl Stored for f64 {
    fn value(self, _: &DataType) -> Value {
        self.into()
    }

    fn column(ty: DataType, values: Vec<f64>, nulls: Option<NullBuffer>) -> Column {
        Column::from_floats(ty, values, nulls)
    }
}

impl Stored for bool {
    fn value(self, _: &DataType) -> Value {
        self.into()
    }

    fn column(_: DataType, values: Vec<bool>, nulls: Option<NullBuffer>) -> Column {
        Column::from_bools(values.into(), nulls)
    }
}

impl Stored for Value {
    fn value(self, _: &DataType) -> Value {
        self
    }

    /// The NULL rows hold the default value, which is NULL.
    fn column(ty: DataType, values: Vec<Value>, _: Option<NullBuffer>) -> Column {
        Column::from_values(&ty, values)
    }
}

/// What a closure gives: a plain result, which may stand in an `Option` if it can be NULL, and in
/// a `Result` if it can fail. The call is nullable just if there is an `Option`.
pub(super) trait Outcome: 'static {
    type Plain;
    const NULLABLE: bool = false;
    fn resolve(self) -> Result<Option<Self::Plain>>;
}

macro_rules! plain_outcomes {
    ($($plain:ty),*) => {$(
        impl Outcome for $plain {
            type Plain = $plain;
            #[inline]
            fn resolve(self) -> Result<Option<$plain>> {
                Ok(Some(self))
            }
        }
    )*};
}

plain_outcomes!((), bool, i64, i128, f64, Value);

impl<T: 'static> Outcome for Option<T> {
    type Plain = T;
    const NULLABLE: bool = true;
    #[inline]
    fn resolve(self) -> Result<Option<T>> {
        Ok(self)
    }
}

impl<T: Outcome> Outcome for Result<T> {
    type Plain = T::Plain;
    const NULLABLE: bool = T::NULLABLE;
    #[inline]
    fn resolve(self) -> Result<Option<T::Plain>> {
        self?.resolve()
    }
}

pub(super) fn on_row<T>(values: &[Value], run: impl FnOnce(Args) -> T) -> T {
    run(Args { inputs: &values.iter().map(Input::Value).collect::<Inputs>(), row: 0 })
}

/// Visits each row, with None for one that has a NULL argument.
#[inline]
fn for_each_row(
    columns: &[Column],
    mut visit: impl FnMut(Option<Args>) -> Result<()>,
) -> Result<()> {
    let inputs = columns.iter().map(|column| match &column.data {
        Data::Int(array) => Input::Ints(array.values()),
        Data::Float(array) => Input::Floats(array.values()),
        Data::Wide(array) => Input::Wides(array.values()),
        Data::Text(array) => Input::Text(array),
        _ => Input::Other,
    });
    let inputs: &[Input] = &inputs.collect::<Inputs>();
    let nulls = columns.iter().fold(None, |all, x| NullBuffer::union(all.as_ref(), x.nulls()));
    for row in 0..columns[0].len() {
        let known = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        visit(known.then_some(Args { inputs, row }))?;
    }
    Ok(())
}

impl Site<'_> {
    fn finish_as(self, ty: DataType, kernel: Kernel, nullable: bool) -> Result<Expr> {
        self.finish(ty, if nullable { kernel.nullable() } else { kernel })
    }

    /// Like the two that follow, it needs at least one argument.
    pub(super) fn computes<O: Outcome<Plain: Stored>>(
        self,
        ty: DataType,
        compute: impl Fn(Args) -> O + Send + Sync + 'static,
    ) -> Result<Expr> {
        let shared = Arc::new((compute, ty.clone()));
        let for_rows = Arc::clone(&shared);
        let kernel = Kernel::strict(move |values| {
            let (compute, ty) = &*for_rows;
            Ok(on_row(values, compute).resolve()?.map(|plain| plain.value(ty)).into())
        });
        let kernel = kernel.columnar(move |columns| {
            let ((compute, ty), len) = (&*shared, columns[0].len());
            let (mut values, mut nulls) = (Vec::with_capacity(len), NullBufferBuilder::new(len));
            for_each_row(columns, |args| {
                let result = args.map_or(Ok(None), |args| compute(args).resolve())?;
                nulls.append(result.is_some());
                values.push(result.unwrap_or_default());
                Ok(())
            })?;
            Ok(Stored::column(ty.clone(), values, nulls.finish()))
        });
        self.finish_as(ty, kernel, O::NULLABLE)
    }

    pub(super) fn slices(
        self,
        ty: DataType,
        slice: impl for<'a> Fn(Args<'a>) -> Result<Option<&'a str>> + Send + Sync + 'static,
    ) -> Result<Expr> {
        self.makes_text(ty, true, move |args, _| slice(args))
    }

    /// The buffer is empty when the closure gets it.
    pub(super) fn writes<O: Outcome<Plain = ()>>(
        self,
        ty: DataType,
        write: impl Fn(Args, &mut String) -> O + Send + Sync + 'static,
    ) -> Result<Expr> {
        self.makes_text(ty, O::NULLABLE, move |args, buffer| {
            buffer.clear();
            let written = write(args, buffer).resolve()?;
            check_size(buffer.len())?;
            Ok(written.map(|()| buffer.as_str()))
        })
    }

    fn makes_text<F>(self, ty: DataType, nullable: bool, make: F) -> Result<Expr>
    where
        F: for<'a> Fn(Args<'a>, &'a mut String) -> Result<Option<&'a str>> + Send + Sync + 'static,
    {
        let (make, result) = (Arc::new(make), ty.clone());
        let for_rows = Arc::clone(&make);
        let kernel = Kernel::strict(move |values| {
            on_row(values, |args| Ok(for_rows(args, &mut String::new())?.into()))
        });
        let kernel = kernel.columnar(move |columns| {
            let mut texts = TextBuilder::new(columns[0].len());
            let (mut buffer, mut size) = (String::new(), 0);
            for_each_row(columns, |args| {
                match args.map_or(Ok(None), |args| make(args, &mut buffer))? {
                    Some(text) => {
                        size += text.len();
                        check_column_size(size)?;
                        texts.push_part(text, args.map_or("", |args| args.str(0)));
                    }
                    None => texts.push_null(),
                }
                Ok(())
            })?;
            Ok(texts.finish(result.clone()))
        });
        self.finish_as(ty, kernel, nullable)
    }

    pub(super) fn on_values<O: Outcome<Plain: Stored>>(
        self,
        ty: DataType,
        compute: impl Fn(&[Value]) -> O + Send + Sync + 'static,
    ) -> Result<Expr> {
        let kernel = Kernel::strict(row_function(&ty, compute));
        self.finish_as(ty, kernel, O::NULLABLE)
    }

    pub(super) fn on_nullable_values<O: Outcome<Plain: Stored>>(
        self,
        ty: DataType,
        compute: impl Fn(&[Value]) -> O + Send + Sync + 'static,
    ) -> Result<Expr> {
        let kernel = Kernel::total(row_function(&ty, compute));
        self.finish_as(ty, kernel, O::NULLABLE)
    }

    /// For a function that gives NULL if its first argument is NULL, and sees NULL in the others.
    pub(super) fn on_first_value<O: Outcome<Plain: Stored>>(
        self,
        ty: DataType,
        compute: impl Fn(&[Value]) -> O + Send + Sync + 'static,
    ) -> Result<Expr> {
        let nullable = O::NULLABLE || self.args[0].nullable;
        let row = row_function(&ty, compute);
        let kernel =
            Kernel::total(move |args| if args[0].is_null() { Ok(Value::Null) } else { row(args) });
        self.finish_as(ty, kernel, nullable)
    }
}

fn row_function<O: Outcome<Plain: Stored>, F: Fn(&[Value]) -> O>(
    ty: &DataType,
    compute: F,
) -> impl Fn(&[Value]) -> Result<Value> + use<O, F> {
    let ty = ty.clone();
    move |values| Ok(compute(values).resolve()?.map(|plain| plain.value(&ty)).into())
}

/// Declares that a call is NULL only where an argument is, though its closure gives an `Option`.
pub(super) fn null_only_from_arguments(call: Expr) -> Expr {
    let nullable = match call.as_literal() {
        Some(value) => value.is_null(),
        None => call.args.iter().any(|arg| arg.nullable),
    };
    Expr { nullable, ..call }
}

/// Gives a call a further way to compute a column. It is handed the general way, to fall back on.
pub(super) fn with_shortcut(
    mut call: Expr,
    shortcut: impl Fn(&[Column], &ColumnFn) -> Result<Column> + Send + Sync + 'static,
) -> Expr {
    if let Op::Call(Call { kernel, .. }) = &mut call.op
        && let Some(kernel) = Arc::get_mut(kernel)
        && let Some(general) = kernel.columns.take()
    {
        kernel.columns = Some(Box::new(move |columns| shortcut(columns, &*general)));
    }
    call
}
