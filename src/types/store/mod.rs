//! Rows kept by number, which come and go a batch at a time.
//!
//! A row is a few words side by side, a cell for each column, so reading one touches little memory.
//! The cell of a NULL is zero. A text's cell is its Arrow view. Reading hands out that view with the
//! buffer that it points into, so a text is copied once, when it is stored. A value of a boxed layout is
//! packed, and then kept like a text.

mod nulls;
mod texts;

use arrow_array::StringViewArray;
use prefetch_index::prefetch_index;

use self::nulls::Nulls;
use self::texts::Texts;
use super::{Batch, Column, ColumnBuilder, Data, DataType, Rows, Value};

/// Rows are in segments of this many, so that growing moves none but those of the first. Smaller
/// ones would be of sizes on which the allocator wastes much.
const SEGMENT: usize = 1 << 15;

/// So many rows are made side by side, since they stay in the nearest cache.
const AT_ONCE: usize = 128;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Bool,
    Int,
    Float,
    Wide,
    Text,
    Packed,
}

struct Lane {
    ty: DataType,
    kind: Kind,
    /// The first word of its cell.
    at: usize,
}

pub(crate) struct RowStore {
    lanes: Vec<Lane>,
    /// The words of a row.
    width: usize,
    segments: Vec<Vec<u64>>,
    slots: usize,
    free: Vec<u32>,
    nulls: Nulls,
    texts: Texts,
}

#[inline(always)]
fn read_pair(row: &[u64], at: usize) -> u128 {
    u128::from(row[at + 1]) << 64 | u128::from(row[at])
}

#[inline(always)]
fn write_pair(row: &mut [u64], at: usize, pair: u128) {
    (row[at + 1], row[at]) = ((pair >> 64) as u64, pair as u64);
}

impl RowStore {
    pub fn new(types: &[DataType]) -> Self {
        let mut width = usize::from(types.is_empty());
        let lane = |ty: &DataType| {
            let (kind, words) = match ColumnBuilder::new(ty, 0).finish().data {
                Data::Bool(_) => (Kind::Bool, 1),
                Data::Int(_) => (Kind::Int, 1),
                Data::Float(_) => (Kind::Float, 1),
                Data::Wide(_) => (Kind::Wide, 2),
                Data::Text(_) => (Kind::Text, 2),
                Data::Row(..) | Data::Boxed(..) => (Kind::Packed, 2),
            };
            width += words;
            Lane { ty: ty.clone(), kind, at: width - words }
        };
        let lanes = types.iter().map(lane).collect();
        let (segments, free, texts) = Default::default();
        RowStore { lanes, width, segments, slots: 0, free, nulls: Nulls::new(types.len()), texts }
    }

    pub fn len(&self) -> usize {
        self.slots - self.free.len()
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.slots * self.width * size_of::<u64>() + self.texts.bytes
    }

    pub fn clear(&mut self) {
        *self = RowStore::new(&Vec::from_iter(self.lanes.iter().map(|lane| lane.ty.clone())));
    }

    /// Reads the ends of a row and of its texts, so that a caller can have many brought into the cache at once.
    pub fn peek(&self, id: u32) -> i64 {
        let row = Self::row(&self.segments, self.width, id);
        let mut all = (row[0] ^ row[self.width - 1]) as i64;
        for lane in self.lanes.iter().filter(|lane| lane.kind == Kind::Text) {
            if let [first, .., last] = self.texts.get(&read_pair(row, lane.at).to_le_bytes()) {
                all ^= i64::from(first ^ last);
            }
        }
        all
    }

    /// Asks memory for a row that will soon be read.
    #[inline]
    pub fn prefetch(&self, id: u32) {
        if let Some(segment) = self.segments.get(id as usize / SEGMENT) {
            let start = id as usize % SEGMENT * self.width;
            prefetch_index(segment, start);
            prefetch_index(segment, start + self.width - 1);
        }
    }

