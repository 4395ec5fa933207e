//! The files of the page that shows each job.
//!
//! Its files say nothing of any job, so they need no password. What the page asks for needs it in a header, which a
//! browser never adds by itself. So another site can ask for nothing in the user's name.

use axum::Router;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

const FILES: [(&str, &str, &str); 21] = [
    ("/", "text/html", include_str!("index.html")),
    ("/page.css", "text/css", include_str!("page.css")),
    ("/sql.css", "text/css", include_str!("sql.css")),
    ("/catalog.js", "text/javascript", include_str!("catalog.js")),
    ("/chart.js", "text/javascript", include_str!("chart.js")),
    ("/columns.js", "text/javascript", include_str!("columns.js")),
    ("/editor.js", "text/javascript", include_str!("editor.js")),
    ("/elements.js", "text/javascript", include_str!("elements.js")),
    ("/jobs.js", "text/javascript", include_str!("jobs.js")),
    ("/lines.js", "text/javascript", include_str!("lines.js")),
    ("/page.js", "text/javascript", include_str!("page.js")),
    ("/plan.js", "text/javascript", include_str!("plan.js")),
    ("/plot.js", "text/javascript", include_str!("plot.js")),
    ("/result.js", "text/javascript", include_str!("result.js")),
    ("/rows.js", "text/javascript", include_str!("rows.js")),
    ("/server.js", "text/javascript", include_str!("server.js")),
    ("/session.js", "text/javascript", include_str!("session.js")),
    ("/sql.js", "text/javascript", include_str!("sql.js")),
    ("/statements.js", "text/javascript", include_str!("statements.js")),
    ("/table.js", "text/javascript", include_str!("table.js")),
    ("/time.js", "text/javascript", include_str!("time.js")),
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn files() -> Router {
    let mut routes = Router::new();
    for (path, media_type, text) in FILES {
        routes = routes.route(path, get(async move || answer(media_type, text.to_owned())));
    }
    routes
}

pub fn answer(media_type: &str, body: String) -> Response {
    let media_type = format!("{media_type}; charset=utf-8");
    let headers = [
        (header::CONTENT_TYPE, media_type.as_str()),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, body).into_response()
}
