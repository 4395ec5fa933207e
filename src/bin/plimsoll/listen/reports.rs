//! What `/health`, `/jobs` and `/metrics` say of the jobs.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use plimsoll::Sample;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{TEXT_FORMAT, TextEncoder};
use serde_json::json;

use super::jobs::{Jobs, Listed};
use super::page;

/// A job's figures may have to wait for a lock, and other requests must not wait with them.
async fn off_thread(report: impl FnOnce() -> Response + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(report).await {
        Ok(response) => response,
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

pub async fn health(jobs: Jobs, names_jobs: bool) -> Response {
    off_thread(move || {
        let jobs = jobs.list();
        let is_well = jobs.iter().all(Listed::is_well);
        let mut body = json!({ "healthy": is_well });
        if names_jobs {
            let phase =
                |job: &Listed| json!({ "name": job.name(), "phase": job.phase().to_string() });
            body["jobs"] = jobs.iter().map(phase).collect();
        }
        let status = if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        (status, [(header::CONTENT_TYPE, "application/json")], format!("{body}\n")).into_response()
    })
    .await
}

pub async fn jobs(State(jobs): State<Jobs>) -> Response {
    off_thread(move || {
        let mut entries = Vec::new();
        for job in jobs.list() {
            let overview = job.monitor().map(|monitor| monitor.overview());
            let phase = job.phase().to_string();
            let mut entry = json!({ "name": job.name(), "phase": phase, "overview": overview });
            if let Listed::OfEngine(job) = job {
                entry["id"] = json!(job.id());
                entry["status"] = json!(job.status().to_string());
                entry["failure"] = json!(job.failure().map(|error| error.to_string()));
                entry["remarks"] = json!(job.remarks());
            }
            entries.push(entry);
        }
        let body = json!({ "jobs": entries, "read_only": matches!(jobs, Jobs::OfRun(..)) });
        page::answer("application/json", body.to_string())
    })
    .await
}

pub async fn metrics(State(jobs): State<Jobs>) -> Response {
    off_thread(move || match exposition(&jobs) {
        Ok(text) => ([(header::CONTENT_TYPE, format!("{TEXT_FORMAT}; charset=utf-8"))], text)
            .into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    })
    .await
}

fn exposition(jobs: &Jobs) -> prometheus::Result<String> {
    let mut families: BTreeMap<&str, MetricFamily> = BTreeMap::new();
    for job in jobs.list() {
        let Some(monitor) = job.monitor() else { continue };
        for Sample { name, help, labels, value, .. } in monitor.samples() {
            let (family, mut metric) = (families.entry(name).or_default(), Metric::default());
            family.set_name(name.to_owned());
            family.set_help(help.to_owned());
            let labels = job.labels().into_iter().chain(labels);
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
