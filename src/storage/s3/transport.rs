//! Sends the requests of `object_store`, and blocks until the whole answer is there.

use std::io::Read;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use ureq::Agent;
use ureq::http::{Method, Request, Response};

use super::Refusal;
use crate::storage::http;

/// For each step of a request. None moves more than a few megabytes.
const TIMEOUT: Option<Duration> = Some(Duration::from_secs(60));

const IDLE_CONNECTIONS: usize = 64;

/// No more room than this is made on the word of a server.
const LARGEST_RESERVATION: u64 = 64 << 20;

static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    http::client()
        .max_idle_connections(IDLE_CONNECTIONS)
        .max_idle_connections_per_host(IDLE_CONNECTIONS)
        .timeout_send_request(TIMEOUT)
        .timeout_send_body(TIMEOUT)
        .timeout_recv_response(TIMEOUT)
        .timeout_recv_body(TIMEOUT)
        .build()
        .into()
});

/// The cause of a failure that may pass. It is found again among the sources of the crate's error.
#[derive(Debug)]
pub(super) struct Unavailable(pub String);

impl std::fmt::Display for Unavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Unavailable {}

fn unavailable(cause: impl ToString) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, Unavailable(cause.to_string()))
}

pub(super) fn send(request: Request<Bytes>) -> Result<Response<Vec<u8>>, HttpError> {
    let (head, body) = request.into_parts();
    let sent = match head.method {
        Method::PUT | Method::POST => AGENT.run(Request::from_parts(head, &body[..])),
        _ => AGENT.run(Request::from_parts(head, ())),
    };
    let (head, body) = match sent {
        Ok(answer) => answer.into_parts(),
        Err(cause) if http::is_passing_error(&cause) => return Err(unavailable(cause)),
        Err(cause) => return Err(HttpError::new(HttpErrorKind::Unknown, cause)),
    };
    let length = body.content_length().unwrap_or(0).min(LARGEST_RESERVATION);
    let mut bytes = Vec::with_capacity(length as usize);
    body.into_reader().read_to_end(&mut bytes).map_err(unavailable)?;
    if http::is_passing_status(head.status.as_u16()) {
        return Err(match Refusal::within(&String::from_utf8_lossy(&bytes)) {
            Some(refusal) => unavailable(format!("{} ({})", head.status, refusal.code)),
            None => unavailable(head.status),
        });
    }
    Ok(Response::from_parts(head, bytes))
}

#[derive(Debug)]
pub(super) struct Transport;

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Transport))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        Ok(send(Request::from_parts(head, body))?.map(Into::into))
    }
}
