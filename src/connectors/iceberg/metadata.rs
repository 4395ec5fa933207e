//! The JSON that describes a table: its schemas, its partition specs and its snapshots.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::partitioning::Spec;
use super::schema::Schema;
use crate::error::{Error, Result};
use crate::storage::{Location, S3Settings};

pub(super) const MAIN: &str = "main";

pub(super) type Properties = BTreeMap<String, String>;

/// A table as of one moment.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Metadata {
    pub format_version: u32,
    #[serde(default)]
    pub table_uuid: String,
    pub location: String,
    #[serde(default)]
    pub last_sequence_number: i64,
    pub last_updated_ms: i64,
    pub schemas: Vec<Schema>,
    current_schema_id: i32,
    partition_specs: Vec<Spec>,
    default_spec_id: i32,
    #[serde(default)]
    pub properties: Properties,
    #[serde(default)]
    current_snapshot_id: Option<i64>,
    #[serde(default)]
    snapshots: Vec<Snapshot>,
    #[serde(default)]
    pub snapshot_log: Vec<LogEntry>,
    #[serde(default)]
    pub refs: BTreeMap<String, Json>,
    /// The places of the snapshots, by their ids.
    #[serde(skip)]
    places: HashMap<i64, usize>,
}

/// When a snapshot became that of the main branch.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct LogEntry {
    pub timestamp_ms: i64,
    pub snapshot_id: i64,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Snapshot {
    pub snapshot_id: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    #[serde(default)]
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    pub manifest_list: String,
    #[serde(default)]
    pub summary: Properties,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i32>,
}

impl Snapshot {
    pub fn operation(&self) -> &str {
        self.summary.get("operation").map_or("append", String::as_str)
    }

    pub fn count(&self, key: &str) -> Option<u64> {
        self.summary.get(key)?.parse().ok()
    }
}

impl Metadata {
    pub fn parse(json: &Json) -> Result<Metadata> {
        if let Some(version @ 3..) = json["format-version"].as_u64() {
            let message =
                format!("it has format version {version}, and only 1 and 2 are supported");
            return Err(Error::sql(message));
        }
        let damaged = |cause: String| Error::data(format!("its metadata cannot be read: {cause}"));
        let mut metadata = Metadata::deserialize(json).map_err(|it| damaged(it.to_string()))?;
        metadata.places = metadata.snapshots.iter().map(|it| it.snapshot_id).zip(0..).collect();
        metadata.current_snapshot_id.take_if(|id| *id == -1);
        if !metadata.schemas.iter().any(|it| it.schema_id == metadata.current_schema_id)
            || metadata.current_snapshot_id.is_some_and(|id| metadata.snapshot(id).is_none())
        {
            return Err(damaged("it lacks its current schema or snapshot".to_owned()));
        }
        metadata.spec(metadata.default_spec_id)?;
        Ok(metadata)
    }

    pub fn schema(&self) -> &Schema {
        let current = self.schemas.iter().find(|it| it.schema_id == self.current_schema_id);
        current.expect("parsing has checked that")
    }

    pub fn spec(&self, id: i32) -> Result<&Spec> {
        let found = self.partition_specs.iter().find(|spec| spec.spec_id == id);
        found.ok_or_else(|| Error::data(format!("its metadata lacks the partition spec {id}")))
    }

    pub fn default_spec(&self) -> &Spec {
        self.spec(self.default_spec_id).expect("parsing has checked that")
    }

    /// None once it has expired.
    pub fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.places.get(&id).map(|&place| &self.snapshots[place])
    }

    /// That of the main branch. None while the table has never been written.
    pub fn current(&self) -> Option<&Snapshot> {
        self.snapshot(self.current_snapshot_id?)
    }

    /// That of a branch or a tag.
    pub fn head(&self, name: &str) -> Result<Option<&Snapshot>> {
        if name == MAIN {
            return Ok(self.current());
        }
        let id = self.refs.get(name).and_then(|it| it["snapshot-id"].as_i64());
        id.and_then(|id| self.snapshot(id)).map(Some).ok_or_else(|| {
            Error::sql(format!("it has no branch or tag `{name}`")).suggest(name, self.refs.keys())
        })
    }

    /// A snapshot, and then those before it that have not expired.
    pub fn ancestry<'a>(
        &'a self,
        last: Option<&'a Snapshot>,
    ) -> impl Iterator<Item = &'a Snapshot> {
        // A damaged file could have a circle of them.
        std::iter::successors(last, |it| self.snapshot(it.parent_snapshot_id?))
            .take(self.snapshots.len())
    }

    /// Where new files of a kind go, which is `data` or `metadata`.
    pub fn folder(&self, kind: &str) -> String {
        match self.properties.get(&format!("write.{kind}.path")) {
            Some(path) => path.trim_end_matches('/').to_owned(),
            None => format!("{}/{kind}", self.location.trim_end_matches('/')),
        }
    }

    pub fn number(&self, property: &str) -> Option<u64> {
        self.properties.get(property)?.trim().parse().ok()
    }

    pub fn flag(&self, property: &str) -> Option<bool> {
        self.properties.get(property).map(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    /// The main branch at another snapshot, with the rules for its expiry that it has.
    pub fn main_at(&self, snapshot: &Snapshot) -> Json {
        let kept = self.refs.get(MAIN).filter(|it| it.is_object());
        let mut main = kept.cloned().unwrap_or_else(|| json!({ "type": "branch" }));
        main["snapshot-id"] = snapshot.snapshot_id.into();
        main
    }
}

/// A path as metadata has it. Even after `file:`, a percent sign there stands for itself.
pub(super) fn locate(path: &str, s3: &S3Settings) -> Result<Location> {
    match path.strip_prefix("file://").or(path.strip_prefix("file:")) {
        Some(local) => Ok(Location::Local(local.into())),
        None => Location::parse(path, s3).map_err(|error| error.context(path)),
    }
}
