//! Models of any kind, and their file.

use std::io::{self, Write};
use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use super::convert::{from_python, to_python};
use super::encode::PyEncoder;
use super::predict::PyPredictor;
use super::recommend::PyRecommender;
use super::run::Run;
use super::settings::PySettings;
use crate::archive::AtomicFile;
use crate::model::{Metadata, Model, Saved};
use crate::predict::Detail;

/// A Python file, written to while the GIL is released.
struct PythonFile(Py<PyAny>);

impl Write for PythonFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = Python::attach(|py| {
            py.check_signals()?;
            // Unlike `PyBytes::new`, this raises where there is no memory.
            let copy = PyBytes::new_with(py, bytes.len(), |copy| {
                copy.copy_from_slice(bytes);
                Ok(())
            })?;
            self.0.call_method1(py, "write", (copy,))
        });
        // Kept as the cause, so that Python gets its own exception back.
        written.map(|_| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

// A snapshot of a model of any kind.
from_python!(Model, |model| {
    Ok(if let Ok(predictor) = model.cast::<PyPredictor>() {
        predictor.get().snapshot(model.py())
    } else if let Ok(encoder) = model.cast::<PyEncoder>() {
        Self::Encoder(encoder.get().shared.snapshot(model.py()))
    } else {
        Self::Recommender(model.cast::<PyRecommender>()?.get().0.clone())
    })
});

fn wrapped(py: Python, model: Model) -> PyResult<Py<PyAny>> {
    match model {
        Model::Encoder(model) => PyEncoder::of(py, model).into_py_any(py),
        Model::Recommender(model) => PyRecommender(model).into_py_any(py),
        predictor => PyPredictor::of(py, predictor)?.into_py_any(py),
    }
}

/// An `Average`, a `Chain` or a `Blend` of models as they are now.
#[pyfunction]
pub fn combine(
    py: Python,
    run: Option<Run>,
    settings: &PySettings,
    parts: Vec<Model>,
) -> PyResult<Py<PyAny>> {
    let combine = || Model::of_members(settings, parts);
    wrapped(py, if let Some(run) = run { run.go(|_| combine())? } else { combine()? })
}

/// Refuses settings that are not those of the model's fit.
#[pyfunction]
pub fn check_settings(model: Model, now: &PySettings) -> PyResult<()> {
    Ok(model.description().check_unchanged(now.description())?)
}

#[derive(FromPyObject)]
enum BytesOrPath {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

#[pyclass(frozen, name = "Saved")]
pub struct PySaved(Saved);

#[pymethods]
impl PySaved {
    #[new]
    fn new(model: Model, metadata: &Bound<PyAny>, members: Vec<PyRef<Self>>) -> PyResult<Self> {
        let members = members.iter().map(|member| member.0.metadata.clone()).collect();
        let metadata = Metadata { members, ..pythonize::depythonize(metadata)? };
        Ok(Self(Saved { model, metadata }))
    }

    #[staticmethod]
    fn read(run: Run, location: BytesOrPath) -> PyResult<Self> {
        run.go(|job| match location {
            BytesOrPath::Bytes(bytes) => Saved::read(&&*bytes, job).map(Self),
            BytesOrPath::Path(path) => Saved::open(&path, job).map(Self),
        })
    }

    fn write(&self, py: Python, file: Py<PyAny>, compact: bool) -> PyResult<()> {
        let detail = if compact { Detail::Compact } else { Detail::Full };
        Ok(py.detach(|| self.0.write(detail, &mut PythonFile(file)))?)
    }

    #[getter]
    fn kind(&self) -> &str {
        self.0.model.description().kind
    }

    fn settings(&self, py: Python) -> PyResult<Py<PyAny>> {
        to_python(py, &self.0.model.description().values)
    }

    fn metadata(&self, py: Python) -> PyResult<Py<PyAny>> {
        to_python(py, &self.0.metadata)
    }

    fn model(&self, py: Python) -> PyResult<Py<PyAny>> {
        wrapped(py, self.0.model.clone())
    }

    fn members(&self) -> Vec<Self> {
        self.0.members().into_iter().map(Self).collect()
    }
}

/// Calls `write` with a path to write to, which replaces `path` unless that raises.
#[pyfunction]
pub fn write_atomically(path: PathBuf, write: &Bound<PyAny>) -> PyResult<()> {
    let file = AtomicFile::create(&path)?;
    write.call1((file.path(),))?;
    Ok(write.py().detach(|| file.commit())?)
}

/// That of the model file, for tests that damage one.
#[pyfunction]
pub fn checksum(bytes: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytes)
}
