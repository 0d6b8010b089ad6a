//! The workers' and the driver's sides of a fit on a cluster. Python only moves their bytes.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use serde_json::json;

use super::arrow::ArrowBatch;
use super::convert::to_namespace;
use super::predict::PyPredictor;
use super::recommend::{PyInteractions, PyRecommender};
use super::run::Run;
use super::saved::PythonFile;
use super::settings::PySettings;
use crate::archive::{Archive, Parts};
use crate::error::{Result, ensure};
use crate::model::Model;
use crate::predict::Validation;
use crate::predict::cluster::{PredictorDriver, PredictorWorker};
use crate::recommend::EventColumns;
use crate::recommend::hpf::{HpfRounds, HpfShard};

fn slices(messages: &[PyBackedBytes]) -> Vec<&[u8]> {
    messages.iter().map(AsRef::as_ref).collect()
}

fn write_checkpoint(mut parts: Parts, identity: String, file: Py<PyAny>) -> Result<()> {
    parts.put("run", identity.into_bytes());
    Ok(parts.write(&mut PythonFile(file))?)
}

fn open_checkpoint<'a>(bytes: &'a &[u8], identity: String) -> Result<Archive<'a>> {
    let archive = Archive::open(bytes)?;
    let is_ours = archive.take::<u8>("run").is_ok_and(|run| run == identity.as_bytes());
    ensure!(is_ours, "it is no checkpoint of these settings, data and workers; remove it or name another");
    Ok(archive)
}

#[pyclass(name = "PredictorWorker")]
pub struct PyPredictorWorker(PredictorWorker);

#[pymethods]
impl PyPredictorWorker {
    #[new]
    fn new(run: Run, blank: &PyPredictor, weights: &[u8], held_share: f32) -> PyResult<Self> {
        let setup = blank.setup(run.py())?;
        run.go(|_| PredictorWorker::new(setup, weights, held_share)).map(Self)
    }

    fn scan(&mut self, run: Run, batch: ArrowBatch) -> PyResult<()> {
        run.go(|job| self.0.scan(&batch.checked()?, job))
    }

    fn scanned(&mut self, run: Run) -> PyResult<Vec<u8>> {
        run.go(|_| self.0.scanned())
    }

    fn add(&mut self, run: Run, batch: ArrowBatch) -> PyResult<()> {
        run.go(|job| self.0.add(&batch.checked()?, job))
    }

    fn learn(&mut self, run: Run, number: u64) -> PyResult<Vec<u8>> {
        run.go(|job| self.0.learn(number, job))
    }

    fn validate(&mut self, run: Run) -> PyResult<Vec<u8>> {
        run.go(|job| self.0.validate(job))
    }
}

#[pyclass(name = "PredictorDriver")]
pub struct PyPredictorDriver {
    driver: PredictorDriver,
    identity: String,
}

#[pymethods]
impl PyPredictorDriver {
    #[new]
    fn new(blank: PyRef<PyPredictor>, rows: usize, validation: Validation, workers: usize) -> PyResult<Self> {
        let driver = PredictorDriver::new(blank.setup(blank.py())?, rows, validation, workers)?;
        Ok(Self { identity: format!("{} on {workers}", driver.identity()), driver })
    }

    #[getter]
    fn status(&self, py: Python) -> PyResult<Py<PyAny>> {
        let status = json!({
            "held_share": self.driver.held_share,
            "needs_scan": self.driver.needs_scan(),
            "keeps_scans": self.driver.keeps_scans(),
            "epochs_done": self.driver.progress.history.epochs.len(),
            "rounds_done": self.driver.progress.round,
            "is_done": self.driver.is_done(),
        });
        to_namespace(py, &status)
    }

    fn merge_scans(&mut self, run: Run, messages: Vec<PyBackedBytes>) -> PyResult<()> {
        run.go(|job| self.driver.merge_scans(&slices(&messages), job))
    }