    /// Numbers for new rows. Until one is released, they count up from zero.
    fn allocate(&mut self, count: usize) -> Vec<u32> {
        let mut ids = self.free.split_off(self.free.len().saturating_sub(count));
        let end = self.slots + count - ids.len();
        ids.extend(self.slots as u32..u32::try_from(end).expect("memory ends first"));
        for number in self.segments.len()..end.div_ceil(SEGMENT) {
            self.segments.push(Vec::with_capacity(number.min(1) * SEGMENT * self.width));
        }
        self.slots = end;
        ids
    }

    /// Writes the rows with these numbers, which [`allocate`](Self::allocate) gave in this order.
    fn put(&mut self, ids: &[u32], mut words: &[u64]) {
        for run in ids.chunk_by(|&a, &b| a + 1 == b && !(b as usize).is_multiple_of(SEGMENT)) {
            let segment = &mut self.segments[run[0] as usize / SEGMENT];
            let (at, own) = (run[0] as usize % SEGMENT * self.width, run.len() * self.width);
            let (reused, new) = words[..own].split_at(own.min(segment.len() - at));
            segment[at..][..reused.len()].copy_from_slice(reused);
            segment.extend_from_slice(new);
            words = &words[own..];
        }
    }

    #[inline(always)]
    fn row(segments: &[Vec<u64>], width: usize, id: u32) -> &[u64] {
        &segments[id as usize / SEGMENT][id as usize % SEGMENT * width..][..width]
    }

    /// Stores these rows of columns of its types, and gives their numbers.
    pub fn append(&mut self, columns: &[Column], rows: &[u32]) -> Vec<u32> {
        let ids = self.allocate(rows.len());
        let mut made = vec![0; self.width * rows.len().min(AT_ONCE)];
        for (ids, rows) in ids.chunks(AT_ONCE).zip(rows.chunks(AT_ONCE)) {
            made.fill(0);
            for (column, lane) in columns.iter().zip(&self.lanes) {
                let cells =
                    made.chunks_exact_mut(self.width).zip(rows.iter().map(|&row| row as usize));
                write_column(cells, lane, column, &mut self.texts);
            }
            self.put(ids, &made);
        }
        for (number, column) in columns.iter().take(self.lanes.len()).enumerate() {
            let Some(nulls) = column.nulls() else { continue };
            let absent = ids.iter().zip(rows).filter(|(_, row)| nulls.is_null(**row as usize));
            absent.for_each(|(&id, _)| self.nulls.set(id, number));
        }
        ids
    }

    /// Stores a row that [`pack`](Self::pack) gave. None if the bytes are no such row.
    pub fn append_packed(&mut self, mut packed: &[u8]) -> Option<u32> {
        let (row, mut absent) = (&mut vec![0; self.width][..], Vec::new());
        for (number, lane) in self.lanes.iter().enumerate() {
            match Rows::unpack_value(&mut Rows::take_checked(&mut packed)?) {
                Value::Null => absent.push(number),
                value => write(row, lane.kind, lane.at, &value, &mut self.texts),
            }
        }
        let ids = self.allocate(1);
        self.put(&ids, row);
        absent.into_iter().for_each(|number| self.nulls.set(ids[0], number));
        Some(ids[0])
    }

    /// One row, as [`Rows`] would pack it.
    pub fn pack(&self, id: u32) -> Vec<u8> {
        let (row, mut out) = (Self::row(&self.segments, self.width, id), Vec::with_capacity(256));
        for (number, lane) in self.lanes.iter().enumerate() {
            let view = || read_pair(row, lane.at).to_le_bytes();
            match lane.kind {
                _ if self.nulls.has(id, number) => Rows::pack_value(&Value::Null, &mut out),
                Kind::Int => Rows::pack_value(&Value::Int(row[lane.at] as i64), &mut out),
                Kind::Text => Rows::pack_text(self.texts.get(&view()), &mut out),
                _ => Rows::pack_value(&read(row, lane, &self.texts), &mut out),
            }
        }
        out
    }

