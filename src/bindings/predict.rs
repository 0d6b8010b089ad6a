//! The click models and the regressors.

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::json;

use super::arrow::{Arrow, ArrowBatch, optional_column, to_pyarrow};
use super::convert::{Numpy, from_python, to_namespace, to_python};
use super::row::RowReader;
use super::run::Run;
use super::settings::PySettings;
use super::shared::SharedModel;
use crate::data::{Classes, Header, Incremental, TableView};
use crate::error::{Error, invalid};
use crate::features::{BLOCK, ColumnSpec};
use crate::loss::{LabelDomain, Loss};
use crate::metrics::Scored;
use crate::model::Model;
use crate::predict::{
    Choice, Fit, LabelOrder, Origin, Predictor, Setup, SinglePredictor, Validation, ftrl, read_exposures,
};
use crate::runtime::Job;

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
    pub fn of(py: Python, model: Model) -> PyResult<Self> {
        let row = RowReader::new(py, &model.predictor()?.inputs().used);
        let state = match model {
            Model::Predictor(single) => PredictorState::Single(SharedModel::new(single)),
            composite => PredictorState::Composite(composite),
        };
        Ok(Self { state, row })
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

    /// `context` has the columns that `table` lacks. With no `run`, this answers only where that is quick: for a
    /// single model, and a few rows of the commonest types.
    fn on_candidates<R: Send>(
        &self,
        run: Option<Run>,
        context: &Bound<PyDict>,
        simplify: &Bound<PyAny>,
        table: &Arrow,
        answer: impl Fn(&dyn Predictor, &TableView, &Job) -> Result<R, Error> + Sync,
    ) -> PyResult<Option<R>> {
        let py = context.py();
        let is_light = matches!(self.state, PredictorState::Single(_)) && table.is_plain_and_within(BLOCK);
        if run.is_none() && !is_light {
            return Ok(None);
        }
        let table = table.table()?;
        self.with(py, |model| {
            let used = &model.inputs().used;
            if !table.columns.iter().any(|column| used.contains(&column.name)) {
                return Ok(None);
            }
            let answered = self.row.read(context, simplify, Some(table), |candidates| match run {
                Some(run) if !is_light => run.go(|job| answer(model, candidates, job)),
                // Handing a few rows to the pool would take longer than scoring them.
                _ => Ok(py.detach(|| answer(model, candidates, &Job::default()))?),
            });
            Ok(Some(answered??))
        })
    }

    pub fn shared(&self) -> PyResult<&SharedModel<SinglePredictor>> {
        match &self.state {
            PredictorState::Single(shared) => Ok(shared),
            _ => Err(PyTypeError::new_err("a model made of others has no weights of its own; ask its parts")),
        }
    }

    pub fn setup(&self, py: Python) -> PyResult<Setup> {
        Ok(self.shared()?.read(py, |model| model.setup.clone()))
    }
}

fn candidate_means(model: &dyn Predictor, candidates: &TableView, job: &Job) -> Result<Vec<f64>, Error> {
    Ok(model.loss().means(model.score_candidates(candidates, job)?, model.outputs()))
}

#[pymethods]
impl PyPredictor {
    /// A model that has learned nothing.
    #[new]
    fn new(
        run: Run,
        settings: &PySettings,
        header: Header,
        first: ArrowBatch,
        classes: Option<Arrow>,
    ) -> PyResult<Self> {
        let model = run.go(|job| {
            let (first, classes) = (first.checked()?, optional_column(&classes)?);
            SinglePredictor::new(Setup::new(settings.predictor()?, &header, &first, classes, job)?)
        })?;
        Self::of(run.py(), Model::Predictor(model.into()))
    }

