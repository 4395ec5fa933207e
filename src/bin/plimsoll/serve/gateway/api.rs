//! The paths of Flink's SQL Gateway, and what each takes and gives.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::Uri;
use axum::response::Response;
use axum::routing::{delete, get, post};
use regex::Regex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::cursor::Fetch;
use super::encoding::RowFormat;
use super::executor::Order;
use super::fault::Fault;
use super::sessions::Sessions;
use super::{parameter, respond};

/// Flink's later versions only add paths, so each is served under all of them.
const PREFIXES: [&str; 5] = ["", "/v1", "/v2", "/v3", "/v4"];

type Answer = Result<Response, Fault>;
type Shared = State<Arc<Sessions>>;
type Properties = BTreeMap<String, String>;

pub fn routes(sessions: Arc<Sessions>) -> Router {
    let mut routes = Router::new();
    for prefix in PREFIXES {
        let session = format!("{prefix}/sessions/{{session}}");
        let operation = format!("{session}/operations/{{operation}}");
        routes = routes
            .route(&format!("{prefix}/api_versions"), get(versions))
            .route(&format!("{prefix}/info"), get(info))
            .route(&format!("{prefix}/sessions"), post(open_session))
            .route(&session, get(settings).delete(close_session))
            .route(&format!("{session}/heartbeat"), post(heartbeat))
            .route(&format!("{session}/configure-session"), post(configure))
            .route(&format!("{session}/complete-statement"), get(complete))
            .route(&format!("{session}/statements"), post(execute))
            .route(&format!("{session}/materialized-tables/{{table}}/refresh"), post(refresh))
            .route(&format!("{operation}/status"), get(status))
            .route(&format!("{operation}/cancel"), post(cancel))
            .route(&format!("{operation}/close"), delete(close_operation))
            .route(&format!("{operation}/result/{{token}}"), get(fetch));
    }
    routes.with_state(sessions)
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Fault> {
    let body = if body.is_empty() { b"{}" } else { body };
    serde_json::from_slice(body)
        .map_err(|cause| Fault::bad_request(format!("cannot read the request's JSON: {cause}")))
}

async fn versions() -> Answer {
    respond(|| Ok(json!({ "versions": ["V1", "V2", "V3", "V4"] }))).await
}

async fn info() -> Answer {
    respond(|| Ok(json!({ "productName": "plimsoll", "version": env!("CARGO_PKG_VERSION") }))).await
}

#[derive(Deserialize)]
struct Opening {
    properties: Option<Properties>,
}

async fn open_session(State(sessions): Shared, body: Bytes) -> Answer {
    respond(move || {
        let opening: Opening = parse(&body)?;
        let (handle, remarks) = sessions.open(&opening.properties.unwrap_or_default())?;
        Ok(json!({ "sessionHandle": handle, "remarks": remarks }))
    })
    .await
}

async fn settings(State(sessions): Shared, Path(session): Path<String>) -> Answer {
    respond(move || {
        let settings = sessions.find(&session)?.ask(|executor| executor.settings())?;
        Ok(json!({ "properties": settings }))
    })
    .await
}

async fn close_session(State(sessions): Shared, Path(session): Path<String>) -> Answer {
    respond(move || {
        sessions.close(&session)?;
        Ok(json!({ "status": "CLOSED" }))
    })
    .await
}

async fn heartbeat(State(sessions): Shared, Path(session): Path<String>) -> Answer {
    respond(move || {
        sessions.find(&session)?;
        Ok(json!({}))
    })
    .await
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Execution {
    statement: String,
    execution_timeout: Option<i64>,
    execution_config: Option<Properties>,
    /// Not Flink's: see [`Order::awaits_bounded`].
    #[serde(default)]
    await_bounded: bool,
}

impl Execution {
    fn into_order(self) -> Result<Order, Fault> {
        if self.execution_timeout.is_some_and(|millis| millis > 0) {
            return Err(Fault::bad_request("`executionTimeout` is not supported, as in Flink")
                .advise("cancel the operation when its time is up"));
        }
        Ok(Order {
            text: self.statement,
            settings: self.execution_config.unwrap_or_default(),
            awaits_bounded: self.await_bounded,
        })
    }
}

async fn configure(State(sessions): Shared, Path(session): Path<String>, body: Bytes) -> Answer {
    respond(move || {
        let order = parse::<Execution>(&body)?.into_order()?;
        let session = sessions.find(&session)?;
        let remarks = session.ask(move |executor| executor.configure(&order.text))??;
        Ok(json!({ "remarks": remarks }))
    })
    .await
}

#[derive(Deserialize)]
struct Completion {
    statement: String,
    /// In units of UTF-16, as Java counts.
    position: usize,
}

async fn complete(State(sessions): Shared, Path(session): Path<String>, body: Bytes) -> Answer {
    respond(move || {
        let Completion { statement, position } = parse(&body)?;
        let before: Vec<u16> = statement.encode_utf16().take(position).collect();
        let before = String::from_utf16_lossy(&before);
        let candidates =
            sessions.find(&session)?.ask(move |executor| executor.complete(&before))?;
        Ok(json!({ "candidates": candidates }))
    })
    .await
}

async fn execute(State(sessions): Shared, Path(session): Path<String>, body: Bytes) -> Answer {
    respond(move || {
        let order = parse::<Execution>(&body)?.into_order()?;
        Ok(json!({ "operationHandle": sessions.find(&session)?.submit(order)? }))
    })
    .await
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Refresh {
    dynamic_options: Option<Properties>,
    static_partitions: Option<Properties>,
    execution_config: Option<Properties>,
}

/// Up to three names with dots between them, each bare or in backticks.
static TABLE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"(?:\w+|(?:`[^`]*`)+)";
    Regex::new(&format!(r"^{name}(?:\.{name}){{0,2}}$")).expect("the pattern is valid")
});

async fn refresh(
    State(sessions): Shared,
    Path((session, table)): Path<(String, String)>,
    body: Bytes,
) -> Answer {
    respond(move || {
        let refresh: Refresh = parse(&body)?;
        if !TABLE_NAME.is_match(&table) {
            return Err(Fault::bad_request("the path has no valid name of a table"));
        }
        for given in [refresh.dynamic_options, refresh.static_partitions] {
            if given.is_some_and(|properties| !properties.is_empty()) {
                return Err(Fault::bad_request(
                    "a materialized table is refreshed whole, without `staticPartitions` and `dynamicOptions`",
                ));
            }
        }
        let order = Order {
            text: format!("ALTER MATERIALIZED TABLE {table} REFRESH"),
            settings: refresh.execution_config.unwrap_or_default(),
            awaits_bounded: false,
        };
        Ok(json!({ "operationHandle": sessions.find(&session)?.submit(order)? }))
    })
    .await
}

#[derive(Deserialize)]
struct OperationPath {
    session: String,
    operation: String,
}

async fn status(State(sessions): Shared, Path(path): Path<OperationPath>) -> Answer {
    respond(move || {
        let operation = sessions.find(&path.session)?.operation(&path.operation)?;
        Ok(json!({ "status": operation.status() }))
    })
    .await
}

async fn cancel(State(sessions): Shared, Path(path): Path<OperationPath>) -> Answer {
    respond(move || {
        sessions.find(&path.session)?.operation(&path.operation)?.cancel();
        Ok(json!({ "status": "CANCELED" }))
    })
    .await
}

async fn close_operation(State(sessions): Shared, Path(path): Path<OperationPath>) -> Answer {
    respond(move || {
        sessions.find(&path.session)?.close_operation(&path.operation)?;
        Ok(json!({ "status": "CLOSED" }))
    })
    .await
}

async fn fetch(
    State(sessions): Shared,
    Path((session, operation, token)): Path<(String, String, String)>,
    uri: Uri,
) -> Answer {
    respond(move || {
        let fetch = Fetch {
            token: token.parse().map_err(|_| Fault::bad_request("the token is no number"))?,
            format: RowFormat::named(parameter(&uri, "rowFormat").unwrap_or("JSON"))?,
            uri,
        };
        sessions.find(&session)?.operation(&operation)?.fetch(&fetch)
    })
    .await
}
