//! The driver's and the workers' sides of a fit on a cluster. Python only moves their bytes.

use std::io;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use super::arrow::ArrowBatch;
use super::convert::from_python;
use super::predict::PyPredictor;
use super::recommend::{PyInteractions, PyRecommender};
use super::run::Run;
use super::settings::PySettings;
use crate::archive::Archive;
use crate::cluster::{Cluster, OwnMessage, Transport};
use crate::error::Result;
use crate::model::Model;
use crate::predict::cluster::{PredictorWorker, TableSizes};
use crate::predict::{self, Validation};
use crate::recommend::cluster::RecommenderWorker;
use crate::recommend::{self, EventColumns, Interactions};

/// Its exceptions travel in an `io::Error` of their kind, so that Python gets them back as they were.
struct PythonTransport(Py<PyAny>);

impl Transport for PythonTransport {
    fn send(&self, shared: &[u8], own: &[OwnMessage]) -> Result<()> {
        let own = Vec::from_iter(own.iter().map(|message| (message.worker, &message.bytes[..])));
        let sent = Python::attach(|py| self.0.call_method1(py, "send", (shared, own)).map(drop));
        Ok(sent.map_err(io::Error::from)?)
    }

    fn reply(&self, worker: usize) -> Result<Option<Vec<u8>>> {
        let reply = Python::attach(|py| -> PyResult<_> {
            let reply = self.0.bind(py).call_method1("reply", (worker,))?;
            Ok(reply.cast::<PyBytes>().ok().map(|bytes| bytes.as_bytes().to_vec()))
        });
        Ok(reply.map_err(io::Error::from)?)
    }
}

from_python!(Cluster, |workers| {
    Ok(Self {
        transport: Box::new(PythonTransport(workers.clone().unbind())),
        workers: workers.getattr("count")?.extract()?,
        checkpoint: workers.getattr("checkpoint")?.extract::<Option<PathBuf>>()?,
    })
});

/// `rows` are those of the training table, and of any for validation.
#[pyfunction]
pub fn fit_predictor_on(
    cluster: Cluster,
    run: Run,
    blank: &PyPredictor,
    rows: (usize, Option<usize>),
    validation: Validation,
) -> PyResult<PyPredictor> {
    let setup = blank.setup(run.py())?;
    let sizes = TableSizes { train: rows.0, held: rows.1 };
    let model = run.go(|job| predict::cluster::fit(&setup, sizes, validation, &cluster, job))?;
    PyPredictor::of(run.py(), Model::Predictor(model.into()))
}

#[pyclass(name = "PredictorWorker")]
pub struct PyPredictorWorker(PredictorWorker);

#[pymethods]
impl PyPredictorWorker {
    #[new]
    fn new(run: Run, blank: &PyPredictor, shared: &[u8], own: &[u8]) -> PyResult<Self> {
        let setup = blank.setup(run.py())?;
        run.go(|_| PredictorWorker::new(setup, shared, own)).map(Self)
    }

    /// Whether it is asked for rows of the table for validation, and their start and end.
    fn rows(&self) -> (bool, usize, usize) {
        let request = &self.0.request;
        (request.is_held, request.rows.start, request.rows.end)
    }

    fn add(&mut self, run: Run, batch: ArrowBatch) -> PyResult<()> {
        run.go(|job| self.0.add(&batch.checked()?, job))
    }

    fn reply(&mut self, run: Run) -> PyResult<Vec<u8>> {
        run.go(|job| self.0.reply(job))
    }
}

fn log_of(message: &PyBackedBytes) -> Result<Interactions> {
    Interactions::of_message(&Archive::open(message)?)
}

/// As messages: a log's ids, and then its piece of each of so many shards.
#[pyfunction]
pub fn pieces_of(run: Run, log: &PyInteractions, shards: usize) -> PyResult<Vec<Vec<u8>>> {
    run.go(|job| {
        let pieces = (0..shards).map(|shard| log.0.piece(shard, shards, job)?.to_bytes());
        [log.0.only_ids().to_bytes()].into_iter().chain(pieces).collect()
    })
}

#[pyfunction]
pub fn united(run: Run, logs: Vec<PyBackedBytes>) -> PyResult<PyInteractions> {
    let all = run.go(|job| Interactions::united(logs.iter().map(log_of).collect::<Result<_>>()?, job))?;
    Ok(PyInteractions(all.into()))
}

#[pyfunction]
pub fn fit_recommender_on(
    cluster: Cluster,
    run: Run,
    settings: &PySettings,
    columns: EventColumns,
    ids: &PyInteractions,
) -> PyResult<PyRecommender> {
    let model =
        run.go(|job| recommend::cluster::fit(settings.recommender()?, columns, &ids.0, &cluster, job))?;
    Ok(PyRecommender(model.into()))
}

#[pyclass(name = "RecommenderWorker")]
pub struct PyRecommenderWorker(RecommenderWorker);

#[pymethods]
impl PyRecommenderWorker {
    #[new]
    fn new(run: Run, pieces: Vec<PyBackedBytes>, catalogue: PyBackedBytes) -> PyResult<Self> {
        let pieces = || pieces.iter().map(log_of).collect::<Result<_>>();
        run.go(|job| RecommenderWorker::new(pieces()?, log_of(&catalogue)?, job)).map(Self)
    }

    fn answer(&mut self, run: Run, shared: &[u8], own: &[u8]) -> PyResult<Vec<u8>> {
        run.go(|job| self.0.answer(shared, own, job))
    }
}
