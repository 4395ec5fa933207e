//! Parquet files as rows.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use arrow_array::ArrayRef;
use arrow_schema::{DataType as Arrow, Fields, Schema};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};

use super::row_group::{Pages, RowGroup};
use super::{BATCH_ROWS, footer, statistics};
use crate::error::{Error, Result};
use crate::formats::{Block, Blocks, Projection, Rows};
use crate::storage::File;
use crate::types::import;
use crate::types::{Batch, Column, Field, Value, Zone};

pub(super) fn not_parquet(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("cannot read the file as Parquet: {cause}"))
}

/// The reader trusts some lengths in a file, and panics where they are damaged.
pub(super) fn reading<T, E: ToString>(read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(|| read().map_err(|cause| cause.to_string())));
    outcome.unwrap_or_else(|_| Err("it is damaged".to_owned())).map_err(not_parquet)
}

/// The end of an object that is fetched in the hope that it has the whole footer.
const TAIL_BYTES: u64 = 64 << 10;

/// An object up to this size is fetched whole, in one request.
const SMALL_FILE: u64 = 1 << 20;

/// How many row groups of an object are fetched before their turn, if the budget has room.
const MOST_GROUPS_AHEAD: usize = 8;

pub(super) struct Footer {
    pub file: File,
    pub metadata: Arc<ParquetMetaData>,
}

impl Footer {
    pub fn read(file: &File) -> Result<Footer> {
        let length = file.length();
        let tail = if length <= SMALL_FILE { 0..length } else { length - TAIL_BYTES..length };
        let file = file.expecting(vec![tail]);
        file.wait()?;
        let pages = Pages(file.clone());
        let metadata = reading(|| ParquetMetaDataReader::new().parse_and_finish(&pages))?;
        Ok(Footer { file, metadata: Arc::new(metadata) })
    }

    /// A file that has none of a table's columns is more likely another table's than all NULL.
    pub fn check_names(&self, fields: &[Field]) -> Result<()> {
        let columns = self.metadata.file_metadata().schema().get_fields();
        let names: Vec<_> = columns.iter().map(|column| column.name()).collect();
        if fields.iter().any(|field| names.iter().any(|it| it.eq_ignore_ascii_case(&field.name))) {
            return Ok(());
        }
        Err(Error::data("the file has none of the table's columns")
            .help(format!("its columns are: {}", names.join(", "))))
    }
}

/// With a `zone`, each timestamp is read as the wall time that its instant has there.
pub(super) fn open(
    Footer { file, metadata }: Footer,
    projection: &Arc<Projection>,
    zone: Option<Zone>,
) -> Result<Box<dyn Blocks>> {
    // Without the writer's own Arrow types, each Parquet type has one layout.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let as_written = reading(|| ArrowReaderMetadata::try_new(metadata, options.clone()))?;
    // Types are checked before the footer is mended, while an INT96 still is a timestamp.
    let roots = wanted_roots(as_written.schema().fields(), projection)?;
    let metadata = reading(|| {
        let mended = Arc::new(footer::mended(as_written.metadata())?);
        let plain = ArrowReaderMetadata::try_new(Arc::clone(&mended), options.clone())?;
        let schema = with_text_as_views(plain.schema().fields(), &roots, projection);
        ArrowReaderMetadata::try_new(mended, options.with_schema(Arc::new(schema)))
    })?;
    let mut groups = Vec::new();
    let is_excluded = statistics::excluded_groups(&as_written, projection, zone.is_some());
    for (group, is_excluded) in as_written.metadata().row_groups().iter().zip(is_excluded) {
        let rows = group.num_rows().try_into().map_err(|_| not_parquet("it is damaged"))?;
        let ranges = reading(|| Ok::<_, String>(ranges_of(group, &roots)))?;
        groups.push(Extent { rows, is_excluded, ranges, expected: None });
    }
    let mut reader = Reader {
        file,
        metadata,
        groups,
        group: 0,
        row: 0,
        open_group: None,
        rest: None,
        conversion: Arc::new(Conversion { roots, projection: Arc::clone(projection), zone }),
    };
    reader.groups_ahead().for_each(drop);
    Ok(Box::new(reader))
}

