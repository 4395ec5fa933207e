//! Writes the Parquet files of a table, one for each partition, and gathers the statistics that manifests have of them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{RecordBatch, StructArray};
use arrow_schema::Fields;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::properties::WriterProperties;
use parquet::file::statistics::Statistics as Extremes;
use serde::{Deserialize, Serialize};

use super::arrays::{arrow_fields, conform_fields};
use super::manifest::{Content, Statistics, StoredFile};
use super::metadata::{Metadata, locate};
use super::partitioning::{Spec, plain_name};
use super::scalar::Scalar;
use super::schema::{Primitive, StoredField};
use crate::error::{Error, Result};
use crate::storage::{Finishing, HiddenFile, S3Settings, Staging, staging};
use crate::types::{Batch, DataType, Field, arrow};

/// A row group is held in memory until it has this size.
const ROW_GROUP_BYTES: usize = 16 << 20;

/// How much memory the open files of one kind may take. Past that, the largest is finished early.
const MOST_HELD: usize = 128 << 20;

/// A file that is whole, and still hidden.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Written {
    /// From the table's folder of data.
    pub below: PathBuf,
    pub file: StoredFile,
}

/// How the files of one kind are made: those of rows, or those of the keys that are deleted.
pub(super) struct Layout {
    content: Content,
    declared: Vec<Field>,
    stored: Vec<StoredField>,
    fields: Fields,
    spec: Spec,
    partition_types: Vec<Primitive>,
    /// For each partition field, the declared column that it is made of.
    sources: Vec<Option<(usize, Primitive)>>,
    folder: String,
    pub staging: Arc<dyn Staging>,
    compression: Compression,
    target_size: usize,
}

impl Layout {
    pub fn new(
        content: Content,
        declared: Vec<Field>,
        table: &Metadata,
        s3: &S3Settings,
    ) -> Result<Layout> {
        let (schema, spec) = (table.schema(), table.default_spec().clone());
        let matched: Vec<_> =
            declared.iter().map(|field| schema.find(&field.name)).collect::<Result<_>>()?;
        let mut sources = Vec::new();
        for field in &spec.fields {
            let column = matched.iter().position(|it| it.id == field.source_id);
            let source =
                column.and_then(|column| Some((column, matched[column].ty.as_primitive()?)));
            if source.is_none() && content != Content::Data && !spec.is_unpartitioned() {
                return Err(Error::sql(format!("its partition field `{}` is not made of the PRIMARY KEY", field.name))
                    .help("a row that is updated must stay in its partition, so add that column to the key"));
            }
            sources.push(source);
        }
        let stored = match content {
            Content::Data => schema.fields.clone(),
            _ => matched.into_iter().cloned().collect(),
        };
        let codec =
            table.properties.get("write.parquet.compression-codec").map(|it| it.to_lowercase());
        let folder = table.folder("data");
        let layout = Layout {
            content,
            declared,
            fields: arrow_fields(&stored),
            stored,
            partition_types: spec.types(schema)?,
            spec,
            sources,
            staging: staging(&locate(&folder, s3)?),
            folder,
            compression: match codec.as_deref() {
                Some("uncompressed") => Compression::UNCOMPRESSED,
                Some("snappy") => Compression::SNAPPY,
                Some("gzip") => Compression::GZIP(Default::default()),
                _ => Compression::ZSTD(Default::default()),
            },
            target_size: table.number("write.target-file-size-bytes").unwrap_or(512 << 20) as usize,
        };
        let types: Vec<DataType> = layout.declared.iter().map(|field| field.ty.clone()).collect();
        layout.export(&Batch::from_rows::<Vec<_>>(&types, &[]))?;
        Ok(layout)
    }

    pub fn export(&self, rows: &Batch) -> Result<RecordBatch> {
        let rows = StructArray::from(arrow::export(&self.declared, rows)?);
        Ok(conform_fields(&rows, &self.fields)?.into())
    }

    /// The partitions of some rows in the order in which they first come, each with the numbers of its rows.
    fn group(&self, rows: &Batch) -> Result<Vec<(Vec<Scalar>, Vec<u32>)>> {
        let (mut groups, mut places) = (Vec::<(Vec<Scalar>, Vec<u32>)>::new(), HashMap::new());
        let mut partition = Vec::new();
        for row in 0..rows.len {
            partition.clear();
            for (field, source) in self.spec.fields.iter().zip(&self.sources) {
                partition.push(source.map_or(Scalar::Null, |(column, ty)| {
                    let column = &rows.columns[column];
                    field.transform.apply(Scalar::of(&column.value(row), &column.ty), ty)
                }));
            }
            if !places.contains_key(&partition) {
                self.check_range(&partition)?;
                places.insert(partition.clone(), groups.len());
                groups.push((partition.clone(), Vec::new()));
            }
            groups[places[&partition]].1.push(row as u32);
        }
        Ok(groups)
    }

