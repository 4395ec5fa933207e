//! Functions written in Rust.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::operator::{Erased, Operator};
use crate::error::{BoxError, Result};
use crate::expr::user::{Accumulate, Accumulator, Body, Types, UserFunction};
use crate::sql::parse_type;
use crate::types::bridge::{self, Misfit};
use crate::types::{DataType, Field, Value};

/// A function for [`Session::register_function`](crate::Session::register_function).
///
/// Its SQL types are given as text, the `parameters` as a list such as `"STRING, INT"`. It takes one
/// argument as it is, and several as a tuple. If one is NULL and its Rust type is no `Option`, the
/// function is not called: the result is NULL or no rows, and an aggregate skips the row. To fail,
/// return a `Result<_, String>`. A failure or a panic ends the job with an error. Equal arguments
/// must give equal results.
///
/// ```
/// use plimsoll::{Function, Session};
///
/// let mut session = Session::new();
/// let shout = |(text, times): (String, usize)| text.to_uppercase() + &"!".repeat(times);
/// session.register_function("shout", Function::scalar("STRING, INT", "STRING", shout))?;
/// let words = |line: String| line.split(' ').map(String::from).collect::<Vec<_>>();
/// session.register_function("words", Function::table("STRING", "word STRING", words))?;
///
/// session.create_table("lines", "line STRING", ["hello world"])?;
/// let mut job = session.query("SELECT shout(word, 2) FROM lines, LATERAL TABLE(words(line))")?;
/// assert_eq!(format!("{:?}", job.final_table()?), "[[HELLO!!], [WORLD!!]]");
/// # Ok::<(), plimsoll::Error>(())
/// ```
pub struct Function {
    parameters: String,
    result: String,
    body: Body,
}

/// None if a NULL has no place in them.
fn arguments<A: DeserializeOwned>(row: &Value, types: &Types) -> Result<Option<A>, Misfit> {
    match bridge::from_row(row, &types.input, &types.zone) {
        Err(Misfit::Null(_)) => Ok(None),
        other => other.map(Some),
    }
}

impl Function {
    /// One that gives a value of the type `result`.
    pub fn scalar<A, R>(
        parameters: &str,
        result: &str,
        body: impl Fn(A) -> R + Send + Sync + 'static,
    ) -> Function
    where
        A: DeserializeOwned,
        R: Serialize,
    {
        let compute = move |row: &Value, types: &Types| {
            Ok(bridge::to_value(&arguments(row, types)?.map(&body), &types.output, &types.zone)?)
        };
        Function {
            parameters: parameters.to_owned(),
            result: result.to_owned(),
            body: Body::Scalar(Arc::new(compute)),
        }
    }

    /// One that gives any number of rows with these `columns`, such as `"word STRING, length INT"`.
    pub fn table<A, R>(
        parameters: &str,
        columns: &str,
        body: impl Fn(A) -> R + Send + Sync + 'static,
    ) -> Function
    where
        A: DeserializeOwned,
        R: IntoIterator<Item: Serialize>,
    {
        let compute = move |row: &Value, types: &Types| {
            let DataType::Array(row_type) = &types.output else { return Ok(Value::Null) };
            let rows = arguments(row, types)?.map(&body).into_iter().flatten();
            Ok(Value::List(
                rows.map(|row| bridge::to_row(&row, row_type, &types.zone))
                    .collect::<Result<_, _>>()?,
            ))
        };
        let result = format!("ARRAY<ROW({columns})>");
        Function { parameters: parameters.to_owned(), result, body: Body::Table(Arc::new(compute)) }
    }

    /// The aggregate `A`, whose value has the type `result`.
    pub fn aggregate<A: Aggregate>(parameters: &str, result: &str) -> Function {
        let body = Body::Aggregate(Arc::new(Starter::<A>(PhantomData)));
        Function { parameters: parameters.to_owned(), result: result.to_owned(), body }
    }

    /// A stateful operator, called as `FROM f(TABLE t PARTITION BY k)`. Its result has the columns of
    /// the key, and then these.
    pub fn operator(columns: &str, operator: impl Operator) -> Function {
        let body = Body::Operator(Arc::new(Erased(operator)));
        Function { parameters: String::new(), result: format!("ROW({columns})"), body }
    }

