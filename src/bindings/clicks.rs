//! The click models.

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};

use super::convert::{Arrow, Numpy, from_state, settings, to_state};
use super::run::{Run, Shared};
use super::values::{cell, scalar};
use crate::clicks::{self, ClickModel, Labelled};
use crate::features::{Field, SingleRow};
use crate::math::probability;

/// A table, its labels, and its weights, which may be empty.
#[derive(FromPyObject)]
struct Input<'py>(Arrow, PyReadonlyArray1<'py, f32>, PyReadonlyArray1<'py, f32>);

impl Input<'_> {
    fn labelled(&self) -> PyResult<Labelled<'_>> {
        Ok(Labelled::new(&self.0.0, self.1.as_slice()?, self.2.as_slice()?)?)
    }
}

/// For each logit, the probabilities of the negative and of the positive class.
#[pyfunction]
pub fn probabilities<'py>(py: Python<'py>, logits: PyReadonlyArray1<f64>) -> PyResult<Numpy<'py, f64>> {
    let logits = logits.as_slice()?;
    let both = |&logit: &f64| [1.0 - probability(logit), probability(logit)];
    Ok(py.detach(|| logits.iter().map(both).collect::<Vec<_>>().into_flattened()).into_pyarray(py))
}

#[pyclass(frozen)]
pub struct Clicks {
    model: Shared<ClickModel>,
    columns: Vec<(Py<PyString>, Field)>,
}

/// Adds a cell to a row. `simplify` turns a value of any other type into one of Python's own.
fn push(
    row: &mut SingleRow,
    column: &Field,
    value: &Bound<PyAny>,
    simplify: &Bound<PyAny>,
    in_list: bool,
) -> PyResult<()> {
    let refusal =
        || PyTypeError::new_err(format!("column '{}' holds {value}, which cannot be a feature", column.name));
    if let Some(value) = scalar(value)? {
        Ok(row.push(column, value)?)
    } else if let Ok(items) = value.cast::<PyList>() {
        items.iter().try_for_each(|item| {
            if in_list { Err(refusal()) } else { push(row, column, &item, simplify, true) }
        })
    } else if let Ok(entry) = value.cast::<PyDict>() {
        let (index, number) =
            (entry.get_item("index")?.ok_or_else(refusal)?, entry.get_item("value")?.ok_or_else(refusal)?);
        let field = entry.get_item("field")?.map(|field| field.extract()).transpose()?;
        Ok(row.push_entry(column, field, index.extract()?, number.extract()?)?)
    } else {
        push(row, column, &simplify.call1((&column.name, value))?, simplify, in_list)
    }
}

#[pymethods]
impl Clicks {
    #[new]
    fn new(py: Python, run: Run, json: &str, state: Option<&Bound<PyDict>>) -> PyResult<Self> {
        let (settings, mut saved) = (settings(json)?, state.map(from_state).transpose()?);
        let model = run.go(py, |_| ClickModel::new(settings, saved.as_mut()))?;
        let named = |column: &Field| (PyString::intern(py, &column.name).unbind(), column.clone());
        Ok(Self { columns: model.schema.columns.iter().map(named).collect(), model: Shared::new(model) })
    }

