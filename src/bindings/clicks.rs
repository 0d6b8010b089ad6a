//! The click models.

use std::sync::Arc;

use numpy::{IntoPyArray, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrow::{Arrow, GivenBatch, optional_column, to_pyarrow};
use super::row::RowReader;
use super::run::Run;
use super::settings::{Header, Inputs, Settings};
use super::shared::Shared;
use super::{Numpy, to_python};
use crate::clicks::{self, Classifier as _, ClickModel, Validation};
use crate::data::Classes;
use crate::features::{self, Kind};
use crate::math::probability;
use crate::metrics::Scored;
use crate::model::{Average, Model};

/// For each logit, the probabilities of the negative and of the positive class.
#[pyfunction]
pub fn probabilities<'py>(py: Python<'py>, logits: PyReadonlyArray1<f64>) -> PyResult<Numpy<'py, f64>> {
    let logits = logits.as_slice()?;
    let both = |positive: f64| [1.0 - positive, positive];
    let pairs = || Vec::from_iter(logits.iter().map(|&logit| both(probability(logit)))).into_flattened();
    Ok(py.detach(pairs).into_pyarray(py))
}

#[derive(FromPyObject)]
pub struct GivenScores<'py> {
    logits: PyReadonlyArray1<'py, f64>,
    labels: PyReadonlyArray1<'py, f32>,
    weights: PyReadonlyArray1<'py, f64>,
}

#[pyfunction]
pub fn summarise<'py>(py: Python<'py>, run: Run, given: GivenScores) -> PyResult<Bound<'py, PyAny>> {
    let scored = Scored {
        logits: given.logits.to_vec()?,
        labels: given.labels.to_vec()?,
        weights: given.weights.to_vec()?,
    };
    to_python(py, &run.go(py, |_| Ok(scored.summary()))?)
}

/// How a column becomes features.
#[pyclass(frozen, get_all)]
pub struct Field {
    name: String,
    kind: &'static str,
    edges: Vec<f64>,
    fields: usize,
}

impl From<&features::Field> for Field {
    fn from(column: &features::Field) -> Self {
        let edges = if let Kind::Binned(edges) = &column.kind { edges.clone() } else { Vec::new() };
        Self { name: column.name.clone(), kind: column.kind.name(), edges, fields: column.kind.fields() }
    }
}

enum Scorer {
    Single(Shared<ClickModel>),
    Average(Arc<Average>),
}

/// A click model, or an average of some.
#[pyclass(frozen)]
pub struct Classifier {
    scorer: Scorer,
    row: RowReader,
}

impl Classifier {
    pub fn single(py: Python, model: Arc<ClickModel>) -> Self {
        Self { row: RowReader::new(py, &model.inputs().used), scorer: Scorer::Single(Shared::new(model)) }
    }

    pub fn average(py: Python, model: Arc<Average>) -> Self {
        Self { row: RowReader::new(py, &model.inputs().used), scorer: Scorer::Average(model) }
    }

    pub fn snapshot(&self, py: Python) -> Model {
        match &self.scorer {
            Scorer::Single(shared) => Model::Clicks(shared.snapshot(py)),
            Scorer::Average(average) => Model::Average(average.clone()),
        }
    }

    #[inline]
    fn with<R>(&self, py: Python, answer: impl FnOnce(&dyn clicks::Classifier) -> R) -> R {
        match &self.scorer {
            Scorer::Single(shared) => shared.read(py, |model| answer(&**model)),
            Scorer::Average(average) => answer(&**average),
        }
    }

    pub fn shared(&self) -> PyResult<&Shared<ClickModel>> {
        let Scorer::Single(shared) = &self.scorer else {
            return Err(PyTypeError::new_err("an Average has no weights of its own; ask its models_"));
        };
        Ok(shared)
    }

    fn with_single<R>(&self, py: Python, answer: impl FnOnce(&ClickModel) -> R) -> PyResult<R> {
        Ok(self.shared()?.read(py, |model| answer(model)))
    }
}

#[pymethods]
impl Classifier {
    /// A model that has learned nothing.
    #[new]
    fn new(
        py: Python,
        run: Run,
        settings: &Settings,
        header: Header,
        first: GivenBatch,
        classes: Option<Arrow>,
    ) -> PyResult<Self> {
        let model = run.go(py, |job| {
            ClickModel::new(
                settings.clicks()?,
                &header.into(),
                &first.checked()?,
                optional_column(&classes)?,
                job,
            )
        })?;
        Ok(Self::single(py, Arc::new(model)))
    }

