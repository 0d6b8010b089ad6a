//! What the server counts, for Prometheus.

use std::time::Duration;

use prometheus_client::encoding::EncodeLabelSet;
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
    registry: Registry,
    requests: Family<RequestLabels, Counter>,
    seconds: Histogram,
    pub rows: Counter,
    pub reloads: Counter,
    pub failed_reloads: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("manyhot");
        let mut counter = |name, help| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        };
        let rows = counter("rows", "Rows scored or encoded");
        let reloads = counter("reloads", "New models taken in");
        let failed_reloads = counter("failed_reloads", "Model files that could not be loaded");
        let requests = Family::default();
        let seconds = Histogram::new(exponential_buckets(25e-6, 2.0, 20));
        registry.register("requests", "Requests to the model, by path and status", requests.clone());
        registry.register("request_seconds", "From a request's head to its answer", seconds.clone());
        Self { registry, requests, seconds, rows, reloads, failed_reloads }
    }
}

impl Metrics {
    pub fn note(&self, path: &'static str, status: u16, taken: Duration) {
        self.requests.get_or_create(&RequestLabels { path, status }).inc();
        self.seconds.observe(taken.as_secs_f64());
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string takes any text");
        text
    }
}