    pub fn gather(&mut self, ids: &[u32]) -> Batch {
        self.gather_columns(ids, &Vec::from_iter(0..self.lanes.len()))
    }

    pub fn gather_columns(&mut self, ids: &[u32], wanted: &[usize]) -> Batch {
        let rows: Vec<_> =
            ids.iter().map(|&id| Self::row(&self.segments, self.width, id)).collect();
        let mut columns = Vec::with_capacity(self.lanes.len());
        for &number in wanted {
            let lane @ &Lane { at, .. } = &self.lanes[number];
            let (ty, nulls) = (lane.ty.clone(), self.nulls.gather(ids, number));
            columns.push(match lane.kind {
                Kind::Int => {
                    Column::from_ints(ty, rows.iter().map(|row| row[at] as i64).collect(), nulls)
                }
                Kind::Text => {
                    let mut views: Vec<_> = rows.iter().map(|row| read_pair(row, at)).collect();
                    let buffers = self.texts.lend(&mut views);
                    // SAFETY: the cell of a text is zero, which is the empty text, or what `copy` gave
                    // for a view of a valid array, or `keep` for a `&str` or the text of such a cell.
                    // The bytes that it names are never changed, and `lend` has put their buffer at
                    // the number that the view now has. There is a null bit for each view.
                    // The checked constructor would read every text, which takes Nexmark's q23 from 3.8
                    // to 6.2 seconds of user time.
                    let array = unsafe {
                        StringViewArray::new_unchecked(views.into(), buffers.into(), nulls)
                    };
                    Column { ty, data: Data::Text(array) }
                }
                _ => {
                    let values =
                        rows.iter().zip(ids).map(|(row, &id)| match self.nulls.has(id, number) {
                            true => Value::Null,
                            false => read(row, lane, &self.texts),
                        });
                    Column::from_values(&ty, values)
                }
            });
        }
        Batch::new(columns, ids.len())
    }

    /// Forgets rows. Their numbers will be given again.
    pub fn release(&mut self, ids: &[u32]) {
        let has_view = |lane: &&Lane| matches!(lane.kind, Kind::Text | Kind::Packed);
        let views: Vec<_> = self.lanes.iter().filter(has_view).map(|lane| lane.at).collect();
        for &id in ids {
            let segment = &mut self.segments[id as usize / SEGMENT];
            let row = &mut segment[id as usize % SEGMENT * self.width..][..self.width];
            views.iter().for_each(|&at| self.texts.forget(read_pair(row, at)));
            row.fill(0);
        }
        self.nulls.clear(ids);
        self.free.extend_from_slice(ids);
        if !self.texts.is_wasteful(self.slots) {
            return;
        }
        let old = std::mem::take(&mut self.texts);
        for row in self.segments.iter_mut().flat_map(|segment| segment.chunks_mut(self.width)) {
            for &at in &views {
                let view = self.texts.keep(old.get(&read_pair(row, at).to_le_bytes()));
                write_pair(row, at, view);
            }
        }
    }
}

/// Fills in a column's cell of each row from the row of `column` beside it.
fn write_column<'a>(
    cells: impl Iterator<Item = (&'a mut [u64], usize)>,
    &Lane { kind, at, .. }: &Lane,
    column: &Column,
    texts: &mut Texts,
) {
    match (&column.data, kind, column.nulls()) {
        (Data::Int(array), Kind::Int, None) => {
            let values = &array.values()[..];
            cells.for_each(|(row, from)| row[at] = values[from] as u64);
        }
        (Data::Text(array), Kind::Text, None) => {
            let (views, buffers) = (&array.views()[..], &array.data_buffers()[..]);
            cells.for_each(|(row, from)| write_pair(row, at, texts.copy(views[from], buffers)));
        }
        (data, _, nulls) => cells.for_each(|(row, from)| match (data, kind) {
            _ if nulls.is_some_and(|it| it.is_null(from)) => {}
            (Data::Int(array), Kind::Int) => row[at] = array.value(from) as u64,
            (Data::Text(array), Kind::Text) => {
                write_pair(row, at, texts.copy(array.views()[from], array.data_buffers()));
            }
            _ => write(row, kind, at, &column.value(from), texts),
        }),
    }
}

