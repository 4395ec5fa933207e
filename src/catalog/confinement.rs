//! What the clients of a server may not reach: files outside one folder, and the server's environment.
//!
//! A table that the operator has defined may name anything, and clients may use it as it is. As soon as a client has a
//! hand in its options, by a hint, LIKE or ALTER, all of them are checked. Otherwise a client could keep the operator's
//! `${env:PASSWORD}` and put in an address of its own.

use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};
use crate::sql::ast::Property;
use crate::storage::{Location, S3Settings};

/// The options whose keys end in one of these name a file.
const FILE_OPTIONS: [&str; 9] = [
    ".path",
    ".location",
    ".key.file",
    ".assertion.file",
    ".template.file",
    "schema-file",
    "sslrootcert",
    "sslcert",
    "sslkey",
];

/// Kafka's client runs what the options with one of these in their keys name.
const CODE_OPTIONS: [&str; 4] = ["plugin.library", "sasl.kerberos", "ssl.engine", "ssl.providers"];

/// The parameters of a database's URL that name a file.
const FILE_PARAMETERS: [&str; 4] = ["sslrootcert", "sslcert", "sslkey", "serversslcert"];

/// The settings that concern the whole server.
pub(super) const OPERATORS_SETTINGS: [&str; 3] =
    ["execution.checkpointing.dir", "plimsoll.memory.limit", "plimsoll.cluster."];

pub(crate) struct Confinement {
    /// Resolved, like the next.
    pub files: Option<PathBuf>,
    pub savepoints: PathBuf,
    pub allows_environment: bool,
    pub allows_code: bool,
}

fn refusal(what: &str) -> Error {
    Error::sql(format!("clients may not {what}"))
        .help("the operator can define the table in the server's INIT.sql, and clients can then use it as it is")
}

impl Confinement {
    /// Checks options, and puts the root before each relative path.
    pub fn admit(&self, options: &mut [Property]) -> Result<()> {
        let is_iceberg = |option: &&Property| {
            ["connector", "type"].contains(&&*option.key)
                && option.value.trim().eq_ignore_ascii_case("iceberg")
        };
        if let Some(option) = options.iter().find(is_iceberg) {
            // Its metadata can name any file as the table's.
            return Err(refusal("give the options of an Iceberg table or catalog").at(&option.span));
        }
        for option in options {
            let admitted = self.option(&option.key.to_lowercase(), &option.value);
            option.value = admitted.map_err(|error| {
                error.context(format!("the option '{}'", option.key)).at(&option.span)
            })?;
        }
        Ok(())
    }

    fn option(&self, key: &str, value: &str) -> Result<String> {
        let is_file = ["path", "location"].contains(&key)
            || FILE_OPTIONS.iter().any(|end| key.ends_with(end));
        let is_address = key.ends_with("url") || key == "default-database";
        let names_files = is_file || key.ends_with("import-paths");
        if value.contains("${env:") || value.contains("${file:") {
            // What a reference stands for is not known until it is used, and could be any path.
            if names_files || is_address || ["connector", "type"].contains(&key) {
                return Err(refusal("give a path, a URL or a connector by reference"));
            }
            return self.references(value);
        }
        if CODE_OPTIONS.iter().any(|part| key.contains(part)) {
            Err(refusal("have the server run other programs"))
        } else if is_file {
            self.path(value)
        } else if names_files {
            let paths = value.split([',', ';']).map(|path| self.path(path.trim()));
            Ok(paths.collect::<Result<Vec<_>>>()?.join(";"))
        } else if is_address {
            self.url(value)
        } else {
            Ok(value.to_owned())
        }
    }

    fn references(&self, value: &str) -> Result<String> {
        if value.contains("${env:") && !self.allows_environment {
            return Err(
                refusal("read the server's environment").help("or start it with --allow-env")
            );
        }
        let mut parts = value.split("${file:");
        let mut admitted = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (path, rest) = part.split_once('}').unwrap_or((part, ""));
            admitted += &format!("${{file:{}}}{rest}", self.local(Path::new(path))?.display());
        }
        Ok(admitted)
    }

    fn url(&self, url: &str) -> Result<String> {
        if let Some(path) = url.trim().strip_prefix("jdbc:sqlite:") {
            // With the root before it, SQLite does not take it for a URI.
            return Ok(format!("jdbc:sqlite:{}", self.local(Path::new(path))?.display()));
        }
        let decoded = percent_decode_str(url).decode_utf8_lossy().to_lowercase();
        if FILE_PARAMETERS.iter().any(|name| decoded.contains(name)) {
            return Err(refusal("name a file in a URL"));
        }
        Ok(url.to_owned())
    }

    fn path(&self, text: &str) -> Result<String> {
        let is_local = !text.contains("://") || text.to_lowercase().starts_with("file:");
        if !is_local && self.allows_environment {
            return Ok(text.to_owned());
        } else if !is_local {
            return Err(refusal("use the server's keys for object stores")
                .help("or start it with --allow-env"));
        }
        let location = Location::parse(text, &S3Settings::default())?;
        let path = location.as_local().ok_or_else(|| refusal("use that path"))?;
        Ok(self.local(path)?.display().to_string())
    }

    fn local(&self, path: &Path) -> Result<PathBuf> {
        let Some(root) = &self.files else {
            return Err(refusal("name a file").help("or start the server with --files DIR"));
        };
        within(root, path).ok_or_else(|| refusal("name a file outside the folder of --files"))
    }

    /// Checks a setting, and gives the value that it is to have.
    pub(super) fn setting(&self, key: &str, value: &str) -> Result<String> {
        let is_of_keys = key.starts_with("s3.") && !self.allows_environment;
        if is_of_keys || OPERATORS_SETTINGS.iter().any(|start| key.starts_with(start)) {
            return Err(Error::sql(format!("only the operator may set `{key}`"))
                .help("the server takes it from --set, or from its INIT.sql"));
        }
        if key != "execution.state-recovery.path" || value.is_empty() {
            return Ok(value.to_owned());
        }
        let path = Path::new(value.trim().trim_start_matches("file:"));
        match within(&self.savepoints, path) {
            Some(savepoint) if path.is_absolute() => Ok(savepoint.display().to_string()),
            _ => self.path(value.trim()),
        }
    }
}

/// Links are followed as far as the path exists. Beyond that, `..` could lead anywhere once it does.
fn within(root: &Path, path: &Path) -> Option<PathBuf> {
    let resolved = Location::Local(root.join(path)).resolved();
    let goes_up = resolved.components().any(|part| part == Component::ParentDir);
    // What a URI has spelt with percent signs must not become a reference.
    let has_reference = resolved.to_string_lossy().contains("${");
    if resolved.starts_with(root) && !goes_up && !has_reference { Some(resolved) } else { None }
}