    /// The fitted model, and each row's probability from before the model learned it.
    #[staticmethod]
    fn fit_predict<'py>(
        run: Run<'py>,
        settings: &PySettings,
        header: Header,
        rows: ArrowBatch,
        orders: Vec<PyReadonlyArray1<u32>>,
    ) -> PyResult<(Self, Numpy<'py, f64>)> {
        let orders = orders.iter().map(PyReadonlyArray1::as_slice).collect::<Result<Vec<_>, _>>()?;
        let (model, probabilities) =
            run.go(|job| ftrl::fit_predict(settings.predictor()?, &header, &rows.checked()?, &orders, job))?;
        Ok((Self::of(run.py(), Model::Predictor(model.into()))?, probabilities.into_pyarray(run.py())))
    }

    #[getter]
    fn inputs(&self, py: Python) -> PyResult<Py<PyAny>> {
        self.with(py, |model| to_namespace(py, model.inputs()))
    }

    /// None for a regressor.
    fn classes<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let classes = self.with(py, |model| model.classes().cloned());
        classes.map(|classes| to_pyarrow(py, classes.values())).transpose()
    }

    #[getter]
    fn loss(&self, py: Python) -> PyResult<Py<PyAny>> {
        to_python(py, &self.with(py, |model| model.loss()))
    }

    /// How many scores a row has.
    #[getter]
    fn outputs(&self, py: Python) -> usize {
        self.with(py, |model| model.outputs())
    }

    fn scores<'py>(&self, run: Run<'py>, table: Arrow) -> PyResult<Numpy<'py, f64>> {
        self.with(run.py(), |model| run.array_on_rows(table.rows(), |job| model.scores(table.table()?, job)))
    }

    fn predictions<'py>(&self, run: Run<'py>, batch: ArrowBatch) -> PyResult<Numpy<'py, f64>> {
        self.with(run.py(), |model| {
            run.array_on_rows(batch.rows(), |job| model.predictions(&batch.checked()?, job))
        })
    }

    fn quantiles<'py>(
        &self,
        run: Run<'py>,
        batch: ArrowBatch,
        levels: Vec<f64>,
    ) -> PyResult<Numpy<'py, f64>> {
        self.with(run.py(), |model| {
            run.array(|job| {
                let batch = batch.checked()?;
                model.label_quantiles(&batch.table, &levels, &read_exposures(model.loss(), &batch)?, job)
            })
        })
    }

    /// A number, or with more than two classes a list. It takes microseconds, so the GIL is kept.
    fn predict_one(&self, row: &Bound<PyDict>, simplify: &Bound<PyAny>) -> PyResult<Py<PyAny>> {
        let predict =
            |view: &TableView| self.with(row.py(), |model| candidate_means(model, view, &Job::default()));
        match &self.row.read(row, simplify, None, predict)??[..] {
            [mean] => mean.into_py_any(row.py()),
            probabilities => probabilities.into_py_any(row.py()),
        }
    }

    /// See [`Self::on_candidates`].
    fn predict_candidates<'py>(
        &self,
        run: Option<Run>,
        context: &Bound<'py, PyDict>,
        simplify: &Bound<PyAny>,
        table: Arrow,
    ) -> PyResult<Option<Numpy<'py, f64>>> {
        let means = self.on_candidates(run, context, simplify, &table, candidate_means)?;
        Ok(means.map(|means| means.into_pyarray(context.py())))
    }

    /// Likewise: the index and the propensity.
    fn choose(
        &self,
        run: Option<Run>,
        context: &Bound<PyDict>,
        simplify: &Bound<PyAny>,
        table: Arrow,
        floor: f64,
        seed: u64,
    ) -> PyResult<Option<(usize, f64)>> {
        let choice = self.on_candidates(run, context, simplify, &table, |model, candidates, job| {
            model.choose(candidates, floor, seed, job)
        })?;
        Ok(choice.map(|choice| (choice.index, choice.propensity)))
    }

    fn check_has_best(&self, py: Python) -> PyResult<()> {
        Ok(self.with(py, |model| model.check_has_best())?)
    }

    #[staticmethod]
    fn choose_evenly(candidates: usize, floor: f64, seed: u64) -> PyResult<(usize, f64)> {
        let Choice { index, propensity } = Choice::even(candidates, floor, seed)?;
        Ok((index, propensity))
    }

    /// The scores, the labels and the weights.
    fn scored(&self, run: Run, batch: ArrowBatch) -> PyResult<Py<PyAny>> {
        let py = run.py();
        let Scored { scores, labels, weights, .. } =
            self.with(py, |model| run.go_on_rows(batch.rows(), |job| model.scored(&batch.checked()?, job)))?;
        (scores.into_pyarray(py), labels.into_pyarray(py), weights.into_pyarray(py)).into_py_any(py)
    }

    fn check_classes(&self, py: Python, classes: Arrow) -> PyResult<()> {
        let classes = Classes::given(classes.column()?)?;
        Ok(self.with(py, |model| model.classes().map_or(Ok(()), |known| known.check_labels(&classes)))?)
    }

    fn preview(&self, run: Run, batch: ArrowBatch) -> PyResult<()> {
        self.shared()?.build(&run, |model, _| {
            let batch = batch.checked()?;
            model.admit(&batch)?;
            let rows = model.setup.labelled(&batch, false)?;
            model.setup.preview(&rows, true);
            Ok(())
        })
    }

    fn update(&self, run: Run, batch: ArrowBatch) -> PyResult<()> {
        self.shared()?.update(&run, batch.rows(), || batch.checked())
    }

    fn explain<'py>(&self, run: Run<'py>, table: Arrow, only: Option<usize>) -> PyResult<Numpy<'py, f64>> {
        self.shared()?.read(run.py(), |model| run.array(|job| model.explain(table.table()?, only, job)))
    }

    /// For each output of each row, two predictions.
    fn intervals<'py>(&self, run: Run<'py>, table: Arrow, level: f64) -> PyResult<Numpy<'py, f64>> {
        self.shared()?.read(run.py(), |model| {
            run.array(|job| Ok(model.loss().means(model.intervals(table.table()?, level, job)?, 1)))
        })
    }

    fn explore<'py>(&self, run: Run<'py>, table: Arrow, seed: u64) -> PyResult<Numpy<'py, f64>> {
        self.shared()?.read(run.py(), |model| {
            run.array(|job| {
                Ok(model.loss().means(model.explore(table.table()?, seed, job)?, model.outputs()))
            })
        })
    }

    fn blocks(&self, py: Python) -> PyResult<Py<PyAny>> {
        self.shared()?.read(py, |model| to_python(py, &model.blocks()?))
    }

    /// The names of the terms and of the fields, and the columns of each cross.
    fn layout(&self, py: Python) -> PyResult<Py<PyAny>> {
        let layout = self.shared()?.read(py, |model| {
            let schema = &model.setup.schema;
            json!({ "terms": model.term_names(), "fields": schema.field_names(), "crosses": schema.crosses })
        });
        to_namespace(py, &layout)
    }

    /// How each column becomes features. Its edges are relative to its origin.
    fn columns(&self, py: Python) -> PyResult<Vec<Py<PyAny>>> {
        let column = |ColumnSpec { name, kind, origin, unit, .. }: &ColumnSpec| {
            let (kind, edges, fields) = (kind.name(), kind.edges().unwrap_or_default(), kind.fields());
            let column = json!({
                "name": name, "kind": kind, "edges": edges, "origin": origin, "unit": unit, "fields": fields,
            });
            to_namespace(py, &column)
        };
        self.shared()?.read(py, |model| model.setup.schema.columns.iter().map(column).collect())
    }

    fn history(&self, py: Python) -> PyResult<Py<PyAny>> {
        self.shared()?.read(py, |model| to_namespace(py, &model.history))
    }

    #[getter]
    fn rows_seen(&self, py: Python) -> PyResult<usize> {
        Ok(self.shared()?.read(py, |model| model.rows_seen))
    }

    #[getter]
    fn progressive_loss(&self, py: Python) -> PyResult<Option<f64>> {
        Ok(self.shared()?.read(py, |model| model.progressive.mean()))
    }
}

