//! The program's own functions, with their Rust types taken off.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::user_state::SavedState;
use super::{Expr, Kernel};
use crate::error::{BoxError, Error, Result, Span};
use crate::sync::lock;
use crate::types::{Batch, Column, DataType, Field, Value, Zone};

/// Each takes its arguments as one ROW.
pub(crate) struct UserFunction {
    /// None if it takes any.
    pub parameters: Option<Arc<[Field]>>,
    /// For a table function an ARRAY of ROWs, and for an operator a ROW.
    pub result: DataType,
    pub body: Body,
    /// For a scalar or table function, a better way to the results of many rows.
    pub on_batches: Option<Arc<ComputeAll>>,
    /// Whether equal arguments may give different results.
    pub is_volatile: bool,
}

pub(crate) enum Body {
    Scalar(Arc<Compute>),
    Table(Arc<Compute>),
    Aggregate(Arc<dyn Accumulate>),
    Operator(Arc<dyn Process>),
}

pub(crate) type Compute = dyn Fn(&Value, &Types) -> Result<Value, BoxError> + Send + Sync;

/// It is given a column for each argument.
pub(crate) type ComputeAll = dyn Fn(&Batch, &Types) -> Result<Column, BoxError> + Send + Sync;

/// What the values of one call mean.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Types {
    pub input: DataType,
    pub output: DataType,
    pub zone: Zone,
}

impl Types {
    pub fn parameters(&self) -> &[Field] {
        if let DataType::Row(fields) = &self.input { fields } else { &[] }
    }

    pub fn parameter_types(&self) -> Vec<DataType> {
        self.parameters().iter().map(|field| field.ty.clone()).collect()
    }
}

pub(crate) trait Accumulate: Send + Sync {
    fn retracts(&self) -> bool;

    /// An empty one, or that which was saved.
    fn start(&self, saved: Option<&SavedState>) -> Result<Box<dyn Accumulator>, BoxError>;
}

pub(crate) trait Accumulator: Any {
    fn add(&mut self, input: &Value, weight: i64, types: &Types) -> Result<(), BoxError>;

    fn merge(&mut self, other: &dyn Accumulator);

    fn value(&self, types: &Types) -> Result<Value, BoxError>;

    fn save(&self) -> Result<SavedState, BoxError>;

    /// Two that give the same bytes are equal. None if it has no such form.
    fn bytes(&self) -> Option<Vec<u8>>;

    fn duplicate(&self) -> Box<dyn Accumulator>;
}

pub(crate) trait Process: Send + Sync {
    fn retracts(&self) -> bool;

    /// The state of a new key, or that which was saved.
    fn start(self: Arc<Self>, saved: Option<&SavedState>) -> Result<Box<dyn KeyProcess>, BoxError>;
}

pub(crate) trait KeyProcess {
    /// Takes these `rows` of `changes`.
    fn update(&mut self, changes: &Batch, rows: &[u32], turn: &mut Turn) -> Result<(), BoxError>;

    fn save(&self) -> Result<SavedState, BoxError>;
}

/// What a call of an operator says besides its tables and its key.
#[derive(Debug, PartialEq)]
pub(crate) struct ProcessCall {
    /// The ROW of its constants, and their values.
    pub parameters: DataType,
    pub arguments: Value,
    /// How many of its input's columns make a row for the operator.
    pub columns: usize,
    /// The column of `on_time`.
    pub time: Option<usize>,
    pub is_ordered_by_time: bool,
}

/// What an operator is told, and what it answers, for one key.
pub(crate) struct Turn {
    pub types: Types,
    pub call: Arc<ProcessCall>,
    /// Under `on_time`, that of the change or the timer in hand.
    pub time: Option<i64>,
    pub watermark: Option<i64>,
    /// For each change of the key in hand, the watermark that its table had before it.
    pub own_watermarks: Vec<Option<i64>>,
    /// Each a ROW, with its weight.
    pub results: Vec<(Value, i64)>,
    pub wake_at: Option<i64>,
    pub forgets: bool,
    pub failure: Option<Error>,
}

