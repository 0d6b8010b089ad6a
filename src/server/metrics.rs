//! What the server counts, for Prometheus.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Debug, EncodeLabelSet, Eq, Hash, PartialEq)]
struct RequestLabels {
    path: &'static str,
    status: u16,
    /// Empty where no model was asked.
    model: &'static str,
}

#[derive(Clone, Debug, EncodeLabelSet, Eq, Hash, PartialEq)]
struct ModelLabel {
    model: String,
}

/// Those of one model. Events count for the model that answers their user.
#[derive(Clone)]
pub struct ModelCounts {
    pub rows: Counter,
    pub decisions: Counter,
    pub events: Counter,
    /// A label may be negative, so their sum is no counter.
    pub rewards: Gauge<f64, AtomicU64>,
    pub skipped: Counter,
    pub saves: Counter,
    pub unlearned: Gauge,
}

pub struct Metrics {
    requests: Family<RequestLabels, Counter>,
    seconds: Histogram,
    pub reloads: Counter,
    pub failed_reloads: Counter,
    registry: Registry,
}

impl Metrics {
    /// With the counts of each of some models.
    pub fn new(models: &[String]) -> (Self, Vec<ModelCounts>) {
        let [reloads, failed_reloads]: [Counter; 2] = Default::default();
        let requests = Family::<RequestLabels, Counter>::default();
        let seconds = Histogram::new(exponential_buckets(25e-6, 2.0, 20));
        let [rows, decisions, events, skipped, saves]: [Family<ModelLabel, Counter>; 5] = Default::default();
        let rewards = Family::<ModelLabel, Gauge<f64, AtomicU64>>::default();
        let unlearned = Family::<ModelLabel, Gauge>::default();

        let mut registry = Registry::with_prefix("manyhot");
        registry.register("rows", "Rows scored or encoded", rows.clone());
        registry.register("reloads", "New files taken in", reloads.clone());
        registry.register("failed_reloads", "Files that could not be loaded", failed_reloads.clone());
        registry.register("requests", "Requests, by path, status and model", requests.clone());
        registry.register("request_seconds", "From a request's head to its answer", seconds.clone());
        registry.register("decisions", "Choices logged", decisions.clone());
        registry.register("events", "Rows logged for learning, by the model of their user", events.clone());
        registry.register("rewards", "The sum of their labels", rewards.clone());
        registry.register(
            "unlearned_events",
            "Entries of the log that the model is behind",
            unlearned.clone(),
        );
        registry.register("skipped_events", "Logged events that the model could not learn", skipped.clone());
        registry.register("saves", "Saves of the model that learns", saves.clone());

        let counts = |name: &String| {
            let label = ModelLabel { model: name.clone() };
            let [rows, decisions, events, skipped, saves] = [&rows, &decisions, &events, &skipped, &saves]
                .map(|family| family.get_or_create_owned(&label));
            let (rewards, unlearned) =
                (rewards.get_or_create_owned(&label), unlearned.get_or_create_owned(&label));
            ModelCounts { rows, decisions, events, rewards, skipped, saves, unlearned }
        };
        (Self { requests, seconds, reloads, failed_reloads, registry }, models.iter().map(counts).collect())
    }

    pub fn note(&self, path: &'static str, status: u16, model: &'static str, taken: Duration) {
        self.requests.get_or_create(&RequestLabels { path, status, model }).inc();
        self.seconds.observe(taken.as_secs_f64());
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        text::encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}
