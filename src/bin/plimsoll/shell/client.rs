//! A session on a server, through the REST API of its gateway.

use std::borrow::Cow;
use std::time::Duration;
use std::{fmt, io};

use plimsoll::ChangeKind;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value as Json, json};
use ureq::Agent;
use ureq::http::{Method, Request, Uri};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use crate::failure::Failure;
use crate::listen::connections::LONGEST_SILENCE;
use crate::listen::is_loopback;
use crate::results::Printable;
use crate::screen::spell_out;

const PASSWORD_VARIABLE: &str = "PLIMSOLL_PASSWORD";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A server answers each request within a second or so, whether or not it has rows.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Client {
    agent: Agent,
    /// Without a slash at its end.
    url: String,
    password: Option<String>,
    /// The path of the session.
    session: String,
}

/// A part of a result. It has no `results` while the statement is still running.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    pub results: Option<Rows>,
    pub next_result_uri: Option<String>,
    result_kind: Option<String>,
    #[serde(rename = "jobID")]
    job_id: Option<String>,
    #[serde(default)]
    pub is_bounded: bool,
    #[serde(default)]
    pub remarks: Vec<Remark>,
}

impl Page {
    /// Whether its rows say more than that the statement has worked, or which job it has started.
    pub fn has_content(&self) -> bool {
        self.result_kind.as_deref() != Some("SUCCESS") && self.job_id.is_none()
    }
}

#[derive(Deserialize)]
pub struct Remark {
    pub level: String,
    pub text: String,
}

#[derive(Deserialize)]
pub struct Rows {
    pub columns: Vec<Named>,
    pub data: Vec<TextChange>,
}

#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

/// A change in the row format `PLAIN_TEXT` or `OBJECT_TEXT`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TextChange {
    kind: String,
    pub fields: Vec<Option<String>>,
    #[serde(default)]
    sort_key: String,
}

impl Printable for TextChange {
    fn kind(&self) -> ChangeKind {
        match self.kind.as_str() {
            "UPDATE_BEFORE" => ChangeKind::UpdateBefore,
            "UPDATE_AFTER" => ChangeKind::UpdateAfter,
            "DELETE" => ChangeKind::Delete,
            _ => ChangeKind::Insert,
        }
    }

    fn sort_key(&self) -> Vec<u8> {
        self.sort_key.as_bytes().to_vec()
    }

    fn texts(&self) -> impl Iterator<Item = Option<Cow<'_, str>>> {
        self.fields.iter().map(|field| field.as_deref().map(Cow::Borrowed))
    }

    /// For a change that was fetched as `OBJECT_TEXT`.
    fn write_json(&self, out: &mut String) {
        out.extend(self.texts().flatten());
    }
}

impl fmt::Display for TextChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<_> = self.texts().map(|text| text.unwrap_or("NULL".into())).collect();
        let row = texts.join(", ");
        let row = spell_out(&row, |c| c.is_control() && c != '\n' && c != '\t');
        write!(f, "{}[{row}]", self.kind().symbol())
    }
}

/// An entry of `/catalog`.
#[derive(Deserialize)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Named>,
}

