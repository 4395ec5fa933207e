//! A client for the two calls of Confluent's schema registry that reading and writing need.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use apache_avro::Schema;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value as Json, json};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use crate::error::{Error, Result};
use crate::formats::{Options, excerpt};
use crate::sync::lock;

const TIMEOUT: Duration = Duration::from_secs(20);

/// The pauses before each try of a call that the registry does not answer.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(500), Duration::from_secs(2)];

pub(super) struct Registry {
    /// Without any login, so that messages can show it.
    url: String,
    subject: Option<String>,
    authorization: Option<String>,
    agent: Agent,
    /// The number of our schema under each subject.
    registered: Mutex<HashMap<String, u32>>,
}

impl Registry {
    pub fn configure(options: &mut Options) -> Result<Registry> {
        // Each has an older name too.
        let mut option = |name: &str| {
            let older = options.text(&format!("avro-confluent.schema-registry.{name}"));
            options.text(&format!("avro-confluent.{name}")).or(older)
        };
        let (url, subject) = (option("url"), option("subject").map(str::to_owned));
        let url = url.map_or_else(|| options.required("avro-confluent.url"), Ok)?;
        let url = url.split(',').next().unwrap_or(url).trim().trim_end_matches('/');
        let Some((scheme @ ("http" | "https"), rest)) = url.split_once("://") else {
            let message = "the address of a schema registry starts with http:// or https://";
            return Err(options.error("avro-confluent.url", message));
        };
        let (login, host) = rest.rsplit_once('@').map_or((None, rest), |it| (Some(it.0), it.1));
        options.text("avro-confluent.basic-auth.credentials-source");
        options.text("avro-confluent.bearer-auth.credentials-source");
        let login = options.text("avro-confluent.basic-auth.user-info").or(login);
        let token = options.text("avro-confluent.bearer-auth.token");
        options.lacking(
            &["avro-confluent.ssl.keystore.location", "avro-confluent.ssl.truststore.location"],
            "name a PEM file of trusted certificates in the environment variable SSL_CERT_FILE",
        )?;
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls);
        let agent = Agent::config_builder()
            .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build())
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT));
        Ok(Registry {
            url: format!("{scheme}://{host}"),
            subject,
            authorization: (token.map(|token| format!("Bearer {token}")))
                .or(login.map(|login| format!("Basic {}", STANDARD.encode(login)))),
            agent: agent.build().into(),
            registered: Mutex::default(),
        })
    }

    fn failure(&self, problem: impl std::fmt::Display) -> Error {
        Error::outside(format!("the schema registry at {} {problem}", self.url))
    }

    /// Posts if there is a `body`. None if the registry has no such thing.
    fn call(&self, path: &str, body: Option<&Json>) -> Result<Option<Json>> {
        let once = || {
            let method = if body.is_some() { "POST" } else { "GET" };
            let mut request = ureq::http::Request::builder()
                .method(method)
                .uri(format!("{}{path}", self.url))
                .header("Content-Type", "application/vnd.schemaregistry.v1+json");
            if let Some(authorization) = &self.authorization {
                request = request.header("Authorization", authorization);
            }
            let mut response = match body {
                Some(body) => self.agent.run(request.body(body.to_string())?),
                None => self.agent.run(request.body(())?),
            }?;
            Ok::<_, ureq::Error>((response.status().as_u16(), response.body_mut().read_to_vec()?))
        };
        let mut outcome = Err(ureq::Error::ConnectionFailed);
        for pause in PAUSES {
            std::thread::sleep(pause);
            outcome = once();
            if matches!(outcome, Ok((..500, _))) {
                break;
            }
        }
        match outcome.map_err(|cause| self.failure(format!("does not answer: {cause}")))? {
            (404, _) if body.is_none() => Ok(None),
            (401 | 403, _) => Err(self
                .failure("refuses the login")
                .help("check 'avro-confluent.basic-auth.user-info' or the bearer token")),
            (status, answer) => match serde_json::from_slice(&answer) {
                Ok(answer) if status == 200 => Ok(Some(answer)),
                _ => Err(self.failure(format!("answers {status}: {}", excerpt(&answer)))),
            },
        }
    }

    pub fn fetch(&self, id: u32) -> Result<Option<Schema>> {
        let Some(answer) = self.call(&format!("/schemas/ids/{id}"), None)? else { return Ok(None) };
        let schema = Schema::parse_str(answer["schema"].as_str().unwrap_or_default());
        schema.map(Some).map_err(|cause| self.failure(format!("has no Avro schema {id}: {cause}")))
    }

    /// The number of `schema`, which is entered under the subject of the option, or else this one.
    pub fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let subject = self.subject.as_deref().unwrap_or(subject);
        let mut registered = lock(&self.registered);
        if let Some(&id) = registered.get(subject) {
            return Ok(id);
        }
        let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let path =
            format!("/subjects/{}/versions", subject.bytes().map(escape).collect::<String>());
        let answer = self.call(&path, Some(&json!({"schema": schema})))?;
        let id = answer.and_then(|answer| u32::try_from(answer["id"].as_u64()?).ok());
        let id = id.ok_or_else(|| self.failure("gave the schema no number"))?;
        registered.insert(subject.to_owned(), id);
        Ok(id)
    }
}
