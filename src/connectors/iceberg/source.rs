//! A table as a source: the rows of a snapshot, and for a stream those that later ones append.
//!
//! It goes through one [`Stage`] after another. Each file of the stage in hand is a partition, and a checkpoint holds
//! how far each has been read. So a job that resumes reads on in the same snapshot, whatever has been committed since.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::Table;
use super::deletes::Deletes;
use super::manifest::{Content, Entry};
use super::metadata::Metadata;
use super::planning::{Planner, Wanted};
use super::read_options::{ReadOptions, Stage, WATERMARK_COLUMN};
use super::reader::{DataFile, FilePartition, LeastTime, Opener};
use super::scalar::Scalar;
use super::schema::{Primitive, StoredField};
use crate::connectors::{
    Discovery, NoDiscovery, Opened, Partition, Provenance, Readiness, Request, SOURCE_WATERMARK,
    Source, TableSpec, unknown_metadata,
};
use crate::error::{Error, Result};
use crate::formats::Bounds;
use crate::storage::Lookahead;
use crate::types::{DataType, Field, Value, Zone, calendar, cast};

#[derive(Clone)]
pub(super) struct IcebergSource {
    table: Table,
    options: ReadOptions,
    fields: Vec<Field>,
    /// Present if the table has `SOURCE_WATERMARK()`.
    watermark_type: Option<DataType>,
    zone: Zone,
}

impl IcebergSource {
    pub fn new(table: Table, options: ReadOptions, spec: &TableSpec) -> Result<IcebergSource> {
        let mut watermark_type = None;
        for (key, ty) in spec.metadata {
            if key.text != SOURCE_WATERMARK {
                return Err(unknown_metadata(key, &[]));
            } else if options.watermark_column.is_none() {
                let message = format!("SOURCE_WATERMARK() needs the option '{WATERMARK_COLUMN}'");
                return Err(Error::sql(message).at(&key.span));
            }
            watermark_type = Some(ty.clone());
        }
        if options.watermark_column.is_some() && spec.has_watermark && watermark_type.is_none() {
            return Err(Error::sql(format!(
                "the table's own WATERMARK would overrule its '{WATERMARK_COLUMN}'"
            ))
            .help("write WATERMARK FOR .. AS SOURCE_WATERMARK()"));
        }
        Ok(IcebergSource {
            table,
            options,
            fields: spec.physical.to_vec(),
            watermark_type,
            zone: spec.zone.clone(),
        })
    }

    fn opener(&self, request: &Request, metadata: &Metadata) -> Result<(Opener, Vec<Wanted>)> {
        let (mut fields, mut stored, mut bounds, mut wanted) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for &column in request.columns.iter().filter(|&&column| column < self.fields.len()) {
            let declared = &self.fields[column];
            let field = metadata.schema().find(&declared.name)?;
            if !can_read(&field.ty.in_sql(), &declared.ty) {
                let StoredField { name, ty, .. } = field;
                return Err(Error::sql(format!(
                    "its column `{name}` is {ty}, and cannot be read as {}",
                    declared.ty
                )));
            }
            for of_table in request.bounds.iter().filter(|it| it.column == column) {
                bounds.push(Bounds { column: fields.len(), ..of_table.clone() });
                wanted.extend(Wanted::new(of_table, &declared.ty, field));
            }
            fields.push(Field { name: field.name.clone(), ..declared.clone() });
            stored.push(field.clone());
        }
        let (ids, known) = Opener::columns_of(metadata)?;
        let watermark_type =
            if request.columns.len() > fields.len() { self.watermark_type.clone() } else { None };
        let s3 = self.table.connection.s3.clone();
        Ok((
            Opener {
                fields,
                stored,
                bounds,
                ids,
                known,
                watermark_type,
                rejects: request.rejects,
                s3,
            },
            wanted,
        ))
    }

    fn time_column(&self, metadata: &Metadata) -> Result<Option<(i32, Primitive)>> {
        let Some(name) = &self.options.watermark_column else { return Ok(None) };
        let field = metadata.schema().find(name)?;
        match field.ty.as_primitive() {
            Some(ty @ (Primitive::Long | Primitive::Timestamp | Primitive::TimestampTz)) => {
                Ok(Some((field.id, ty)))
            }
            _ => Err(Error::sql(format!(
                "its '{WATERMARK_COLUMN}' is {}, and must be a timestamp or a BIGINT",
                field.ty
            ))),
        }
    }

