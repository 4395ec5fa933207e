//! The password that a client needs for all that quotes a query or its rows.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

const VARIABLE: &str = "PLIMSOLL_PASSWORD";

/// In the user's home folder.
const FILE: &str = ".plimsoll_password";

#[derive(Clone)]
pub struct Password {
    text: String,
    /// Where its owner finds it.
    pub place: String,
}

impl Password {
    /// That of the variable, or else that of the user's file, which is made if it is missing. The error is a cause.
    pub fn find() -> Result<Password, String> {
        Password::find_or_make(default_file())
    }

    /// Likewise with another file.
    pub fn find_or_make(file: Option<PathBuf>) -> Result<Password, String> {
        let (text, place) = match std::env::var_os(VARIABLE) {
            Some(text) => (text.to_string_lossy().into_owned(), VARIABLE.to_owned()),
            None => {
                let path = file.ok_or(format!("{VARIABLE} is not set"))?;
                let text = read_or_make(&path).map_err(|cause| {
                    format!("{VARIABLE} is not set, and {} cannot be used: {cause}", path.display())
                })?;
                (text, path.display().to_string())
            }
        };
        let text = text.trim();
        if text.is_empty() || !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(format!(
                "the password in {place} is empty, or has more than printable ASCII"
            ));
        }
        Ok(Password { text: text.to_owned(), place })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Digests are compared, so that the time which that takes tells nothing of the password.
    pub fn matches(&self, given: &[u8]) -> bool {
        Sha256::digest(&self.text) == Sha256::digest(given)
    }
}

fn default_file() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(FILE))
}

fn read_or_make(path: &Path) -> io::Result<String> {
    if !path.exists() {
        let mut random = [0; 18];
        getrandom::fill(&mut random)?;
        // Such a file is its owner's alone, and two runs that start together end with the same.
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        writeln!(file, "{}", BASE64_URL_SAFE_NO_PAD.encode(random))?;
        file.as_file().sync_all()?;
        if let Err(failure) = file.persist_noclobber(path)
            && failure.error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(failure.error);
        }
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata()?) & 0o077 != 0 {
        return Err(io::Error::other("others have rights to it; take those with `chmod 600`"));
    }
    std::fs::read_to_string(path)
}
