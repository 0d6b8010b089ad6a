//! What all requests share.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;

use arc_swap::ArcSwap;
use axum::http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use subtle::ConstantTimeEq;

use super::allowed::AllowedItems;
use super::learning::Store;
use super::limits::Limits;
use super::metrics::{Metrics, ModelCounts};
use super::model::ServedModel;
use super::reply::{Refusal, refusal};
use crate::data::Key;
use crate::error::{Error, Result, ensure};
use crate::hash::{combine, unit};
use crate::runtime::lock;

/// Seeds the hash that gives a unit its model. Another would move users from one model to the other.
const SHARES_SEED: u64 = 0x7368_6172_6573;

/// Where a restart would begin.
#[derive(Clone, Default)]
pub struct Checkpoint {
    /// The checksum of the user's file.
    pub base: String,
    /// The log is needed after this event.
    pub event: i64,
    /// Whether the state has a file of its own, and not only the user's.
    pub is_written: bool,
}

/// One of the models that share the requests.
pub struct Variant {
    pub name: String,
    /// That name, for answers.
    pub header: HeaderValue,
    pub path: PathBuf,
    pub share: f64,
    /// A request takes the model once, and so is answered by one model alone.
    pub model: ArcSwap<ServedModel>,
    pub checkpoint: Mutex<Checkpoint>,
    pub counts: ModelCounts,
}

pub struct Server {
    pub variants: Vec<Variant>,
    pub limits: Limits,
    pub metrics: Metrics,
    pub token: Option<String>,
    pub allowed: Option<ArcSwap<AllowedItems>>,
    /// Only if it learns.
    pub store: Option<Store>,
}

/// A log that cannot be written to must not stop the server.
pub fn log(message: std::fmt::Arguments) {
    _ = writeln!(std::io::stderr(), "{message}");
}

/// Logs when some work begins to fail and when it works again, and not each try.
pub struct RecurringFailure {
    work: &'static str,
    is_failing: bool,
}

impl RecurringFailure {
    pub fn new(work: &'static str) -> Self {
        Self { work, is_failing: false }
    }

    pub fn note<T>(&mut self, outcome: &Result<T>) {
        match (outcome, std::mem::replace(&mut self.is_failing, outcome.is_err())) {
            (Err(error), false) => log(format_args!("cannot {}: {error}; still trying", self.work)),
            (Ok(_), true) => log(format_args!("can {} again", self.work)),
            _ => {}
        }
    }
}

impl Server {
    pub fn authorize(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(token) = &self.token else { return Ok(()) };
        let is_token = |sent: &str| bool::from(sent.trim().as_bytes().ct_eq(token.as_bytes()));
        match headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' ')) {
            Some((scheme, sent)) if scheme.eq_ignore_ascii_case("bearer") && is_token(sent) => Ok(()),
            _ => Err(refusal!(UNAUTHORIZED, "the header Authorization must be 'Bearer' and the token")),
        }
    }

    /// The one that a unit always gets.
    pub fn variant_for(&self, key: Key) -> &Variant {
        let mut rest = f64::from(unit(combine(SHARES_SEED, key)));
        let is_reached = |variant: &&Variant| {
            rest -= variant.share;
            rest < 0.0
        };
        self.variants.iter().find(is_reached).unwrap_or(&self.variants[0])
    }

    pub fn variant_named(&self, name: Option<&str>) -> Option<&Variant> {
        self.variants.iter().find(|variant| Some(&*variant.name) == name)
    }

    /// The last event that every model has learned.
    pub fn learned(&self) -> i64 {
        self.variants.iter().map(|variant| variant.model.load().learned).min().unwrap_or(0)
    }

    /// The last event that no model would need after a restart.
    pub fn saved(&self) -> i64 {
        self.variants.iter().map(|variant| lock(&variant.checkpoint).event).min().unwrap_or(0)
    }

    /// Refuses a model for a variant, unless it takes the same requests as the others.
    pub fn check_fits(&self, variant: &Variant, model: &ServedModel) -> Result<()> {
        for other in self.variants.iter().filter(|other| other.name != variant.name) {
            let theirs = other.model.load();
            ensure!(
                theirs.endpoints[0] == model.endpoints[0],
                "it answers at {}, and {} at {}; models that share requests must take the same",
                model.endpoints[0],
                other.name,
                theirs.endpoints[0]
            );
            ensure!(
                theirs.event_roles() == model.event_roles(),
                "its label, users or items are in other columns than those of {}; fit both on the same",
                other.name
            );
        }
        Ok(())
    }

    pub fn note_reload(&self, variant: &Variant) {
        log(format_args!("now serving {}", variant.model.load().title()));
        self.metrics.reloads.inc();
    }

    pub fn note_failed_reload(&self, variant: &Variant, error: &Error) {
        let title = variant.model.load().title();
        log(format_args!("cannot load '{}': {error}; still serving {title}", variant.path.display()));
        self.metrics.failed_reloads.inc();
    }
}
