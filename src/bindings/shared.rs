//! A model that many Python threads may read while one changes it.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use pyo3::prelude::*;
use pyo3::sync::{MutexExt, RwLockExt};

use super::run::{BRIEF_ROWS, Run};
use crate::data::{Batch, Incremental};
use crate::error::Result;
use crate::runtime::{self, Job, lock};

/// Other threads wait at the gate, so they see the model before or after a whole batch. A signal handler
/// runs on a thread that is already inside: it passes, and sees the model between two steps.
pub struct SharedModel<T> {
    gate: RwLock<()>,
    model: Mutex<Arc<T>>,
}

thread_local! {
    /// The addresses of the gates that this thread is inside.
    static ENTERED: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

struct ReentrantGuard<Guard>(Option<Guard>);

impl<Guard> ReentrantGuard<Guard> {
    fn new(gate: &RwLock<()>, enter: impl FnOnce() -> Guard) -> Self {
        let address = std::ptr::from_ref(gate).addr();
        let guard = (!ENTERED.with_borrow(|gates| gates.contains(&address))).then(enter);
        ENTERED.with_borrow_mut(|gates| gates.push(address));
        Self(guard)
    }
}

impl<Guard> Drop for ReentrantGuard<Guard> {
    fn drop(&mut self) {
        ENTERED.with_borrow_mut(Vec::pop);
        self.0.take();
    }
}

impl<T: Clone + Send + Sync> SharedModel<T> {
    pub fn new(model: Arc<T>) -> Self {
        Self { gate: RwLock::new(()), model: Mutex::new(model) }
    }

    fn current(&self, py: Python) -> Arc<T> {
        self.model.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Waiting releases the GIL.
    pub fn read<R>(&self, py: Python, read: impl FnOnce(&Arc<T>) -> R) -> R {
        let _guard = ReentrantGuard::new(&self.gate, || self.gate.read_py_attached(py));
        read(&self.current(py))
    }

    /// The model as it is now. A change that comes while this is held works on a copy.
    pub fn snapshot(&self, py: Python) -> Arc<T> {
        self.read(py, Arc::clone)
    }

    /// Makes a change that cannot be interrupted: no Python runs on this thread until it is done.
    pub fn change(&self, run: &Run, change: impl FnOnce(&mut T) -> Result<()> + Send) -> PyResult<()> {
        self.change_by_rows(run, usize::MAX, change)
    }

    fn change_by_rows(
        &self,
        run: &Run,
        rows: usize,
        change: impl FnOnce(&mut T) -> Result<()> + Send,
    ) -> PyResult<()> {
        let _guard = ReentrantGuard::new(&self.gate, || self.gate.write_py_attached(run.py()));
        let (threads, job) = (run.threads, &Job::default());
        let work = |_: &Job| change(Arc::make_mut(&mut lock(&self.model)));
        Ok(run.py().detach(|| match rows {
            ..=BRIEF_ROWS => runtime::run_briefly(threads, job, work),
            _ => runtime::run(threads, job, || true, work),
        })?)
    }

    /// For a model that no other thread or handler has yet, and that is dropped if this fails.
    pub fn build<R: Send>(
        &self,
        run: &Run,
        build: impl FnOnce(&mut T, &Job) -> Result<R> + Send,
    ) -> PyResult<R> {
        run.go(|job| build(Arc::make_mut(&mut lock(&self.model)), job))
    }
}

impl<T: Incremental + Clone + Send + Sync> SharedModel<T> {
    /// [`Incremental::update`], with signal handlers run only between its steps. The batch has so many `rows`.
    pub fn update(
        &self,
        run: &Run,
        rows: usize,
        batch: impl FnOnce() -> Result<Batch> + Send,
    ) -> PyResult<()> {
        let _guard = ReentrantGuard::new(&self.gate, || self.gate.write_py_attached(run.py()));
        let before = self.current(run.py());
        let (input, batch) =
            run.go_on_rows(rows, |job| batch().and_then(|batch| Ok((before.checked(&batch, job)?, batch))))?;
        let steps = input.table.steps(before.step_rows());
        drop(before);
        for rows in steps {
            self.change_by_rows(run, rows.len(), |model| model.take_step(&batch, &input, rows.clone()))?;
            run.advance(rows.len() as u64)?;
        }
        Ok(())
    }
}
