//! Functions written in Rust.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::aggregate::{Aggregate, Starter};
use super::operator::{Erased, Operator};
use crate::error::Result;
use crate::expr::user::{Body, ComputeAll, Types, UserFunction, parameter};
use crate::sql::parse_type;
use crate::types::bridge::{self, Misfit};
use crate::types::{DataType, Value};

/// A function for [`Session::register_function`](crate::Session::register_function).
///
/// Its SQL types are given as text, the `parameters` as a list such as `"STRING, INT"`, or `"*"` for any. It takes one
/// argument as it is, and several as a tuple. If one is NULL and its Rust type is no `Option`, the
/// function is not called: the result is NULL or no rows, and an aggregate skips the row. To fail,
/// return a `Result<_, String>`. A failure or a panic ends the job with an error. Equal arguments
/// must give equal results, unless it is [`non_deterministic`](Self::non_deterministic).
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
    pub(super) body: Body,
    pub(super) on_batches: Option<Arc<ComputeAll>>,
    is_volatile: bool,
}

/// The arguments of one call, as Rust values. None if a NULL has no place in them.
pub(super) fn arguments<A: DeserializeOwned>(
    row: &Value,
    types: &Types,
) -> Result<Option<A>, Misfit> {
    match bridge::from_row(row, &types.input, &types.zone) {
        Err(Misfit::Null(_)) => Ok(None),
        other => other.map(Some),
    }
}

impl Function {
    pub(super) fn new(parameters: &str, result: String, body: Body) -> Function {
        Function {
            parameters: parameters.to_owned(),
            result,
            body,
            on_batches: None,
            is_volatile: false,
        }
    }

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
        Function::new(parameters, result.to_owned(), Body::Scalar(Arc::new(compute)))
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
        Function::new(parameters, result, Body::Table(Arc::new(compute)))
    }

    /// The aggregate `A`, whose value has the type `result`.
    pub fn aggregate<A: Aggregate>(parameters: &str, result: &str) -> Function {
        let body = Body::Aggregate(Arc::new(Starter::<A>(PhantomData)));
        Function::new(parameters, result.to_owned(), body)
    }

    /// A stateful operator, called as `FROM f(TABLE t PARTITION BY k)`. Its result has the columns of
    /// the key, and then these. [`Operator`] has the other forms of its call.
    pub fn operator(columns: &str, operator: impl Operator) -> Function {
        Function::operator_with("", columns, operator)
    }

    /// Likewise one that takes constants after its tables, which [`Context::arguments`](crate::Context::arguments) gives it.
    pub fn operator_with(parameters: &str, columns: &str, operator: impl Operator) -> Function {
        let body = Body::Operator(Arc::new(Erased(operator)));
        Function::new(parameters, format!("ROW({columns})"), body)
    }

    /// Says that a scalar or table function may give another result at each call, as `RAND()` does. It is then called for each row
    /// and each use, and on updating input a row's result is remembered for its retraction.
    pub fn non_deterministic(self) -> Function {
        Function { is_volatile: true, ..self }
    }

    pub(super) fn bind(self) -> Result<UserFunction> {
        // A comma within a type does not end it.
        let mut depth = 0;
        let ends = |c: char| {
            depth += i32::from("(<".contains(c)) - i32::from(")>".contains(c));
            c == ',' && depth == 0
        };
        let types = self.parameters.split(ends).filter(|text| !text.trim().is_empty());
        let declared =
            types.zip(1..).map(|(text, number)| Ok(parameter(number, parse_type(text)?)));
        let parameters = if self.parameters.trim() == "*" {
            None
        } else {
            Some(declared.collect::<Result<_>>()?)
        };
        let Function { body, on_batches, is_volatile, .. } = self;
        Ok(UserFunction {
            parameters,
            result: parse_type(&self.result)?,
            body,
            on_batches,
            is_volatile,
        })
    }
}