/// Where the pages of these columns are.
fn ranges_of(group: &RowGroupMetaData, roots: &[Option<usize>]) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    for (leaf, chunk) in group.columns().iter().enumerate() {
        if roots.contains(&Some(group.schema_descr().get_column_root_idx(leaf))) {
            let (start, length) = chunk.byte_range();
            ranges.push(start..start.saturating_add(length));
        }
    }
    ranges
}

/// Views point into the file's pages and dictionaries, so that no text is copied.
fn with_text_as_views(stored: &Fields, roots: &[Option<usize>], projection: &Projection) -> Schema {
    let mut fields: Vec<_> = stored.iter().map(|field| (**field).clone()).collect();
    let is_always_text = |at: usize| {
        roots
            .iter()
            .zip(projection.wanted())
            .all(|(root, field)| *root != Some(at) || field.ty.is_text())
    };
    for &at in roots.iter().flatten() {
        if *fields[at].data_type() == Arrow::Utf8 && is_always_text(at) {
            fields[at].set_data_type(Arrow::Utf8View);
        }
    }
    Schema::new(fields)
}

/// For each column that the query reads, its place among the `stored` ones, if the file has it.
fn wanted_roots(stored: &Fields, projection: &Projection) -> Result<Vec<Option<usize>>> {
    let mut roots = Vec::new();
    for Field { name, ty, .. } in projection.wanted() {
        let root = import::find(stored, name, &projection.fields);
        if let Some(at) = root
            && !import::fits(stored[at].data_type(), ty)
        {
            let found = stored[at].data_type();
            return Err(Error::data(format!("column `{name}` is {ty}, but the file has {found}")));
        }
        roots.push(root);
    }
    Ok(roots)
}

/// What the footer says of a row group.
struct Extent {
    rows: usize,
    /// Whether its statistics show that the query wants none of its rows.
    is_excluded: bool,
    /// The bytes that the query reads, and the file that expects them.
    ranges: Vec<Range<u64>>,
    expected: Option<File>,
}

/// Deals out the rows by the footer alone. Their pages are read by whichever threads get the blocks.
struct Reader {
    file: File,
    metadata: ArrowReaderMetadata,
    groups: Vec<Extent>,
    /// The row group in hand, and the first of its rows that is in no batch yet.
    group: usize,
    row: usize,
    open_group: Option<Arc<RowGroup>>,
    /// What has not been handed out of the last batch.
    rest: Option<Slice>,
    conversion: Arc<Conversion>,
}

/// Some rows of a batch, which the first of its slices to be wanted reads.
#[derive(Clone)]
struct Slice {
    group: Arc<RowGroup>,
    /// The batch's first row in the group.
    batch: usize,
    arrays: Arc<OnceLock<Result<Vec<ArrayRef>>>>,
    start: usize,
    len: usize,
}

impl Reader {
    /// The file as it expects each of the next few row groups.
    fn groups_ahead(&mut self) -> impl Iterator<Item = &File> {
        let next = self.groups.iter_mut().skip(self.group + usize::from(self.open_group.is_some()));
        next.filter(|extent| !extent.is_excluded).take(MOST_GROUPS_AHEAD).map(|extent| {
            &*extent.expected.get_or_insert_with(|| self.file.expecting(extent.ranges.clone()))
        })
    }

    fn leave_group(&mut self) {
        self.groups[self.group].expected = None;
        (self.group, self.row, self.open_group) = (self.group + 1, 0, None);
    }

