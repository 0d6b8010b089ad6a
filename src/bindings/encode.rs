//! Partition and the encoders.

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};

use super::convert::{Arrow, Numpy, from_state, settings, to_state};
use super::run::{Run, Shared};
use super::values::{cell, scalar};
use crate::encode::{self, Feature, Folds, Labels};

#[pyfunction]
pub fn partition(py: Python, run: Run, table: Arrow) -> PyResult<(Numpy<u32>, Numpy<i64>)> {
    let (ids, sizes) = run.go(py, |job| crate::partition::partition(&table.0, job))?;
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

#[pyfunction]
pub fn fold_by_row(
    py: Python,
    run: Run,
    first: usize,
    rows: usize,
    folds: u32,
    seed: u64,
) -> PyResult<Numpy<u32>> {
    Ok(run.go(py, |_| Ok(encode::fold_by_row(first..first + rows, folds, seed)))?.into_pyarray(py))
}

#[pyfunction]
pub fn fold_by_key(py: Python, run: Run, table: Arrow, folds: u32, seed: u64) -> PyResult<Numpy<u32>> {
    Ok(run.go(py, |_| encode::fold_by_key(table.column()?, folds, seed))?.into_pyarray(py))
}

/// Labels and weights; either may be empty.
#[derive(FromPyObject)]
struct Targets<'py>(PyReadonlyArray1<'py, f64>, PyReadonlyArray1<'py, f64>);

impl Targets<'_> {
    fn labels(&self) -> PyResult<Labels<'_>> {
        Ok(Labels { values: self.0.as_slice()?, weights: self.1.as_slice()? })
    }
}

fn arrays(py: Python, features: Vec<Feature>) -> Vec<Bound<PyAny>> {
    let array = |feature| match feature {
        Feature::Small(values) => values.into_pyarray(py).into_any(),
        Feature::Counts(values) => values.into_pyarray(py).into_any(),
        Feature::Means(values) => values.into_pyarray(py).into_any(),
    };
    features.into_iter().map(array).collect()
}

#[pyclass(frozen)]
pub struct HeldCells(encode::HeldCells);

#[pyclass(frozen)]
pub struct Encoder(Shared<encode::Encoder>);

#[pymethods]
impl Encoder {
    #[new]
    fn new(py: Python, run: Run, json: &str, state: Option<&Bound<PyDict>>) -> PyResult<Self> {
        let (settings, saved) = (settings(json)?, state.map(from_state).transpose()?);
        let encoder = run.go(py, |_| match saved {
            Some(mut archive) => encode::Encoder::load(settings, &mut archive),
            None => encode::Encoder::new(settings),
        });
        Ok(Self(Shared::new(encoder?)))
    }

    fn state<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let encoder = &*self.0.read(py);
        to_state(py, py.detach(|| encoder.save()))
    }

    fn rows_seen(&self, py: Python) -> usize {
        self.0.read(py).rows
    }

    fn distinct_labels(&self, py: Python) -> Vec<f64> {
        self.0.read(py).distinct_labels().to_vec()
    }

    fn learn(&self, py: Python, run: Run, table: Arrow, targets: Targets) -> PyResult<()> {
        let (encoder, labels) = (&mut *self.0.write(py), targets.labels()?);
        run.go(py, |job| encoder.learn(&table.0, labels, job).map(drop))
    }

    fn update(&self, py: Python, run: Run, table: Arrow, targets: Targets) -> PyResult<()> {
        let (encoder, labels) = (&mut *self.0.write(py), targets.labels()?);
        run.go(py, |job| encoder.update(&table.0, labels, job))
    }

    fn absorb(&self, py: Python, run: Run, other: &Self) -> PyResult<()> {
        // A copy, so that no two locks are ever held: `other` may be this encoder, or be merging it.
        let other = other.0.read(py).clone();
        let encoder = &mut *self.0.write(py);
        run.go(py, |_| encoder.absorb(&other))
    }

    fn transform<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        table: Arrow,
        held: Option<&HeldCells>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let encoder = &*self.0.read(py);
        let features = run.go(py, |job| match held {
            Some(held) => encoder.transform_held(&table.0, &held.0, job),
            None => encoder.transform(&table.0, job),
        });
        Ok(arrays(py, features?))
    }

    /// `folds` is each row's fold, their number, and whether only earlier ones count.
    fn fit_transform<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        table: Arrow,
        targets: Targets,
        folds: Option<(PyReadonlyArray1<u32>, usize, bool)>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (encoder, labels) = (&mut *self.0.write(py), targets.labels()?);
        let folds = match &folds {
            Some((of, count, ordered)) => Some(Folds::new(of.as_slice()?, *count, *ordered)?),
            None => None,
        };
        Ok(arrays(py, run.go(py, |job| encoder.fit_transform(&table.0, labels, folds, job))?))
    }

    fn hold_out(&self, py: Python, run: Run, folds: usize, ordered: bool) -> PyResult<HeldCells> {
        let encoder = &*self.0.read(py);
        run.go(py, |_| encoder.hold_out(folds, ordered).map(HeldCells))
    }

    /// `simplify` turns a value of any other type into one of Python's own.
    fn transform_one<'py>(
        &self,
        row: &Bound<'py, PyDict>,
        names: Vec<Bound<'py, PyString>>,
        simplify: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let py = row.py();
        let simple = |name| {
            let mut value = cell(row, name)?;
            while scalar(&value)?.is_none() && !value.is_instance_of::<PyList>() {
                value = simplify.call1((name, value))?;
            }
            Ok(value)
        };
        let (cells, mut values) = (names.iter().map(simple).collect::<PyResult<Vec<_>>>()?, Vec::new());
        for (name, cell) in names.iter().zip(&cells) {
            let refusal =
                || PyTypeError::new_err(format!("column '{name}' holds {cell}, which cannot be an id"));
            values.push((name.to_str()?, scalar(cell)?.ok_or_else(refusal)?));
        }
        let first = |feature| match feature {
            Feature::Small(values) => Ok(values[0].into_pyobject(py)?.into_any()),
            Feature::Counts(values) => Ok(values[0].into_pyobject(py)?.into_any()),
            Feature::Means(values) => Ok(values[0].into_pyobject(py)?.into_any()),
        };
        let features = self.0.read(py).transform_one(&values)?;
        features.into_iter().map(first).collect()
    }
}
