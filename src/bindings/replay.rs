//! The periods of a backtest.

use numpy::IntoPyArray;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrow::Arrow;
use super::run::Run;
use super::settings::arguments;
use crate::data::{ReplayPlan, TestPeriod};
use crate::settings::{Clock, Reader};

/// The rows by time; the fields of each period; and whether the times are dates. `spans` has `every` and `delay`.
#[pyfunction]
pub fn replay_plan(run: Run, times: Arrow, start: Arrow, spans: &Bound<PyDict>) -> PyResult<Py<PyAny>> {
    let spans = arguments(spans, 0)?;
    let reader = Reader::new("backtest", &spans);
    let (every, delay) = (reader.or("every", 0).positive_span()?, reader.or("delay", 0).span()?);
    let ReplayPlan { order, periods } =
        run.go(|_| ReplayPlan::new(times.column()?, start.column()?, &every, &delay))?;
    let fields = |TestPeriod { start, known, first, end }| (start, known, first, end);
    let periods = Vec::from_iter(periods.into_iter().map(fields));
    (order.into_pyarray(run.py()), periods, times.column()?.clock() == Clock::Seconds).into_py_any(run.py())
}
