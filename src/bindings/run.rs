//! Running work with the GIL released, while Ctrl-C and the progress bar are still served.

use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;

use crate::error::Result;
use crate::runtime::{self, Job};

#[derive(FromPyObject)]
pub struct Run {
    threads: usize,
    /// Told of finished steps.
    report: Option<Py<PyAny>>,
}

pub fn warn(py: Python, message: &str) -> PyResult<()> {
    // Past the method of manyhot that called the core.
    const STACK_LEVEL: usize = 2;
    let category = py.get_type::<PyUserWarning>();
    py.import("warnings")?.call_method1("warn", (message, category, STACK_LEVEL)).map(drop)
}

impl Run {
    /// Runs any signal handlers, and moves the progress bar.
    pub fn report(&self, py: Python, steps: u64) -> PyResult<()> {
        py.check_signals()?;
        self.report.iter().filter(|_| steps > 0).try_for_each(|report| report.call1(py, (steps,)).map(drop))
    }

    pub fn go<T: Send>(&self, py: Python, work: impl FnOnce(&Job) -> Result<T> + Send) -> PyResult<T> {
        let job = Job::watched();
        let mut interruption = Ok(());
        let go_on = || {
            interruption = Python::attach(|py| self.report(py, job.take_progress()));
            interruption.is_ok()
        };
        let outcome = py.detach(|| runtime::run(self.threads, &job, go_on, work));
        interruption?;
        let result = outcome?;
        self.report(py, job.take_progress())?;
        job.take_warnings().iter().try_for_each(|message| warn(py, message))?;
        Ok(result)
    }

    /// Like `go`, but no Python runs on this thread until the work is done.
    pub fn go_undisturbed<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&Job) -> Result<T> + Send,
    ) -> PyResult<T> {
        Ok(py.detach(|| runtime::run(self.threads, &Job::default(), || true, work))?)
    }
}
