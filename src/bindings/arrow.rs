//! Arrow data, to and from Python, with no copy.

use std::sync::Arc;

use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::{ArrayRef, RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::DataType;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::convert::from_python;
use super::run::Run;
use crate::data::{Batch, Column, Table};
use crate::error::{Error, Result, invalid};

const STREAM: &std::ffi::CStr = c"arrow_array_stream";

/// From the pair of a pyarrow table and the number of its first row. It is validated as it is taken out.
pub struct Arrow(Table);

from_python!(Arrow, |pair| {
    let (table, first_row): (Bound<PyAny>, usize) = pair.extract()?;
    let capsule = table.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(STREAM))?.cast::<FFI_ArrowArrayStream>();
    // SAFETY: by the Arrow PyCapsule interface, a capsule of this name points to a valid stream.
    // `from_raw` moves it out and leaves a released one, which the capsule's destructor skips.
    let reader = unsafe { RecordBatchStreamReader::from_raw(stream.as_ptr()) }.map_err(Error::from)?;
    let schema = reader.schema();
    let batches = reader.collect::<Result<Vec<_>, _>>().map_err(Error::from)?;
    Ok(Self(Table::new(&schema, &batches, first_row)))
});

impl Arrow {
    /// Whether it has at most so many rows, and only columns of distinct names that need no cast.
    pub fn is_plain_and_within(&self, rows: usize) -> bool {
        let columns = &self.0.columns;
        let is_plain = |(place, column): (usize, &Column)| {
            let is_first = columns[..place].iter().all(|earlier| earlier.name != column.name);
            is_first && (column.always_has_keys() || column.data_type == DataType::Float64)
        };
        self.0.rows <= rows && columns.len() <= 256 && columns.iter().enumerate().all(is_plain)
    }

    pub fn rows(&self) -> usize {
        self.0.rows
    }

    pub fn table(&self) -> Result<&Table> {
        self.0.validate().map(|()| &self.0)
    }

    pub fn column(&self) -> Result<&Column> {
        self.0.expect_columns(1)?;
        Ok(&self.table()?.columns[0])
    }
}

pub fn optional_column(column: &Option<Arrow>) -> Result<Option<&Column>> {
    column.as_ref().map(Arrow::column).transpose()
}

pub enum ArrowBatch {
    Given { window: Arrow, labels: Option<Arrow>, weights: Option<Arrow>, exposures: Option<Arrow> },
    Checked(Arc<Batch>),
}

from_python!(ArrowBatch, |batch| {
    if let Ok(checked) = batch.cast::<CheckedBatch>() {
        return Ok(Self::Checked(checked.get().0.clone()));
    }
    let (window, labels, weights, exposures) = batch.extract()?;
    Ok(Self::Given { window, labels, weights, exposures })
});

impl ArrowBatch {
    pub fn rows(&self) -> usize {
        match self {
            Self::Given { window, .. } => window.rows(),
            Self::Checked(batch) => batch.table.rows,
        }
    }

    pub fn checked(&self) -> Result<Batch> {
        match self {
            Self::Given { window, labels, weights, exposures } => Ok(Batch {
                table: window.table()?.clone(),
                labels: optional_column(labels)?.cloned(),
                weights: optional_column(weights)?.cloned(),
                exposures: optional_column(exposures)?.cloned(),
            }),
            Self::Checked(batch) => Ok(Batch::clone(batch)),
        }
    }
}

/// Rows that cross and are validated once, to be passed again, whole or in parts.
#[pyclass(frozen)]
pub struct CheckedBatch(Arc<Batch>);

#[pymethods]
impl CheckedBatch {
    #[new]
    fn new(run: Run, batch: ArrowBatch) -> PyResult<Self> {
        Ok(Self(run.go_on_rows(batch.rows(), |_| batch.checked())?.into()))
    }

    fn part(&self, first: usize, end: usize) -> PyResult<Self> {
        let Batch { table, labels, weights, exposures } = &*self.0;
        let all = [labels, weights, exposures];
        let rows = all.into_iter().flatten().map(Column::rows).fold(table.rows, usize::min);
        if first > end || end > rows {
            return Err(invalid!("the batch has no rows from {first} to {end}").into());
        }
        let [labels, weights, exposures] =
            all.map(|column| column.as_ref().map(|column| column.slice(first..end)));
        Ok(Self(Batch { table: table.slice(first..end), labels, weights, exposures }.into()))
    }
}

/// Batches that pyarrow can read.
#[pyclass(frozen)]
pub struct ArrowStream(Vec<RecordBatch>);

impl ArrowStream {
    /// None if there are no batches, and so no schema.
    pub fn of(batches: Vec<RecordBatch>) -> Option<Self> {
        (!batches.is_empty()).then_some(Self(batches))
    }
}

#[pymethods]
impl ArrowStream {
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__(&self, py: Python, requested_schema: Option<Py<PyAny>>) -> PyResult<Py<PyCapsule>> {
        drop(requested_schema);
        let batches = RecordBatchIterator::new(self.0.clone().into_iter().map(Ok), self.0[0].schema());
        Ok(PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), STREAM)?.unbind())
    }
}

/// As a `pyarrow.Array`. It goes by a stream, since `pyarrow.array` would import pandas.
pub fn to_pyarrow<'py>(py: Python<'py>, values: &ArrayRef) -> PyResult<Bound<'py, PyAny>> {
    let batch = RecordBatch::try_from_iter([("values", values.clone())]).map_err(Error::from)?;
    let class = py.import("pyarrow")?.getattr("RecordBatchReader")?;
    let reader = class.call_method1("from_stream", (ArrowStream(vec![batch]),))?;
    reader.call_method0("read_next_batch")?.call_method1("column", (0,))
}
