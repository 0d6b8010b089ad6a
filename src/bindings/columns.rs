//! Functions of columns, which belong to no model.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};
use arrow_schema::DataType;
use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::prelude::*;
use rayon::prelude::*;

use super::arrow::{Arrow, to_pyarrow};
use super::convert::Numpy;
use super::run::Run;
use crate::data::{DateFormat, DateOrder, Periods, TypeInference, arrays};
use crate::error::invalid;
use crate::features::bin_of;
use crate::runtime::Tasks;
use crate::settings::Clock;

#[pyfunction]
pub fn keys(py: Python, column: Arrow) -> PyResult<Numpy<u64>> {
    Ok(py.detach(|| column.column().and_then(|column| column.keys(0..column.rows())))?.into_pyarray(py))
}

#[pyfunction]
pub fn numbers(py: Python, column: Arrow) -> PyResult<Numpy<f64>> {
    Ok(py.detach(|| column.column().and_then(|column| column.numbers(0..column.rows())))?.into_pyarray(py))
}

/// The bin of each number.
#[pyfunction]
pub fn bins<'py>(edges: Vec<f64>, numbers: PyReadonlyArray1<'py, f64>) -> PyResult<Numpy<'py, u32>> {
    let (py, numbers) = (numbers.py(), numbers.as_slice()?);
    let bin = |&number: &f64| bin_of(&edges, number) as u32;
    Ok(py.detach(|| Vec::from_iter(numbers.iter().map(bin))).into_pyarray(py))
}

/// Each row's time, and whether they are dates.
#[pyfunction]
pub fn moments(run: Run, column: Arrow) -> PyResult<(Numpy<f64>, bool)> {
    Ok((run.array(|_| column.column()?.moments())?, column.column()?.clock() == Clock::Seconds))
}

/// Each row's place among the column's distinct times.
#[pyfunction]
pub fn periods(run: Run, column: Arrow) -> PyResult<Numpy<u32>> {
    run.array(|_| column.column().and_then(|column| Periods::of(column)?.places(column)))
}

/// Each row's instant in microseconds, or None unless all are dates or times.
#[pyfunction]
pub fn instants(py: Python, column: Arrow) -> PyResult<Option<Bound<PyAny>>> {
    let column = column.column()?;
    let instants = py.detach(|| column.holds_times().map(|_| column.instants(0..column.rows())))?;
    let Ok(instants) = instants else { return Ok(None) };
    let micros = instants.into_iter().map(|instant| Some(instant?.div_euclid(1000) as i64));
    to_pyarrow(py, &(Arc::new(Int64Array::from_iter(micros)) as ArrayRef)).map(Some)
}

/// Whether a column holds dates like `01/02/2026`, and their order if its rows settle that.
#[pyfunction]
pub fn date_order(py: Python, column: Arrow) -> PyResult<(bool, Option<&'static str>)> {
    let column = column.column()?;
    let order = py.detach(|| column.needs_date_order().then(|| column.date_order()));
    Ok((order.is_some(), order.flatten().map(DateOrder::name)))
}

/// A column of text whose dates are written in ISO 8601, or None unless it holds dates.
#[pyfunction]
pub fn dates_in_iso<'py>(py: Python<'py>, column: Arrow, order: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
    let column = column.column()?;
    let date_format = DateFormat { order: DateOrder::named(order) };
    let in_iso = || {
        let dates = arrays::joined(column.clone().in_format(Some(date_format))?.chunks())?;
        if column.plain_type().is_string() { arrays::cast(&dates, &DataType::LargeUtf8) } else { Ok(dates) }
    };
    let dates = py.detach(|| column.looks_dated().then(in_iso).transpose())?;
    dates.map(|dates| to_pyarrow(py, &dates)).transpose()
}

/// The type that the cells of each of some text columns have, in all the batches so far.
#[pyclass]
pub struct TextTypes(Vec<TypeInference>);

#[pymethods]
impl TextTypes {
    #[new]
    fn new() -> Self {
        Self(Vec::new())
    }

    fn add(&mut self, run: Run, table: Arrow) -> PyResult<Vec<u8>> {
        run.go(|_| {
            let columns = &table.table()?.columns;
            self.0.resize_with(columns.len(), TypeInference::default);
            self.0.par_iter_mut().zip(columns).run_each(|(inference, column)| inference.add(column));
            Ok(self.0.iter().map(|inference| inference.text_type() as u8).collect())
        })
    }
}

/// Each row's group, and each group's size.
#[pyfunction]
pub fn partition(run: Run, table: Arrow) -> PyResult<(Numpy<u32>, Numpy<i64>)> {
    let (ids, sizes) = run.go(|job| crate::partition::partition(table.table()?, job))?;
    Ok((ids.into_pyarray(run.py()), sizes.into_pyarray(run.py())))
}

#[pyfunction]
pub fn rows_by_group(ids: PyReadonlyArray1<u32>, groups: usize) -> PyResult<Numpy<u32>> {
    let (py, ids) = (ids.py(), ids.as_slice()?);
    if ids.iter().any(|&id| id as usize >= groups) {
        return Err(invalid!("a group number is out of range").into());
    }
    Ok(py.detach(|| crate::partition::rows_by_group(ids, groups).0).into_pyarray(py))
}