    /// Truncating one of a type's least values gives one that the type does not have.
    fn check_range(&self, partition: &[Scalar]) -> Result<()> {
        for ((value, ty), field) in
            partition.iter().zip(&self.partition_types).zip(&self.spec.fields)
        {
            let fits = match (value, ty) {
                (Scalar::Int(number), Primitive::Int) => i32::try_from(*number).is_ok(),
                (Scalar::Digits(digits), Primitive::Decimal { precision, .. }) => {
                    digits.unsigned_abs() < 10u128.pow(u32::from(*precision))
                }
                _ => true,
            };
            if !fits {
                return Err(Error::data(format!(
                    "a row's partition `{}` is out of the range of its type",
                    field.name
                )));
            }
        }
        Ok(())
    }

    fn statistics(&self, footer: &ParquetMetaData) -> Statistics {
        let mut all = Statistics::default();
        for (leaf, column) in footer.file_metadata().schema_descr().columns().iter().enumerate() {
            let id = column.self_type().get_basic_info().id();
            let chunks: Vec<_> =
                footer.row_groups().iter().map(|group| group.column(leaf)).collect();
            all.sizes.insert(id, chunks.iter().map(|chunk| chunk.compressed_size()).sum());
            // Readers prune by the columns of the table itself, and counts within lists would mislead them.
            let Some(ty) =
                self.stored.iter().find(|it| it.id == id).and_then(|it| it.ty.as_primitive())
            else {
                continue;
            };
            all.value_counts.insert(id, chunks.iter().map(|chunk| chunk.num_values()).sum());
            let nulls =
                |chunk: &ColumnChunkMetaData| Some(chunk.statistics()?.null_count_opt()? as i64);
            all.null_counts.extend(
                chunks.iter().map(|it| nulls(it)).sum::<Option<i64>>().map(|sum| (id, sum)),
            );
            let with_values =
                chunks.iter().filter(|chunk| nulls(chunk) != Some(chunk.num_values()));
            let extremes: Option<Vec<_>> =
                with_values.map(|chunk| extremes(chunk.statistics()?, ty)).collect();
            let values = || extremes.iter().flatten().flatten();
            let least = values().reduce(|a, b| if b < a { b } else { a });
            let greatest = values().reduce(|a, b| if b > a { b } else { a });
            all.lower_bounds.extend(least.map(|value| (id, value.to_bound(ty))));
            all.upper_bounds.extend(greatest.map(|value| (id, value.to_bound(ty))));
        }
        all
    }
}

/// Parquet has already cut long texts to bounds of a few bytes.
fn extremes(statistics: &Extremes, ty: Primitive) -> Option<[Scalar; 2]> {
    let read = |bytes: &[u8]| match (statistics, ty) {
        (Extremes::Int32(_) | Extremes::Int64(_), Primitive::Decimal { .. }) => {
            let Scalar::Int(digits) = Scalar::of_bound(bytes, Primitive::Long)? else {
                return None;
            };
            Some(Scalar::Digits(digits.into()))
        }
        (_, Primitive::Fixed(length)) if bytes.len() != length as usize => None,
        _ => Scalar::of_bound(bytes, ty).filter(|value| !value.is_nan()),
    };
    Some([read(statistics.min_bytes_opt()?)?, read(statistics.max_bytes_opt()?)?])
}

fn cannot_write(cause: parquet::errors::ParquetError) -> Error {
    Error::outside(format!("cannot write the rows as Parquet: {cause}")).lasting()
}

struct OpenFile {
    below: String,
    parquet: ArrowWriter<Vec<u8>>,
    hidden: Box<dyn HiddenFile>,
}

impl OpenFile {
    /// The writer counts its bytes itself, so they can be taken from under it.
    fn write_out(&mut self) -> Result<()> {
        let bytes = std::mem::take(self.parquet.inner_mut());
        if bytes.is_empty() { Ok(()) } else { self.hidden.append(&bytes) }
    }

    fn held(&self) -> usize {
        self.parquet.memory_size() + self.hidden.held()
    }
}

/// One writer's files of one kind.
pub(super) struct Files {
    pub layout: Arc<Layout>,
    /// What their names begin with, and how many have been begun.
    prefix: String,
    begun: usize,
    open: HashMap<Vec<Scalar>, OpenFile>,
    finishing: Finishing,
    written: Vec<Written>,
}

