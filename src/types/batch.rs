//! Rows a column at a time, with what travels beside them.

use std::cmp::Ordering;

use arrow_array::UInt32Array;
use arrow_buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};

use super::{Column, ColumnBuilder, DataType, Origins, Rows, Value};

/// The watermark before any row has made one.
pub(crate) const NO_WATERMARK: i64 = i64::MIN;

/// Changes to a table: rows, each inserted or retracted some number of times.
#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    pub columns: Vec<Column>,
    /// The number of rows, which holds even when no column is needed.
    pub len: usize,
    /// Negative for a retraction. Absent when every row is inserted once.
    pub weights: Option<ScalarBuffer<i64>>,
    /// Present while the rows are still those of a source, if an operator will need them.
    pub marks: Option<Marks>,
}

/// The hidden columns of a source.
#[derive(Clone, Debug)]
pub(crate) struct Marks {
    /// The watermark that the earlier rows of the same partition had made.
    pub watermarks: ScalarBuffer<i64>,
    pub origins: Origins,
}

impl Marks {
    /// The watermark before each row, where each makes the one in `made` unless that is NULL or lower.
    pub fn advance(watermark: &mut i64, made: &Column) -> Vec<i64> {
        let (nulls, mut current) = (made.nulls(), *watermark);
        let step = |(row, &made): (usize, &i64)| {
            let made =
                if nulls.is_some_and(|nulls| nulls.is_null(row)) { NO_WATERMARK } else { made };
            let before = current;
            current = current.max(made);
            before
        };
        let marks = made.ints().iter().enumerate().map(step).collect();
        *watermark = current;
        marks
    }
}

impl Batch {
    pub fn new(columns: Vec<Column>, len: usize) -> Batch {
        debug_assert!(columns.iter().all(|column| column.len() == len));
        Batch { columns, len, weights: None, marks: None }
    }

    pub fn from_rows<R: AsRef<[Value]>>(types: &[DataType], rows: &[R]) -> Batch {
        let column = |(index, ty)| {
            let mut builder = ColumnBuilder::new(ty, rows.len());
            rows.iter().for_each(|row| builder.push(&row.as_ref()[index]));
            builder.finish()
        };
        Batch::new(types.iter().enumerate().map(column).collect(), rows.len())
    }

