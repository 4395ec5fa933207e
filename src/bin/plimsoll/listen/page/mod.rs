//! The page that shows each job, and the figures that it asks for.
//!
//! Its files say nothing of any job, so they need no password. The figures need it in a header, which a browser never
//! adds by itself. So another site can ask for nothing in the user's name.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde_json::json;

use super::Watched;
use super::password::Password;

const FILES: [(&str, &str, &str); 6] = [
    ("/", "text/html", include_str!("index.html")),
    ("/page.css", "text/css", include_str!("page.css")),
    ("/page.js", "text/javascript", include_str!("page.js")),
    ("/elements.js", "text/javascript", include_str!("elements.js")),
    ("/plan.js", "text/javascript", include_str!("plan.js")),
    ("/time.js", "text/javascript", include_str!("time.js")),
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// The password with which the page is served at `address`, or why it is not served.
pub fn admit(address: SocketAddr) -> Result<Password, String> {
    if !address.ip().is_loopback() {
        return Err(
            "its password would cross the network unencrypted; listen at 127.0.0.1 to have it"
                .to_owned(),
        );
    }
    Password::find()
}

pub fn routes(watched: &Watched, password: &Password) -> Router {
    let mut routes = Router::new().route("/jobs", get(jobs));
    for (path, media_type, text) in FILES {
        routes = routes.route(path, get(async move || answer(media_type, text.to_owned())));
    }
    routes.with_state((watched.clone(), password.clone()))
}

fn answer(media_type: &str, body: String) -> Response {
    let media_type = format!("{media_type}; charset=utf-8");
    let headers = [
        (header::CONTENT_TYPE, media_type.as_str()),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, body).into_response()
}

async fn jobs(
    State((watched, password)): State<(Watched, Password)>,
    headers: HeaderMap,
) -> Response {
    let given =
        headers.get(header::AUTHORIZATION).and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
    if !given.is_some_and(|given| password.matches(given)) {
        let message = "this needs the header `Authorization: Bearer PASSWORD`\n";
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], message)
            .into_response();
    }
    let describe = move || {
        let mut jobs = Vec::new();
        for (name, monitor) in watched.jobs() {
            jobs.push(json!({ "name": name, "phase": monitor.phase().to_string(), "overview": monitor.overview() }));
        }
        json!({ "jobs": jobs }).to_string()
    };
    match tokio::task::spawn_blocking(describe).await {
        Ok(text) => answer("application/json", text),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