    fn least_time(&self, entry: &Entry, (id, ty): (i32, Primitive)) -> Result<LeastTime> {
        let bound = entry.file.statistics.lower_bounds.get(&id);
        let Some(least @ Scalar::Int(count)) = &bound.and_then(|bytes| Scalar::of_bound(bytes, ty))
        else {
            let message =
                format!("{} has no statistics of the '{WATERMARK_COLUMN}'", entry.file.path);
            return Err(Error::data(message)
                .help("its writer must keep them, and the column must have a value"));
        };
        let (mut time, from) = match ty {
            Primitive::Long => (
                Value::Timestamp(i128::from(*count) * self.options.nanos_per_unit),
                DataType::TimestampLtz(9),
            ),
            _ => (least.to_value(ty), ty.in_sql()),
        };
        if let Some(to) = &self.watermark_type {
            time = cast::cast(&time, &from, to, &self.zone)?;
        }
        let millis = calendar::to_millis(time.wide()).saturating_sub(1);
        Ok(LeastTime {
            id,
            value: least.to_value(ty),
            watermark: Value::Timestamp(calendar::from_millis(millis)),
        })
    }

    fn follow(&self, request: &Request) -> Result<Opened> {
        let metadata = self.table.load()?;
        let memory = match request.saved.filter(|saved| !saved.memory.is_empty()) {
            Some(saved) => postcard::from_bytes(&saved.memory)
                .map_err(|_| Error::data("the checkpoint is not that of a table of Iceberg"))?,
            None => Memory {
                table_uuid: metadata.table_uuid.clone(),
                stage: self.options.first_stage(&metadata)?,
                offsets: Some(BTreeMap::new()),
            },
        };
        let ((opener, wanted), time_column) =
            (self.opener(request, &metadata)?, self.time_column(&metadata)?);
        let mut follower = Follower {
            source: self.clone(),
            planner: Planner {
                wanted,
                watermark_id: time_column.map(|(id, _)| id),
                skips_overwrites: self.options.skips_overwrites,
                s3: self.table.connection.s3.clone(),
                console: Arc::clone(request.console),
            },
            opener: Arc::new(opener),
            time_column,
            table_uuid: memory.table_uuid,
            stage: memory.stage,
            files: Vec::new(),
            last_look: Instant::now(),
        };
        follower.check_same(&metadata)?;
        let partitions = match &memory.offsets {
            Some(offsets) => follower.begin(&metadata, memory.stage, offsets)?,
            None => follower.advance(&metadata)?,
        };
        Ok(Opened { partitions, discovery: Some(Box::new(follower)) })
    }
}

/// A field of a ROW that the table lacks is most likely a slip, so it is not read as NULL.
fn can_read(stored: &DataType, declared: &DataType) -> bool {
    match (stored, declared, stored.as_map().zip(declared.as_map())) {
        (DataType::Array(stored), DataType::Array(declared), _) => can_read(stored, declared),
        (DataType::Row(stored), DataType::Row(declared), _) => declared.iter().all(|field| {
            stored
                .iter()
                .any(|it| it.name.eq_ignore_ascii_case(&field.name) && can_read(&it.ty, &field.ty))
        }),
        (_, _, Some((stored, declared))) => {
            can_read(stored.0, declared.0) && can_read(stored.1, declared.1)
        }
        _ => cast::is_adoptable(stored, declared),
    }
}

impl Source for IcebergSource {
    fn is_bounded(&self) -> bool {
        self.options.interval.is_none()
    }

    fn estimated_rows(&self) -> Option<u64> {
        if !self.is_bounded() {
            return None;
        }
        let metadata = self.table.connection.catalog.load(&self.table.id).ok()??;
        self.options.head(&metadata).ok()??.count("total-records")
    }

    fn can_be_replaced(&self) -> bool {
        true
    }

    /// A compaction may have put the rows that were read into other files.
    fn has_history(&self) -> bool {
        false
    }

    /// A catalog may get another address, so the table's own id is what counts.
    fn provenance(&self) -> Provenance {
        Provenance::new("a table of Iceberg", self.table.id.to_string())
    }

    fn open(&self, request: &Request) -> Result<Opened> {
        if !request.is_first_process {
            let elsewhere = NoDiscovery { is_endless: !self.is_bounded() };
            return Ok(Opened { partitions: Vec::new(), discovery: Some(Box::new(elsewhere)) });
        }
        self.follow(request).map_err(|error| self.table.blame(error))
    }
}

/// What a checkpoint holds.
#[derive(Serialize, Deserialize)]
struct Memory {
    table_uuid: String,
    stage: Stage,
    /// For each file that has been begun, by its key. None once all have been read, so that the stage may expire.
    offsets: Option<BTreeMap<String, u64>>,
}

struct Progress {
    key: String,
    offset: Arc<AtomicU64>,
    rows: u64,
}

struct Follower {
    source: IcebergSource,
    planner: Planner,
    opener: Arc<Opener>,
    time_column: Option<(i32, Primitive)>,
    table_uuid: String,
    stage: Stage,
    files: Vec<Progress>,
    last_look: Instant,
}

