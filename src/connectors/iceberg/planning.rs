//! Finds the files of some snapshots, without those that a query's bounds rule out.

use super::manifest::{Content, Entry, Manifest, StoredFile, read_entries, read_list};
use super::metadata::{Metadata, Snapshot};
use super::partitioning::{Spec, Transform};
use super::read_options::{SKIP_OVERWRITES, Stage};
use super::scalar::Scalar;
use super::schema::{Primitive, StoredField};
use crate::connectors::{Console, Remark};
use crate::error::{Error, Result};
use crate::formats::Bounds;
use crate::storage::{S3Settings, in_parallel};
use crate::types::DataType;

/// The stored values of a column that a query can have a use for. NULL is no bound.
#[derive(Clone)]
pub(super) struct Wanted {
    id: i32,
    ty: Primitive,
    least: Scalar,
    greatest: Scalar,
}

impl Wanted {
    /// None unless the `declared` type keeps the order of the stored one.
    pub fn new(bounds: &Bounds, declared: &DataType, field: &StoredField) -> Option<Wanted> {
        let ty = field.ty.as_primitive()?;
        let [least, mut greatest] =
            [&bounds.least, &bounds.greatest].map(|it| Scalar::of(it, declared));
        let keeps_order = match (ty, declared) {
            (Primitive::Int | Primitive::Long, _) => declared.is_integer(),
            (Primitive::Decimal { scale, .. }, DataType::Decimal(_, read)) => scale == *read,
            (Primitive::Date, DataType::Date) | (Primitive::String, DataType::Varchar(_)) => true,
            (
                Primitive::Timestamp | Primitive::TimestampTz,
                DataType::Timestamp(digits) | DataType::TimestampLtz(digits),
            ) => {
                // The column may have more digits than are read of it.
                if let Scalar::Int(micros) = &mut greatest {
                    *micros =
                        micros.saturating_add(10_i64.pow(6_u8.saturating_sub(*digits).into()) - 1);
                }
                true
            }
            _ => false,
        };
        keeps_order.then_some(Wanted { id: field.id, ty, least, greatest })
    }

    /// What is wanted of a partition field that is made of this column.
    fn through(&self, transform: &Transform) -> Option<Wanted> {
        let ty = transform.result(self.ty)?;
        if *transform == Transform::Void
            || matches!(transform, Transform::Bucket(_)) && self.least != self.greatest
        {
            return None;
        }
        let [least, greatest] =
            [&self.least, &self.greatest].map(|it| transform.apply(it.clone(), self.ty));
        Some(Wanted { id: self.id, ty, least, greatest })
    }

    fn excludes(&self, lower: &Scalar, upper: &Scalar) -> bool {
        *upper < self.least || *lower > self.greatest
    }

    fn excludes_bounds(&self, lower: Option<&Vec<u8>>, upper: Option<&Vec<u8>>) -> bool {
        let read = |bound: Option<&Vec<u8>>| Scalar::of_bound(bound?, self.ty);
        self.excludes(&read(lower).unwrap_or(Scalar::Null), &read(upper).unwrap_or(Scalar::Null))
    }
}

#[derive(Clone)]
pub(super) struct Planner {
    pub wanted: Vec<Wanted>,
    /// The column whose least values are needed afterwards. All other statistics are let go.
    pub watermark_id: Option<i32>,
    pub skips_overwrites: bool,
    pub s3: S3Settings,
    pub console: Console,
}

impl Planner {
    /// With the place of each partition field.
    fn wanted_of(&self, spec: &Spec) -> Vec<(usize, Wanted)> {
        let mut all = Vec::new();
        for (place, field) in spec.fields.iter().enumerate() {
            for wanted in self.wanted.iter().filter(|wanted| wanted.id == field.source_id) {
                all.extend(wanted.through(&field.transform).map(|wanted| (place, wanted)));
            }
        }
        all
    }

    fn is_excluded(&self, file: &StoredFile, of_partition: &[(usize, Wanted)]) -> bool {
        let by_partition = |(place, wanted): &(usize, Wanted)| {
            file.partition.get(*place).is_some_and(|value| wanted.excludes(value, value))
        };
        let by_bounds = |wanted: &Wanted| {
            let statistics = &file.statistics;
            wanted.excludes_bounds(
                statistics.lower_bounds.get(&wanted.id),
                statistics.upper_bounds.get(&wanted.id),
            )
        };
        // The other columns of a file of deletes say nothing of the rows that it deletes.
        of_partition.iter().any(by_partition)
            || file.content == Content::Data && self.wanted.iter().any(by_bounds)
    }

