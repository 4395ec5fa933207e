//! A [`Bucket`] of S3, or of a store that speaks its protocol.
//!
//! `object_store` words and signs the requests and finds the credentials. Its futures run on the calling thread over a
//! blocking [`transport`], and its own retries are off, since they could neither be seen nor stopped.

mod configure;
mod listing;
mod signing;
mod transport;

use std::error::Error as _;
use std::ops::Range;

use bytes::Bytes;
use futures_executor::block_on;
use futures_util::{StreamExt, stream};
use object_store::aws::{AmazonS3, AwsAuthorizer};
use object_store::client::HttpRequestBody;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Key;
use object_store::{
    Error as StoreError, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode,
    UpdateVersion,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::{Method, Request};

pub(super) use self::configure::connect;
use self::listing::{Page, Upload, Uploads};
use self::transport::Unavailable;
use super::{Bucket, Failure, ObjectInfo, Retries};
use crate::error::{Error, Result};

struct S3Bucket {
    store: AmazonS3,
    url: String,
    /// Where requests for the bucket go.
    endpoint: String,
    region: String,
    /// Whether requests go unsigned.
    is_anonymous: bool,
    retries: Retries,
}

/// What S3 says when it refuses a request.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Refusal {
    code: String,
    #[serde(default)]
    message: String,
}

impl Refusal {
    fn within(text: &str) -> Option<Refusal> {
        quick_xml::de::from_str(&text[text.find("<Error")?..]).ok()
    }
}

impl S3Bucket {
    /// `action` is a verb for messages.
    fn call<T>(
        &self,
        action: &str,
        key: &str,
        request: impl AsyncFn(&Key) -> Result<T, StoreError>,
    ) -> Result<T> {
        let context = || format!("cannot {action} {}/{key}", self.url);
        let parsed =
            Key::parse(key).map_err(|it| Error::data(it.to_string()).context(context()))?;
        let outcome = self.retries.run(|| block_on(request(&parsed)).map_err(|it| self.judge(&it)));
        outcome.map_err(|error| error.context(context()))
    }

