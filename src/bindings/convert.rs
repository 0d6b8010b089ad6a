//! Errors, arrays and plain data as Python's.

use numpy::PyArray1;
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyType};
use serde::Serialize;

use crate::error::Error;

pub type Numpy<'py, T> = Bound<'py, PyArray1<T>>;

/// A refusal for lack of memory is a `MemoryError`, and like every other refusal a `ValueError`.
pub fn out_of_memory(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let class = CLASS.get_or_try_init(py, || -> PyResult<_> {
        let bases = (py.get_type::<PyMemoryError>(), py.get_type::<PyValueError>());
        let members = PyDict::new(py);
        members.set_item("__module__", "manyhot._core")?;
        Ok(py.get_type::<PyType>().call1(("OutOfMemoryError", bases, members))?.cast_into()?.unbind())
    })?;
    Ok(class.bind(py))
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(message) => PyValueError::new_err(message),
            Error::Unsupported(message) => PyTypeError::new_err(message),
            Error::OutOfMemory(message) => Python::attach(|py| match out_of_memory(py) {
                Ok(class) => Self::from_type(class.clone(), message),
                Err(error) => error,
            }),
            Error::Io(error) => error.into(),
            Error::Cancelled => PyKeyboardInterrupt::new_err(()),
        }
    }
}

/// Plain data as dicts and lists.
pub fn to_python(py: Python, value: &impl Serialize) -> PyResult<Py<PyAny>> {
    Ok(pythonize::pythonize(py, value)?.unbind())
}

/// A struct or a map as a `SimpleNamespace`, whose attributes are its fields.
pub fn to_namespace(py: Python, value: &impl Serialize) -> PyResult<Py<PyAny>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let fields = pythonize::pythonize(py, value)?;
    Ok(CLASS.import(py, "types", "SimpleNamespace")?.call((), Some(fields.cast()?))?.unbind())
}

/// Lets a binding take an argument of some type, given a closure that makes one of a Python object.
macro_rules! from_python {
    ($type:ty, $convert:expr) => {
        impl FromPyObject<'_, '_> for $type {
            type Error = PyErr;

            fn extract(object: Borrowed<PyAny>) -> PyResult<Self> {
                let convert: fn(&Bound<PyAny>) -> PyResult<Self> = $convert;
                convert(&object)
            }
        }
    };
}
pub(super) use from_python;
