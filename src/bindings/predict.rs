//! The click models and the regressors.

use std::sync::Arc;

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrow::{Arrow, GivenBatch, optional_column, to_pyarrow};
use super::row::RowReader;
use super::run::Run;
use super::settings::{PyHeader, PyInputs, PySettings};
use super::shared::SharedModel;
use super::{Numpy, to_python};
use crate::data::{Classes, TableView};
use crate::features;
use crate::model::Model;
use crate::predict::{Fit, LabelOrder, Origin, Predictor, Setup, SinglePredictor, Validation, ftrl};
use crate::runtime::Job;

/// How a column becomes features.
#[pyclass(frozen, get_all, name = "ColumnSpec")]
pub struct PyColumnSpec {
    name: String,
    kind: &'static str,
    /// Relative to the origin.
    edges: Vec<f64>,
    origin: f64,
    unit: f64,
    fields: usize,
}

impl From<&features::ColumnSpec> for PyColumnSpec {
    fn from(column: &features::ColumnSpec) -> Self {
        Self {
            name: column.name.clone(),
            kind: column.kind.name(),
            edges: column.kind.edges().unwrap_or_default().to_vec(),
            origin: column.origin,
            unit: column.unit,
            fields: column.kind.fields(),
        }
    }
}

enum PredictorState {
    Single(SharedModel<SinglePredictor>),
    /// An `Average` or a `Chain`.
    Composite(Model),
}

/// A click model, a regressor, or a model made of others.
#[pyclass(frozen, name = "Predictor")]
pub struct PyPredictor {
    state: PredictorState,
    row: RowReader,
}

impl PyPredictor {
    pub fn single(py: Python, model: Arc<SinglePredictor>) -> Self {
        Self {
            row: RowReader::new(py, &model.inputs().used),
            state: PredictorState::Single(SharedModel::new(model)),
        }
    }

    pub fn composite(py: Python, model: Model) -> PyResult<Self> {
        Ok(Self {
            row: RowReader::new(py, &model.predictor()?.inputs().used),
            state: PredictorState::Composite(model),
        })
    }

    pub fn snapshot(&self, py: Python) -> Model {
        match &self.state {
            PredictorState::Single(shared) => Model::Predictor(shared.snapshot(py)),
            PredictorState::Composite(model) => model.clone(),
        }
    }

    #[inline]
    fn with<R>(&self, py: Python, answer: impl FnOnce(&dyn Predictor) -> R) -> R {
        match &self.state {
            PredictorState::Single(shared) => shared.read(py, |model| answer(&**model)),
            PredictorState::Composite(model) => answer(model.predictor().expect("it was checked")),
        }
    }

    pub fn shared(&self) -> PyResult<&SharedModel<SinglePredictor>> {
        let PredictorState::Single(shared) = &self.state else {
            return Err(PyTypeError::new_err(
                "a model made of others has no weights of its own; ask its parts",
            ));
        };
        Ok(shared)
    }

    pub fn with_single<R>(&self, py: Python, answer: impl FnOnce(&SinglePredictor) -> R) -> PyResult<R> {
        Ok(self.shared()?.read(py, |model| answer(model)))
    }
}

#[pymethods]
impl PyPredictor {
    /// A model that has learned nothing.
    #[new]
    fn new(
        py: Python,
        run: Run,
        settings: &PySettings,
        header: PyHeader,
        first: GivenBatch,
        classes: Option<Arrow>,
    ) -> PyResult<Self> {
        let model = run.go(py, |job| {
            let classes = optional_column(&classes)?;
            SinglePredictor::new(Setup::new(
                settings.predictor()?,
                &header.into(),
                &first.checked()?,
                classes,
                job,
            )?)
        })?;
        Ok(Self::single(py, Arc::new(model)))
    }

