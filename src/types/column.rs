//! A column of values in Arrow arrays.
//!
//! Few layouts serve all types, so that each kernel is written and compiled once: every integer,
//! date and interval is 64 bits wide, and so is a timestamp of up to three digits, in milliseconds.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, StringViewArray,
    UInt32Array,
};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use prefetch_index::prefetch_index;

use super::{ColumnBuilder, DataType, TextBuilder, Value, calendar};

#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub ty: DataType,
    pub data: Data,
}

/// The layout of a column, which its type decides: see [`ColumnBuilder::new`].
#[derive(Clone, Debug)]
pub(crate) enum Data {
    Bool(BooleanArray),
    /// Integers, DATE, TIME, intervals, and timestamps in milliseconds.
    Int(Int64Array),
    Float(Float64Array),
    /// Decimals, and finer timestamps in nanoseconds.
    Wide(Decimal128Array),
    /// Views, so that parsing, filtering and exchange copy no text.
    Text(StringViewArray),
    /// A column for each field, all NULL where the row is, and which rows are not NULL.
    Row(Arc<[Column]>, NullBuffer),
    /// Binaries and collections, which are only ever worked on value by value. If all are NULL, there
    /// need be no values.
    Boxed(Arc<[Value]>, NullBuffer),
}

impl Column {
    pub fn from_ints(ty: DataType, values: Vec<i64>, nulls: Option<NullBuffer>) -> Column {
        Column { ty, data: Data::Int(Int64Array::new(values.into(), nulls)) }
    }

    pub fn from_floats(ty: DataType, values: Vec<f64>, nulls: Option<NullBuffer>) -> Column {
        Column { ty, data: Data::Float(Float64Array::new(values.into(), nulls)) }
    }

    pub fn from_wides(ty: DataType, values: Vec<i128>, nulls: Option<NullBuffer>) -> Column {
        Column { ty, data: Data::Wide(Decimal128Array::new(values.into(), nulls)) }
    }

    pub fn from_bools(values: BooleanBuffer, nulls: Option<NullBuffer>) -> Column {
        Column { ty: DataType::Boolean, data: Data::Bool(BooleanArray::new(values, nulls)) }
    }

    pub fn from_values(ty: &DataType, values: impl IntoIterator<Item = Value>) -> Column {
        let values = values.into_iter();
        let mut builder = ColumnBuilder::new(ty, values.size_hint().0);
        values.for_each(|value| builder.push(&value));
        builder.finish()
    }

    /// `len` copies of a value.
    pub fn repeat(ty: &DataType, value: &Value, len: usize) -> Column {
        let mut builder = ColumnBuilder::new(ty, 1);
        builder.push(value);
        let one = builder.finish();
        match &one.data {
            Data::Int(n) if n.is_valid(0) => Column::from_ints(one.ty, vec![n.value(0); len], None),
            Data::Wide(n) if n.is_valid(0) => {
                Column::from_wides(one.ty, vec![n.value(0); len], None)
            }
            Data::Text(text) if text.is_valid(0) => {
                TextBuilder::repeated(one.ty.clone(), text.value(0), len)
            }
            _ => one.take(&vec![0; len]),
        }
    }

    fn array(&self) -> Option<&dyn Array> {
        match &self.data {
            Data::Bool(array) => Some(array),
            Data::Int(array) => Some(array),
            Data::Float(array) => Some(array),
            Data::Wide(array) => Some(array),
            Data::Text(array) => Some(array),
            Data::Row(..) | Data::Boxed(..) => None,
        }
    }

    /// A column of this one's type, from an array of this one's layout.
    fn like(&self, array: &ArrayRef) -> Column {
        let data = match &self.data {
            Data::Bool(_) => Data::Bool(array.as_boolean().clone()),
            Data::Int(_) => Data::Int(array.as_primitive().clone()),
            Data::Float(_) => Data::Float(array.as_primitive().clone()),
            Data::Wide(_) => Data::Wide(array.as_primitive().clone()),
            _ => Data::Text(array.as_string_view().clone()),
        };
        Column { ty: self.ty.clone(), data }
    }

    pub fn len(&self) -> usize {
        match &self.data {
            Data::Row(_, nulls) | Data::Boxed(_, nulls) => nulls.len(),
            _ => self.array().map_or(0, Array::len),
        }
    }

