//! Running work with the GIL released, while Ctrl-C and the progress bar are still served.

use numpy::{Element, IntoPyArray};
use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;

use super::convert::Numpy;
use crate::error::Result;
use crate::runtime::{self, Job};

/// Up to so many rows, or ids, are brief work for any model.
pub const BRIEF_ROWS: usize = 256;

#[derive(FromPyObject)]
pub struct Run<'py> {
    pub threads: usize,
    /// None, or a function that is told of finished steps.
    report: Bound<'py, PyAny>,
}

pub fn warn(py: Python, message: &str) -> PyResult<()> {
    // Past the method of manyhot that called the core.
    const STACK_LEVEL: usize = 2;
    let category = py.get_type::<PyUserWarning>();
    py.import("warnings")?.call_method1("warn", (message, category, STACK_LEVEL)).map(drop)
}

/// Runs any signal handlers, and moves the progress bar.
fn report(function: &Bound<PyAny>, steps: u64) -> PyResult<()> {
    function.py().check_signals()?;
    if steps == 0 || function.is_none() { Ok(()) } else { function.call1((steps,)).map(drop) }
}

impl<'py> Run<'py> {
    pub fn py(&self) -> Python<'py> {
        self.report.py()
    }

    pub fn advance(&self, steps: u64) -> PyResult<()> {
        report(&self.report, steps)
    }

    pub fn go<T: Send>(&self, work: impl FnOnce(&Job) -> Result<T> + Send) -> PyResult<T> {
        let (threads, function) = (self.threads, self.report.as_unbound());
        let job = Job::watched();
        let mut interruption = Ok(());
        let go_on = || {
            interruption = Python::attach(|py| report(function.bind(py), job.take_progress()));
            interruption.is_ok()
        };
        let outcome = self.py().detach(|| runtime::run(threads, &job, go_on, work));
        interruption?;
        self.finish(&job, outcome?)
    }

    /// Likewise, for work on so many rows. A few stay on this thread.
    pub fn go_on_rows<T: Send>(
        &self,
        rows: usize,
        work: impl FnOnce(&Job) -> Result<T> + Send,
    ) -> PyResult<T> {
        if rows > BRIEF_ROWS {
            return self.go(work);
        }
        let (threads, job) = (self.threads, Job::watched());
        self.finish(&job, self.py().detach(|| runtime::run_briefly(threads, &job, work))?)
    }

    fn finish<T>(&self, job: &Job, result: T) -> PyResult<T> {
        self.advance(job.take_progress())?;
        job.take_warnings().iter().try_for_each(|message| warn(self.py(), message))?;
        Ok(result)
    }

    pub fn array<T: Element>(
        &self,
        work: impl FnOnce(&Job) -> Result<Vec<T>> + Send,
    ) -> PyResult<Numpy<'py, T>> {
        Ok(self.go(work)?.into_pyarray(self.py()))
    }

    pub fn array_on_rows<T: Element>(
        &self,
        rows: usize,
        work: impl FnOnce(&Job) -> Result<Vec<T>> + Send,
    ) -> PyResult<Numpy<'py, T>> {
        Ok(self.go_on_rows(rows, work)?.into_pyarray(self.py()))
    }
}