impl Follower {
    fn check_same(&self, metadata: &Metadata) -> Result<()> {
        if metadata.table_uuid == self.table_uuid {
            return Ok(());
        }
        Err(Error::outside("it is another table than the one that the job has read")
            .or_start_anew()
            .lasting())
    }

    fn has_read_stage(&self) -> bool {
        self.files.iter().all(|file| file.offset.load(SeqCst) >= file.rows)
    }

    /// For a stream: goes on to what has been appended since the stage in hand.
    fn advance(&mut self, metadata: &Metadata) -> Result<Vec<Box<dyn Partition>>> {
        let until = self.source.options.head(metadata)?.map(|snapshot| snapshot.snapshot_id);
        if self.source.is_bounded() || until == self.stage.last() {
            return Ok(Vec::new());
        }
        self.begin(metadata, Stage::Appends { after: self.stage.last(), until }, &BTreeMap::new())
    }

    fn begin(
        &mut self,
        metadata: &Metadata,
        stage: Stage,
        offsets: &BTreeMap<String, u64>,
    ) -> Result<Vec<Box<dyn Partition>>> {
        let mut files = self.with_deletes(metadata, self.planner.files(metadata, stage)?)?;
        if let Some(column) = self.time_column {
            for file in &mut files {
                file.least_time = Some(self.source.least_time(file.entry(), column)?);
            }
            files.sort_by_key(|file| file.least_time.as_ref().map(|time| time.watermark.wide()));
        }
        let (lookahead, mut partitions) = (Lookahead::default(), Vec::<Box<dyn Partition>>::new());
        (self.stage, self.files) = (stage, Vec::new());
        for file in files {
            let (key, rows) = (file.key(), file.entry().file.rows as u64);
            let offset = Arc::new(AtomicU64::new(offsets.get(&key).copied().unwrap_or(0)));
            if offset.load(SeqCst) < rows {
                partitions.push(Box::new(FilePartition::new(
                    file,
                    Arc::clone(&offset),
                    &lookahead,
                )));
            }
            self.files.push(Progress { key, offset, rows });
        }
        Ok(partitions)
    }

    /// The files of data, each with the deletes of its partition and those of the whole table.
    fn with_deletes(&self, metadata: &Metadata, entries: Vec<Entry>) -> Result<Vec<DataFile>> {
        let scope_of = |entry: &Entry| -> Result<_> {
            let is_partitioned = !metadata.spec(entry.file.spec_id)?.is_unpartitioned();
            Ok(is_partitioned.then(|| (entry.file.spec_id, entry.file.partition.clone())))
        };
        let (mut data, mut by_scope) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for entry in entries {
            match entry.file.content {
                Content::Data if entry.file.rows == 0 => {}
                Content::Data => data.push(entry),
                _ => by_scope.entry(scope_of(&entry)?).or_default().push(entry),
            }
        }
        let deletes_of = |(scope, entries)| (scope, Arc::new(Deletes::new(entries, &self.opener)));
        let (by_scope, mut files): (HashMap<_, _>, _) =
            (by_scope.into_iter().map(deletes_of).collect(), Vec::new());
        for entry in data {
            let mut scopes = vec![None, scope_of(&entry)?];
            scopes.dedup();
            let deletes = scopes.iter().filter_map(|scope| by_scope.get(scope));
            let deletes = deletes.filter(|it| it.may_apply_to(&entry)).cloned().collect();
            let spec = metadata.spec(entry.file.spec_id)?;
            files.push(DataFile::new(&self.opener, entry, spec, deletes)?);
        }
        Ok(files)
    }
}

impl Discovery for Follower {
    fn poll(&mut self, found: &mut Vec<Box<dyn Partition>>) -> Result<Readiness> {
        let Some(interval) = self.source.options.interval else { return Ok(Readiness::Ended) };
        if self.last_look.elapsed() >= interval {
            if self.has_read_stage() {
                let table = self.source.table.clone();
                let mut look = || {
                    let metadata = table.load()?;
                    self.check_same(&metadata)?;
                    self.advance(&metadata)
                };
                found.extend(look().map_err(|error| table.blame(error))?);
            }
            self.last_look = Instant::now();
        }
        Ok(Readiness::After(interval.saturating_sub(self.last_look.elapsed())))
    }

    fn keeps_positions(&self) -> bool {
        true
    }

    fn memory(&mut self) -> Result<Vec<u8>> {
        let mut offsets = BTreeMap::new();
        for file in self.files.iter().filter(|file| file.offset.load(SeqCst) > 0) {
            offsets.insert(file.key.clone(), file.offset.load(SeqCst));
        }
        let offsets = if self.has_read_stage() { None } else { Some(offsets) };
        let memory = Memory { table_uuid: self.table_uuid.clone(), stage: self.stage, offsets };
        postcard::to_stdvec(&memory).map_err(Error::internal)
    }
}