    fn judge(&self, error: &StoreError) -> Failure {
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        if let Some(Unavailable(cause)) = causes.find_map(|cause| cause.downcast_ref()) {
            return Failure::Passing(cause.clone());
        }
        let (text, mut help) = (error.to_string(), None);
        const KEYS: &str = "check 's3.access-key' and 's3.secret-key', or AWS_ACCESS_KEY_ID and \
            AWS_SECRET_ACCESS_KEY, and the rights that they have";
        let other_region = format!("set 's3.region' or AWS_REGION, which is now {}", self.region);
        let message = match (Refusal::within(&text), error) {
            (Some(Refusal { code, message }), _) => {
                match &code[..] {
                    // Some of these come with the status 200, or 400.
                    "InternalError"
                    | "SlowDown"
                    | "RequestTimeout"
                    | "OperationAborted"
                    | "ConditionalRequestConflict" => return Failure::Passing(code),
                    "AccessDenied" | "InvalidAccessKeyId" | "SignatureDoesNotMatch" => {
                        help = Some(KEYS);
                    }
                    "AuthorizationHeaderMalformed" | "PermanentRedirect" => {
                        help = Some(&other_region)
                    }
                    "NoSuchBucket" => help = Some("plimsoll makes no buckets"),
                    _ => {}
                }
                format!("{message} ({code})")
            }
            (None, StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. }) => {
                help = Some(KEYS);
                "access is denied".to_owned()
            }
            // That is how the crate words the failure of one key among many that are removed.
            (None, _)
                if ["InternalError", "SlowDown"]
                    .iter()
                    .any(|code| text.contains(&format!("(code: {code})"))) =>
            {
                return Failure::Passing(text);
            }
            (None, _) if text.contains("redirect") => {
                help = Some(&other_region);
                "the bucket is in another region".to_owned()
            }
            (None, _) => text,
        };
        let error = Error::outside(message);
        Failure::Lasting(help.into_iter().fold(error, Error::help))
    }

    /// `object_store` would fail a whole listing for one key that it does not like.
    fn list_pages(&self, prefix: &str, is_one_level: bool) -> Result<Vec<Page>> {
        let delimiter = if is_one_level { "&delimiter=%2F" } else { "" };
        let first = format!("?list-type=2&encoding-type=url&prefix={}{delimiter}", escaped(prefix));
        let (mut pages, mut query) = (Vec::new(), first.clone());
        loop {
            let page: Page = self.call("list", prefix, async |_| self.ask_for(&query).await)?;
            let token = page.next_continuation_token.clone().filter(|token| !token.is_empty());
            pages.push(page);
            let Some(token) = token else { return Ok(pages) };
            query = format!("{first}&continuation-token={}", escaped(&token));
        }
    }

    /// MinIO answers this only for a whole key.
    async fn uploads_to(&self, key: &str) -> Result<Vec<Upload>, StoreError> {
        let query = format!("?encoding-type=url&prefix={}&uploads=", escaped(key));
        Ok(self.ask_for::<Uploads>(&query).await?.to(key))
    }

    async fn ask_for<T: DeserializeOwned>(&self, query: &str) -> Result<T, StoreError> {
        quick_xml::de::from_str(&self.ask(Method::GET, query).await?).map_err(failed)
    }

    /// A request for which `object_store` has no call. `rest` follows the bucket's address.
    async fn ask(&self, method: Method, rest: &str) -> Result<String, StoreError> {
        let request = Request::builder().method(method).uri(format!("{}{rest}", self.endpoint));
        let mut request = request.body(HttpRequestBody::empty()).map_err(failed)?;
        if !self.is_anonymous {
            let credential = self.store.credentials().get_credential().await?;
            AwsAuthorizer::new(&credential, "s3", &self.region)
                .with_crypto(&signing::Sha256Signing)
                .try_authorize(&mut request, None)?;
        }
        let answer = transport::send(request.map(|_| Bytes::new())).map_err(failed)?;
        let text = String::from_utf8_lossy(answer.body()).into_owned();
        if answer.status().is_success() {
            Ok(text)
        } else {
            Err(failed(format!("{}: {text}", answer.status())))
        }
    }
}

