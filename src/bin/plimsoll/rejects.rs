//! The file of `--rejects`, to which the jobs of a run, and other runs, append whole lines.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use plimsoll::Session;

use crate::destination::{Destination, Kind, unfinished_line};
use crate::failure::Failure;

/// How each line of ours begins.
const LINE_START: &[u8] = b"{\"reason\":\"";

/// An object cannot be appended to, so a URI names a folder, which gets the rows as a table of JSON does.
pub fn write_as_table(session: &mut Session, uri: &str, has_table: bool) -> Result<(), Failure> {
    const TABLE: &str = "default_catalog.default_database.`--rejects`";
    const FIELDS: [&str; 9] = [
        "reason",
        "table",
        "origin",
        "cause",
        "record",
        "row",
        "record_base64",
        "key",
        "key_base64",
    ];
    if has_table {
        return Err(Failure::WrongFlags("--rejects with a URI cannot go with --rejects-table"));
    }
    let (columns, path) =
        (FIELDS.map(|name| format!("`{name}` STRING")).join(", "), uri.replace('\'', "''"));
    let options = format!(
        "'connector' = 'filesystem', 'path' = '{path}', 'format' = 'json', 'sink.rolling-policy.rollover-interval' = '1 min'"
    );
    session.run(&format!("CREATE TEMPORARY TABLE {TABLE} ({columns}) WITH ({options})"))?;
    session.set("plimsoll.rejects.table", TABLE)?;
    Ok(())
}

pub struct RejectsFile {
    destination: Destination,
    /// The same file, for its lock and its last line. None unless it is a regular file.
    regular: Option<File>,
}

impl RejectsFile {
    /// It is appended to, so that a mistaken name costs no file, and a second run no rows.
    pub fn open(path: &Path) -> io::Result<RejectsFile> {
        let destination = Destination::new(File::options().append(true).create(true).open(path)?)?;
        if destination.kind() != Kind::Regular {
            return Ok(RejectsFile { destination, regular: None });
        }
        // The name of a new file must last as long as the rows that are synced to it.
        #[cfg(unix)]
        if let Some(folder) = path.canonicalize()?.parent() {
            File::open(folder)?.sync_all()?;
        }
        let regular = File::options().read(true).write(true).open(path)?;
        let mut rejects = RejectsFile { destination, regular: Some(regular) };
        rejects.append("")?;
        Ok(rejects)
    }

    pub fn append(&mut self, lines: &str) -> io::Result<()> {
        let Some(file) = &self.regular else { return self.destination.write(lines) };
        // Without the lock, the line that another process is writing would look unfinished.
        file.lock()?;
        let written = mend_last_line(file, &mut self.destination)
            .and_then(|()| self.destination.write(lines));
        file.unlock()?;
        written
    }

    /// See [`Destination::deliver`].
    pub fn deliver(&mut self, patience: Duration) -> io::Result<bool> {
        self.destination.deliver(patience)
    }
}

/// Removes a line of ours that a crash has cut short. No checkpoint has counted it, so its row comes
/// again. Any other unfinished line is kept, and gets its line end.
fn mend_last_line(mut file: &File, destination: &mut Destination) -> io::Result<()> {
    let Some(start) = unfinished_line(file)? else { return Ok(()) };
    let mut line = Vec::new();
    file.seek(SeekFrom::Start(start))?;
    file.read_to_end(&mut line)?;
    let is_ours = line.starts_with(LINE_START) || LINE_START.starts_with(&line);
    if is_ours && serde_json::from_slice::<serde::de::IgnoredAny>(&line).is_err() {
        file.set_len(start)
    } else {
        destination.write("\n")
    }
}