/// Whether the loss of that name refuses negative numbers.
#[pyfunction]
pub fn refuses_negative_labels(loss: &Bound<PyAny>) -> bool {
    matches!(loss.extract().map(Loss::labels), Ok(LabelDomain::Numbers { least }) if least >= 0.0)
}

/// Whether labels are in an order that would mislead. Classes are 0 and 1.
#[pyfunction]
pub fn are_sorted(settings: &PySettings, labels: PyReadonlyArray1<f32>) -> PyResult<bool> {
    Ok(LabelOrder::of(labels.as_slice()?).is_sorted(settings.predictor()?.common.loss))
}

from_python!(Validation, |choice| match choice.extract::<String>().as_deref() {
    Ok("auto") => Ok(Self::Auto),
    Ok("given") => Ok(Self::Separate),
    _ => choice.extract().map(Self::Share),
});

from_python!(Origin, |name| match &*name.extract::<String>()? {
    "table" => Ok(Self::Table),
    "files" => Ok(Self::Files),
    _ => Ok(Self::Stream),
});

fn finished() -> Error {
    invalid!("this fit is already finished")
}

#[pyclass(name = "Fit")]
pub struct PyFit(Option<Fit>);

#[pymethods]
impl PyFit {
    #[new]
    fn new(
        run: Run,
        settings: &PySettings,
        header: Header,
        first: ArrowBatch,
        classes: Option<Arrow>,
        validation: Validation,
        origin: Origin,
    ) -> PyResult<Self> {
        let fit = run.go(|job| {
            let (first, classes) = (first.checked()?, optional_column(&classes)?);
            Fit::begin(settings.predictor()?, &header, &first, classes, validation, origin, job)
        })?;
        Ok(Self(Some(fit)))
    }

    #[getter]
    fn inputs(&self, py: Python) -> PyResult<Py<PyAny>> {
        to_namespace(py, self.0.as_ref().ok_or_else(finished)?.inputs())
    }

    fn add(&mut self, run: Run, batch: ArrowBatch) -> PyResult<()> {
        run.go(|job| self.0.as_mut().ok_or_else(finished)?.add(&batch.checked()?, job))
    }

    fn needs_another_pass(&mut self, run: Run) -> PyResult<bool> {
        run.go(|job| self.0.as_mut().ok_or_else(finished)?.needs_another_pass(job))
    }

    fn validate_on(&mut self, run: Run, batch: ArrowBatch) -> PyResult<()> {
        run.go(|job| self.0.as_mut().ok_or_else(finished)?.validate_on(&batch.checked()?, job))
    }

    fn finish(&mut self, run: Run) -> PyResult<PyPredictor> {
        let fit = self.0.take().ok_or_else(finished)?;
        PyPredictor::of(run.py(), Model::Predictor(run.go(|job| fit.finish(job))?.into()))
    }
}
