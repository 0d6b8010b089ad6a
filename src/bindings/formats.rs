//! The parsers of text.

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pythonize::depythonize;

use super::arrow::ArrowStream;
use super::convert::to_python;
use super::run::Run;
use crate::formats::{csv, sparse_text, vowpal};

type TextBytes<'py> = PyReadonlyArray1<'py, u8>;

/// The fields of [`sparse_text::SparseRows`], for each piece of a text that follows so many `lines`.
#[pyfunction]
pub fn parse_sparse(run: Run, text: TextBytes, has_fields: bool, lines: usize) -> PyResult<Vec<Py<PyAny>>> {
    let (py, text) = (run.py(), text.as_slice()?);
    let arrays = |sparse_text::SparseRows { labels, ends, fields, indices, values, lines }| {
        let entries = (fields.into_pyarray(py), indices.into_pyarray(py), values.into_pyarray(py));
        (labels.into_pyarray(py), ends.into_pyarray(py), entries, lines).into_py_any(py)
    };
    run.go(|_| sparse_text::parse(text, has_fields, lines))?.into_iter().map(arrays).collect()
}

#[pyfunction]
pub fn survey_vowpal(run: Run, text: TextBytes) -> PyResult<Py<PyAny>> {
    let text = text.as_slice()?;
    to_python(run.py(), &run.go(|_| vowpal::survey(text))?)
}

/// The batches of a text that follows so many `lines`, and the lines up to its end.
#[pyfunction]
pub fn parse_vowpal(
    run: Run,
    text: TextBytes,
    namespaces: Vec<String>,
    mut lines: usize,
) -> PyResult<(Option<ArrowStream>, usize)> {
    let text = text.as_slice()?;
    Ok((ArrowStream::of(run.go(|_| vowpal::parse(text, &namespaces, &mut lines))?), lines))
}

#[pyfunction]
pub fn sniff_csv(head: &str, options: &Bound<PyAny>) -> PyResult<Py<PyAny>> {
    to_python(options.py(), &csv::sniff(head, &depythonize(options)?)?)
}

#[pyclass(name = "CsvReader")]
pub struct PyCsvReader(csv::CsvReader);

#[pymethods]
impl PyCsvReader {
    #[new]
    fn new(layout: &Bound<PyAny>, keeps_empty_records: bool) -> PyResult<Self> {
        Ok(Self(csv::CsvReader::new(depythonize(layout)?, keeps_empty_records)))
    }

    fn read(&mut self, run: Run, text: TextBytes) -> PyResult<Option<ArrowStream>> {
        let text = text.as_slice()?;
        Ok(ArrowStream::of(run.go(|_| self.0.read(text))?))
    }
}
