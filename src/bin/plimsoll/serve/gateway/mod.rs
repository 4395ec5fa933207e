//! The HTTP side of the server: Flink's SQL Gateway REST API, the page, and the figures of the jobs.
//!
//! A request passes the [`gate`], and a handler of [`api`] finds its session among the [`sessions`]. A statement
//! becomes an [`operation`], which the session's [`executor`] runs in its turn. The client then fetches the result a
//! page at a time from a [`cursor`], in Flink's [`encoding`].
//!
//! One thread moves the bytes of all connections. Calls of the library block, so each handler does its work on a
//! thread of tokio's pool.

mod api;
mod catalog;
mod cursor;
mod encoding;
mod executor;
mod fault;
mod gate;
mod operation;
mod sessions;
mod types;

use std::io;
use std::net::TcpListener;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;

use self::fault::Fault;
use self::sessions::Sessions;
use super::Server;
use crate::listen::{Jobs, connections, page, reports};

/// Serves until the process ends.
pub fn start(listener: TcpListener, server: Server) -> io::Result<()> {
    let jobs = Jobs::OfEngine(server.engine.clone());
    let figures = Router::new()
        .route("/jobs", get(reports::jobs))
        .route("/metrics", get(reports::metrics))
        .with_state(jobs);
    let guarded = api::routes(Sessions::start(server.clone())?)
        .merge(figures)
        .route("/catalog", get(catalog::tables).with_state(server.engine.clone()))
        .fallback(async || Fault::new(StatusCode::NOT_FOUND, "there is no such path"))
        // The gate has a limit of its own.
        .layer(DefaultBodyLimit::disable())
        .layer(from_fn_with_state(server.access.clone(), gate::pass))
        .layer(from_fn(fault::add_details));
    let routes =
        guarded.merge(page::files()).route("/health", get(health).with_state(server.clone()));
    connections::serve(listener, routes, server.access.tls)
}

/// A probe has no password, so it learns whether all is well, and nothing else.
async fn health(State(server): State<Server>, headers: HeaderMap) -> Response {
    let names_jobs = gate::admit(&server.access, &headers).is_ok();
    reports::health(Jobs::OfEngine(server.engine), names_jobs).await
}

/// Runs `work` where it may block, and answers with the JSON that it gives.
async fn respond<T: ToString>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<Response, Fault> {
    match tokio::task::spawn_blocking(|| work().map(|json| json.to_string())).await {
        Ok(json) => Ok(page::answer("application/json", json?)),
        Err(cause) => Err(Fault::of_statement(format!("internal error: {cause}"))),
    }
}

/// The value of a parameter in the query of a URL. None of those that are known needs escapes.
fn parameter<'a>(uri: &'a axum::http::Uri, name: &str) -> Option<&'a str> {
    for pair in uri.query()?.split('&') {
        if let Some((key, value)) = pair.split_once('=')
            && key == name
        {
            return Some(value);
        }
    }
    None
}