/// A function's body under the name by which a query calls it.
pub(crate) struct Bound<F: ?Sized> {
    pub name: String,
    pub body: Arc<F>,
    pub types: Types,
}

impl<F: ?Sized> Bound<F> {
    pub fn run<T>(&self, run: impl FnOnce() -> Result<T, BoxError>) -> Result<T> {
        Error::from_user(&format_args!("the function `{}`", self.name), run)
    }
}

impl<F: ?Sized> PartialEq for Bound<F> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.body, &other.body) && self.types == other.types
    }
}

impl<F: ?Sized> fmt::Debug for Bound<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// The number counts from 1.
pub(crate) fn parameter(number: usize, ty: DataType) -> Field {
    Field::new(format!("argument {number}"), ty)
}

impl UserFunction {
    /// `args` have been made to [`fit`](Self::fit).
    pub fn bound<F: ?Sized>(
        &self,
        name: &str,
        body: &Arc<F>,
        args: &[Expr],
        zone: &Zone,
    ) -> Bound<F> {
        let given = || {
            args.iter().zip(1..).map(|(arg, number)| parameter(number, arg.ty.clone())).collect()
        };
        let (input, output) =
            (DataType::Row(self.parameters.clone().unwrap_or_else(given)), self.result.clone());
        Bound {
            name: name.to_owned(),
            body: Arc::clone(body),
            types: Types { input, output, zone: zone.clone() },
        }
    }

    /// The arguments in the types of the parameters.
    pub fn fit(&self, name: &str, args: Vec<Expr>, zone: &Zone, span: &Span) -> Result<Vec<Expr>> {
        let Some(parameters) = &self.parameters else { return Ok(args) };
        let widens = |(arg, Field { ty, .. }): (&Expr, &Field)| {
            let is_alike = std::mem::discriminant(&arg.ty) == std::mem::discriminant(ty);
            arg.ty.common(ty).is_some_and(|common| common == *ty || is_alike)
        };
        if args.len() != parameters.len() || !args.iter().zip(parameters.iter()).all(widens) {
            let list = |types: Vec<&DataType>| {
                types.iter().map(|it| it.to_string()).collect::<Vec<_>>().join(", ")
            };
            let given = list(args.iter().map(|arg| &arg.ty).collect());
            let wanted = list(parameters.iter().map(|field| &field.ty).collect());
            return Err(Error::sql(format!("cannot apply `{name}` to ({given})"))
                .at(span)
                .help(format!("it takes ({wanted})")));
        }
        args.into_iter()
            .zip(parameters.iter())
            .map(|(arg, field)| arg.cast(&field.ty, zone, span))
            .collect()
    }

    pub fn call(
        &self,
        name: &str,
        body: &Arc<Compute>,
        args: Vec<Expr>,
        zone: &Zone,
        span: &Span,
    ) -> Result<Expr> {
        let args = self.fit(name, args, zone, span)?;
        let bound = self.bound(name, body, &args, zone);
        let run = move |args: &[Value]| {
            bound.run(|| (bound.body)(&Value::List(args.into()), &bound.types))
        };
        let mut kernel = Kernel::total(run).nullable();
        if self.is_volatile {
            kernel = kernel.volatile();
        }
        // Without an argument, no column says how many rows there are.
        if let Some(body) = &self.on_batches
            && !args.is_empty()
        {
            let bound = self.bound(name, body, &args, zone);
            kernel.is_slow_to_call = true;
            kernel = kernel.columnar(move |args| match args[0].len() {
                0 => Ok(Column::from_values(&bound.types.output, [])),
                len => bound.run(|| (bound.body)(&Batch::new(args.into(), len), &bound.types)),
            });
        }
        Ok(Expr::call(lasting(name), args, self.result.clone(), kernel, span))
    }
}

/// A call is known by a name that lasts, so each name is kept once for the life of the process.
fn lasting(name: &str) -> &'static str {
    static NAMES: std::sync::Mutex<Vec<&str>> = std::sync::Mutex::new(Vec::new());
    let mut names = lock(&NAMES);
    if let Some(known) = names.iter().find(|known| **known == name) {
        return known;
    }
    names.push(name.to_owned().leak());
    names[names.len() - 1]
}
