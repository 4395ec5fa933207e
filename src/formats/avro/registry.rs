//! A client for the calls of Confluent's schema registry that reading and writing need.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use ureq::Agent;

use super::parsed::Parsed;
use crate::error::{Error, Result};
use crate::formats::{Options, excerpt};
use crate::sync::lock;

const CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// How often every server is tried before a call fails.
const ROUNDS: u32 = 5;

/// The pause after the first round. Each later one is twice the one before.
const FIRST_PAUSE: Duration = Duration::from_millis(500);

/// The registry's own code for a schema that it does not have. A bare 404 can come from a proxy or a
/// wrong path, and says nothing of the record.
const SCHEMA_NOT_FOUND: u32 = 40403;

/// How many schemas one may draw on, directly or through others.
const MAX_REFERENCES: usize = 1000;

/// The characters of a subject that are escaped in a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub(super) struct Registry {
    /// The name of the format, with which its options start.
    pub format: &'static str,
    servers: Vec<Server>,
    /// The server that answered last, which is the first to be asked next.
    preferred: AtomicUsize,
    subject: Option<String>,
    agent: Agent,
    /// The number of our schema under each subject.
    registered: Mutex<HashMap<String, u32>>,
}

struct Server {
    /// Without any login, so that messages can show it.
    url: String,
    authorization: Option<String>,
}

struct Answer<'r> {
    server: &'r Server,
    status: u16,
    body: Vec<u8>,
}

#[derive(Deserialize)]
struct StoredSchema {
    schema: String,
    /// Absent for Avro.
    #[serde(rename = "schemaType")]
    language: Option<String>,
    references: Option<Vec<Reference>>,
}

/// Where the definition of a named type is.
#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i32,
}

#[derive(Deserialize)]
struct Registration {
    id: u32,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

impl Registry {
    pub fn configure(options: &mut Options, format: &'static str) -> Result<Registry> {
        let key = |name: &str| format!("{format}.{name}");
        // Each has an older name too.
        let mut option = |name: &str| {
            let older = options.text(&key(&format!("schema-registry.{name}")));
            options.text(&key(name)).or(older)
        };
        let (urls, subject) = (option("url"), option("subject").map(str::to_owned));
        let urls = urls.map_or_else(|| options.required(&key("url")), Ok)?;
        options.text(&key("basic-auth.credentials-source"));
        options.text(&key("bearer-auth.credentials-source"));
        let login = options.text(&key("basic-auth.user-info"));
        let authorization = match options.text(&key("bearer-auth.token")) {
            Some(token) => Some(format!("Bearer {token}")),
            None => login.map(|login| basic_authorization(login.as_bytes())),
        };
        let urls = urls.trim().trim_end_matches(',').split(',');
        let servers = urls.map(|url| Server::parse(url, authorization.clone()));
        let Some(servers) = servers.collect() else {
            let message = "the address of a schema registry starts with http:// or https://";
            return Err(options.error(&key("url"), message));
        };
        options.lacking(
            &[&key("ssl.keystore.location"), &key("ssl.truststore.location")],
            "name a PEM file of trusted certificates in the environment variable SSL_CERT_FILE",
        )?;
        let agent = crate::storage::http::client().timeout_global(Some(CALL_TIMEOUT));
        Ok(Registry {
            format,
            servers,
            preferred: AtomicUsize::new(0),
            subject,
            agent: agent.build().into(),
            registered: Mutex::default(),
        })
    }

    /// None if the registry says that it has no such schema.
    pub fn fetch(&self, id: u32) -> Result<Option<Parsed>> {
        let answer = self.call(&format!("/schemas/ids/{id}"), None)?;
        if answer.error_code() == Some(SCHEMA_NOT_FOUND) {
            return Ok(None);
        }
        let stored: StoredSchema = answer.content()?;
        let unusable =
            |cause: String| answer.server.failure(format!("has no Avro schema {id}: {cause}"));
        if let Some(language) = stored.language.as_ref().filter(|language| *language != "AVRO") {
            return Err(unusable(format!("its type is {}", excerpt(language.as_bytes()))));
        }
        let mut references = Vec::new();
        self.fetch_references(&stored, &mut HashSet::new(), &mut references)
            .map_err(|error| error.context(format!("a reference of schema {id}")))?;
        Parsed::of_writer(&stored.schema, &references).map(Some).map_err(unusable)
    }

