//! Reads one file of data as a partition.

use std::collections::{HashMap, hash_map};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use arrow_buffer::BooleanBufferBuilder;

use super::deletes::{Candidates, Deletes};
use super::manifest::{Entry, StoredFile};
use super::metadata::{Metadata, locate};
use super::partitioning::{Spec, Transform};
use super::schema::StoredField;
use crate::connectors::{Chunk, Decoded, Lag, Partition, Readiness};
use crate::error::{Error, Result};
use crate::formats::{Blocks, Bounds, FieldIds, Projection, Rows, line_of, open_parquet_by_id};
use crate::storage::{File, Location, Lookahead, ObjectFile, S3Settings, Task, Turn};
use crate::types::{Batch, Column, DataType, Field, Value, Zone, cast};

/// Opens the files of a table for the columns that one query reads.
pub(super) struct Opener {
    /// Those columns as they are declared, under the names that the table has for them.
    pub fields: Vec<Field>,
    pub stored: Vec<StoredField>,
    /// On those.
    pub bounds: Vec<Bounds>,
    /// The names that the table had when the job opened it. A later change of one does not matter.
    pub ids: FieldIds,
    /// Every column that it has ever had, with its latest type.
    pub known: HashMap<i32, Field>,
    /// The type of `SOURCE_WATERMARK()`, if the query reads that after its columns.
    pub watermark_type: Option<DataType>,
    pub rejects: bool,
    pub s3: S3Settings,
}

impl Opener {
    /// Gives [`ids`](Self::ids) and [`known`](Self::known).
    pub fn columns_of(table: &Metadata) -> Result<(FieldIds, HashMap<i32, Field>)> {
        let (mut ids, mut known) = (table.schema().field_ids(), HashMap::new());
        if let Some(mapping) = table.properties.get("schema.name-mapping.default") {
            let damaged = |cause| Error::data(format!("its name mapping cannot be read: {cause}"));
            ids.by_name = serde_json::from_str(mapping).map_err(damaged)?;
        }
        for field in table.schemas.iter().chain([table.schema()]).flat_map(|it| &it.fields) {
            // Rows may have been deleted by a column that has been dropped since.
            let name = ids.names.entry(field.id).or_insert_with(|| format!("dropped {}", field.id));
            known.insert(field.id, Field::new(&*name, field.ty.in_sql()));
        }
        Ok((ids, known))
    }

    pub fn key_field(&self, id: i32) -> Result<Field> {
        let nested =
            || Error::sql("it has deletes by a field within a column, which are not supported");
        self.known.get(&id).cloned().ok_or_else(nested)
    }

    fn open(
        &self,
        file: &StoredFile,
        mut projection: Projection,
        ids: &FieldIds,
        turn: Option<Turn>,
    ) -> Result<Box<dyn Blocks>> {
        // With the columns that are not read, none of them passes for one whose name differs only in its case.
        projection.fields.extend(self.known.values().cloned());
        if !file.format.eq_ignore_ascii_case("parquet") {
            return Err(Error::sql(format!(
                "it is {}, and only Parquet is supported",
                file.format
            )));
        }
        let opened = match locate(&file.path, &self.s3)? {
            Location::Local(path) => File::open(&path)?,
            Location::Remote(object) => File::in_turn(
                ObjectFile { object, length: file.length as u64, version: None },
                turn,
            ),
        };
        open_parquet_by_id(&opened, &Arc::new(projection), ids)
    }

    fn projection(fields: Vec<Field>) -> Projection {
        let (columns, zone) = ((0..fields.len()).collect(), Zone::utc());
        Projection {
            fields,
            columns,
            metadata: Vec::new(),
            zone,
            rejects: false,
            bounds: Vec::new(),
        }
    }

    pub fn open_whole(
        &self,
        file: &StoredFile,
        fields: Vec<Field>,
        ids: &FieldIds,
    ) -> Result<Box<dyn Blocks>> {
        self.open(file, Opener::projection(fields), ids, None)
    }
}

/// What it takes to make the query's rows of one file.
pub(super) struct DataFile {
    opener: Arc<Opener>,
    entry: Entry,
    deletes: Vec<Arc<Deletes>>,
    /// The query's columns, and then those that deletes go by.
    fields: Vec<Field>,
    key_columns: HashMap<i32, usize>,
    /// The columns that the file's partition gives. A file that was added from elsewhere may lack them.
    constants: Vec<(usize, Value)>,
    /// Present if the table has a `watermark-column`.
    pub least_time: Option<LeastTime>,
}

