//! The model file.

use std::io::{self, Write};
use std::path::PathBuf;

use numpy::{IntoPyArray, PyArrayMethods, PyReadonlyArray1};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use safetensors::Dtype;

use super::encode::PyEncoder;
use super::predict::PyPredictor;
use super::recommend::PyRecommender;
use super::run::Run;
use super::settings::PySettings;
use super::to_python;
use crate::archive::{Archive, Parts};
use crate::model::{self, Metadata, Model};

/// A Python file, written to while the GIL is released.
pub struct PythonFile(pub Py<PyAny>);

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

#[derive(FromPyObject)]
pub enum AnyModel<'py> {
    Predictor(PyRef<'py, PyPredictor>),
    Encoder(PyRef<'py, PyEncoder>),
    Recommender(PyRef<'py, PyRecommender>),
}

impl AnyModel<'_> {
    fn snapshot(&self, py: Python) -> Model {
        match self {
            Self::Predictor(model) => model.snapshot(py),
            Self::Encoder(model) => Model::Encoder(model.shared.snapshot(py)),
            Self::Recommender(model) => Model::Recommender(model.0.clone()),
        }
    }
}

fn wrapped(py: Python, model: Model) -> PyResult<Py<PyAny>> {
    match model {
        Model::Predictor(model) => PyPredictor::single(py, model).into_py_any(py),
        Model::Average(_) | Model::Chain(_) => PyPredictor::composite(py, model)?.into_py_any(py),
        Model::Encoder(model) => PyEncoder::of(py, model).into_py_any(py),
        Model::Recommender(model) => PyRecommender(model).into_py_any(py),
    }
}

/// An `Average`, a `Chain` or a `Blend` of models as they are now.
#[pyfunction]
pub fn combine(
    py: Python,
    run: Option<Run>,
    settings: &PySettings,
    members: Vec<AnyModel>,
) -> PyResult<Py<PyAny>> {
    let members = members.iter().map(|member| member.snapshot(py)).collect();
    let combined = match run {
        Some(run) => run.go(py, |_| Model::of_members(&settings.0, members))?,
        None => Model::of_members(&settings.0, members)?,
    };
    wrapped(py, combined)
}

#[derive(FromPyObject)]
enum Location<'py> {
    Bytes(Bound<'py, PyBytes>),
    Path(PathBuf),
}

#[pyclass(frozen, name = "Saved")]
pub struct PySaved(model::Saved);

#[pymethods]
impl PySaved {
    #[new]
    fn new(py: Python, model: AnyModel, notes: &Bound<PyAny>, members: Vec<PyRef<Self>>) -> PyResult<Self> {
        let members = members.iter().map(|member| member.0.notes.clone()).collect();
        Ok(Self(model::Saved {
            model: model.snapshot(py),
            notes: Metadata { members, ..pythonize::depythonize(notes)? },
        }))
    }

    #[staticmethod]
    fn read(py: Python, run: Run, location: Location) -> PyResult<Self> {
        match location {
            Location::Bytes(bytes) => {
                let bytes = bytes.as_bytes();
                run.go(py, |job| model::Saved::read(&bytes, job))
            }
            Location::Path(path) => run.go(py, |job| model::Saved::open(&path, job)),
        }
        .map(Self)
    }

    fn write(&self, py: Python, file: Py<PyAny>, compact: bool) -> PyResult<()> {
        Ok(py.detach(|| self.0.model.write(&self.0.notes, compact, &mut PythonFile(file)))?)
    }

    #[getter]
    fn kind(&self) -> &str {
        self.0.model.description().kind
    }

    fn settings<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, &self.0.model.description().values)
    }

    fn notes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        to_python(py, &self.0.notes)
    }

    fn model(&self, py: Python) -> PyResult<Py<PyAny>> {
        wrapped(py, self.0.model.clone())
    }

    fn members(&self) -> Vec<Self> {
        let members = self.0.model.members().into_iter().zip(self.0.notes.members.clone());
        members.map(|(model, notes)| Self(model::Saved { model, notes })).collect()
    }
}

#[derive(FromPyObject)]
enum AnyArray<'py> {
    F32(PyReadonlyArray1<'py, f32>),
    U32(PyReadonlyArray1<'py, u32>),
    U64(PyReadonlyArray1<'py, u64>),
    F64(PyReadonlyArray1<'py, f64>),
    U8(PyReadonlyArray1<'py, u8>),
}

/// A file of any arrays, for tests of the format.
#[pyfunction]
pub fn pack(arrays: &Bound<PyDict>) -> PyResult<Vec<u8>> {
    let mut parts = Parts::default();
    for (name, array) in arrays {
        let name: String = name.extract()?;
        match array.extract()? {
            AnyArray::U8(items) => parts.put(&name, items.to_vec()?),
            AnyArray::U32(items) => parts.put(&name, items.to_vec()?),
            AnyArray::U64(items) => parts.put(&name, items.to_vec()?),
            AnyArray::F32(items) => parts.put(&name, items.to_vec()?),
            AnyArray::F64(items) => parts.put(&name, items.to_vec()?),
        }
    }
    Ok(parts.to_bytes()?)
}

#[pyfunction]
pub fn unpack<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyDict>> {
    let archive = Archive::open(&bytes)?;
    let arrays = PyDict::new(py);
    for (name, dtype) in archive.list() {
        let array = match dtype {
            Dtype::U32 => archive.take::<u32>(&name)?.into_pyarray(py).into_any(),
            Dtype::U64 => archive.take::<u64>(&name)?.into_pyarray(py).into_any(),
            Dtype::F32 => archive.take::<f32>(&name)?.into_pyarray(py).into_any(),
            Dtype::F64 => archive.take::<f64>(&name)?.into_pyarray(py).into_any(),
            _ => archive.take::<u8>(&name)?.into_pyarray(py).into_any(),
        };
        arrays.set_item(name, array)?;
    }
    Ok(arrays)
}