    /// The Batch model, and its probabilities.
    #[staticmethod]
    fn fit_predict<'py>(
        py: Python<'py>,
        run: Run,
        settings: &PySettings,
        header: PyHeader,
        rows: GivenBatch,
        orders: Vec<PyReadonlyArray1<u32>>,
    ) -> PyResult<(Self, Numpy<'py, f64>)> {
        let orders = orders.iter().map(PyReadonlyArray1::as_slice).collect::<Result<Vec<_>, _>>()?;
        let predicted = run.go(py, |job| {
            ftrl::fit_predict(settings.predictor()?, &header.into(), &rows.checked()?, &orders, job)
        })?;
        Ok((Self::single(py, Arc::new(predicted.model)), predicted.probabilities.into_pyarray(py)))
    }

    #[getter]
    fn inputs(&self, py: Python) -> PyInputs {
        self.with(py, |model| model.inputs().into())
    }

    /// None for a regressor.
    fn classes<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.with(py, |model| model.classes().cloned())
            .map(|classes| to_pyarrow(py, classes.values()))
            .transpose()
    }

    #[getter]
    fn link<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, &self.with(py, |model| model.loss()))
    }

    fn scores<'py>(&self, py: Python<'py>, run: Run, table: Arrow) -> PyResult<Numpy<'py, f64>> {
        Ok(self.with(py, |model| run.go(py, |job| model.scores(table.table()?, job)))?.into_pyarray(py))
    }

    /// It takes microseconds, so the GIL is kept.
    fn predict_one(&self, row: &Bound<PyDict>, simplify: &Bound<PyAny>) -> PyResult<f64> {
        let predict = |view: &TableView| {
            self.with(row.py(), |model| {
                Ok(model.loss().mean(model.score_candidates(view, &Job::default())?[0]))
            })
        };
        self.row.read(row, simplify, None, predict)?
    }

    /// `context` has the columns that `table` lacks. With no `run`, this answers only where that is quick: for a
    /// single model, and a few rows of the commonest types.
    fn predict_candidates<'py>(
        &self,
        run: Option<Run>,
        context: &Bound<'py, PyDict>,
        simplify: &Bound<PyAny>,
        table: Arrow,
    ) -> PyResult<Option<Numpy<'py, f64>>> {
        let py = context.py();
        let is_light =
            matches!(self.state, PredictorState::Single(_)) && table.is_plain_and_within(features::BLOCK);
        if run.is_none() && !is_light {
            return Ok(None);
        }
        let table = table.table()?;
        self.with(py, |model| {
            let used = &model.inputs().used;
            if !table.columns.iter().any(|column| used.contains(&column.name)) {
                return Ok(None);
            }
            let means = self.row.read(context, simplify, Some(table), |candidates| {
                let predict = |job: &Job| {
                    let scores = model.score_candidates(candidates, job)?;
                    Ok(Vec::from_iter(scores.into_iter().map(|score| model.loss().mean(score))))
                };
                match run {
                    Some(run) if !is_light => run.go(py, predict),
                    // Handing a few rows to the pool would take longer than scoring them.
                    _ => Ok(py.detach(|| predict(&Job::default()))?),
                }
            });
            Ok(Some(means??.into_pyarray(py)))
        })
    }

    /// The scores, the labels and the weights.
    fn scored<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        batch: GivenBatch,
    ) -> PyResult<(Numpy<'py, f64>, Numpy<'py, f32>, Numpy<'py, f64>)> {
        let scored = self.with(py, |model| run.go(py, |job| model.scored(&batch.checked()?, job)))?;
        Ok((scored.scores.into_pyarray(py), scored.labels.into_pyarray(py), scored.weights.into_pyarray(py)))
    }

    fn check_settings(&self, py: Python, now: &PySettings) -> PyResult<()> {
        Ok(self
            .with_single(py, |model| model.setup.settings.description.check_unchanged(now.description()))??)
    }

    fn check_classes(&self, py: Python, classes: Arrow) -> PyResult<()> {
        let given = Classes::given(classes.column()?)?;
        Ok(self.with(py, |model| model.classes().map_or(Ok(()), |known| known.check_labels(&given)))?)
    }

    fn preview(&self, py: Python, run: Run, batch: GivenBatch) -> PyResult<()> {
        self.shared()?.build(py, &run, |model, _| {
            let rows = model.setup.labelled(&batch.checked()?, false)?;
            model.setup.preview(&rows, true);
            Ok(())
        })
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
        to_python(py, &self.with_single(py, SinglePredictor::blocks)??)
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
        self.with_single(py, SinglePredictor::term_names)
    }

    fn field_names(&self, py: Python) -> PyResult<Vec<String>> {
        self.with_single(py, |model| model.setup.schema.field_names())
    }

    fn columns(&self, py: Python) -> PyResult<Vec<PyColumnSpec>> {
        self.with_single(py, |model| model.setup.schema.columns.iter().map(PyColumnSpec::from).collect())
    }

    fn crosses(&self, py: Python) -> PyResult<Vec<Vec<usize>>> {
        self.with_single(py, |model| model.setup.schema.crosses.clone())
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

/// Whether labels are in an order that would mislead. Classes are 0 and 1.
#[pyfunction]
pub fn are_sorted(settings: &PySettings, labels: PyReadonlyArray1<f32>) -> PyResult<bool> {
    Ok(LabelOrder::of(labels.as_slice()?).is_sorted(settings.predictor()?.common.loss))
}

/// "auto", "given", or a share of the rows.
impl<'py> FromPyObject<'_, 'py> for Validation {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match given.extract::<String>().as_deref() {
            Ok("auto") => Ok(Self::Auto),
            Ok("given") => Ok(Self::Separate),
            _ => given.extract().map(Self::Share),
        }
    }
}

