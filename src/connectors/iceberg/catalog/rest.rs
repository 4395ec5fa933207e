//! A client of Iceberg's REST protocol.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};
use ureq::Agent;
use ureq::http::{Method, Request, Uri};

use super::{Addition, Catalog, NewTable, TableId};
use crate::connectors::iceberg::metadata::{MAIN, Metadata};
use crate::error::{Error, Result};
use crate::formats::{Options, excerpt};
use crate::storage::{Failure, Retries, S3Settings, http};
use crate::sync::lock;

const TIMEOUT: Duration = Duration::from_secs(60);

/// In bytes. The metadata of a table with many snapshots is long.
const LARGEST_ANSWER: u64 = 1 << 30;

const BAD_REQUEST: u16 = 400;
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;

struct RestCatalog {
    uri: String,
    warehouse: Option<String>,
    prefix: Option<String>,
    headers: Vec<(String, String)>,
    /// Present if tokens are fetched with OAuth's client credentials.
    login: Option<Login>,
    token: Mutex<Option<String>>,
    /// How the paths of requests begin, once the server has said so.
    root: Mutex<Option<String>>,
    agent: Agent,
    retries: Retries,
}

struct Login {
    url: String,
    form: String,
}

struct Answer {
    status: u16,
    body: Vec<u8>,
}