impl Client {
    /// Opens a session. `waives_tls` lets the password go to another machine unencrypted.
    pub fn connect(url: &str, waives_tls: bool) -> Result<Client, Failure> {
        let password = std::env::var(PASSWORD_VARIABLE).ok().map(|text| text.trim().to_owned());
        let uri = url.parse::<Uri>().unwrap_or_default();
        let (Some(scheme @ ("http" | "https")), Some(host)) = (uri.scheme_str(), uri.host()) else {
            return Err(Failure::WrongFlags(
                "--connect needs a URL, such as http://127.0.0.1:8083",
            ));
        };
        if url.contains('@') {
            return Err(Failure::WrongFlags(
                "give the password in PLIMSOLL_PASSWORD, and not in the URL",
            ));
        }
        if scheme == "http" && password.is_some() && !is_loopback(host) && !waives_tls {
            return Err(Failure::WrongFlags(
                "the password would cross the network unencrypted\n\
                 help: use https://, or give --no-tls if the network can be trusted",
            ));
        }
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls);
        // With no proxy and no redirect, the password goes only to the server that it was given for.
        let config = Agent::config_builder()
            .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build())
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(ANSWER_TIMEOUT))
            // A request on a connection that the server is just closing would be lost.
            .max_idle_age(LONGEST_SILENCE / 2);
        let url = url.trim_end_matches('/').to_owned();
        let mut client =
            Client { agent: config.build().into(), url, password, session: String::new() };
        let handle = client.create("/v4/sessions", &json!({}), "sessionHandle")?;
        client.session = format!("/v4/sessions/{handle}");
        Ok(client)
    }

    pub fn heartbeat(&self) -> Result<(), Failure> {
        self.tell(Method::POST, &format!("{}/heartbeat", self.session))
    }

    /// Also ends the session's queries.
    pub fn close_session(&self) -> Result<(), Failure> {
        self.tell(Method::DELETE, &self.session)
    }

    /// Gives the path of the operation.
    pub fn submit(&self, statement: &str) -> Result<String, Failure> {
        let body = json!({ "statement": statement, "awaitBounded": true });
        let handle =
            self.create(&format!("{}/statements", self.session), &body, "operationHandle")?;
        Ok(format!("{}/operations/{handle}", self.session))
    }

    pub fn fetch(&self, path: &str) -> Result<Page, Failure> {
        loop {
            match self.call(Method::GET, path, None) {
                // Ctrl-C has cut the wait short, and a page can be asked for twice.
                Err(Failure::Io { cause, .. }) if cause.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }

    pub fn cancel(&self, operation: &str) -> Result<(), Failure> {
        self.tell(Method::POST, &format!("{operation}/cancel"))
    }

    pub fn close(&self, operation: &str) -> Result<(), Failure> {
        self.tell(Method::DELETE, &format!("{operation}/close"))
    }

    pub fn tables(&self) -> Result<Vec<Table>, Failure> {
        #[derive(Deserialize)]
        struct Catalog {
            tables: Vec<Table>,
        }
        Ok(self.call::<Catalog>(Method::GET, "/catalog", None)?.tables)
    }

    fn tell(&self, method: Method, path: &str) -> Result<(), Failure> {
        self.call::<IgnoredAny>(method, path, None).map(drop)
    }

    /// Gives the handle that the answer has in `member`.
    fn create(&self, path: &str, body: &Json, member: &str) -> Result<String, Failure> {
        let answer: Json = self.call(Method::POST, path, Some(body))?;
        answer[member]
            .as_str()
            .map(str::to_owned)
            .ok_or_else(|| self.stranger("it gives no handle"))
    }

    fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Json>,
    ) -> Result<T, Failure> {
        // The path of a next page has the query of the page before.
        let query = if path.contains('?') { "" } else { "?remarks=true" };
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}{query}", self.url))
            .header("Content-Type", "application/json");
        if let Some(password) = &self.password {
            request = request.header("Authorization", format!("Bearer {password}"));
        }
        let exchange = || {
            let request = request.body(body.map_or(String::new(), Json::to_string))?;
            let mut response = self.agent.run(request)?;
            // One row may be larger than any limit.
            let bytes = response.body_mut().with_config().limit(u64::MAX).read_to_vec()?;
            Ok((response.status(), bytes))
        };
        let (status, bytes) = exchange()
            .map_err(ureq::Error::into_io)
            .map_err(Failure::io(format!("cannot reach {}", self.url)))?;
        if status.is_success() {
            return serde_json::from_slice(&bytes).map_err(|cause| self.stranger(cause));
        }
        if status == 401 {
            return Err(Failure::Refusal(format!(
                "the password for {} is missing or wrong\n\
                 help: put it in {PASSWORD_VARIABLE}; as it starts, the server says where its password is",
                self.url
            )));
        }
        let error: Json = serde_json::from_slice(&bytes).unwrap_or_default();
        match error["plimsoll"]["report"].as_str() {
            Some(report) => Err(Failure::Refusal(report.to_owned())),
            None => Err(self.stranger(status)),
        }
    }

    fn stranger(&self, sign: impl fmt::Display) -> Failure {
        Failure::Refusal(format!("{} does not answer as `plimsoll serve` does: {sign}", self.url))
    }
}