fn write(row: &mut [u64], kind: Kind, at: usize, value: &Value, texts: &mut Texts) {
    match kind {
        Kind::Bool => row[at] = value.is_true().into(),
        Kind::Int => row[at] = value.int() as u64,
        Kind::Float => row[at] = value.float().to_bits(),
        Kind::Wide => write_pair(row, at, value.wide() as u128),
        Kind::Text => write_pair(row, at, texts.keep(value.str().as_bytes())),
        Kind::Packed => {
            let mut packed = Vec::new();
            Rows::pack_value(value, &mut packed);
            write_pair(row, at, texts.keep(&packed));
        }
    }
}

/// A cell that is not NULL. A timestamp of up to three digits comes as its milliseconds.
fn read(row: &[u64], &Lane { ref ty, kind, at }: &Lane, texts: &Texts) -> Value {
    let view = || read_pair(row, at).to_le_bytes();
    match kind {
        Kind::Bool => Value::Bool(row[at] == 1),
        Kind::Int => Value::Int(row[at] as i64),
        Kind::Float => Value::Float(f64::from_bits(row[at])),
        Kind::Wide if ty.is_timestamp() => Value::Timestamp(read_pair(row, at) as i128),
        Kind::Wide => Value::Decimal(read_pair(row, at) as i128),
        Kind::Text => Value::text(String::from_utf8_lossy(texts.get(&view()))),
        Kind::Packed => Rows::unpack_value(&mut texts.get(&view())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_back_what_it_was_given_and_drops_the_rest() {
        use DataType::*;
        let text = DataType::STRING;
        let types =
            [text.clone(), BigInt, Timestamp(3), Timestamp(9), Decimal(9, 2), Double, Boolean];
        let types = [&types[..], &[DataType::array(text.clone()), text]].concat();
        let mut random = fastrand::Rng::with_seed(1);
        let (mut store, mut held) = (RowStore::new(&types), Vec::<(u32, Vec<Value>)>::new());
        for round in 0..300 {
            let row = |_| {
                let (n, text) =
                    (random.i64(-999..999), Value::text("é".repeat(random.usize(..60))));
                let time = Value::Timestamp(i128::from(n) * 1_000_000);
                let values = [text.clone(), n.into(), time.clone(), time, Value::Decimal(n.into())];
                let list = Value::List([text.clone()].into());
                let values =
                    values.into_iter().chain([(n as f64).into(), (n > 0).into(), list, text]);
                let mut is_null = || round > 1 && random.u8(..8) == 0;
                values.map(|value| if is_null() { Value::Null } else { value }).collect()
            };
            let count = if round == 2 { SEGMENT + 900 } else { [1, 3, 300][round % 3] };
            let rows: Vec<Vec<_>> = (0..count).map(row).collect();
            let batch = Batch::from_rows(&types, &rows);
            let mut ids = store.append(&batch.columns, &Vec::from_iter(0..batch.len as u32));
            assert_eq!(store.pack(ids[0]), batch.pack().get(0));
            store.release(&ids[..1]);
            ids[0] = store.append_packed(batch.pack().get(0)).unwrap();
            held.extend(ids.into_iter().zip(rows));
            random.shuffle(&mut held);
            let (ids, rows): (Vec<_>, Vec<_>) = held.drain(..held.len() / 3).unzip();
            let gathered = store.gather(&ids);
            store.release(&ids);
            assert!((0..gathered.len).map(|row| gathered.row(row)).eq(rows));
            if let Data::Text(array) = &gathered.columns[0].data {
                arrow_array::Array::to_data(array).validate_full().unwrap();
            }
        }
        assert_eq!(store.len(), held.len());
        // Collecting visits every slot, so it waits for garbage in step with their number.
        assert!(store.texts.bytes < 16 * store.slots + 200_000, "{}", store.texts.bytes);
    }
}