fn escaped(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn address(options: &mut Options, key: &str) -> Result<Option<String>> {
    options.parsed(
        key,
        "an address that begins with http:// or https://, without a login",
        |text| {
            let uri: Uri = text.trim().parse().ok()?;
            let is_fit = matches!(uri.scheme_str()?, "http" | "https")
                && !uri.authority()?.as_str().contains('@');
            is_fit.then(|| text.trim().trim_end_matches('/').to_owned())
        },
    )
}

pub(super) fn configure(options: &mut Options, _: &S3Settings) -> Result<Arc<dyn Catalog>> {
    options.required("uri")?;
    let uri = address(options, "uri")?.unwrap_or_default();
    let url =
        address(options, "oauth2-server-uri")?.unwrap_or_else(|| format!("{uri}/v1/oauth/tokens"));
    let scope = escaped(options.text("scope").unwrap_or("catalog"));
    options.choice("rest.auth.type", &[("none", ()), ("oauth2", ())])?;
    let login = options.text("credential").map(|credential| {
        let (id, secret) = credential.split_once(':').unwrap_or(("", credential));
        let (id, secret) = (escaped(id), escaped(secret));
        let form = format!(
            "grant_type=client_credentials&scope={scope}&client_id={id}&client_secret={secret}"
        );
        Login { url, form }
    });
    let headers = options.all_under("header.").into_iter();
    Ok(Arc::new(RestCatalog {
        headers: headers.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        warehouse: options.text("warehouse").map(str::to_owned),
        prefix: options.text("prefix").map(str::to_owned),
        login,
        token: Mutex::new(options.text("token").map(str::to_owned)),
        root: Mutex::default(),
        agent: http::client().timeout_global(Some(TIMEOUT)).build().into(),
        retries: Retries::new(format!("the catalog at {uri}")),
        uri,
    }))
}

impl Answer {
    /// Fails unless the request has succeeded.
    fn json(&self) -> Result<Json> {
        let json =
            if self.body.is_empty() { Ok(Json::Null) } else { serde_json::from_slice(&self.body) };
        let message = match (self.status, json) {
            (200..300, Ok(json)) => return Ok(json),
            (_, Ok(json)) if json["error"]["message"].is_string() => {
                json["error"]["message"].to_string()
            }
            _ => excerpt(&self.body),
        };
        let error =
            Error::outside(format!("the catalog answers with status {}: {message}", self.status));
        Err(match self.status {
            401 | 403 => {
                error.help("check its 'token' or 'credential', and the rights that it has")
            }
            _ => error,
        })
    }
}

impl RestCatalog {
    fn send(&self, request: ureq::http::request::Builder, body: &str) -> Result<Answer, Failure> {
        let lasting = |cause: &dyn std::fmt::Display| {
            Failure::Lasting(Error::outside(format!(
                "cannot ask the catalog at {}: {cause}",
                self.uri
            )))
        };
        let failed = |cause: ureq::Error| {
            if http::is_passing_error(&cause) {
                Failure::Passing(cause.to_string())
            } else {
                lasting(&cause)
            }
        };
        let request = request.body(body).map_err(|cause| lasting(&cause))?;
        let sent = if body.is_empty() {
            self.agent.run(request.map(drop))
        } else {
            self.agent.run(request)
        };
        let (head, body) = sent.map_err(failed)?.into_parts();
        let body = body.into_with_config().limit(LARGEST_ANSWER).read_to_vec().map_err(failed)?;
        if http::is_passing_status(head.status.as_u16()) {
            return Err(Failure::Passing(format!("{}: {}", head.status, excerpt(&body))));
        }
        Ok(Answer { status: head.status.as_u16(), body })
    }

    fn log_in(&self, Login { url, form }: &Login) -> Result<()> {
        let request =
            || Request::post(url).header("Content-Type", "application/x-www-form-urlencoded");
        let granted = self.retries.run(|| self.send(request(), form))?.json()?;
        *lock(&self.token) = granted["access_token"].as_str().map(str::to_owned);
        Ok(())
    }

    fn ask_at(&self, method: Method, url: &str, body: Option<&Json>) -> Result<Answer> {
        let body = body.map(Json::to_string).unwrap_or_default();
        let ask = || {
            let mut request = Request::builder().method(&method).uri(url);
            request = request.header("Content-Type", "application/json");
            for (name, value) in &self.headers {
                request = request.header(name, value);
            }
            if let Some(token) = &*lock(&self.token) {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            self.send(request, &body)
        };
        let answer = self.retries.run(ask)?;
        match (answer.status, &self.login) {
            // There is no token yet, or it has expired.
            (401 | 419, Some(login)) => self.log_in(login).and_then(|()| self.retries.run(ask)),
            _ => Ok(answer),
        }
    }

    fn ask(&self, method: Method, path: &str, body: Option<&Json>) -> Result<Answer> {
        let mut root = lock(&self.root).clone();
        if root.is_none() {
            self.login.iter().try_for_each(|login| self.log_in(login))?;
            let query = self.warehouse.iter().map(|it| format!("?warehouse={}", escaped(it)));
            let url = format!("{}/v1/config{}", self.uri, String::from_iter(query));
            let config = self.ask_at(Method::GET, &url, None)?.json()?;
            let prefix = config["overrides"]["prefix"]
                .as_str()
                .or(self.prefix.as_deref())
                .or(config["defaults"]["prefix"].as_str());
            let found = format!("{}/v1/{}", self.uri, prefix.unwrap_or_default());
            root = Some(lock(&self.root).insert(found.trim_end_matches('/').to_owned()).clone());
        }
        self.ask_at(method, &format!("{}/{path}", root.unwrap_or_default()), body)
    }

    /// The items of all pages.
    fn list(&self, path: &str, key: &str) -> Result<Vec<Json>> {
        let (mut items, mut query) = (Vec::new(), String::new());
        loop {
            let answer = self.ask(Method::GET, &format!("{path}{query}"), None)?;
            if answer.status == NOT_FOUND {
                return Ok(items);
            }
            let page = answer.json()?;
            items.extend(page[key].as_array().into_iter().flatten().cloned());
            match page["next-page-token"].as_str() {
                Some(token) if !token.is_empty() => {
                    query = format!("?pageToken={}", escaped(token))
                }
                _ => return Ok(items),
            }
        }
    }

    /// A request that is tried twice may find its own work done, which the `harmless` status says.
    fn change(&self, method: Method, path: &str, body: Option<&Json>, harmless: u16) -> Result<()> {
        let answer = self.ask(method, path, body)?;
        if answer.status == harmless { Ok(()) } else { answer.json().map(drop) }
    }
}

/// A dot parts the levels of a namespace.
fn database_path(database: &str) -> String {
    format!("namespaces/{}", escaped(&database.replace('.', "\u{1f}")))
}

fn table_path(table: &TableId) -> String {
    format!("{}/tables/{}", database_path(&table.database), escaped(&table.name))
}

impl Catalog for RestCatalog {
    fn place(&self) -> String {
        format!("the catalog at {}", self.uri)
    }

    fn databases(&self) -> Result<Vec<String>> {
        let namespaces = self.list("namespaces", "namespaces")?;
        Ok(namespaces.iter().filter_map(|levels| levels[0].as_str()).map(str::to_owned).collect())
    }

    fn create_database(&self, name: &str) -> Result<()> {
        // A login that may not make databases may still make tables in one.
        if self.ask(Method::GET, &database_path(name), None)?.status != NOT_FOUND {
            return Ok(());
        }
        let body = json!({ "namespace": Vec::from_iter(name.split('.')) });
        self.change(Method::POST, "namespaces", Some(&body), CONFLICT)
    }

    fn drop_database(&self, name: &str) -> Result<()> {
        self.change(Method::DELETE, &database_path(name), None, NOT_FOUND)
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        let tables = self.list(&format!("{}/tables", database_path(database)), "identifiers")?;
        Ok(tables.iter().filter_map(|table| table["name"].as_str()).map(str::to_owned).collect())
    }

    fn load(&self, table: &TableId) -> Result<Option<Metadata>> {
        let answer = self.ask(Method::GET, &table_path(table), None)?;
        if answer.status == NOT_FOUND {
            return Ok(None);
        }
        Metadata::parse(&answer.json()?["metadata"]).map(Some)
    }

    fn create(&self, table: &TableId, new: &NewTable) -> Result<()> {
        let mut properties = new.properties.clone();
        properties.insert("format-version".to_owned(), "2".to_owned());
        let body = json!({
            "name": table.name,
            "location": properties.remove("location"),
            "schema": new.schema,
            "partition-spec": new.spec,
            "properties": properties,
            "stage-create": false,
        });
        let path = format!("{}/tables", database_path(&table.database));
        self.change(Method::POST, &path, Some(&body), CONFLICT)
    }

    fn drop_table(&self, table: &TableId) -> Result<()> {
        let path = format!("{}?purgeRequested=true", table_path(table));
        self.change(Method::DELETE, &path, None, NOT_FOUND)
    }

    fn commit(&self, table: &TableId, base: &Metadata, addition: &Addition) -> Result<bool> {
        let mut updates = Vec::new();
        for snapshot in &addition.snapshots {
            updates.push(json!({ "action": "add-snapshot", "snapshot": snapshot }));
        }
        let mut main = base.main_at(addition.snapshots.last().expect("a commit has a snapshot"));
        (main["action"], main["ref-name"]) = ("set-snapshot-ref".into(), MAIN.into());
        updates.push(main);
        if !addition.properties.is_empty() {
            updates.push(json!({ "action": "set-properties", "updates": addition.properties }));
        }
        let parent = base.current().map(|snapshot| snapshot.snapshot_id);
        let requirements = json!([
            { "type": "assert-table-uuid", "uuid": base.table_uuid },
            { "type": "assert-ref-snapshot-id", "ref": MAIN, "snapshot-id": parent },
        ]);
        let body = json!({ "requirements": requirements, "updates": updates });
        let answer = self.ask(Method::POST, &table_path(table), Some(&body))?;
        // No requirement covers the sequence number, which a commit to another branch moves too.
        let has_moved = |now: Metadata| now.last_sequence_number != base.last_sequence_number;
        if answer.status == CONFLICT
            || answer.status == BAD_REQUEST && self.load(table)?.is_some_and(has_moved)
        {
            return Ok(false);
        }
        answer.json().map(|_| true)
    }
}