    pub fn unpack<'a>(types: &[DataType], rows: impl ExactSizeIterator<Item = &'a [u8]>) -> Batch {
        let len = rows.len();
        Batch::new(Rows::unpack(types, rows), len)
    }

    pub fn pack(&self) -> Rows {
        Rows::pack(&self.columns, self.len)
    }

    pub fn pack_columns(&self, columns: &[usize]) -> Rows {
        Rows::pack(columns.iter().map(|&column| &self.columns[column]), self.len)
    }

    /// With more columns after its own.
    pub fn beside(mut self, columns: impl IntoIterator<Item = Column>) -> Batch {
        self.columns.extend(columns);
        self
    }

    /// Cut into batches of at most `size` rows.
    pub fn pieces(&self, size: usize) -> impl Iterator<Item = Batch> {
        (0..self.len).step_by(size).map(move |start| self.slice(start, size.min(self.len - start)))
    }

    pub fn weighted(self, weights: Vec<i64>) -> Batch {
        let plain = weights.iter().all(|&weight| weight == 1);
        Batch { weights: (!plain).then(|| weights.into()), ..self }
    }

    /// With every weight multiplied by `factor`.
    pub fn times(self, factor: i64) -> Batch {
        if factor == 1 {
            return self;
        }
        let weights = (0..self.len).map(|row| self.weight(row) * factor).collect();
        self.weighted(weights)
    }

    /// Which rows have no NULL in any of these columns. None if all have none.
    pub fn without_nulls_in(&self, columns: &[usize]) -> Option<NullBuffer> {
        let mut present = None;
        for &column in columns {
            present = NullBuffer::union(present.as_ref(), self.columns[column].nulls());
        }
        present
    }

    /// A total order of rows, by this batch's columns, which `other` begins with. It is not SQL's.
    #[inline]
    pub fn compare_rows(&self, row: usize, other: &Batch, other_row: usize) -> Ordering {
        for (own, theirs) in self.columns.iter().zip(&other.columns) {
            let order = own.compare(row, theirs, other_row);
            if order.is_ne() {
                return order;
            }
        }
        Ordering::Equal
    }

    /// Some columns of rows from several batches. Each pick is the number of a source and of a row in it.
    pub fn interleave(
        sources: &[&Batch],
        picks: &[(usize, usize)],
        columns: impl IntoIterator<Item = usize>,
    ) -> Batch {
        let column = |column: usize| {
            let parts: Vec<_> = sources.iter().map(|source| &source.columns[column]).collect();
            Column::interleave(&parts, picks)
        };
        Batch::new(columns.into_iter().map(column).collect(), picks.len())
    }

    /// Other columns for the same rows.
    pub fn with_columns(&self, columns: Vec<Column>) -> Batch {
        Batch { columns, len: self.len, weights: self.weights.clone(), marks: self.marks.clone() }
    }

    /// Some of its columns.
    pub fn select(&self, columns: &[usize]) -> Batch {
        self.with_columns(columns.iter().map(|&column| self.columns[column].clone()).collect())
    }

    #[inline]
    pub fn weight(&self, row: usize) -> i64 {
        self.weights.as_ref().map_or(1, |weights| weights[row])
    }

    #[inline]
    pub fn watermark(&self, row: usize) -> i64 {
        self.marks.as_ref().map_or(NO_WATERMARK, |marks| marks.watermarks[row])
    }

    pub fn row(&self, row: usize) -> Vec<Value> {
        self.columns.iter().map(|column| column.value(row)).collect()
    }

    /// Makes a batch of `len` rows by doing one thing to every column, hidden or not.
    fn rebuild(
        &self,
        len: usize,
        column: impl Fn(&Column) -> Column,
        hidden: impl Fn(&ScalarBuffer<i64>) -> ScalarBuffer<i64>,
        origins: impl Fn(&Origins) -> Origins,
    ) -> Batch {
        Batch {
            columns: self.columns.iter().map(column).collect(),
            len,
            weights: self.weights.as_ref().map(&hidden),
            marks: self.marks.as_ref().map(|marks| Marks {
                watermarks: hidden(&marks.watermarks),
                origins: origins(&marks.origins),
            }),
        }
    }

    pub fn take(&self, rows: &[u32]) -> Batch {
        if rows.len() == self.len && rows.iter().copied().eq(0..self.len as u32) {
            return self.clone();
        }
        let array = UInt32Array::from(rows.to_vec());
        self.rebuild(
            rows.len(),
            |column| column.take_array(&array),
            |hidden| rows.iter().map(|&row| hidden[row as usize]).collect(),
            |origins| origins.take(rows),
        )
    }

    pub fn filter(&self, keep: &BooleanBuffer) -> Batch {
        if keep.count_set_bits() == self.len {
            return self.clone();
        }
        self.take(&keep.set_indices_u32().collect::<Vec<_>>())
    }

    pub fn slice(&self, start: usize, len: usize) -> Batch {
        self.rebuild(
            len,
            |column| column.slice(start, len),
            |hidden| hidden.slice(start, len),
            |origins| origins.slice(start, len),
        )
    }

    /// Joins batches with the same columns. Of no batches it makes an empty one without columns.
    pub fn concat(parts: &[Batch]) -> Batch {
        let [first, _, ..] = parts else { return parts.first().cloned().unwrap_or_default() };
        let column = |index| {
            Column::concat(&parts.iter().map(|part| &part.columns[index]).collect::<Vec<_>>())
        };
        let len = parts.iter().map(|part| part.len).sum();
        let hidden = |of: fn(&Batch) -> Option<ScalarBuffer<i64>>, absent: i64| {
            let listed: Vec<_> = parts.iter().map(of).collect();
            listed.iter().any(Option::is_some).then(|| {
                let mut all = Vec::with_capacity(len);
                for (part, values) in parts.iter().zip(&listed) {
                    match values {
                        Some(values) => all.extend_from_slice(values),
                        None => all.resize(all.len() + part.len, absent),
                    }
                }
                ScalarBuffer::from(all)
            })
        };
        let watermarks = hidden(|part| Some(part.marks.as_ref()?.watermarks.clone()), NO_WATERMARK);
        let origins = hidden(|part| Some(part.marks.as_ref()?.origins.listed(part.len)), 0);
        Batch {
            columns: (0..first.columns.len()).map(column).collect(),
            len,
            weights: hidden(|part| part.weights.clone(), 1),
            marks: watermarks
                .zip(origins)
                .map(|(watermarks, origins)| Marks { watermarks, origins: Origins::Each(origins) }),
        }
    }

    /// About how much memory it takes, judging by a few of its rows.
    pub fn bytes(&self) -> usize {
        let sampled = self.len.min(4);
        let row_bytes = |sample| Rows::pack_row(&self.columns, sample * self.len / sampled).len();
        self.len * (8 + (0..sampled).map(row_bytes).sum::<usize>() / sampled.max(1))
    }

    /// For a batch that is going to be kept: see [`Column::compact`].
    pub fn compacted(mut self) -> Batch {
        self.columns.iter_mut().for_each(Column::compact);
        self
    }
}
