//! What the server counts, for Prometheus.

use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Debug, EncodeLabelSet, Eq, Hash, PartialEq)]
struct RequestLabels {
    path: &'static str,
    status: u16,
}

pub struct Metrics {
    requests: Family<RequestLabels, Counter>,
    seconds: Histogram,
    pub rows: Counter,
    pub reloads: Counter,
    pub failed_reloads: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        let [rows, reloads, failed_reloads] = Default::default();
        let seconds = Histogram::new(exponential_buckets(25e-6, 2.0, 20));
        Self { requests: Family::default(), seconds, rows, reloads, failed_reloads }
    }

    pub fn note(&self, path: &'static str, status: u16, taken: Duration) {
        self.requests.get_or_create(&RequestLabels { path, status }).inc();
        self.seconds.observe(taken.as_secs_f64());
    }

    pub fn text(&self) -> String {
        let mut registry = Registry::with_prefix("manyhot");
        registry.register("rows", "Rows scored or encoded", self.rows.clone());
        registry.register("reloads", "New models taken in", self.reloads.clone());
        registry.register("failed_reloads", "Files that could not be loaded", self.failed_reloads.clone());
        registry.register("requests", "Requests to the model, by path and status", self.requests.clone());
        registry.register("request_seconds", "From a request's head to its answer", self.seconds.clone());
        let mut text = String::new();
        text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}
