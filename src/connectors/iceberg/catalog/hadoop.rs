//! The catalog that needs no server. A table is a folder, whose current metadata is the file with the highest number.
//! A commit creates the next file, which only one writer can.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use flate2::read::{GzDecoder, GzEncoder};
use serde_json::{Value as Json, json};

use super::{Addition, Catalog, NewTable, TableId};
use crate::connectors::iceberg::metadata::{MAIN, Metadata};
use crate::error::{Error, Result};
use crate::formats::Options;
use crate::storage::{Location, S3Settings};
use crate::types::calendar;

/// It has the number of a recent version, and saves listing them all.
const HINT: &str = "version-hint.text";

/// An object store has no empty folders, so this file stands for a database without tables.
const DATABASE_MARK: &str = ".database";

const METADATA: &str = ".metadata.json";
const ENDINGS: [&str; 3] = [METADATA, ".gz.metadata.json", ".metadata.json.gz"];

struct Warehouse(Location);

pub(super) fn configure(options: &mut Options, s3: &S3Settings) -> Result<Arc<dyn Catalog>> {
    let root = Location::parse(options.required("warehouse")?, s3);
    // Metadata has whole paths.
    Ok(Arc::new(Warehouse(match root.map_err(|error| options.point_at("warehouse", error))? {
        local @ Location::Local(_) => Location::Local(local.resolved()),
        remote => remote,
    })))
}

fn is_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && !name.contains(|c: char| c == '/' || c == '\\' || c.is_control())
}

fn below(folder: &Location, name: &str) -> Result<Location> {
    if !is_name(name) {
        return Err(Error::sql(format!(
            "`{name}` cannot be the name of a folder in the warehouse"
        )));
    }
    Ok(folder.join(name))
}

struct Version<Content> {
    number: u64,
    file: Location,
    content: Content,
}

/// The folder of a table's metadata.
struct Versions(Location);

impl Versions {
    /// Where a version may be: plain, and packed under today's name and under an older one.
    fn files(&self, version: u64) -> [Location; 3] {
        ENDINGS.map(|ending| self.0.join(&format!("v{version}{ending}")))
    }

    fn read(&self, number: u64) -> Result<Option<Version<Bytes>>> {
        for file in self.files(number) {
            if let Some(content) = file.read()? {
                return Ok(Some(Version { number, file, content }));
            }
        }
        Ok(None)
    }

    fn current(&self) -> Result<Option<Version<Json>>> {
        let hint = self.0.join(HINT).read()?;
        let hinted = hint.and_then(|text| str::from_utf8(&text).ok()?.trim().parse::<u64>().ok());
        let mut found = self.last_from(hinted)?;
        if found.is_none() {
            let number = |name: &String| {
                let (number, ending) = name.strip_prefix('v')?.split_at(name.find('.')? - 1);
                if ENDINGS.contains(&ending) { number.parse().ok() } else { None }
            };
            found = self.last_from(self.0.names()?.iter().filter_map(number).max())?;
        }
        let Some(Version { number, file, content }) = found else { return Ok(None) };
        let json = if file.name().contains(".gz") {
            serde_json::from_reader(std::io::BufReader::new(GzDecoder::new(&content[..])))
        } else {
            serde_json::from_slice(&content)
        };
        let content = json.map_err(|cause| Error::data(format!("{file} is damaged: {cause}")))?;
        Ok(Some(Version { number, file, content }))
    }

    fn last_from(&self, mut next: Option<u64>) -> Result<Option<Version<Bytes>>> {
        let mut last = None;
        while let Some(number) = next
            && let Some(version) = self.read(number)?
        {
            (last, next) = (Some(version), number.checked_add(1));
        }
        Ok(last)
    }

    /// The file has the name that other engines would give it, or two writers could both succeed.
    fn create(&self, version: u64, json: &Json) -> Result<bool> {
        let ([plain, packed, _], text) = (self.files(version), json.to_string());
        let codec = json["properties"]["write.metadata.compression-codec"].as_str();
        let is_created = if codec.is_some_and(|codec| codec.eq_ignore_ascii_case("gzip")) {
            let mut bytes = Vec::new();
            let mut encoder = GzEncoder::new(text.as_bytes(), flate2::Compression::default());
            encoder.read_to_end(&mut bytes).map_err(Error::internal)?;
            packed.create(bytes)?
        } else {
            plain.create(text.into_bytes())?
        };
        if is_created {
            self.0.join(HINT).write(version.to_string().into_bytes())?;
        }
        Ok(is_created)
    }
}

impl Warehouse {
    fn folder(&self, table: &TableId) -> Result<Location> {
        below(&below(&self.0, &table.database)?, &table.name)
    }

    fn versions(&self, table: &TableId) -> Result<Versions> {
        Ok(Versions(self.folder(table)?.join("metadata")))
    }
}

fn random_uuid() -> String {
    let mut bytes = fastrand::u128(..).to_be_bytes();
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x40, bytes[8] & 0x3f | 0x80);
    apache_avro::Uuid::from_bytes(bytes).to_string()
}

/// The list under a key, which is made if it is missing.
fn list_in<'a>(json: &'a mut Json, key: &str) -> &'a mut Vec<Json> {
    if !json[key].is_array() {
        json[key] = json!([]);
    }
    json[key].as_array_mut().expect("it is one now")
}