    /// Adds the schemas that `stored` draws on to `texts`, each once and after those that it needs.
    fn fetch_references(
        &self,
        stored: &StoredSchema,
        names: &mut HashSet<String>,
        texts: &mut Vec<String>,
    ) -> Result<()> {
        for Reference { name, subject, version } in stored.references.iter().flatten() {
            if !names.insert(name.clone()) {
                continue;
            }
            let answer = self.call(&format!("{}/{version}", versions_path(subject)), None)?;
            if names.len() > MAX_REFERENCES {
                return Err(answer.server.failure(format!("gives over {MAX_REFERENCES} of them")));
            }
            let referenced: StoredSchema = answer.content()?;
            self.fetch_references(&referenced, names, texts)?;
            texts.push(referenced.schema);
        }
        Ok(())
    }

    /// The number of `schema`, which is entered under the subject of the option, or else this one.
    pub fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let subject = self.subject.as_deref().unwrap_or(subject);
        let mut registered = lock(&self.registered);
        if let Some(&id) = registered.get(subject) {
            return Ok(id);
        }
        let body = json!({"schema": schema}).to_string();
        let Registration { id } = self.call(&versions_path(subject), Some(&body))?.content()?;
        registered.insert(subject.to_owned(), id);
        Ok(id)
    }

    /// The first answer of any server that is not to be tried again. It posts if there is a `body`,
    /// which is safe to repeat: the registry gives an equal schema the same number.
    fn call(&self, path: &str, body: Option<&str>) -> Result<Answer<'_>> {
        let mut problems = Vec::new();
        for round in 0..ROUNDS {
            if round > 0 {
                std::thread::sleep(FIRST_PAUSE * 2_u32.pow(round - 1));
            }
            problems.clear();
            let preferred = self.preferred.load(Relaxed);
            for at in (preferred..self.servers.len()).chain(0..preferred) {
                let server = &self.servers[at];
                let problem = match self.send(server, path, body) {
                    Ok(answer) if !answer.is_passing_failure() => {
                        self.preferred.store(at, Relaxed);
                        return Ok(answer);
                    }
                    Ok(answer) => answer.summary(),
                    Err(cause) => format!("does not answer: {cause}"),
                };
                problems.push(format!("at {} {problem}", server.url));
            }
        }
        let problems = problems.join(", and that ");
        Err(Error::outside(format!("after {ROUNDS} tries, the schema registry {problems}")))
    }

    fn send<'r>(
        &self,
        server: &'r Server,
        path: &str,
        body: Option<&str>,
    ) -> Result<Answer<'r>, ureq::Error> {
        let mut request = ureq::http::Request::builder()
            .uri(format!("{}{path}", server.url))
            .header("Content-Type", "application/vnd.schemaregistry.v1+json");
        if let Some(authorization) = &server.authorization {
            request = request.header("Authorization", authorization);
        }
        let mut response = match body {
            Some(body) => self.agent.run(request.method("POST").body(body)?)?,
            None => self.agent.run(request.method("GET").body(())?)?,
        };
        let body = response.body_mut().read_to_vec()?;
        Ok(Answer { server, status: response.status().as_u16(), body })
    }
}

fn versions_path(subject: &str) -> String {
    format!("/subjects/{}/versions", utf8_percent_encode(subject, ESCAPED))
}

fn basic_authorization(login: &[u8]) -> String {
    format!("Basic {}", STANDARD.encode(login))
}

impl Server {
    /// A login in the address counts where the options give no `authorization`.
    fn parse(url: &str, authorization: Option<String>) -> Option<Server> {
        let url = url.trim().trim_end_matches('/');
        let (scheme @ ("http" | "https"), rest) = url.split_once("://")? else { return None };
        let Some((login, host)) = rest.rsplit_once('@') else {
            return Some(Server { url: url.to_owned(), authorization });
        };
        let login: Vec<u8> = percent_decode_str(login).collect();
        Some(Server {
            url: format!("{scheme}://{host}"),
            authorization: authorization.or(Some(basic_authorization(&login))),
        })
    }

    fn failure(&self, problem: impl std::fmt::Display) -> Error {
        Error::outside(format!("the schema registry at {} {problem}", self.url))
    }
}

impl Answer<'_> {
    /// Whether the server timed out, is overloaded or is broken, so that another try may succeed.
    fn is_passing_failure(&self) -> bool {
        matches!(self.status, 408 | 429 | 500..)
    }

    fn error_code(&self) -> Option<u32> {
        serde_json::from_slice(&self.body).ok().map(|refusal: Refusal| refusal.error_code)
    }

    fn summary(&self) -> String {
        format!("answers {}: {}", self.status, excerpt(&self.body))
    }

    /// What a call that has succeeded gives. Any other answer is an error.
    fn content<T: DeserializeOwned>(&self) -> Result<T> {
        match (self.status, serde_json::from_slice(&self.body)) {
            (200, Ok(content)) => Ok(content),
            (401 | 403, _) => Err(self
                .server
                .failure("refuses the login")
                .help("check the format's 'basic-auth.user-info' or its bearer token")),
            _ => Err(self.server.failure(self.summary())),
        }
    }
}
