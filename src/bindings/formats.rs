//! The parsers of text.

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::prelude::*;
use pythonize::depythonize;

use super::arrow::Exported;
use super::run::Run;
use super::{Numpy, to_python};
use crate::formats::{csv, sparse_text, vowpal};

type TextBytes<'py> = PyReadonlyArray1<'py, u8>;

#[derive(IntoPyObject)]
pub struct SparseArrays<'py> {
    labels: Numpy<'py, f64>,
    ends: Numpy<'py, i64>,
    fields: Numpy<'py, i32>,
    indices: Numpy<'py, i64>,
    values: Numpy<'py, f32>,
    lines: usize,
}

#[pyfunction]
pub fn parse_sparse<'py>(
    py: Python<'py>,
    run: Run,
    text: TextBytes,
    has_fields: bool,
    lines_before: usize,
) -> PyResult<Vec<SparseArrays<'py>>> {
    let text = text.as_slice()?;
    let parts = run.go(py, |_| sparse_text::parse(text, has_fields, lines_before))?;
    let arrays = |rows: sparse_text::SparseRows| SparseArrays {
        labels: rows.labels.into_pyarray(py),
        ends: rows.ends.into_pyarray(py),
        fields: rows.fields.into_pyarray(py),
        indices: rows.indices.into_pyarray(py),
        values: rows.values.into_pyarray(py),
        lines: rows.lines,
    };
    Ok(parts.into_iter().map(arrays).collect())
}

#[pyfunction]
pub fn survey_vowpal<'py>(py: Python<'py>, run: Run, text: TextBytes) -> PyResult<Bound<'py, PyAny>> {
    let text = text.as_slice()?;
    to_python(py, &run.go(py, |_| vowpal::survey(text))?)
}

/// The batches, and the number of lines.
#[pyfunction]
pub fn parse_vowpal(
    py: Python,
    run: Run,
    text: TextBytes,
    namespaces: Vec<String>,
    lines_before: usize,
) -> PyResult<(Option<Exported>, usize)> {
    let text = text.as_slice()?;
    let parsed = run.go(py, |_| vowpal::parse(text, &namespaces, lines_before))?;
    Ok((Exported::of(parsed.batches), parsed.lines))
}

#[pyfunction]
pub fn sniff_csv<'py>(head: &str, options: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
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

    fn read(&mut self, py: Python, run: Run, text: TextBytes) -> PyResult<Option<Exported>> {
        let text = text.as_slice()?;
        Ok(Exported::of(run.go(py, |_| self.0.read(text))?))
    }
}
