//! Serves the jobs' figures to Prometheus, their health to whoever asks, and a [`page`] to a browser.
//!
//! This file puts them together for `run --listen`. The gateway of `plimsoll serve` has the same parts.

pub mod connections;
mod jobs;
pub mod page;
pub mod password;
pub mod reports;

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use plimsoll::Engine;

pub use self::jobs::{Jobs, Watched};
use self::password::Password;

impl Watched {
    /// Serves until the process ends. Gives a note with the address, whose port the system has chosen if it was 0.
    pub fn serve(&self, address: &str, engine: Engine) -> io::Result<String> {
        let listener = TcpListener::bind(address)?;
        let address = listener.local_addr()?;
        let jobs = Jobs::OfRun(self.clone(), engine);
        let mut routes = Router::new()
            .route("/metrics", get(reports::metrics))
            .route("/health", get(async |State(jobs)| reports::health(jobs, true).await))
            .with_state(jobs.clone());
        let of_page = match password_of_page(address) {
            Ok(password) => {
                let guarded = get(jobs_for_password).with_state((jobs, password.clone()));
                routes = routes.merge(page::files()).route("/jobs", guarded);
                format!("a browser shows the jobs there, with the password in {}", password.place)
            }
            Err(cause) => format!("the page for browsers is off, since {cause}"),
        };
        connections::serve(listener, routes, None)?;
        Ok(format!("serving /metrics and /health at http://{address}\n  {of_page}"))
    }
}

/// The password with which the page is served at `address`, or why it is not served.
fn password_of_page(address: SocketAddr) -> Result<Password, String> {
    if !address.ip().is_loopback() {
        return Err(
            "its password would cross the network unencrypted; listen at 127.0.0.1 to have it"
                .to_owned(),
        );
    }
    Password::find()
}

async fn jobs_for_password(
    State((jobs, password)): State<(Jobs, Password)>,
    headers: HeaderMap,
) -> Response {
    if has_password(&headers, &password) {
        return reports::jobs(State(jobs)).await;
    }
    let message = "this needs the header `Authorization: Bearer PASSWORD`\n";
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], message).into_response()
}

pub fn has_password(headers: &HeaderMap, password: &Password) -> bool {
    let Some(value) = headers.get(header::AUTHORIZATION) else { return false };
    value.as_bytes().strip_prefix(b"Bearer ").is_some_and(|given| password.matches(given))
}

/// Whether the host of a URL is this machine, whatever any name server says.
pub fn is_loopback(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.is_loopback(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}
