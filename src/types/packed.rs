//! Rows packed into bytes: the form of keys and of stored rows.
//!
//! A row is its values one after another, each a tag and then little-endian bytes. Two rows of the
//! same types are equal exactly when their bytes are.

use smallvec::SmallVec;

use super::{Column, ColumnBuilder, Data, DataType, Value, is_inline};

/// One packed row. Most keys fit without an allocation.
pub(crate) type Row = SmallVec<[u8; 24]>;

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 4;
const DECIMAL: u8 = 5;
const TIMESTAMP: u8 = 6;
const TEXT: u8 = 7;
const BYTES: u8 = 8;
const LIST: u8 = 9;
const MAP: u8 = 10;

/// Many byte strings in one buffer.
#[derive(Default)]
pub(crate) struct Rows {
    data: Vec<u8>,
    ends: Vec<usize>,
    /// How many rows there were when all were known to have one length.
    uniform: usize,
}

impl Rows {
    pub fn pack<'a>(columns: impl IntoIterator<Item = &'a Column>, len: usize) -> Rows {
        let mut rows = Rows::default();
        rows.extend(&columns.into_iter().collect::<Vec<_>>(), len);
        rows
    }

    pub fn clear(&mut self) {
        self.data.clear();
        self.ends.clear();
        self.uniform = 0;
    }

    pub fn extend(&mut self, columns: &[&Column], len: usize) {
        if columns
            .iter()
            .all(|column| matches!(column.data, Data::Int(_)) && column.nulls().is_none())
        {
            return self.extend_with_numbers(columns, len);
        }
        enum Cells<'a> {
            Ints(&'a [i64]),
            Views(&'a [u128]),
            Other,
        }
        let size = |column: &&Column| match &column.data {
            Data::Text(array) => 5 * len + array.total_bytes_len(),
            _ => 9 * len,
        };
        self.ends.reserve(len);
        self.data.reserve(columns.iter().map(size).sum::<usize>() + 16);
        let cells = columns.iter().map(|column| match &column.data {
            _ if column.nulls().is_some() => Cells::Other,
            Data::Int(array) => Cells::Ints(array.values()),
            Data::Text(array) => Cells::Views(array.views()),
            _ => Cells::Other,
        });
        let (cells, out): (Vec<_>, _) = (cells.zip(columns).collect(), &mut self.data);
        for row in 0..len {
            for (cells, column) in &cells {
                match cells {
                    Cells::Ints(values) => pack_int(values[row], out),
                    Cells::Views(views) if is_inline(views[row]) => {
                        let (mut bytes, end) = ([TEXT; 17], out.len() + 5);
                        bytes[1..].copy_from_slice(&views[row].to_le_bytes());
                        out.extend_from_slice(&bytes);
                        out.truncate(end + views[row] as u32 as usize);
                    }
                    _ => pack_cell(column, row, column.is_null(row), out),
                }
            }
            self.ends.push(out.len());
        }
    }

    /// Most keys are numbers, whose rows have one width and can be filled in a column at a time.
    fn extend_with_numbers(&mut self, columns: &[&Column], len: usize) {
        self.extend_by_words(
            len,
            INT,
            columns.iter().map(|column| (column.ints(), 0)),
            i64::to_le_bytes,
        );
    }

    /// Appends rows that have, for each column, the tag and the bytes of a number with some bits flipped.
    #[inline]
    pub(super) fn extend_by_words<'a>(
        &mut self,
        len: usize,
        tag: u8,
        columns: impl ExactSizeIterator<Item = (&'a [i64], i64)>,
        bytes: impl Fn(i64) -> [u8; 8],
    ) {
        let (start, width) = (self.data.len(), 9 * columns.len());
        self.uniform = if self.ends.is_empty() { len } else { 0 };
        self.data.resize(start + len * width, tag);
        self.ends.extend((1..len + 1).map(|rows| start + rows * width));
        for (at, (numbers, flipped)) in (1..).step_by(9).zip(columns) {
            for (row, n) in self.data[start..].chunks_exact_mut(width).zip(numbers) {
                row[at..at + 8].copy_from_slice(&bytes(n ^ flipped));
            }
        }
    }

    /// The length of each row and the bytes of all, if they are known to be equally long.
    pub fn uniform(&self) -> Option<(usize, &[u8])> {
        (self.uniform == self.len()).then_some((*self.ends.first()?, &self.data))
    }

    pub fn pack_row(columns: &[Column], row: usize) -> Vec<u8> {
        let size = |column: &Column| {
            if let Data::Text(array) = &column.data { 5 + array.value(row).len() } else { 9 }
        };
        let mut packed = Vec::with_capacity(columns.iter().map(size).sum());
        columns.iter().for_each(|column| pack_cell(column, row, column.is_null(row), &mut packed));
        packed
    }

    /// Appends a value to a row. It unpacks like one packed from a column, but its bytes may differ.
    pub fn pack_value(value: &Value, row: &mut Vec<u8>) {
        pack_value(value, row);
    }

    /// Appends a value to a row, with just the bytes that it would have from a column of this type.
    pub fn pack_as_cell(value: &Value, ty: &DataType, row: &mut Vec<u8>) {
        match (value, ty) {
            (
                Value::Timestamp(nanos),
                DataType::Timestamp(0..=3) | DataType::TimestampLtz(0..=3),
            ) => {
                pack_int(super::calendar::to_millis(*nanos), row);
            }
            _ => pack_value(value, row),
        }
    }

    /// Appends a text to a row, as a column of texts would.
    pub(super) fn pack_text(text: &[u8], row: &mut Vec<u8>) {
        pack_bytes(TEXT, text, row);
    }

    /// Takes from the front of a row what [`pack_value`](Self::pack_value) put there.
    pub fn unpack_value(row: &mut &[u8]) -> Value {
        unpack_value(row)
    }

    /// Takes the bytes of one value from the front of bytes that nobody vouches for. None unless
    /// they can be unpacked.
    pub fn take_checked<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
        let all = *bytes;
        skip_checked(bytes, 0)?;
        Some(&all[..all.len() - bytes.len()])
    }

    /// Appends the row that `write` writes.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.data);
        self.ends.push(self.data.len());
    }

    pub(super) fn with_capacity(rows: usize, bytes: usize) -> Rows {
        Rows { data: Vec::with_capacity(bytes), ends: Vec::with_capacity(rows), uniform: 0 }
    }

    pub fn push(&mut self, row: &[u8]) {
        self.push_with(|bytes| bytes.extend_from_slice(row));
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        &self.data[if row == 0 { 0 } else { self.ends[row - 1] }..self.ends[row]]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.data[std::mem::replace(&mut start, end)..end])
    }

    /// The columns of packed rows. Values past the end of a row are NULL, so an empty row is the
    /// padding of an outer join.
    pub fn unpack<'a>(types: &[DataType], rows: impl IntoIterator<Item = &'a [u8]>) -> Vec<Column> {
        let rows = rows.into_iter();
        let mut builders: Vec<_> =
            types.iter().map(|ty| ColumnBuilder::new(ty, rows.size_hint().0)).collect();
        for mut row in rows {
            for builder in &mut builders {
                match row.split_first() {
                    Some((&INT, mut rest)) => {
                        builder.push_int(i64::from_le_bytes(take(&mut rest)));
                        row = rest;
                    }
                    Some((&TEXT, mut rest)) => {
                        builder.push_str(take_text(&mut rest));
                        row = rest;
                    }
                    _ => builder.push(&unpack_value(&mut row)),
                }
            }
        }
        builders.into_iter().map(ColumnBuilder::finish).collect()
    }
}