/// "table", "files" or "stream".
impl<'py> FromPyObject<'_, 'py> for Origin {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(match &*given.extract::<String>()? {
            "table" => Self::Table,
            "files" => Self::Files,
            _ => Self::Stream,
        })
    }
}

pub fn finished() -> PyErr {
    PyValueError::new_err("this fit is already finished")
}

#[pyclass(name = "Fit")]
pub struct PyFit(Option<Fit>);

#[pymethods]
impl PyFit {
    #[new]
    #[expect(clippy::too_many_arguments)]
    fn new(
        py: Python,
        run: Run,
        settings: &PySettings,
        header: PyHeader,
        first: GivenBatch,
        classes: Option<Arrow>,
        validation: Validation,
        origin: Origin,
    ) -> PyResult<Self> {
        let begin = |job: &_| {
            Fit::begin(
                settings.predictor()?,
                &header.into(),
                &first.checked()?,
                optional_column(&classes)?,
                validation,
                origin,
                job,
            )
        };
        Ok(Self(Some(run.go(py, begin)?)))
    }

    #[getter]
    fn inputs(&self) -> PyResult<PyInputs> {
        Ok(self.0.as_ref().ok_or_else(finished)?.inputs().into())
    }

    fn add(&mut self, py: Python, run: Run, batch: GivenBatch) -> PyResult<()> {
        let fit = self.0.as_mut().ok_or_else(finished)?;
        run.go(py, |job| fit.add(&batch.checked()?, job))
    }

    fn needs_another_pass(&mut self, py: Python, run: Run) -> PyResult<bool> {
        let fit = self.0.as_mut().ok_or_else(finished)?;
        run.go(py, |job| fit.needs_another_pass(job))
    }

    fn validate_on(&mut self, py: Python, run: Run, batch: GivenBatch) -> PyResult<()> {
        let fit = self.0.as_mut().ok_or_else(finished)?;
        run.go(py, |job| fit.validate_on(&batch.checked()?, job))
    }

    fn finish(&mut self, py: Python, run: Run) -> PyResult<PyPredictor> {
        let fit = self.0.take().ok_or_else(finished)?;
        Ok(PyPredictor::single(py, Arc::new(run.go(py, |job| fit.finish(job))?)))
    }
}
