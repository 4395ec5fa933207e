//! How to reach S3, as far as a script says. The environment has the rest.

use std::sync::Arc;

use super::Bucket;
use crate::error::Result;

/// Each text is as it was written, and may be a reference such as `${env:NAME}`.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct S3Settings {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub access_key: Option<String>,
    pub secret_key: Option<String>,
    pub session_token: Option<String>,
    /// Whether the bucket is named in the path of a request, and not in its host.
    pub path_style: Option<bool>,
}

impl S3Settings {
    #[cfg(feature = "s3")]
    pub(super) fn bucket(&self, name: &str) -> Result<Arc<dyn Bucket>> {
        super::s3::connect(self, name)
    }

    #[cfg(not(feature = "s3"))]
    pub(super) fn bucket(&self, _: &str) -> Result<Arc<dyn Bucket>> {
        Err(crate::error::Error::sql("the scheme `s3` is not supported")
            .help("this build lacks the cargo feature `s3`"))
    }
}

impl std::fmt::Debug for S3Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("S3Settings").finish_non_exhaustive()
    }
}