    /// The Batch model, and its probabilities.
    #[staticmethod]
    fn fit_predict<'py>(
        py: Python<'py>,
        run: Run,
        settings: &Settings,
        header: Header,
        rows: GivenBatch,
        orders: Vec<PyReadonlyArray1<u32>>,
    ) -> PyResult<(Self, Numpy<'py, f64>)> {
        let orders = orders.iter().map(PyReadonlyArray1::as_slice).collect::<Result<Vec<_>, _>>()?;
        let predicted = run.go(py, |job| {
            clicks::ftrl::fit_predict(settings.clicks()?, &header.into(), &rows.checked()?, &orders, job)
        })?;
        Ok((Self::single(py, Arc::new(predicted.model)), predicted.probabilities.into_pyarray(py)))
    }

    #[getter]
    fn inputs(&self, py: Python) -> Inputs {
        self.with(py, |model| model.inputs().into())
    }

    fn classes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_pyarrow(py, &self.with(py, |model| model.classes().values().clone()))
    }

    fn logits<'py>(&self, py: Python<'py>, run: Run, table: Arrow) -> PyResult<Numpy<'py, f64>> {
        Ok(self.with(py, |model| run.go(py, |job| model.logits(table.table()?, job)))?.into_pyarray(py))
    }

    /// It takes microseconds, so the GIL is kept.
    fn predict_one(&self, row: &Bound<PyDict>, simplify: &Bound<PyAny>) -> PyResult<f64> {
        Ok(probability(
            self.row.read(row, simplify, |cells| self.with(row.py(), |model| model.logit_of(cells)))??,
        ))
    }

    /// The logits, the labels and the weights.
    fn scored<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        batch: GivenBatch,
    ) -> PyResult<(Numpy<'py, f64>, Numpy<'py, f32>, Numpy<'py, f64>)> {
        let scored = self.with(py, |model| run.go(py, |job| model.scored(&batch.checked()?, job)))?;
        Ok((scored.logits.into_pyarray(py), scored.labels.into_pyarray(py), scored.weights.into_pyarray(py)))
    }

    fn check_settings(&self, py: Python, now: &Settings) -> PyResult<()> {
        Ok(self.with_single(py, |model| model.settings.description.check_unchanged(now.description()))??)
    }

    fn check_classes(&self, py: Python, classes: Arrow) -> PyResult<()> {
        let given = Classes::given(classes.column()?)?;
        Ok(self.with(py, |model| model.classes().check_same(&given))?)
    }

    fn update(&self, py: Python, run: Run, batch: GivenBatch) -> PyResult<()> {
        self.shared()?.update(py, &run, &batch)
    }

    fn explain<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        table: Arrow,
        only: Option<usize>,
    ) -> PyResult<Numpy<'py, f32>> {
        Ok(self
            .with_single(py, |model| run.go(py, |job| model.explain(table.table()?, only, job)))??
            .into_pyarray(py))
    }

    fn blocks<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, &self.with_single(py, ClickModel::blocks)??)
    }

    fn intervals<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        table: Arrow,
        level: f64,
    ) -> PyResult<Numpy<'py, f64>> {
        Ok(self
            .with_single(py, |model| run.go(py, |job| model.intervals(table.table()?, level, job)))??
            .into_pyarray(py))
    }

    fn explore<'py>(&self, py: Python<'py>, run: Run, table: Arrow, seed: u64) -> PyResult<Numpy<'py, f64>> {
        Ok(self
            .with_single(py, |model| run.go(py, |job| model.explore(table.table()?, seed, job)))??
            .into_pyarray(py))
    }

    fn term_names(&self, py: Python) -> PyResult<Vec<String>> {
        self.with_single(py, ClickModel::term_names)
    }

    fn field_names(&self, py: Python) -> PyResult<Vec<String>> {
        self.with_single(py, |model| model.schema.field_names())
    }

    fn columns(&self, py: Python) -> PyResult<Vec<Field>> {
        self.with_single(py, |model| model.schema.columns.iter().map(Field::from).collect())
    }

    fn crosses(&self, py: Python) -> PyResult<Vec<Vec<usize>>> {
        self.with_single(py, |model| model.schema.crosses.clone())
    }

    fn history<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, &self.with_single(py, |model| model.history.epochs.clone())?)
    }

    #[getter]
    fn best_epoch(&self, py: Python) -> PyResult<Option<usize>> {
        self.with_single(py, |model| model.history.best_epoch)
    }

    #[getter]
    fn rows_seen(&self, py: Python) -> PyResult<usize> {
        self.with_single(py, |model| model.rows_seen)
    }

    #[getter]
    fn progressive_loss(&self, py: Python) -> PyResult<Option<f64>> {
        self.with_single(py, |model| model.progressive.mean())
    }
}

/// "auto", "given", or a share of the rows.
impl<'py> FromPyObject<'_, 'py> for Validation {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match given.extract::<String>().as_deref() {
            Ok("auto") => Ok(Self::Auto),
            Ok("given") => Ok(Self::Given),
            _ => given.extract().map(Self::Share),
        }
    }
}

pub fn finished() -> PyErr {
    PyValueError::new_err("this fit is already finished")
}

#[pyclass]
pub struct Fit(Option<clicks::Fit>);

#[pymethods]
impl Fit {
    #[new]
    fn new(
        py: Python,
        run: Run,
        settings: &Settings,
        header: Header,
        first: GivenBatch,
        validation: Validation,
        on_disk: bool,
    ) -> PyResult<Self> {
        let begin = |job: &_| {
            clicks::Fit::begin(
                settings.clicks()?,
                &header.into(),
                &first.checked()?,
                validation,
                on_disk,
                job,
            )
        };
        Ok(Self(Some(run.go(py, begin)?)))
    }

    #[getter]
    fn inputs(&self) -> PyResult<Inputs> {
        Ok(self.0.as_ref().ok_or_else(finished)?.inputs().into())
    }

    fn add(&mut self, py: Python, run: Run, batch: GivenBatch) -> PyResult<()> {
        let fit = self.0.as_mut().ok_or_else(finished)?;
        run.go(py, |job| fit.add(&batch.checked()?, job))
    }

    fn validate_on(&mut self, py: Python, run: Run, batch: GivenBatch) -> PyResult<()> {
        let fit = self.0.as_mut().ok_or_else(finished)?;
        run.go(py, |job| fit.validate_on(&batch.checked()?, job))
    }

    fn finish(&mut self, py: Python, run: Run) -> PyResult<Classifier> {
        let fit = self.0.take().ok_or_else(finished)?;
        Ok(Classifier::single(py, Arc::new(run.go(py, |job| fit.finish(job))?)))
    }
}