    /// Which rows have a value, if any row has none.
    #[inline]
    pub fn nulls(&self) -> Option<&NullBuffer> {
        let nulls = match &self.data {
            Data::Bool(array) => array.nulls(),
            Data::Int(array) => array.nulls(),
            Data::Float(array) => array.nulls(),
            Data::Wide(array) => array.nulls(),
            Data::Text(array) => array.nulls(),
            Data::Row(_, nulls) | Data::Boxed(_, nulls) => Some(nulls),
        };
        nulls.filter(|nulls| nulls.null_count() > 0)
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls().is_some_and(|nulls| nulls.is_null(row))
    }

    pub fn value(&self, row: usize) -> Value {
        if self.is_null(row) {
            return Value::Null;
        }
        match &self.data {
            Data::Bool(array) => Value::Bool(array.value(row)),
            Data::Int(array) if self.ty.is_timestamp() => {
                Value::Timestamp(calendar::from_millis(array.value(row)))
            }
            Data::Int(array) => Value::Int(array.value(row)),
            Data::Float(array) => Value::Float(array.value(row)),
            Data::Wide(array) if self.ty.is_timestamp() => Value::Timestamp(array.value(row)),
            Data::Wide(array) => Value::Decimal(array.value(row)),
            Data::Text(array) => Value::text(array.value(row)),
            Data::Row(fields, _) => Value::List(fields.iter().map(|x| x.value(row)).collect()),
            Data::Boxed(values, _) => values[row].clone(),
        }
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = Value> {
        (0..self.len()).map(|row| self.value(row))
    }

    /// Whether it is quickly seen that all rows have one value.
    pub fn is_plainly_constant(&self) -> bool {
        self.nulls().is_none()
            && match &self.data {
                Data::Int(array) => array.values().windows(2).all(|pair| pair[0] == pair[1]),
                Data::Text(array) => array.views().windows(2).all(|pair| pair[0] == pair[1]),
                _ => false,
            }
    }

    /// Asks memory for a value that will soon be read.
    #[inline]
    pub fn prefetch(&self, row: usize) {
        match &self.data {
            Data::Int(array) => prefetch_index(&array.values()[..], row),
            Data::Float(array) => prefetch_index(&array.values()[..], row),
            Data::Wide(array) => prefetch_index(&array.values()[..], row),
            Data::Text(array) => prefetch_index(&array.views()[..], row),
            Data::Bool(_) | Data::Row(..) | Data::Boxed(..) => {}
        }
    }

    /// Whether a row has the same value here and in another column of the type, NULL included.
    #[inline]
    pub fn agrees(&self, row: usize, other: &Column, other_row: usize) -> bool {
        match (&self.data, &other.data, self.is_null(row), other.is_null(other_row)) {
            (Data::Int(a), Data::Int(b), false, false) => a.value(row) == b.value(other_row),
            (Data::Text(a), Data::Text(b), false, false) => a.value(row) == b.value(other_row),
            (Data::Bool(a), Data::Bool(b), false, false) => a.value(row) == b.value(other_row),
            _ => self.value(row) == other.value(other_row),
        }
    }

    /// Orders a row here and one of another column of the type, with NULL as a value like any other.
    #[inline]
    pub fn compare(&self, row: usize, other: &Column, other_row: usize) -> Ordering {
        match (&self.data, &other.data, self.is_null(row), other.is_null(other_row)) {
            (Data::Int(a), Data::Int(b), false, false) => a.value(row).cmp(&b.value(other_row)),
            (Data::Text(a), Data::Text(b), false, false) => a.value(row).cmp(b.value(other_row)),
            _ => self.value(row).cmp(&other.value(other_row)),
        }
    }

    /// The numbers of a [`Data::Int`] column; those of NULL rows are arbitrary.
    pub fn ints(&self) -> &[i64] {
        if let Data::Int(array) = &self.data { array.values() } else { &[] }
    }

    /// The rows at which a BOOLEAN column is `truth`, and so not NULL.
    pub fn is(&self, truth: bool) -> BooleanBuffer {
        let Data::Bool(array) = &self.data else { return BooleanBuffer::new_unset(self.len()) };
        let values = if truth { array.values().clone() } else { !array.values() };
        self.nulls().map_or(values.clone(), |nulls| &values & nulls.inner())
    }

    /// The same values where `keep` is valid, and NULL elsewhere.
    pub fn masked(&self, keep: &NullBuffer) -> Column {
        let nulls = NullBuffer::union(self.nulls(), Some(keep));
        let data = match &self.data {
            Data::Bool(array) => Data::Bool(BooleanArray::new(array.values().clone(), nulls)),
            Data::Int(array) => Data::Int(Int64Array::new(array.values().clone(), nulls)),
            _ => {
                return self.take_array(&UInt32Array::new((0..self.len() as u32).collect(), nulls));
            }
        };
        Column { ty: self.ty.clone(), data }
    }

    pub fn take(&self, rows: &[u32]) -> Column {
        self.take_array(&UInt32Array::from(rows.to_vec()))
    }

    /// Like [`take`](Self::take), where a NULL index gives a NULL.
    pub fn take_array(&self, rows: &UInt32Array) -> Column {
        match (&self.data, self.array()) {
            (Data::Int(array), _) if self.nulls().is_none() && rows.null_count() == 0 => {
                let values = &array.values()[..];
                let taken = rows.values().iter().map(|&row| values[row as usize]).collect();
                Column::from_ints(self.ty.clone(), taken, None)
            }
            (_, Some(array)) if !array.is_empty() => {
                let taken = arrow_select::take::take(array, rows, None);
                self.like(&taken.expect("every flat layout can be taken from"))
            }
            (Data::Boxed(_, nulls), _) if nulls.null_count() == nulls.len() => {
                let data = Data::Boxed(Arc::new([]), NullBuffer::new_null(rows.len()));
                Column { ty: self.ty.clone(), data }
            }
            (Data::Row(fields, nulls), _) => {
                let valid =
                    rows.iter().map(|row| row.is_some_and(|row| nulls.is_valid(row as usize)));
                let fields = fields.iter().map(|field| field.take_array(rows)).collect();
                Column { ty: self.ty.clone(), data: Data::Row(fields, valid.collect()) }
            }
            _ => {
                let values = rows.iter().map(|row| row.map(|row| self.value(row as usize)).into());
                Column::from_values(&self.ty, values)
            }
        }
    }

    pub fn slice(&self, start: usize, len: usize) -> Column {
        match self.array() {
            Some(array) => self.like(&array.slice(start, len)),
            None => self.take(&(start as u32..(start + len) as u32).collect::<Vec<_>>()),
        }
    }

    /// Joins one or more columns of one type.
    pub fn concat(parts: &[&Column]) -> Column {
        match parts.iter().map(|part| part.array()).collect::<Option<Vec<_>>>() {
            Some(arrays) => parts[0]
                .like(&arrow_select::concat::concat(&arrays).expect("the layouts are equal")),
            None => Column::from_values(&parts[0].ty, parts.iter().flat_map(|part| part.values())),
        }
    }

    /// Rows of one or more columns of one type. Each pick is the number of a column and of a row in it.
    pub fn interleave(parts: &[&Column], picks: &[(usize, usize)]) -> Column {
        // Arrow appends truth values one at a time.
        if matches!(parts[0].data, Data::Bool(_)) && parts.iter().all(|it| it.nulls().is_none()) {
            let truths: Vec<_> = parts.iter().map(|part| part.is(true)).collect();
            let picked = |at: usize| truths[picks[at].0].value(picks[at].1);
            return Column::from_bools(BooleanBuffer::collect_bool(picks.len(), picked), None);
        }
        match parts.iter().map(|part| part.array()).collect::<Option<Vec<_>>>() {
            Some(arrays) => {
                let picked = arrow_select::interleave::interleave(&arrays, picks);
                parts[0].like(&picked.expect("the layouts are equal"))
            }
            None => {
                let values = picks.iter().map(|&(part, row)| parts[part].value(row));
                Column::from_values(&parts[0].ty, values)
            }
        }
    }

    /// Copies text out of buffers that are mostly other things, so that keeping the column does
    /// not keep whole chunks of the input.
    pub fn compact(&mut self) {
        match &mut self.data {
            Data::Text(array) => {
                let held: usize = array.data_buffers().iter().map(|buffer| buffer.capacity()).sum();
                if held > 2 * array.total_buffer_bytes_used() {
                    *array = array.gc();
                }
            }
            Data::Row(fields, _) => Arc::make_mut(fields).iter_mut().for_each(Column::compact),
            _ => {}
        }
    }
}
