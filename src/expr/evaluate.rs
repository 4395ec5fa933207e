//! Evaluation: a column at a time, and a row at a time for constants and row patterns.
//!
//! `now` is the processing time of the epoch, in milliseconds.

use arrow_array::UInt32Array;
use arrow_buffer::{BooleanBuffer, NullBuffer};
use smallvec::SmallVec;

use super::size::{check_column_size, checked_size};
use super::{Call, Expr, Op};
use crate::error::{Error, Result};
use crate::types::{Batch, Column, ColumnBuilder, NO_WATERMARK, Value, calendar};

#[derive(Clone, Copy)]
struct Pass {
    now: i64,
    /// Whether AND and OR may try an operand on rows that are already decided. They may not within
    /// the retry of a failed try, since each level of nesting would double the work.
    eager: bool,
}

impl Expr {
    pub fn evaluate(&self, batch: &Batch, now: i64) -> Result<Column> {
        self.evaluate_in(batch, Pass { now, eager: true })
    }

    fn evaluate_in(&self, batch: &Batch, pass: Pass) -> Result<Column> {
        match &self.op {
            Op::Column(index) => Ok(batch.columns[*index].clone()),
            Op::Literal(value) => Ok(Column::repeat(&self.ty, value, batch.len)),
            Op::Call(call) => self.evaluate_call(call, batch, pass),
            Op::And | Op::Or => self.evaluate_connective(batch, pass),
            Op::Case | Op::Coalesce => self.evaluate_choice(batch, pass),
            Op::Watermark => {
                let marks: Vec<_> = (0..batch.len).map(|row| batch.watermark(row)).collect();
                let known = marks.iter().map(|&mark| mark != NO_WATERMARK).collect();
                Ok(Column::from_ints(self.ty.clone(), marks, Some(known)))
            }
            Op::Now { .. } => {
                Ok(Column::from_ints(self.ty.clone(), vec![pass.now; batch.len], None))
            }
            Op::Outer { .. } | Op::Pending(_) => {
                Err(Error::internal("a placeholder was left in the plan"))
            }
        }
    }

    pub fn evaluate_all(exprs: &[Expr], batch: &Batch, now: i64) -> Result<Vec<Column>> {
        exprs.iter().map(|expr| expr.evaluate(batch, now)).collect()
    }

    fn evaluate_call(&self, call: &Call, batch: &Batch, pass: Pass) -> Result<Column> {
        if let Some(run) = &call.kernel.columns {
            let args = self.args.iter().map(|arg| arg.evaluate_in(batch, pass));
            let args = args.collect::<Result<Vec<_>>>()?;
            return run(&args).map_err(|error| error.at(&call.span));
        }
        let mut values: Vec<Value> =
            self.args.iter().map(|arg| arg.as_literal().cloned().into()).collect();
        let varying = self.args.iter().enumerate().filter(|(_, arg)| arg.as_literal().is_none());
        let columns = varying.map(|(index, arg)| Ok((index, arg.evaluate_in(batch, pass)?)));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let (mut results, mut size) = (ColumnBuilder::new(&self.ty, batch.len), 0);
        for row in 0..batch.len {
            columns.iter().for_each(|(index, column)| values[*index] = column.value(row));
            let (result, bytes) = call.apply_sized(&values)?;
            size += bytes;
            check_column_size(size).map_err(|error| error.at(&call.span))?;
            results.push(&result);
        }
        Ok(results.finish())
    }

    /// The values at `rows` alone.
    fn evaluate_at(&self, batch: &Batch, rows: &[u32], pass: Pass) -> Result<Column> {
        if rows.len() == batch.len {
            return self.evaluate_in(batch, pass);
        }
        let (read, narrowed) = self.narrowed();
        narrowed.evaluate_in(&batch.select(&read).take(rows), pass)
    }

    fn evaluate_connective(&self, batch: &Batch, pass: Pass) -> Result<Column> {
        let decisive = self.op == Op::Or;
        let mut decided = BooleanBuffer::new_unset(batch.len);
        let mut known = BooleanBuffer::new_set(batch.len);
        for operand in &self.args {
            // Going over all rows is faster unless few are left, or one of the others fails.
            let dense = pass.eager && decided.count_set_bits() * 8 < batch.len * 7;
            let column = match dense.then(|| operand.evaluate_in(batch, pass)) {
                Some(Ok(column)) => column,
                attempt => {
                    let pass = Pass { eager: pass.eager && attempt.is_none(), ..pass };
                    let open = !&decided;
                    let rows: Vec<_> = open.set_indices_u32().collect();
                    let mut places = vec![0; batch.len];
                    rows.iter().zip(0..).for_each(|(&row, place)| places[row as usize] = place);
                    let places = UInt32Array::new(places.into(), Some(NullBuffer::new(open)));
                    operand.evaluate_at(batch, &rows, pass)?.take_array(&places)
                }
            };
            decided = &decided | &column.is(decisive);
            if let Some(nulls) = column.nulls() {
                known = &known & nulls.inner();
            }
        }
        let nulls = NullBuffer::new(&known | &decided);
        Ok(Column::from_bools(if decisive { decided } else { !&decided }, Some(nulls)))
    }

