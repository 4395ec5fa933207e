//! `--listen`: serves the jobs' figures to Prometheus, their health to whoever asks, and a [`page`] to a browser.

mod page;
pub mod password;

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::{io, thread};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use plimsoll::{Monitor, Phase, Sample};
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{TEXT_FORMAT, TextEncoder};
use serde_json::json;

use crate::control::lock;

/// The jobs that have been started, each with a name that no other has.
#[derive(Clone, Default)]
pub struct Watched(Arc<Mutex<Vec<(String, Monitor)>>>);

impl Watched {
    pub fn add(&self, monitor: Monitor) {
        let (mut jobs, name) = (lock(&self.0), monitor.name());
        match jobs.iter().filter(|(_, earlier)| earlier.name() == name).count() {
            0 => jobs.push((name, monitor)),
            namesakes => jobs.push((format!("{name} #{}", namesakes + 1), monitor)),
        }
    }

    fn jobs(&self) -> Vec<(String, Monitor)> {
        lock(&self.0).clone()
    }

    /// Serves until the process ends. Gives a note with the address, whose port the system has chosen if it was 0.
    pub fn serve(&self, address: &str) -> io::Result<String> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(2)
            .build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let address = listener.local_addr()?;
        let routes = Router::new().route("/metrics", get(metrics)).route("/health", get(health));
        let mut routes = routes.with_state(self.clone());
        let of_page = match page::admit(address) {
            Ok(password) => {
                routes = routes.merge(page::routes(self, &password));
                format!("a browser shows the jobs there, with the password in {}", password.place)
            }
            Err(cause) => format!("the page for browsers is off, since {cause}"),
        };
        let server = axum::serve(listener, routes);
        thread::Builder::new()
            .name("listen".to_owned())
            .spawn(move || runtime.block_on(server.into_future()))?;
        Ok(format!("serving /metrics and /health at http://{address}\n  {of_page}"))
    }
}

async fn health(State(watched): State<Watched>) -> Response {
    let (mut is_well, mut jobs) = (true, Vec::new());
    for (name, monitor) in watched.jobs() {
        let phase = monitor.phase();
        is_well &= !matches!(phase, Phase::Restarting | Phase::Failed);
        jobs.push(json!({ "name": name, "phase": phase.to_string() }));
    }
    let status = if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let body = format!("{}\n", json!({ "healthy": is_well, "jobs": jobs }));
    (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

async fn metrics(State(watched): State<Watched>) -> Response {
    // A job's figures may have to wait for a lock, and its health must not wait with them.
    match tokio::task::spawn_blocking(move || exposition(&watched)).await {
        Ok(Ok(text)) => ([(header::CONTENT_TYPE, format!("{TEXT_FORMAT}; charset=utf-8"))], text)
            .into_response(),
        _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn exposition(watched: &Watched) -> prometheus::Result<String> {
    let mut families: BTreeMap<&str, MetricFamily> = BTreeMap::new();
    for (job_name, monitor) in watched.jobs() {
        for Sample { name, help, labels, value, .. } in monitor.samples() {
            let (family, mut metric) = (families.entry(name).or_default(), Metric::default());
            family.set_name(name.to_owned());
            family.set_help(help.to_owned());
            let labels = [("job_name", job_name.clone())].into_iter().chain(labels);
            metric.set_label(labels.map(label_pair).collect());
            if name.ends_with("_total") {
                let mut counter = Counter::default();
                counter.set_value(value);
                metric.set_counter(counter);
                family.set_field_type(MetricType::COUNTER);
            } else {
                let mut gauge = Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
                family.set_field_type(MetricType::GAUGE);
            }
            family.mut_metric().push(metric);
        }
    }
    TextEncoder::new().encode_to_string(&Vec::from_iter(families.into_values()))
}

fn label_pair((name, value): (&str, String)) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.to_owned());
    pair.set_value(value);
    pair
}