impl Files {
    pub fn new(layout: &Arc<Layout>, prefix: String) -> Files {
        let (layout, finishing) = (Arc::clone(layout), Finishing::default());
        Files { layout, prefix, begun: 0, open: HashMap::new(), finishing, written: Vec::new() }
    }

    /// If a row does not fit, none is written.
    pub fn write(&mut self, rows: &Batch) -> Result<()> {
        if rows.len == 0 {
            return Ok(());
        }
        let mut exported = Vec::new();
        if self.layout.spec.fields.is_empty() {
            exported.push((Vec::new(), self.layout.export(rows)?));
        } else {
            for (partition, its_rows) in self.layout.group(rows)? {
                exported.push((partition, self.layout.export(&rows.take(&its_rows))?));
            }
        }
        for (partition, rows) in exported {
            if !self.open.contains_key(&partition) {
                self.make_room()?;
                let file = self.begin(&partition)?;
                self.open.insert(partition.clone(), file);
            }
            let file = self.open.get_mut(&partition).expect("it has been begun");
            file.parquet.write(&rows).map_err(cannot_write)?;
            if file.parquet.in_progress_size() >= ROW_GROUP_BYTES.min(self.layout.target_size) {
                file.parquet.flush().map_err(cannot_write)?;
                file.write_out()?;
            }
            if file.parquet.bytes_written() >= self.layout.target_size || file.hidden.is_full() {
                self.finish_file(partition)?;
            }
        }
        self.make_room()
    }

    fn make_room(&mut self) -> Result<()> {
        while self.open.values().map(OpenFile::held).sum::<usize>() > MOST_HELD
            && let Some((partition, _)) = self.open.iter().max_by_key(|(_, file)| file.held())
        {
            self.finish_file(partition.clone())?;
        }
        Ok(())
    }

    fn begin(&mut self, partition: &[Scalar]) -> Result<OpenFile> {
        let (layout, mut below) = (&self.layout, String::new());
        for ((field, value), ty) in
            layout.spec.fields.iter().zip(partition).zip(&layout.partition_types)
        {
            below += &format!("{}={}/", plain_name(&field.name), field.transform.show(value, *ty));
        }
        below += &format!("{}-{:06}.parquet", self.prefix, self.begun);
        self.begun += 1;
        let properties = WriterProperties::builder().set_compression(layout.compression).build();
        let options =
            ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let schema = Arc::new(arrow_schema::Schema::new(layout.fields.clone()));
        let parquet =
            ArrowWriter::try_new_with_options(Vec::new(), schema, options).map_err(cannot_write)?;
        Ok(OpenFile { hidden: layout.staging.create(below.as_ref())?, below, parquet })
    }

    fn finish_file(&mut self, partition: Vec<Scalar>) -> Result<()> {
        let (Some(mut open), layout) = (self.open.remove(&partition), &self.layout) else {
            return Ok(());
        };
        let footer = open.parquet.finish().map_err(cannot_write)?;
        open.write_out()?;
        let equality_ids = match layout.content {
            Content::EqualityDeletes => layout.stored.iter().map(|field| field.id).collect(),
            _ => Vec::new(),
        };
        let file = StoredFile {
            content: layout.content,
            path: format!("{}/{}", layout.folder, open.below),
            format: "PARQUET".to_owned(),
            spec_id: layout.spec.spec_id,
            partition,
            rows: footer.file_metadata().num_rows(),
            length: open.parquet.bytes_written() as i64,
            statistics: layout.statistics(&footer),
            equality_ids,
        };
        self.written.push(Written { below: open.below.into(), file });
        self.finishing.add(open.hidden)
    }

    /// Gives the files since the last call, which then last through a crash.
    pub fn finish(&mut self) -> Result<Vec<Written>> {
        for partition in Vec::from_iter(self.open.keys().cloned()) {
            self.finish_file(partition)?;
        }
        self.finishing.wait()?;
        self.layout.staging.sync(&paths(&self.written))?;
        Ok(std::mem::take(&mut self.written))
    }
}

pub(super) fn paths<'a>(files: impl IntoIterator<Item = &'a Written>) -> Vec<PathBuf> {
    files.into_iter().map(|file| file.below.clone()).collect()
}

impl Drop for Files {
    /// No checkpoint has these.
    fn drop(&mut self) {
        let _ = self.finishing.wait();
        self.layout.staging.abandon(&paths(&self.written));
    }
}