    pub(super) fn bind(self) -> Result<UserFunction> {
        // A comma within a type does not end it.
        let mut depth = 0;
        let ends = |c: char| {
            depth += i32::from("(<".contains(c)) - i32::from(")>".contains(c));
            c == ',' && depth == 0
        };
        let types = self.parameters.split(ends).filter(|text| !text.trim().is_empty());
        let parameter =
            |(text, number)| Ok(Field::new(format!("argument {number}"), parse_type(text)?));
        let parameters = types.zip(1..).map(parameter).collect::<Result<_>>()?;
        Ok(UserFunction { parameters, result: parse_type(&self.result)?, body: self.body })
    }
}

/// The running state of an aggregate for one group. It works in `GROUP BY`, windows, `OVER` and
/// patterns, and is saved in checkpoints with its serde form.
///
/// ```
/// #[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
/// struct Parity(u32);
///
/// impl plimsoll::Aggregate for Parity {
///     type Input = u32;
///     type Output = u32;
///     const RETRACTS: bool = true;
///
///     fn add(&mut self, bits: u32) { self.0 ^= bits }
///     fn retract(&mut self, bits: u32) { self.0 ^= bits }
///     fn merge(&mut self, other: &Self) { self.0 ^= other.0 }
///     fn result(&self) -> u32 { self.0 }
/// }
///
/// let mut session = plimsoll::Session::new();
/// session.register_function("parity", plimsoll::Function::aggregate::<Parity>("INT", "INT"))?;
/// let rows = session.query("SELECT parity(n) FROM (VALUES 1, 3, 4) AS t (n)")?.final_table()?;
/// assert_eq!(rows[0].to::<u32>()?, 6);
/// # Ok::<(), plimsoll::Error>(())
/// ```
pub trait Aggregate: Clone + Default + Serialize + DeserializeOwned + 'static {
    /// The arguments of one row.
    type Input: DeserializeOwned;
    /// Its value.
    type Output: Serialize;

    /// Whether [`retract`](Self::retract) is implemented. If not, then on updating input the inputs
    /// are kept, and a group that changes is added up anew.
    const RETRACTS: bool = false;

    /// Takes in a row.
    fn add(&mut self, input: Self::Input);

    /// Takes out a row that was added.
    fn retract(&mut self, _input: Self::Input) {}

    /// Takes in the rows of another state, as sliding and session windows need.
    fn merge(&mut self, other: &Self);

    /// The value for the rows so far.
    fn result(&self) -> Self::Output;
}

struct Starter<A>(PhantomData<fn() -> A>);

impl<A: Aggregate> Accumulate for Starter<A> {
    fn retracts(&self) -> bool {
        A::RETRACTS
    }

    fn start(&self, saved: Option<&[u8]>) -> Result<Box<dyn Accumulator>, BoxError> {
        Ok(Box::new(Running::<A>(saved.map(postcard::from_bytes).transpose()?.unwrap_or_default())))
    }
}

struct Running<A>(A);

impl<A: Aggregate> Accumulator for Running<A> {
    fn add(&mut self, input: &Value, weight: i64, types: &Types) -> Result<(), BoxError> {
        for _ in 0..weight.abs() {
            match arguments(input, types)? {
                Some(input) if weight > 0 => self.0.add(input),
                Some(input) => self.0.retract(input),
                None => break,
            }
        }
        Ok(())
    }

    fn merge(&mut self, other: &dyn Accumulator) {
        (other as &dyn Any).downcast_ref::<Self>().inspect(|other| self.0.merge(&other.0));
    }

    fn value(&self, types: &Types) -> Result<Value, BoxError> {
        Ok(bridge::to_value(&self.0.result(), &types.output, &types.zone)?)
    }

    fn save(&self) -> Result<Vec<u8>, BoxError> {
        Ok(postcard::to_stdvec(&self.0)?)
    }

    fn duplicate(&self) -> Box<dyn Accumulator> {
        Box::new(Running(self.0.clone()))
    }
}
