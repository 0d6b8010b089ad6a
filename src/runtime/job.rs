//! Cancellation, progress and warnings: what a call shares with the thread that waits for it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::sync::lock;
use crate::error::{Error, Result};
use crate::memory;

#[derive(Default)]
struct JobState {
    cancelled: AtomicBool,
    done: AtomicU64,
    warnings: Mutex<Vec<String>>,
}

/// A default job has no state: it cannot be cancelled, and drops its progress and warnings.
#[derive(Clone, Default)]
pub struct Job {
    state: Option<Arc<JobState>>,
    silent: bool,
    drops_warnings: bool,
}

impl Job {
    pub fn watched() -> Self {
        Self { state: Some(Arc::default()), ..Self::default() }
    }

    /// The same job, for a step whose work is not counted as progress.
    pub fn silent(&self) -> Self {
        Self { silent: true, ..self.clone() }
    }

    /// The same job, for a step whose caller reports what the step would warn of.
    pub fn without_warnings(&self) -> Self {
        Self { drops_warnings: true, ..self.clone() }
    }

    pub fn cancel(&self) {
        if let Some(state) = &self.state {
            state.cancelled.store(true, Relaxed);
        }
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.cancelled.load(Relaxed))
    }

    /// Stops the work if it is cancelled or short of memory. A default job is never stopped, since it may be
    /// changing a model in place.
    pub fn check(&self) -> Result<()> {
        match self.state {
            None => Ok(()),
            Some(_) if self.is_cancelled() => Err(Error::Cancelled),
            Some(_) => memory::check(),
        }
    }

    /// Counts finished rows, users or iterations.
    pub fn advance(&self, steps: usize) {
        if let Some(state) = self.state.as_ref().filter(|_| !self.silent) {
            state.done.fetch_add(steps as u64, Relaxed);
        }
    }

    /// The steps finished since this was last asked.
    pub fn take_progress(&self) -> u64 {
        self.state.as_ref().map_or(0, |state| state.done.swap(0, Relaxed))
    }

    pub fn warn(&self, message: String) {
        if let Some(state) = self.state.as_ref().filter(|_| !self.drops_warnings) {
            lock(&state.warnings).push(message);
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        self.state.as_ref().map_or_else(Vec::new, |state| std::mem::take(&mut lock(&state.warnings)))
    }
}