    fn state<'py>(&self, py: Python<'py>, run: Run, compact: bool) -> PyResult<Bound<'py, PyDict>> {
        let model = &*self.model.read(py);
        to_state(py, run.go(py, |_| Ok(model.save(compact)))?)
    }

    /// The rows seen, and the sum and the weight of the progressive loss.
    fn counters(&self, py: Python) -> (usize, f64, f64) {
        let model = self.model.read(py);
        (model.rows_seen, model.progressive.sum, model.progressive.weight)
    }

    fn sweep<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        input: Input,
        keep_scores: bool,
    ) -> PyResult<Numpy<'py, f32>> {
        let (model, input, mut scores) = (&mut *self.model.write(py), input.labelled()?, Vec::new());
        run.go(py, |job| model.sweep(&input, keep_scores.then_some(&mut scores), job))?;
        Ok(scores.into_pyarray(py))
    }

    fn update(&self, py: Python, run: Run, input: Input) -> PyResult<()> {
        let (model, input) = (&mut *self.model.write(py), input.labelled()?);
        run.go(py, |job| model.update(&input, job))
    }

    fn absorb_counts(&self, py: Python, run: Run, other: &Self) -> PyResult<()> {
        let (model, other) = (&mut *self.model.write(py), &*other.model.read(py));
        run.go(py, |job| model.absorb_counts(other, job))
    }

    fn score<'py>(&self, py: Python<'py>, run: Run, table: Arrow) -> PyResult<Numpy<'py, f32>> {
        let model = &*self.model.read(py);
        Ok(run.go(py, |job| model.score(&table.0, job))?.into_pyarray(py))
    }

    fn explain<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        table: Arrow,
        only: Option<usize>,
    ) -> PyResult<Numpy<'py, f32>> {
        let model = &*self.model.read(py);
        Ok(run.go(py, |job| model.explain(&table.0, only, job))?.into_pyarray(py))
    }

    /// A row's logit and probability. It takes microseconds, so the GIL is kept.
    fn score_one<'py>(
        &self,
        values: &Bound<'py, PyDict>,
        simplify: &Bound<'py, PyAny>,
    ) -> PyResult<(f32, f64)> {
        let (py, mut row) = (values.py(), SingleRow::with_capacity(self.columns.len()));
        for (name, column) in &self.columns {
            push(&mut row, column, &cell(values, name.bind(py))?, simplify, false)?;
            row.end_column(column);
        }
        let logit = self.model.read(py).score_one(row)?;
        Ok((logit, probability(logit.into())))
    }
}

#[pyclass]
pub struct Training {
    training: clicks::Training,
    owner: Py<Clicks>,
}

#[pymethods]
impl Training {
    #[new]
    fn new(owner: Py<Clicks>, on_disk: bool) -> PyResult<Self> {
        Ok(Self { training: clicks::Training::new(on_disk)?, owner })
    }

    fn add(&mut self, py: Python, run: Run, input: Input, share: f32) -> PyResult<()> {
        let (model, input) = (&mut *self.owner.get().model.write(py), input.labelled()?);
        run.go(py, |job| self.training.add(model, &input, share, job))
    }

    fn add_known(&mut self, py: Python, run: Run, input: Input, share: f32) -> PyResult<()> {
        let (model, input) = (&*self.owner.get().model.read(py), input.labelled()?);
        run.go(py, |job| self.training.add_known(model, &input, share, job))
    }

    fn settle(&mut self, py: Python, run: Run) -> PyResult<()> {
        let model = &mut *self.owner.get().model.write(py);
        run.go(py, |job| self.training.settle(model, job))
    }

    /// The sum and the weight of the loss.
    fn epoch(&mut self, py: Python, run: Run) -> PyResult<(f64, f64)> {
        let model = &mut *self.owner.get().model.write(py);
        run.go(py, |job| self.training.epoch(model, job).map(|loss| (loss.sum, loss.weight)))
    }

    /// The sum and the weight of the loss, and the AUC.
    fn validate(&self, py: Python, run: Run, with_auc: bool) -> PyResult<(f64, f64, Option<f64>)> {
        let model = &*self.owner.get().model.read(py);
        run.go(py, |job| {
            self.training.validate(model, with_auc, job).map(|(loss, auc)| (loss.sum, loss.weight, auc))
        })
    }

    fn remember(&mut self, py: Python) {
        let model = &*self.owner.get().model.read(py);
        py.detach(|| self.training.remember(model));
    }

    fn restore(&mut self, py: Python) {
        self.training.restore(&mut self.owner.get().model.write(py));
    }
}