    fn next_batch(&mut self, rows_in_group: usize) -> Slice {
        let group = self.open_group.get_or_insert_with(|| {
            let roots = self.conversion.roots.iter().flatten().copied().collect();
            let Extent { ranges, expected, .. } = &mut self.groups[self.group];
            let file = expected.take().unwrap_or_else(|| self.file.expecting(ranges.clone()));
            file.fetch();
            Arc::new(RowGroup::new(
                file,
                &self.metadata,
                self.group,
                self.row..rows_in_group,
                roots,
            ))
        });
        let len = BATCH_ROWS.min(rows_in_group - self.row);
        let whole = Slice {
            group: Arc::clone(group),
            batch: self.row,
            arrays: Arc::default(),
            start: 0,
            len,
        };
        // One who only looks at the first rows does not set off the other groups.
        let is_under_way = self.row > 0 || self.group > 0 || len == rows_in_group;
        if is_under_way && self.groups_ahead().all(File::fetch_ahead) {
            self.file.fetch_following();
        }
        self.row += len;
        if self.row == rows_in_group {
            self.leave_group();
        }
        whole
    }
}

impl Blocks for Reader {
    fn next(&mut self, most: usize) -> Result<Option<Block>> {
        let mut slice = match (self.rest.take(), self.groups.get(self.group)) {
            (Some(rest), _) => rest,
            (None, None) => return Ok(None),
            (None, Some(&Extent { rows, is_excluded: false, .. })) => self.next_batch(rows),
            (None, Some(&Extent { rows, is_excluded: true, .. })) => {
                let (count, conversion) = (rows - self.row, Arc::clone(&self.conversion));
                self.leave_group();
                return Ok(Some((count, Box::new(move || conversion.no_rows(count)))));
            }
        };
        if slice.len > most {
            self.rest =
                Some(Slice { start: slice.start + most, len: slice.len - most, ..slice.clone() });
            slice.len = most;
        }
        let conversion = Arc::clone(&self.conversion);
        Ok(Some((slice.len, Box::new(move || conversion.rows(&slice)))))
    }

    fn seek(&mut self, row: u64) -> u64 {
        let mut passed = 0;
        while let Some(&Extent { rows, .. }) = self.groups.get(self.group) {
            if row - passed < rows as u64 {
                self.row = (row - passed) as usize;
                return row;
            }
            passed += rows as u64;
            self.leave_group();
        }
        passed
    }
}

/// Makes the query's columns of the file's.
struct Conversion {
    /// See [`wanted_roots`].
    roots: Vec<Option<usize>>,
    projection: Arc<Projection>,
    zone: Option<Zone>,
}

impl Conversion {
    /// Stands for `count` rows that are passed over.
    fn no_rows(&self, count: usize) -> Rows {
        let columns = self.projection.wanted().map(|field| Column::from_values(&field.ty, []));
        Rows { batch: Batch::new(columns.collect(), 0), lines: count as u64, ..Rows::default() }
    }

    fn rows(&self, slice: &Slice) -> Rows {
        let mut arrays = match slice.arrays.get_or_init(|| slice.group.batch(slice.batch)) {
            Ok(arrays) => arrays.iter().map(|array| array.slice(slice.start, slice.len)),
            Err(error) => return Rows::failure(error.clone()),
        };
        let (mut columns, mut faults) = (Vec::new(), self.projection.faults(false));
        for (Field { name, ty, .. }, root) in self.projection.wanted().zip(&self.roots) {
            let misfit = || Error::data(format!("the value in column `{name}` does not fit {ty}"));
            let mut report = |row| faults.report(row, row as u32, misfit);
            columns.push(match root.and_then(|_| arrays.next()) {
                Some(array) => import::column(&array, ty, self.zone.as_ref(), &mut report),
                None => Column::repeat(ty, &Value::Null, slice.len),
            });
        }
        let batch = Batch::new(columns, slice.len);
        Rows { batch, row_lines: None, lines: slice.len as u64, faults }.without_rejects()
    }
}