    fn finish_rounds(&mut self, run: Run, scans: Vec<PyBackedBytes>) -> PyResult<()> {
        run.go(|job| self.driver.finish_rounds(&slices(&scans), job))
    }

    fn weights(&self, run: Run) -> PyResult<Vec<u8>> {
        run.go(|_| self.driver.weights())
    }

    fn end_round(&mut self, run: Run, messages: Vec<PyBackedBytes>, rows: usize) -> PyResult<()> {
        run.go(|job| self.driver.end_round(&slices(&messages), rows, job))
    }

    fn end_epoch(&mut self, run: Run, messages: Vec<PyBackedBytes>) -> PyResult<()> {
        run.go(|_| self.driver.end_epoch(&slices(&messages)))
    }

    fn write_checkpoint(&self, py: Python, file: Py<PyAny>) -> PyResult<()> {
        Ok(py.detach(|| write_checkpoint(self.driver.checkpoint()?, self.identity.clone(), file))?)
    }

    fn resume(&mut self, run: Run, checkpoint: &[u8]) -> PyResult<()> {
        run.go(|_| self.driver.resume(&open_checkpoint(&checkpoint, self.identity.clone())?))
    }

    fn model(&self, py: Python) -> PyResult<PyPredictor> {
        PyPredictor::of(py, Model::Predictor(py.detach(|| self.driver.model()).into()))
    }
}

#[pyclass(name = "HpfShard")]
pub struct PyHpfShard(HpfShard);

#[pymethods]
impl PyHpfShard {
    #[new]
    fn new(run: Run, settings: &PySettings, message: &[u8]) -> PyResult<Self> {
        run.go(|job| HpfShard::new(&settings.recommender()?, message, job)).map(Self)
    }

    fn iterate(&mut self, run: Run, items: &[u8]) -> PyResult<Vec<u8>> {
        run.go(|job| self.0.iterate(items, job))
    }

    fn finish_round(&self, run: Run, items: &[u8]) -> PyResult<Vec<u8>> {
        run.go(|job| self.0.finish_round(items, job))
    }
}

#[pyclass(name = "HpfRounds")]
pub struct PyHpfRounds(HpfRounds);

#[pymethods]
impl PyHpfRounds {
    #[new]
    fn new(run: Run, settings: &PySettings, data: &PyInteractions, workers: usize) -> PyResult<Self> {
        run.go(|_| HpfRounds::new(settings.recommender()?, data.0.clone(), workers)).map(Self)
    }

    fn workers(&self) -> usize {
        self.0.workers()
    }

    fn shard(&self, py: Python, worker: usize) -> PyResult<Vec<u8>> {
        Ok(py.detach(|| self.0.shard(worker))?)
    }

    fn start_round(&mut self) -> usize {
        self.0.start_round()
    }

    fn items(&self, py: Python) -> PyResult<Vec<u8>> {
        Ok(py.detach(|| self.0.items())?)
    }

    fn end_iteration(&mut self, run: Run, messages: Vec<PyBackedBytes>) -> PyResult<()> {
        run.go(|job| self.0.end_iteration(&slices(&messages), job))
    }

    fn end_round(&mut self, run: Run, messages: Vec<PyBackedBytes>) -> PyResult<()> {
        run.go(|job| self.0.end_round(&slices(&messages), job))
    }

    fn write_checkpoint(&self, py: Python, file: Py<PyAny>) -> PyResult<()> {
        Ok(py.detach(|| write_checkpoint(self.0.checkpoint()?, self.0.identity(), file))?)
    }

    fn resume(&mut self, run: Run, checkpoint: &[u8]) -> PyResult<()> {
        run.go(|job| self.0.resume(&open_checkpoint(&checkpoint, self.0.identity())?, job))
    }

    fn finish(&mut self, columns: EventColumns) -> PyResult<PyRecommender> {
        Ok(PyRecommender(self.0.finish(columns)?.into()))
    }
}