/// The least value that a file has in the `watermark-column`.
pub(super) struct LeastTime {
    pub id: i32,
    pub value: Value,
    /// The time just before it.
    pub watermark: Value,
}

impl DataFile {
    pub fn new(
        opener: &Arc<Opener>,
        entry: Entry,
        spec: &Spec,
        deletes: Vec<Arc<Deletes>>,
    ) -> Result<DataFile> {
        let (mut fields, mut key_columns) = (opener.fields.clone(), HashMap::new());
        for &id in deletes.iter().flat_map(|deletes| deletes.keys.iter().flatten()) {
            if let hash_map::Entry::Vacant(place) = key_columns.entry(id) {
                place.insert(fields.len());
                fields.push(opener.key_field(id)?);
            }
        }
        let mut constants = Vec::new();
        for (field, value) in spec.fields.iter().zip(&entry.file.partition) {
            let place = opener.stored.iter().position(|it| it.id == field.source_id);
            if let (Some(place), Transform::Identity) = (place, &field.transform)
                && let Some(ty) = opener.stored[place].ty.as_primitive()
            {
                let value = cast::adopt(value.to_value(ty), &ty.in_sql(), &fields[place].ty);
                constants.extend(value.map(|value| (place, value)));
            }
        }
        let opener = Arc::clone(opener);
        Ok(DataFile { opener, entry, deletes, fields, key_columns, constants, least_time: None })
    }

    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// What checkpoints know it by.
    pub fn key(&self) -> String {
        let path = twox_hash::XxHash3_64::oneshot(self.entry.file.path.as_bytes());
        format!("{} {path:016x}", self.entry.sequence_number)
    }

    fn open(&self, turn: Option<Turn>) -> Result<Box<dyn Blocks>> {
        let Opener { bounds, rejects, ids, .. } = &*self.opener;
        let projection = Opener::projection(self.fields.clone());
        self.opener.open(
            &self.entry.file,
            Projection { bounds: bounds.clone(), rejects: *rejects, ..projection },
            ids,
            turn,
        )
    }

    /// `first` is the place in the file of the first of the rows.
    fn finish(&self, mut rows: Rows, first: u64) -> Result<Rows> {
        let width = self.opener.fields.len();
        if rows.batch.columns.len() < self.fields.len() {
            return Ok(self.without_rows(rows));
        }
        for (place, value) in &self.constants {
            rows.batch.columns[*place] =
                Column::repeat(&self.fields[*place].ty, value, rows.batch.len);
        }
        rows.enforce(&self.opener.fields);
        if !self.deletes.is_empty() {
            let lines = (0..rows.batch.len).map(|row| line_of(rows.row_lines.as_deref(), row));
            let positions: Vec<_> = lines.map(|line| first + u64::from(line)).collect();
            let mut is_kept = BooleanBufferBuilder::new(positions.len());
            is_kept.append_n(positions.len(), true);
            let candidates = Candidates {
                entry: &self.entry,
                rows: &rows.batch,
                positions: &positions,
                columns: &self.key_columns,
            };
            self.deletes
                .iter()
                .try_for_each(|deletes| deletes.strike(&candidates, &mut is_kept))?;
            rows.keep(&is_kept.finish());
        }
        rows.batch.columns.truncate(width);
        if let (Some(ty), Some(time)) = (&self.opener.watermark_type, &self.least_time) {
            rows.batch.columns.push(Column::repeat(ty, &time.watermark, rows.batch.len));
        }
        Ok(rows)
    }

    /// A failure has no columns.
    fn without_rows(&self, mut failure: Rows) -> Rows {
        let types =
            self.opener.fields.iter().map(|field| &field.ty).chain(&self.opener.watermark_type);
        failure.batch = Batch::new(types.map(|ty| Column::from_values(ty, [])).collect(), 0);
        failure
    }

