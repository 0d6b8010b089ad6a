//! One call's link to whoever waits for it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::lock;
use crate::error::{Error, Result};
use crate::memory;

#[derive(Default)]
struct Signals {
    cancelled: AtomicBool,
    done: AtomicU64,
    warnings: Mutex<Vec<String>>,
}

/// Carries a cancellation in, and progress and warnings out. Nobody watches a default job.
#[derive(Clone, Default)]
pub struct Job {
    signals: Option<Arc<Signals>>,
    silent: bool,
}

impl Job {
    pub fn watched() -> Self {
        Self { signals: Some(Arc::default()), silent: false }
    }

    /// The same job, for a step whose work is not counted as progress.
    pub fn silent(&self) -> Self {
        Self { signals: self.signals.clone(), silent: true }
    }

    pub fn cancel(&self) {
        if let Some(signals) = &self.signals {
            signals.cancelled.store(true, Relaxed);
        }
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.signals.as_ref().is_some_and(|signals| signals.cancelled.load(Relaxed))
    }

    /// Stops the work if it is cancelled or short of memory. A default job is never stopped, since it may be
    /// changing a model in place.
    pub fn check(&self) -> Result<()> {
        match self.signals {
            None => Ok(()),
            Some(_) if self.is_cancelled() => Err(Error::Cancelled),
            Some(_) => memory::check(),
        }
    }

    /// Counts finished rows, users or iterations.
    pub fn advance(&self, steps: usize) {
        if let Some(signals) = self.signals.as_ref().filter(|_| !self.silent) {
            signals.done.fetch_add(steps as u64, Relaxed);
        }
    }

    /// The steps finished since this was last asked.
    pub fn take_progress(&self) -> u64 {
        self.signals.as_ref().map_or(0, |signals| signals.done.swap(0, Relaxed))
    }

    pub fn warn(&self, message: String) {
        if let Some(signals) = &self.signals {
            lock(&signals.warnings).push(message);
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        self.signals.as_ref().map_or_else(Vec::new, |signals| std::mem::take(&mut lock(&signals.warnings)))
    }
}