#[inline(always)]
fn pack_cell(column: &Column, row: usize, is_null: bool, out: &mut Vec<u8>) {
    match &column.data {
        _ if is_null => out.push(NULL),
        Data::Int(array) => pack_int(array.values()[row], out),
        Data::Text(array) => pack_bytes(TEXT, array.value(row).as_bytes(), out),
        _ => pack_value(&column.value(row), out),
    }
}

#[inline]
fn pack_int(n: i64, out: &mut Vec<u8>) {
    let mut bytes = [INT; 9];
    bytes[1..].copy_from_slice(&n.to_le_bytes());
    out.extend_from_slice(&bytes);
}

#[inline]
fn pack_length(tag: u8, length: usize, out: &mut Vec<u8>) {
    let [a, b, c, d] = (length as u32).to_le_bytes();
    out.extend_from_slice(&[tag, a, b, c, d]);
}

#[inline]
fn pack_bytes(tag: u8, bytes: &[u8], out: &mut Vec<u8>) {
    pack_length(tag, bytes.len(), out);
    out.extend_from_slice(bytes);
}

fn pack_value(value: &Value, out: &mut Vec<u8>) {
    let mut fixed = |tag: u8, bytes: &[u8]| {
        out.push(tag);
        out.extend_from_slice(bytes);
    };
    match value {
        Value::Null => out.push(NULL),
        Value::Bool(truth) => out.push(if *truth { TRUE } else { FALSE }),
        Value::Int(n) => pack_int(*n, out),
        Value::Float(x) => fixed(FLOAT, &if x.is_nan() { f64::NAN } else { *x }.to_le_bytes()),
        Value::Decimal(n) => fixed(DECIMAL, &n.to_le_bytes()),
        Value::Timestamp(n) => fixed(TIMESTAMP, &n.to_le_bytes()),
        Value::Text(text) => pack_bytes(TEXT, text.as_bytes(), out),
        Value::Bytes(bytes) => pack_bytes(BYTES, bytes, out),
        Value::List(values) => {
            pack_length(LIST, values.len(), out);
            values.iter().for_each(|value| pack_value(value, out));
        }
        Value::Map(entries) => {
            pack_length(MAP, entries.len(), out);
            entries
                .iter()
                .flat_map(|(key, value)| [key, value])
                .for_each(|part| pack_value(part, out));
        }
    }
}