    /// A row that has only the file's least time, and its watermark. It saves opening every file at the start.
    fn earliest_row(&self) -> Option<Batch> {
        let (time, Opener { fields, stored, watermark_type, .. }) =
            (self.least_time.as_ref()?, &*self.opener);
        let mut columns = Vec::new();
        for (field, stored) in fields.iter().zip(stored) {
            let value = if stored.id == time.id {
                cast::adopt(time.value.clone(), &stored.ty.in_sql(), &field.ty)
            } else {
                None
            };
            columns.push(Column::repeat(&field.ty, &value.unwrap_or_default(), 1));
        }
        columns.push(Column::repeat(watermark_type.as_ref()?, &time.watermark, 1));
        Some(Batch::new(columns, 1))
    }
}

struct FileChunk {
    file: Arc<DataFile>,
    first: u64,
    decode: Box<dyn FnOnce() -> Rows + Send>,
}

impl Chunk for FileChunk {
    fn decode(self: Box<Self>) -> Decoded {
        let FileChunk { file, first, decode } = *self;
        file.finish(decode(), first)
            .unwrap_or_else(|it| file.without_rows(Rows::failure(it)))
            .into()
    }
}

type Opening = Task<Result<Box<dyn Blocks>>>;

pub(super) struct FilePartition {
    file: Arc<DataFile>,
    /// How many of its rows have been handed out. The source's memory shares it.
    offset: Arc<AtomicU64>,
    /// Present until it is first read.
    opening: Option<(Opening, Turn)>,
    blocks: Option<Box<dyn Blocks>>,
}

impl FilePartition {
    pub fn new(file: DataFile, offset: Arc<AtomicU64>, lookahead: &Lookahead) -> FilePartition {
        let file = Arc::new(file);
        let turn = lookahead.add();
        let (opened, its_turn) = (Arc::clone(&file), turn.clone());
        let opening = Task::lazy(move || opened.open(Some(its_turn)));
        turn.open_with(opening.starter());
        FilePartition { file, offset, opening: Some((opening, turn)), blocks: None }
    }

    fn rows(&self) -> u64 {
        self.file.entry.file.rows as u64
    }
}

impl Partition for FilePartition {
    fn name(&self) -> String {
        self.file.entry.file.path.clone()
    }

    fn key(&self) -> String {
        self.file.key()
    }

    fn first_line(&self) -> u64 {
        self.offset.load(SeqCst) + 1
    }

    fn unit(&self) -> &'static str {
        "row"
    }

    fn readiness(&mut self) -> Readiness {
        if self.has_backlog() { Readiness::Ready } else { Readiness::Ended }
    }

    fn has_backlog(&mut self) -> bool {
        self.offset.load(SeqCst) < self.rows()
    }

    fn next_chunk(&mut self, most: Option<usize>) -> Result<Option<Box<dyn Chunk>>> {
        let first = self.offset.load(SeqCst);
        if let Some((opening, turn)) = self.opening.take() {
            turn.begin();
            self.blocks.insert(opening.wait()?).seek(first);
        }
        let Some(blocks) = &mut self.blocks else { return Ok(None) };
        let Some((count, decode)) = blocks.next(most.unwrap_or(usize::MAX))? else {
            return Err(Error::data(format!(
                "it has {first} rows, and its manifest counts {}",
                self.rows()
            )));
        };
        self.offset.store(first + count as u64, SeqCst);
        if !self.has_backlog() {
            self.blocks = None;
        }
        Ok(Some(Box::new(FileChunk { file: Arc::clone(&self.file), first, decode })))
    }

    fn peek(&mut self) -> Result<Option<Box<dyn Chunk>>> {
        if let Some(row) = self.file.earliest_row() {
            return Ok(Some(Box::new(row)));
        }
        // A fault is left for the reading proper, which reports it with its place.
        let first = self.file.open(None).and_then(|mut blocks| blocks.next(1)).ok().flatten();
        Ok(first.map(|(_, decode)| {
            Box::new(FileChunk { file: Arc::clone(&self.file), first: 0, decode }) as _
        }))
    }

    fn offset(&self) -> Option<u64> {
        Some(self.offset.load(SeqCst))
    }

    fn lag(&self) -> Option<Lag> {
        self.progress().map(|(read, all)| Lag::Bytes(all - read))
    }

    fn progress(&self) -> Option<(u64, u64)> {
        let (length, rows) = (self.file.entry.file.length as u64, self.rows().max(1));
        let read =
            u128::from(length) * u128::from(self.offset.load(SeqCst).min(rows)) / u128::from(rows);
        Some((read as u64, length))
    }
}
