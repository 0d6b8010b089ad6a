//! Single values, and columns as ids or numbers.

use numpy::IntoPyArray;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyString};

use super::convert::{Arrow, Numpy};
use super::run::Run;
use crate::data::{Keys, Scalar, Vocabulary, first_rows};

/// A value of one of Python's own types, or None for any other.
#[inline]
pub fn scalar<'a>(value: &'a Bound<PyAny>) -> PyResult<Option<Scalar<'a>>> {
    Ok(if let Ok(text) = value.cast::<PyString>() {
        Some(Scalar::Text(text.to_str()?.as_bytes()))
    } else if value.is_instance_of::<PyInt>() {
        value.extract().ok().map(Scalar::Whole)
    } else if let Ok(number) = value.cast::<PyFloat>() {
        Some(Scalar::Float(number.value()))
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        Some(Scalar::Text(bytes.as_bytes()))
    } else {
        value.is_none().then_some(Scalar::Missing)
    })
}

#[inline]
pub fn cell<'py>(row: &Bound<'py, PyDict>, name: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
    let absent =
        || PyValueError::new_err(format!("the row has no column '{name}'; pass None for a missing value"));
    row.get_item(name)?.ok_or_else(absent)
}

/// The distinct values of a column, numbered in order of first appearance.
#[pyclass(frozen)]
pub struct Ids {
    vocabulary: Vocabulary,
    first_rows: Vec<u32>,
}

#[pymethods]
impl Ids {
    #[new]
    fn new(py: Python, run: Run, table: Arrow) -> PyResult<Self> {
        run.go(py, |job| {
            let mut vocabulary = Vocabulary::default();
            let first_rows = first_rows(&vocabulary.intern(table.column()?, 0..table.0.rows, job)?, 0);
            Ok(Self { vocabulary, first_rows })
        })
    }

    fn first_rows<'py>(&self, py: Python<'py>) -> Numpy<'py, u32> {
        self.first_rows.clone().into_pyarray(py)
    }

    fn find<'py>(&self, py: Python<'py>, run: Run, table: Arrow) -> PyResult<Numpy<'py, u32>> {
        Ok(run.go(py, |job| self.vocabulary.find_all(table.column()?, job))?.into_pyarray(py))
    }
}

#[pyfunction]
pub fn keys(py: Python, table: Arrow) -> PyResult<Numpy<u64>> {
    let mut keys = Keys::default();
    py.detach(|| table.column()?.push_keys(0..table.0.rows, &mut keys))?;
    Ok(keys.keys.into_pyarray(py))
}

#[pyfunction]
pub fn numbers(py: Python, table: Arrow) -> PyResult<Numpy<f64>> {
    Ok(py.detach(|| table.column()?.numbers(0..table.0.rows))?.into_pyarray(py))
}
