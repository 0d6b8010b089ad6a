//! Running work with the GIL released, while Ctrl-C and the progress bar are still served.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use pyo3::prelude::*;
use pyo3::sync::RwLockExt;

use crate::error::Result;
use crate::runtime::{self, Job};

/// A thread count, and a function to tell of finished rows.
#[derive(FromPyObject)]
pub struct Run(usize, Option<Py<PyAny>>);

impl Run {
    pub fn go<T: Send>(&self, py: Python, work: impl FnOnce(&Job) -> Result<T> + Send) -> PyResult<T> {
        let mut interruption = None;
        let poll = |rows: u64| {
            interruption = Python::attach(|py| {
                py.check_signals()?;
                self.1.iter().filter(|_| rows > 0).try_for_each(|report| report.call1(py, (rows,)).map(drop))
            })
            .err();
            interruption.is_none()
        };
        let outcome = py.detach(|| runtime::run(self.0, poll, work));
        interruption.map_or_else(|| Ok(outcome?), Err)
    }
}

/// State that many Python threads may read while one changes it. Waiting releases the GIL.
pub struct Shared<T>(RwLock<T>);

impl<T> Shared<T> {
    pub fn new(state: T) -> Self {
        Self(RwLock::new(state))
    }

    pub fn read(&self, py: Python) -> RwLockReadGuard<'_, T> {
        self.0.read_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self, py: Python) -> RwLockWriteGuard<'_, T> {
        self.0.write_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }
}
