//! Which requests get in: those with the password, from no other site, and of a bearable size.

use std::future::poll_fn;
use std::pin::Pin;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::fault::Fault;
use crate::listen::connections::LONGEST_SILENCE;
use crate::listen::{has_password, is_loopback};
use crate::serve::LARGEST_REQUEST;
use crate::serve::access::Access;

pub async fn pass(
    State(access): State<Access>,
    request: Request,
    next: Next,
) -> Result<Response, Fault> {
    admit(&access, request.headers())?;
    // Flink's clients send a body even with GET. To close a connection with that unread could lose the answer.
    let (head, body) = request.into_parts();
    let body = read(body).await?;
    Ok(next.run(Request::from_parts(head, Body::from(body))).await)
}

pub fn admit(access: &Access, headers: &HeaderMap) -> Result<(), Fault> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or("");
    if is_from_another_site(headers, host) {
        return Err(Fault::new(StatusCode::FORBIDDEN, "a page of another site may not ask this"));
    }
    match &access.password {
        Some(password) if has_password(headers, password) => Ok(()),
        Some(_) => Err(Fault::new(
            StatusCode::UNAUTHORIZED,
            "the password is missing or wrong; this needs the header `Authorization: Bearer PASSWORD`",
        )),
        // Another site can have its own name resolve to 127.0.0.1, and is then of the same origin to the browser.
        // But the browser still sends that name.
        None if host.parse::<Authority>().is_ok_and(|host| is_loopback(host.host())) => Ok(()),
        None => Err(Fault::new(
            StatusCode::FORBIDDEN,
            "without a password, the server answers only to the names localhost, 127.0.0.1 and [::1]",
        )),
    }
}

/// A browser says who asks in two headers, which no script can change. Other clients send neither.
fn is_from_another_site(headers: &HeaderMap, host: &str) -> bool {
    if let Some(site) = headers.get("sec-fetch-site")
        && site != "same-origin"
        && site != "none"
    {
        return true;
    }
    let Some(origin) = headers.get(header::ORIGIN) else { return false };
    // The scheme is left aside, since a proxy may provide TLS.
    match origin.to_str().ok().and_then(|origin| origin.split_once("://")) {
        Some((_scheme, authority)) => !authority.eq_ignore_ascii_case(host),
        None => true,
    }
}

/// A body that is too large is still read to its end, as most clients look for the answer only after that.
async fn read(mut body: Body) -> Result<Vec<u8>, Fault> {
    let (mut bytes, mut length) = (Vec::new(), 0);
    loop {
        let next_frame = poll_fn(|context| Pin::new(&mut body).poll_frame(context));
        let frame = match tokio::time::timeout(LONGEST_SILENCE, next_frame).await {
            Ok(Some(Ok(frame))) => frame,
            Ok(None) => break,
            Ok(Some(Err(cause))) => {
                return Err(Fault::bad_request(format!("cannot read the request: {cause}")));
            }
            Err(_) => {
                let message = "the rest of the request has not come";
                return Err(Fault::new(StatusCode::REQUEST_TIMEOUT, message));
            }
        };
        if let Some(data) = frame.data_ref() {
            length += data.len();
            if length <= LARGEST_REQUEST {
                bytes.extend_from_slice(data);
            }
        }
    }
    if length > LARGEST_REQUEST {
        let message = format!("a request may have at most {} MiB", LARGEST_REQUEST >> 20);
        return Err(Fault::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(bytes)
}