    /// CASE and COALESCE: each alternative takes its share of the rows that are still open.
    fn evaluate_choice(&self, batch: &Batch, pass: Pass) -> Result<Column> {
        // What every aggregate with a FILTER reads: no value needs to move.
        if let (Op::Case, [condition, result, otherwise]) = (&self.op, &self.args[..])
            && result.args.is_empty()
            && otherwise.as_literal().is_some_and(Value::is_null)
        {
            let holds = NullBuffer::new(condition.evaluate_in(batch, pass)?.is(true));
            return Ok(result.evaluate_in(batch, pass)?.masked(&holds));
        }
        let mut open: Vec<u32> = (0..batch.len as u32).collect();
        let (mut parts, mut places, mut used) = (Vec::new(), vec![0; batch.len], 0);
        for alternative in self.args.chunks(if self.op == Op::Case { 2 } else { 1 }) {
            let first = alternative[0].evaluate_at(batch, &open, pass)?;
            let (part, rows, rest): (_, Vec<u32>, Vec<u32>) = if let [_, result] = alternative {
                let holds = first.is(true);
                let pick =
                    |bits: &BooleanBuffer| bits.set_indices().map(|i| open[i]).collect::<Vec<_>>();
                let rows = pick(&holds);
                (result.evaluate_at(batch, &rows, pass)?, rows, pick(&!&holds))
            } else {
                let rest = (0..open.len()).filter(|&i| first.is_null(i)).map(|i| open[i]).collect();
                (first, open, rest)
            };
            rows.iter().zip(used..).for_each(|(&row, place)| places[row as usize] = place);
            used += rows.len() as u32;
            parts.push(part);
            open = rest;
            if open.is_empty() {
                break;
            }
        }
        Ok(Column::concat(&parts.iter().collect::<Vec<_>>()).take(&places))
    }

    #[inline(always)]
    pub fn evaluate_row(&self, column: &dyn Fn(usize) -> Value, now: i64) -> Result<Value> {
        // Half of all nodes are leaves, which are not worth a call.
        match &self.op {
            Op::Column(index) => Ok(column(*index)),
            Op::Literal(value) => Ok(value.clone()),
            _ => self.evaluate_inner_node(column, now),
        }
    }

    fn evaluate_inner_node(&self, column: &dyn Fn(usize) -> Value, now: i64) -> Result<Value> {
        let evaluate = |arg: &Expr| arg.evaluate_row(column, now);
        Ok(match (&self.op, &self.args[..]) {
            (Op::Column(_) | Op::Literal(_), _) => evaluate(self)?,
            (Op::Call(call), [a]) => call.apply(&[evaluate(a)?])?,
            (Op::Call(call), [a, b]) => call.apply(&[evaluate(a)?, evaluate(b)?])?,
            (Op::Call(call), args) => {
                call.apply(&args.iter().map(evaluate).collect::<Result<SmallVec<[_; 3]>>>()?)?
            }
            (Op::And | Op::Or, args) => {
                let decisive = self.op == Op::Or;
                let mut result = Value::Bool(!decisive);
                for arg in args {
                    match evaluate(arg)? {
                        Value::Null => result = Value::Null,
                        value if value.is_true() == decisive => return Ok(value),
                        _ => {}
                    }
                }
                result
            }
            (Op::Case, args) => {
                for arm in args.chunks(2) {
                    if arm.len() == 1 || evaluate(&arm[0])?.is_true() {
                        return evaluate(&arm[arm.len() - 1]);
                    }
                }
                Value::Null
            }
            (Op::Coalesce, args) => {
                let found =
                    args.iter().map(evaluate).find(|value| !matches!(value, Ok(Value::Null)));
                found.transpose()?.into()
            }
            (Op::Now { .. }, _) => Value::Timestamp(calendar::from_millis(now)),
            (Op::Watermark | Op::Outer { .. } | Op::Pending(_), _) => Value::Null,
        })
    }
}

impl Call {
    #[inline]
    fn apply(&self, args: &[Value]) -> Result<Value> {
        self.apply_sized(args).map(|(result, _)| result)
    }

    /// The result, and the bytes that it points to.
    #[inline]
    fn apply_sized(&self, args: &[Value]) -> Result<(Value, usize)> {
        if self.kernel.strict && args.iter().any(Value::is_null) {
            return Ok((Value::Null, 0));
        }
        let at_call = |error: Error| error.at(&self.span);
        let result = (self.kernel.row)(args).map_err(at_call)?;
        let size = checked_size(&result).map_err(at_call)?;
        Ok((result, size))
    }
}
