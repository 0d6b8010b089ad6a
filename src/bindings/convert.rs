//! Tables, settings and saved state, between Python and the core.

use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::{Array as _, RecordBatchReader};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use serde::de::DeserializeOwned;

use crate::archive::{Archive, Array};
use crate::data::{Column, Table};
use crate::error::{Error, Result};

pub type Numpy<'py, T> = Bound<'py, PyArray1<T>>;

/// A table taken with no copy from the pair of a pyarrow table and the number of its first row.
pub struct Arrow(pub Table);

impl<'py> FromPyObject<'_, 'py> for Arrow {
    type Error = PyErr;

    fn extract(pair: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (table, first_row): (Bound<PyAny>, usize) = pair.extract()?;
        let capsule = table.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
        let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?.cast::<FFI_ArrowArrayStream>();
        // SAFETY: by the Arrow PyCapsule interface, a capsule of this name points to a valid stream.
        // `from_raw` moves it out and leaves a released one, which the capsule's destructor skips.
        let reader = unsafe { RecordBatchStreamReader::from_raw(stream.as_ptr()) };
        Ok(Self(read(reader.map_err(Error::from)?, first_row)?))
    }
}

fn read(reader: RecordBatchStreamReader, first_row: usize) -> Result<Table> {
    let schema = reader.schema();
    let batches = reader.collect::<std::result::Result<Vec<_>, _>>()?;
    for array in batches.iter().flat_map(|batch| batch.columns()) {
        // The layout only: offsets and codes are checked as they are read.
        array.to_data().validate()?;
    }
    Ok(Table::new(&schema, &batches, first_row))
}

impl Arrow {
    pub fn column(&self) -> Result<&Column> {
        self.0.expect_columns(1).map(|()| &self.0.columns[0])
    }
}

pub fn settings<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|error| Error::Invalid(format!("the settings cannot be used: {error}")))
}

pub fn to_state(py: Python, archive: Archive) -> PyResult<Bound<PyDict>> {
    let state = PyDict::new(py);
    for (name, array) in archive.0 {
        match array {
            Array::U8(items) => state.set_item(name, items.into_pyarray(py)),
            Array::U32(items) => state.set_item(name, items.into_pyarray(py)),
            Array::U64(items) => state.set_item(name, items.into_pyarray(py)),
            Array::F32(items) => state.set_item(name, items.into_pyarray(py)),
            Array::F64(items) => state.set_item(name, items.into_pyarray(py)),
        }?;
    }
    Ok(state)
}

#[derive(FromPyObject)]
enum AnyArray<'py> {
    F32(PyReadonlyArray1<'py, f32>),
    U32(PyReadonlyArray1<'py, u32>),
    U64(PyReadonlyArray1<'py, u64>),
    F64(PyReadonlyArray1<'py, f64>),
    U8(PyReadonlyArray1<'py, u8>),
}

pub fn from_state(state: &Bound<PyDict>) -> PyResult<Archive> {
    let mut archive = Archive::default();
    for (name, array) in state {
        let name: String = name.extract()?;
        match array.extract()? {
            AnyArray::U8(items) => archive.put(&name, items.as_slice()?.to_vec()),
            AnyArray::U32(items) => archive.put(&name, items.as_slice()?.to_vec()),
            AnyArray::U64(items) => archive.put(&name, items.as_slice()?.to_vec()),
            AnyArray::F32(items) => archive.put(&name, items.as_slice()?.to_vec()),
            AnyArray::F64(items) => archive.put(&name, items.as_slice()?.to_vec()),
        }
    }
    Ok(archive)
}