impl Catalog for Warehouse {
    fn place(&self) -> String {
        format!("the warehouse {}", self.0)
    }

    fn databases(&self) -> Result<Vec<String>> {
        let mut names = self.0.names()?;
        names.retain(|name| {
            is_name(name) && self.0.join(name).as_local().is_none_or(|it| it.is_dir())
        });
        Ok(names)
    }

    fn create_database(&self, name: &str) -> Result<()> {
        below(&self.0, name)?.join(DATABASE_MARK).write(Vec::new())
    }

    fn drop_database(&self, name: &str) -> Result<()> {
        let folder = below(&self.0, name)?;
        match folder.names()?.iter().find(|name| *name != DATABASE_MARK) {
            Some(other) => Err(Error::sql(format!("{folder} has `{other}`, which is no table"))),
            None => folder.remove_all(),
        }
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        let mut tables = Vec::new();
        for name in below(&self.0, database)?.names()?.into_iter().filter(|name| is_name(name)) {
            let table = TableId { database: database.to_owned(), name };
            let is_file = self.folder(&table)?.as_local().is_some_and(|it| it.is_file());
            if !is_file && self.versions(&table)?.current()?.is_some() {
                tables.push(table.name);
            }
        }
        Ok(tables)
    }

    fn load(&self, table: &TableId) -> Result<Option<Metadata>> {
        self.versions(table)?.current()?.map(|it| Metadata::parse(&it.content)).transpose()
    }

    fn create(
        &self,
        table: &TableId,
        NewTable { schema, spec, properties }: &NewTable,
    ) -> Result<()> {
        let (folder, versions) = (self.folder(table)?, self.versions(table)?);
        if properties.contains_key("location") {
            return Err(Error::sql("a table of a 'hadoop' catalog cannot have a 'location'")
                .help("its data goes elsewhere with 'write.data.path'"));
        }
        // Dropping the table would remove them.
        if folder.names()?.iter().any(|name| name != "metadata") && versions.current()?.is_none()
            || versions.0.names()?.iter().any(|it| it.ends_with(METADATA) && !it.starts_with('v'))
        {
            return Err(Error::sql(format!(
                "{folder} has files that are of no table of this catalog"
            )));
        }
        if versions.current()?.is_some() {
            return Ok(());
        }
        let json = json!({
            "format-version": 2,
            "table-uuid": random_uuid(),
            "location": folder.to_string(),
            "last-sequence-number": 0,
            "last-updated-ms": calendar::now(),
            "last-column-id": schema.field_ids().names.keys().max(),
            "current-schema-id": schema.schema_id,
            "schemas": [schema],
            "default-spec-id": spec.spec_id,
            "partition-specs": [spec],
            "last-partition-id": spec.last_field_id(),
            "default-sort-order-id": 0,
            "sort-orders": [{ "order-id": 0, "fields": [] }],
            "properties": properties,
            "current-snapshot-id": -1,
            "refs": {},
            "snapshots": [],
        });
        versions.create(1, &json).map(drop)
    }

    fn drop_table(&self, table: &TableId) -> Result<()> {
        self.folder(table)?.remove_all()
    }

    fn commit(&self, table: &TableId, base: &Metadata, addition: &Addition) -> Result<bool> {
        let versions = self.versions(table)?;
        let Some(Version { number: version, file, content: mut json }) = versions.current()? else {
            return Ok(false);
        };
        let now = Metadata::parse(&json)?;
        let state = |it: &Metadata| {
            (it.table_uuid.clone(), it.last_sequence_number, it.current().map(|it| it.snapshot_id))
        };
        if state(&now) != state(base) {
            return Ok(false);
        }
        let last = addition.snapshots.last().expect("a commit has a snapshot");
        let time = last.timestamp_ms.max(now.last_updated_ms);
        list_in(&mut json, "snapshots").extend(addition.snapshots.iter().map(|it| json!(it)));
        list_in(&mut json, "snapshot-log")
            .push(json!({ "timestamp-ms": last.timestamp_ms, "snapshot-id": last.snapshot_id }));
        let (mut refs, mut properties) = (now.refs.clone(), now.properties.clone());
        refs.insert(MAIN.to_owned(), now.main_at(last));
        properties.extend(addition.properties.clone());
        (json["refs"], json["properties"]) = (json!(refs), json!(properties));
        json["current-snapshot-id"] = last.snapshot_id.into();
        json["last-sequence-number"] = last.sequence_number.into();
        json["last-updated-ms"] = time.into();

        let kept = now.number("write.metadata.previous-versions-max").unwrap_or(100).max(1);
        let log = list_in(&mut json, "metadata-log");
        log.push(json!({ "timestamp-ms": now.last_updated_ms, "metadata-file": file.to_string() }));
        log.drain(..log.len().saturating_sub(kept as usize));
        if !versions.create(version + 1, &json)? {
            return Ok(false);
        }
        if now.flag("write.metadata.delete-after-commit.enabled") == Some(true) && version > kept {
            // The commit stands, whatever becomes of this.
            let _ = versions.read(version - kept).map(|old| old.map(|old| old.file.remove()));
        }
        Ok(true)
    }
}
