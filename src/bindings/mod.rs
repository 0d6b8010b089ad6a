//! The extension module `manyhot._core`: the only code that knows Python.

mod arrow;
mod cluster;
mod columns;
mod encode;
mod formats;
mod metrics;
mod predict;
mod recommend;
mod row;
mod run;
mod saved;
mod settings;
mod shared;

use numpy::PyArray1;
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyType};

use crate::error::Error;

#[global_allocator]
static ALLOCATOR: crate::memory::Allocator = crate::memory::Allocator;

type Numpy<'py, T> = Bound<'py, PyArray1<T>>;

/// A refusal for lack of memory is a `MemoryError`, and like every other refusal a `ValueError`.
fn out_of_memory(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let class = CLASS.get_or_try_init(py, || -> PyResult<_> {
        let bases = (py.get_type::<PyMemoryError>(), py.get_type::<PyValueError>());
        let members = PyDict::new(py);
        members.set_item("__module__", "manyhot._core")?;
        Ok(py.get_type::<PyType>().call1(("OutOfMemoryError", bases, members))?.cast_into()?.unbind())
    })?;
    Ok(class.bind(py))
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(message) => PyValueError::new_err(message),
            Error::Unsupported(message) => PyTypeError::new_err(message),
            Error::OutOfMemory(message) => Python::attach(|py| match out_of_memory(py) {
                Ok(class) => Self::from_type(class.clone(), message),
                Err(error) => error,
            }),
            Error::Io(error) => error.into(),
            Error::Cancelled => PyKeyboardInterrupt::new_err(()),
        }
    }
}

/// Plain data as dicts and lists.
fn to_python<'py>(py: Python<'py>, value: &impl serde::Serialize) -> PyResult<Bound<'py, PyAny>> {
    Ok(pythonize::pythonize(py, value)?)
}

#[pyfunction]
fn default_threads() -> usize {
    crate::runtime::default_threads()
}

/// Runs the server with a command line's arguments, until it is told to stop. Returns the exit status.
#[pyfunction]
fn serve(py: Python, arguments: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| crate::server::main(arguments))
}

/// The SIMD level in use, and all that this CPU has.
#[pyfunction]
fn simd_levels() -> (&'static str, Vec<&'static str>) {
    (crate::simd::level().0, crate::simd::levels().into_iter().map(|level| level.0).collect())
}

#[pymodule(gil_used = true)]
mod _core {
    use pyo3::prelude::*;

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    use super::cluster::{
        FoldCounts, PyHpfRounds, PyHpfShard, PyPredictorDriver, PyPredictorWorker, distinct_times,
    };
    #[pymodule_export]
    use super::columns::{
        Spellers, bins, date_order, dates_in_iso, instants, keys, missing_words, moments, numbers, partition,
        periods, rows_by_group,
    };
    #[pymodule_export]
    use super::encode::PyEncoder;
    #[pymodule_export]
    use super::formats::{parse_sparse, parse_vowpal, split_plain, survey_vowpal};
    #[pymodule_export]
    use super::metrics::{binary_labels, loss, means, metric_of, probabilities, scores_of, summarise};
    #[pymodule_export]
    use super::predict::{PyColumnSpec, PyFit, PyPredictor, are_sorted};
    #[pymodule_export]
    use super::recommend::{PyIds, PyInteractions, PyInteractionsBuilder, PyRecommender};
    #[pymodule_export]
    use super::saved::{PySaved, combine, pack, unpack};
    #[pymodule_export]
    use super::settings::{PyInputs, PySettings};
    #[pymodule_export]
    use super::{default_threads, serve, simd_levels};

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        crate::memory::hold();
        module.add("OutOfMemoryError", super::out_of_memory(module.py())?)?;
        crate::simd::ignored_level().map_or(Ok(()), |message| super::run::warn(module.py(), &message))
    }
}