#[inline]
fn take<const N: usize>(row: &mut &[u8]) -> [u8; N] {
    let (bytes, rest) = row.split_first_chunk().expect("a packed value is whole");
    *row = rest;
    *bytes
}

#[inline]
fn take_bytes<'a>(row: &mut &'a [u8]) -> &'a [u8] {
    let length = u32::from_le_bytes(take(row)) as usize;
    let (bytes, rest) = row.split_at(length);
    *row = rest;
    bytes
}

#[inline]
fn take_text<'a>(row: &mut &'a [u8]) -> &'a str {
    simdutf8::basic::from_utf8(take_bytes(row)).expect("packed text is UTF-8")
}

fn unpack_value(row: &mut &[u8]) -> Value {
    let count = |row: &mut &[u8]| 0..u32::from_le_bytes(take(row));
    match *row.split_off_first().unwrap_or(&NULL) {
        tag @ (FALSE | TRUE) => Value::Bool(tag == TRUE),
        INT => Value::Int(i64::from_le_bytes(take(row))),
        FLOAT => Value::Float(f64::from_le_bytes(take(row))),
        DECIMAL => Value::Decimal(i128::from_le_bytes(take(row))),
        TIMESTAMP => Value::Timestamp(i128::from_le_bytes(take(row))),
        TEXT => Value::text(take_text(row)),
        BYTES => Value::Bytes(take_bytes(row).into()),
        LIST => Value::List(count(row).map(|_| unpack_value(row)).collect()),
        MAP => Value::Map(count(row).map(|_| (unpack_value(row), unpack_value(row))).collect()),
        _ => Value::Null,
    }
}

fn skip_checked(row: &mut &[u8], depth: usize) -> Option<()> {
    /// Deeper than any type can be nested.
    const MAX_DEPTH: usize = 2000;
    if depth >= MAX_DEPTH {
        return None;
    }
    let tag = *row.split_off_first()?;
    let length = match tag {
        NULL | FALSE | TRUE => 0,
        INT | FLOAT => 8,
        DECIMAL | TIMESTAMP => 16,
        TEXT | BYTES | LIST | MAP => {
            u32::from_le_bytes(row.split_off(..4)?.try_into().ok()?).into()
        }
        _ => return None,
    };
    match tag {
        LIST => (0..length).try_for_each(|_: u64| skip_checked(row, depth + 1)),
        MAP => (0..2 * length).try_for_each(|_| skip_checked(row, depth + 1)),
        _ => {
            let bytes = row.split_off(..length as usize)?;
            (tag != TEXT || simdutf8::basic::from_utf8(bytes).is_ok()).then_some(())
        }
    }
}