fn failed(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> StoreError {
    StoreError::Generic { store: "S3", source: cause.into() }
}

fn escaped(text: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// None for an object or an upload that is not there. A missing bucket stays a fault.
fn unless_missing<T>(outcome: Result<T, StoreError>) -> Result<Option<T>, StoreError> {
    let Err(error) = &outcome else { return outcome.map(Some) };
    let is_missing = match Refusal::within(&error.to_string()) {
        Some(refusal) => matches!(&refusal.code[..], "NoSuchKey" | "NoSuchUpload"),
        None => matches!(error, StoreError::NotFound { .. }),
    };
    if is_missing { Ok(None) } else { outcome.map(Some) }
}

fn info(object: ObjectMeta) -> ObjectInfo {
    ObjectInfo {
        key: object.location.into(),
        length: object.size,
        modified: object.last_modified.timestamp_millis(),
        version: object.e_tag,
    }
}

impl Bucket for S3Bucket {
    fn url(&self) -> &str {
        &self.url
    }

    fn head(&self, key: &str) -> Result<Option<ObjectInfo>> {
        let found = self.call("read", key, async |key| unless_missing(self.store.head(key).await));
        Ok(found?.map(info))
    }

    fn get(&self, key: &str) -> Result<Option<(Bytes, String)>> {
        self.call("read", key, async |key| {
            let Some(found) = unless_missing(self.store.get(key).await)? else { return Ok(None) };
            let version = found.meta.e_tag.clone().unwrap_or_default();
            Ok(Some((found.bytes().await?, version)))
        })
    }

    fn get_range(
        &self,
        key: &str,
        version: Option<&str>,
        range: Range<u64>,
    ) -> Result<Option<Bytes>> {
        self.call("read", key, async |key| {
            let options = GetOptions::new().with_if_match(version).with_range(Some(range.clone()));
            match unless_missing(self.store.get_opts(key, options).await) {
                Ok(Some(found)) => found.bytes().await.map(Some),
                Ok(None) | Err(StoreError::Precondition { .. }) => Ok(None),
                Err(error) => Err(error),
            }
        })
    }

    fn put(&self, key: &str, bytes: Bytes) -> Result<()> {
        self.call("write", key, async |key| self.store.put(key, bytes.clone().into()).await)?;
        Ok(())
    }

    fn put_if(&self, key: &str, bytes: Bytes, expected: Option<&str>) -> Result<Option<String>> {
        let mode = match expected {
            Some(tag) => PutMode::Update(UpdateVersion { e_tag: Some(tag.into()), version: None }),
            None => PutMode::Create,
        };
        self.call("write", key, async |key| {
            match self.store.put_opts(key, bytes.clone().into(), mode.clone().into()).await {
                Ok(written) => Ok(Some(written.e_tag.unwrap_or_default())),
                // Two conditional writes have met, and neither may have succeeded.
                Err(error) if error.to_string().contains("ConditionalRequestConflict") => {
                    Err(error)
                }
                Err(StoreError::Precondition { .. } | StoreError::AlreadyExists { .. }) => Ok(None),
                Err(error) => Err(error),
            }
        })
    }

    fn delete(&self, keys: &[String]) -> Result<()> {
        const MOST_IN_A_REQUEST: usize = 1000;
        // A request for many is XML, which cannot hold every character.
        let (odd, plain): (Vec<_>, Vec<_>) =
            keys.iter().partition(|key| key.contains(['\u{fffe}', '\u{ffff}']));
        for key in odd {
            let path = format!("/{}", escaped(key).replace("%2F", "/"));
            self.call("remove", key, async |_| {
                unless_missing(self.ask(Method::DELETE, &path).await)
            })?;
        }
        for keys in plain.chunks(MOST_IN_A_REQUEST) {
            self.call("remove", keys[0], async |_| {
                let parsed: Vec<_> = keys.iter().map(|key| Ok(Key::parse(key)?)).collect();
                let mut outcomes = self.store.delete_stream(stream::iter(parsed).boxed());
                while let Some(outcome) = outcomes.next().await {
                    unless_missing(outcome)?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn list(&self, prefix: &str) -> Result<Vec<ObjectInfo>> {
        Ok(self.list_pages(prefix, false)?.iter().flat_map(Page::objects).collect())
    }

    fn list_level(&self, prefix: &str) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for page in self.list_pages(prefix, true)? {
            keys.extend(page.folders());
            keys.extend(page.objects().map(|object| object.key));
        }
        Ok(keys)
    }

    fn begin_upload(&self, key: &str) -> Result<String> {
        self.call("write", key, async |key| self.store.create_multipart(key).await)
    }

    fn put_part(
        &self,
        key: &str,
        upload: &str,
        part: usize,
        bytes: Bytes,
    ) -> Result<Option<String>> {
        let upload = upload.to_owned();
        let written = self.call("write", key, async |key| {
            unless_missing(self.store.put_part(key, &upload, part, bytes.clone().into()).await)
        });
        Ok(written?.map(|part| part.content_id))
    }

    fn complete_upload(&self, key: &str, upload: &str, tags: &[String]) -> Result<bool> {
        let upload = upload.to_owned();
        self.call("write", key, async |key| {
            let parts = tags.iter().map(|tag| PartId { content_id: tag.clone() }).collect();
            Ok(unless_missing(self.store.complete_multipart(key, &upload, parts).await)?.is_some())
        })
    }

    fn abort_uploads(&self, key: &str) -> Result<()> {
        self.call("abort the uploads to", key, async |parsed| {
            for upload in self.uploads_to(key).await? {
                unless_missing(self.store.abort_multipart(parsed, &upload.upload_id).await)?;
            }
            Ok(())
        })
    }
}
