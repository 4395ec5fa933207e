//! S3's listings of objects and of uploads.

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::storage::ObjectInfo;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Page {
    #[serde(default)]
    contents: Vec<ListedObject>,
    #[serde(default)]
    common_prefixes: Vec<Folder>,
    encoding_type: Option<String>,
    pub next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedObject {
    key: String,
    size: u64,
    last_modified: String,
    e_tag: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Folder {
    prefix: String,
}

/// A key without any last slash. Not every store encodes keys when it is asked to.
fn key(listed: &str, encoding: &Option<String>) -> String {
    let key = match encoding {
        Some(_) => percent_decode_str(&listed.replace('+', " ")).decode_utf8_lossy().into_owned(),
        None => listed.to_owned(),
    };
    key.trim_end_matches('/').to_owned()
}

impl Page {
    pub fn objects(&self) -> impl Iterator<Item = ObjectInfo> {
        self.contents.iter().map(|object| ObjectInfo {
            key: key(&object.key, &self.encoding_type),
            length: object.size,
            modified: object.last_modified.parse().map_or(0, jiff::Timestamp::as_millisecond),
            version: object.e_tag.clone(),
        })
    }

    pub fn folders(&self) -> impl Iterator<Item = String> {
        self.common_prefixes.iter().map(|folder| key(&folder.prefix, &self.encoding_type))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Uploads {
    #[serde(default, rename = "Upload")]
    uploads: Vec<Upload>,
    encoding_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Upload {
    key: String,
    pub upload_id: String,
}

impl Uploads {
    /// Those to exactly this key.
    pub fn to(mut self, wanted: &str) -> Vec<Upload> {
        self.uploads.retain(|upload| key(&upload.key, &self.encoding_type) == wanted);
        self.uploads
    }
}

#[test]
fn a_listing_may_have_any_key() {
    let object = |key| {
        format!(
            "<Contents><Key>{key}</Key><Size>1</Size><LastModified>1970-01-01T00:00:01.500Z</LastModified></Contents>"
        )
    };
    let listed = String::from_iter(["_tmp//x", "a+b%2B%09", "./"].map(object));
    let text =
        format!("<ListBucketResult>{listed}<EncodingType>url</EncodingType></ListBucketResult>");
    let page: Page = quick_xml::de::from_str(&text).unwrap();
    assert_eq!(Vec::from_iter(page.objects().map(|it| it.key)), ["_tmp//x", "a b+\t", "."]);
    assert!(page.objects().all(|it| it.modified == 1500));
}
