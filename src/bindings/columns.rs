//! Functions of columns, which belong to no model.

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::Numpy;
use super::arrow::Arrow;
use super::run::Run;
use crate::data::{Keys, Periods};
use crate::error::Result;
use crate::features::bin_of;
use crate::formats::sparse_text;
use crate::settings::Clock;

#[pyfunction]
pub fn keys(py: Python, column: Arrow) -> PyResult<Numpy<u64>> {
    let mut keys = Keys::default();
    py.detach(|| column.column().and_then(|column| column.push_keys(0..column.rows(), &mut keys)))?;
    Ok(keys.keys.into_pyarray(py))
}

#[pyfunction]
pub fn numbers(py: Python, column: Arrow) -> PyResult<Numpy<f64>> {
    Ok(py.detach(|| column.column().and_then(|column| column.numbers(0..column.rows())))?.into_pyarray(py))
}

/// The bin of each number.
#[pyfunction]
pub fn bins<'py>(
    py: Python<'py>,
    edges: Vec<f64>,
    numbers: PyReadonlyArray1<f64>,
) -> PyResult<Numpy<'py, u32>> {
    let numbers = numbers.as_slice()?;
    Ok(py
        .detach(|| Vec::from_iter(numbers.iter().map(|&number| bin_of(&edges, number) as u32)))
        .into_pyarray(py))
}

/// Each row's time, and whether they are dates.
#[pyfunction]
pub fn moments<'py>(py: Python<'py>, run: Run, column: Arrow) -> PyResult<(Numpy<'py, f64>, bool)> {
    let moments = run.go(py, |_| column.column()?.moments())?;
    Ok((moments.into_pyarray(py), column.column()?.clock() == Clock::Seconds))
}

/// Each row's place among the column's distinct times.
#[pyfunction]
pub fn periods(py: Python, run: Run, column: Arrow) -> PyResult<Numpy<u32>> {
    let places = run.go(py, |_| column.column().and_then(|column| Periods::of(column)?.places(column)))?;
    Ok(places.into_pyarray(py))
}

/// How the cells of each text column are spelled.
#[pyfunction]
pub fn spellings(py: Python, table: Arrow) -> PyResult<Vec<u8>> {
    let spelled =
        || -> Result<_> { Ok(table.table()?.columns.iter().map(|column| column.spelling() as u8).collect()) };
    Ok(py.detach(spelled)?)
}

/// Each row's group, and each group's size.
#[pyfunction]
pub fn partition(py: Python, run: Run, table: Arrow) -> PyResult<(Numpy<u32>, Numpy<i64>)> {
    let (ids, sizes) = run.go(py, |job| crate::partition::partition(table.table()?, job))?;
    Ok((ids.into_pyarray(py), sizes.into_pyarray(py)))
}

#[pyfunction]
pub fn rows_by_group<'py>(
    py: Python<'py>,
    ids: PyReadonlyArray1<u32>,
    groups: usize,
) -> PyResult<Numpy<'py, u32>> {
    let ids = ids.as_slice()?;
    if ids.iter().any(|&id| id as usize >= groups) {
        return Err(PyValueError::new_err("a group number is out of range"));
    }
    Ok(py.detach(|| crate::partition::rows_by_group(ids, groups).0).into_pyarray(py))
}

#[derive(IntoPyObject)]
pub struct SparseRows<'py> {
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
    text: &[u8],
    has_fields: bool,
    lines_before: usize,
) -> PyResult<Vec<SparseRows<'py>>> {
    let parts = run.go(py, |_| sparse_text::parse(text, has_fields, lines_before))?;
    let arrays = |rows: sparse_text::SparseRows| SparseRows {
        labels: rows.labels.into_pyarray(py),
        ends: rows.ends.into_pyarray(py),
        fields: rows.fields.into_pyarray(py),
        indices: rows.indices.into_pyarray(py),
        values: rows.values.into_pyarray(py),
        lines: rows.lines,
    };
    Ok(parts.into_iter().map(arrays).collect())
}