    /// Those of data and those of deletes, in the order in which they were added.
    pub fn files(&self, table: &Metadata, stage: Stage) -> Result<Vec<Entry>> {
        let manifests = match stage {
            Stage::Table(None) => Vec::new(),
            Stage::Table(Some(id)) => {
                read_list(table.snapshot(id).ok_or_else(|| expired(id))?, &self.s3)?
            }
            Stage::Appends { after, until } => self.added_manifests(table, after, until)?,
        };
        let mut to_read = Vec::new();
        for manifest in manifests {
            let of_partition = self.wanted_of(table.spec(manifest.spec_id)?);
            let is_excluded = of_partition.iter().any(|(place, wanted)| {
                let summary = manifest.partitions.as_ref().and_then(|all| all.get(*place));
                summary.is_some_and(|it| {
                    wanted.excludes_bounds(it.lower_bound.as_ref(), it.upper_bound.as_ref())
                })
            });
            if !is_excluded {
                to_read.push((manifest, of_partition));
            }
        }
        let (planner, takes_all) = (self.clone(), matches!(stage, Stage::Table(_)));
        let lists = in_parallel(to_read, move |(manifest, of_partition)| {
            let mut entries = read_entries(&manifest, &planner.s3)?;
            let is_new = |it: &Entry| it.is_added && it.snapshot_id == manifest.added_snapshot_id;
            entries.retain(|it| {
                (takes_all || is_new(it)) && !planner.is_excluded(&it.file, &of_partition)
            });
            for Entry { file, .. } in &mut entries {
                let mut lower_bounds = std::mem::take(&mut file.statistics).lower_bounds;
                lower_bounds.retain(|id, _| Some(*id) == planner.watermark_id);
                file.statistics.lower_bounds = lower_bounds;
            }
            Ok(entries)
        })?;
        let mut entries: Vec<_> = lists.into_iter().flatten().collect();
        entries.sort_by(|a, b| {
            (a.sequence_number, &a.file.path).cmp(&(b.sequence_number, &b.file.path))
        });
        Ok(entries)
    }

    fn added_manifests(
        &self,
        table: &Metadata,
        after: Option<i64>,
        until: Option<i64>,
    ) -> Result<Vec<Manifest>> {
        let (mut appends, mut reached) = (Vec::new(), until);
        for snapshot in table.ancestry(until.and_then(|id| table.snapshot(id))) {
            if reached == after {
                break;
            }
            if self.adds_rows(snapshot)? {
                appends.push(snapshot.clone());
            }
            reached = snapshot.parent_snapshot_id;
        }
        match (reached, after) {
            _ if reached == after => {}
            (Some(id), after) if after.is_none_or(|after| table.snapshot(after).is_none()) => {
                return Err(expired(id));
            }
            (_, after) => {
                let after = after.unwrap_or_default();
                return Err(Error::outside(format!("the snapshot {after} is not in its history"))
                    .help("the table may have been rolled back, or made anew")
                    .lasting());
            }
        }
        let s3 = self.s3.clone();
        let lists = in_parallel(appends, move |snapshot| {
            let mut manifests = read_list(&snapshot, &s3)?;
            manifests.retain(|it| {
                let adds = it.file_counts.is_none_or(|[added, ..]| added > 0);
                it.added_snapshot_id == snapshot.snapshot_id && adds && !it.has_deletes
            });
            Ok(manifests)
        })?;
        Ok(lists.into_iter().flatten().collect())
    }

    fn adds_rows(&self, snapshot: &Snapshot) -> Result<bool> {
        let id = snapshot.snapshot_id;
        match snapshot.operation() {
            "append" => Ok(true),
            // A compaction changes no row.
            "replace" => Ok(false),
            "delete" => {
                let warning = format!(
                    "the snapshot {id} deletes rows, which a stream of appends does not take back"
                );
                (self.console)(Remark::Warning(warning));
                Ok(false)
            }
            _ if self.skips_overwrites => Ok(false),
            _ => Err(Error::outside(format!(
                "the snapshot {id} overwrites rows, and a stream has only appends"
            ))
            .help(format!(
                "to do without its new rows, as Flink does, set '{SKIP_OVERWRITES}' = 'true'"
            ))
            .lasting()),
        }
    }
}

fn expired(id: i64) -> Error {
    Error::outside(format!("the snapshot {id} has expired before it was read"))
        .help("keep snapshots for longer than the job may be stopped")
        .lasting()
}
