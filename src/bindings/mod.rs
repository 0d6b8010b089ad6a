//! The extension module `manyhot._core`: the only code that knows Python.

mod clicks;
mod convert;
mod encode;
mod factors;
mod interactions;
mod run;
mod values;

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::exceptions::{PyKeyboardInterrupt, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use self::convert::{Arrow, Numpy, from_state, to_state};
use self::run::Run;
use crate::archive::Archive;
use crate::data::sparse_text;
use crate::error::Error;

#[global_allocator]
static ALLOCATOR: crate::memory::HugePages = crate::memory::HugePages;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(message) => PyValueError::new_err(message),
            Error::Unsupported(message) => PyTypeError::new_err(message),
            Error::Io(error) => error.into(),
            Error::Cancelled => PyKeyboardInterrupt::new_err(()),
        }
    }
}

#[pyfunction]
fn default_threads() -> usize {
    crate::runtime::default_threads()
}

/// The SIMD level in use, and all that this CPU has.
#[pyfunction]
fn simd_levels() -> (&'static str, Vec<&'static str>) {
    (crate::simd::level().0, crate::simd::levels().into_iter().map(|level| level.0).collect())
}

#[pyfunction]
fn pack<'py>(py: Python<'py>, state: &Bound<PyDict>) -> PyResult<Bound<'py, PyBytes>> {
    let archive = from_state(state)?;
    Ok(PyBytes::new(py, &py.detach(move || archive.to_bytes())?))
}

#[pyfunction]
fn unpack<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyDict>> {
    to_state(py, py.detach(|| Archive::from_bytes(bytes))?)
}

/// How the cells of each text column are spelled.
#[pyfunction]
fn spellings(py: Python, table: Arrow) -> Vec<u8> {
    py.detach(|| table.0.columns.iter().map(|column| column.spelling() as u8).collect())
}

type ParsedRows<'py> =
    (Numpy<'py, f64>, Numpy<'py, i64>, Numpy<'py, i32>, Numpy<'py, i64>, Numpy<'py, f32>, usize);

#[pyfunction]
fn parse_sparse<'py>(
    py: Python<'py>,
    run: Run,
    text: &[u8],
    has_fields: bool,
    lines_before: usize,
) -> PyResult<Vec<ParsedRows<'py>>> {
    let parts = run.go(py, |_| sparse_text::parse(text, has_fields, lines_before))?;
    let arrays = |rows: sparse_text::SparseRows| {
        let (labels, ends, fields) =
            (rows.labels.into_pyarray(py), rows.ends.into_pyarray(py), rows.fields.into_pyarray(py));
        (labels, ends, fields, rows.indices.into_pyarray(py), rows.values.into_pyarray(py), rows.lines)
    };
    Ok(parts.into_iter().map(arrays).collect())
}

#[pyfunction]
fn auc(
    py: Python,
    run: Run,
    scores: PyReadonlyArray1<f64>,
    labels: PyReadonlyArray1<f32>,
    weights: PyReadonlyArray1<f32>,
) -> PyResult<Option<f64>> {
    let (scores, labels, weights) = (scores.as_slice()?, labels.as_slice()?, weights.as_slice()?);
    run.go(py, |_| Ok(crate::metrics::auc(scores, labels, weights)))
}

#[pymodule(gil_used = true)]
mod _core {
    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    use super::clicks::{Clicks, Training, probabilities};
    #[pymodule_export]
    use super::encode::{Encoder, HeldCells, fold_by_key, fold_by_row, partition, rows_by_group};
    #[pymodule_export]
    use super::factors::{Catalogue, Gammas, Matrix, elbo, replicate};
    #[pymodule_export]
    use super::interactions::{Events, Pairs};
    #[pymodule_export]
    use super::values::{Ids, keys, numbers};
    #[pymodule_export]
    use super::{auc, default_threads, pack, parse_sparse, simd_levels, spellings, unpack};
}
