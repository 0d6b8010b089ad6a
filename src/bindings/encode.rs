//! The encoders.

use std::collections::HashMap;
use std::sync::Arc;

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyDict, PyString};

use super::Numpy;
use super::arrow::{Arrow, GivenBatch, optional_column, to_pyarrow};
use super::row::RowReader;
use super::run::Run;
use super::settings::{PyHeader, PyInputs, PySettings};
use super::shared::SharedModel;
use crate::data::Periods;
use crate::encode::blocks::{FoldAssignment, FoldCounts};
use crate::encode::{Encoder, Feature};
use crate::error::Result;
use crate::runtime::Job;

fn arrays(py: Python, features: Vec<Feature>) -> Vec<Bound<PyAny>> {
    let array = |feature| match feature {
        Feature::Small(values) => values.into_pyarray(py).into_any(),
        Feature::Counts(values) => values.into_pyarray(py).into_any(),
        Feature::Means(values) => values.into_pyarray(py).into_any(),
    };
    features.into_iter().map(array).collect()
}

#[pyclass(frozen, name = "Encoder")]
pub struct PyEncoder {
    pub shared: SharedModel<Encoder>,
    row: RowReader,
    names: Vec<Py<PyString>>,
}

impl PyEncoder {
    pub fn of(py: Python, encoder: Arc<Encoder>) -> Self {
        let names =
            encoder.output_names(str::to_owned).iter().map(|name| PyString::new(py, name).unbind()).collect();
        Self { row: RowReader::new(py, &encoder.inputs.used), names, shared: SharedModel::new(encoder) }
    }
}

#[pymethods]
impl PyEncoder {
    #[new]
    fn new(py: Python, settings: &PySettings, header: PyHeader) -> PyResult<Self> {
        Ok(Self::of(py, Arc::new(py.detach(|| Encoder::new(settings.encoder()?, &header.into()))?)))
    }

    fn set_up(&self, py: Python, run: Run, first: GivenBatch, given: Option<Arrow>) -> PyResult<()> {
        self.shared
            .build(py, &run, |encoder, job| encoder.set_up(&first.checked()?, optional_column(&given)?, job))
    }

    #[getter]
    fn inputs(&self, py: Python) -> PyInputs {
        self.shared.read(py, |encoder| (&encoder.inputs).into())
    }

    /// With any columns that are in `renamed` called as it says.
    #[pyo3(signature = (renamed = HashMap::new()))]
    fn output_names(&self, py: Python, renamed: HashMap<String, String>) -> Vec<String> {
        self.shared.read(py, |encoder| {
            encoder.output_names(|name| renamed.get(name).map_or(name, String::as_str).to_owned())
        })
    }

    #[getter]
    fn uses_labels(&self, py: Python) -> bool {
        self.shared.read(py, |encoder| encoder.uses_labels())
    }

    /// The required ones, and the optional.
    fn training_columns(&self, py: Python, header: PyHeader) -> PyResult<(Vec<String>, Vec<String>)> {
        let columns = self.shared.read(py, |encoder| encoder.training_columns(&header.into()))?;
        Ok((columns.required, columns.optional))
    }

    #[getter]
    fn rows_seen(&self, py: Python) -> usize {
        self.shared.read(py, |encoder| encoder.rows_seen())
    }

    /// None where the labels are numbers.
    fn classes<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let classes = self.shared.read(py, |encoder| encoder.classes.clone());
        classes.map(|classes| to_pyarrow(py, classes.values())).transpose()
    }

    fn numeric_classes(&self, py: Python) -> Option<Vec<f64>> {
        self.shared.read(py, |encoder| encoder.numeric_classes().map(<[f64]>::to_vec))
    }

    #[getter]
    fn multiplicity(&self, py: Python) -> f64 {
        self.shared.read(py, |encoder| encoder.multiplicity())
    }

    #[staticmethod]
    fn cells<'py>(py: Python<'py>, run: Run, table: Arrow) -> PyResult<Numpy<'py, u64>> {
        Ok(run.go(py, |job| Encoder::cells(table.table()?, job))?.into_pyarray(py))
    }

    fn sample_cells(&self, py: Python, run: Run, batch: GivenBatch) -> PyResult<Vec<u8>> {
        self.shared.read(py, |encoder| run.go(py, |job| encoder.sample_cells(&batch.checked()?, job)))
    }

    fn has_copies(&self, py: Python, run: Run, samples: Vec<PyBackedBytes>) -> PyResult<bool> {
        self.shared
            .read(py, |encoder| run.go(py, |_| encoder.has_copies(samples.iter().map(|bytes| &**bytes))))
    }

    fn check_settings(&self, py: Python, now: &PySettings) -> PyResult<()> {
        Ok(self.shared.read(py, |encoder| encoder.settings.description.check_unchanged(now.description()))?)
    }

    fn learn(&self, py: Python, run: Run, batch: GivenBatch) -> PyResult<()> {
        self.shared.build(py, &run, |encoder, job| encoder.learn(&batch.checked()?, job))
    }

    fn update(&self, py: Python, run: Run, batch: GivenBatch) -> PyResult<()> {
        self.shared.update(py, &run, &batch)
    }

    fn merge(&self, py: Python, run: Run, other: &Self) -> PyResult<()> {
        // No two gates are ever held: `other` may be this encoder, or be merging it.
        let other = other.shared.snapshot(py);
        self.shared.change(py, &run, |encoder, _| encoder.merge(&other))
    }

    fn fit_transform<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        header: PyHeader,
        batch: GivenBatch,
        splitter: Option<PyReadonlyArray1<u32>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let splitter = splitter.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
        let features = self.shared.build(py, &run, |encoder, job| {
            let batch = batch.checked()?;
            encoder.set_up(&batch, None, &job.silent())?;
            encoder.fit_transform(&header.into(), &batch, splitter, job)
        });
        Ok(arrays(py, features?))
    }

    fn transform<'py>(&self, py: Python<'py>, run: Run, table: Arrow) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let features =
            self.shared.read(py, |encoder| run.go(py, |job| encoder.transform(table.table()?, job)));
        Ok(arrays(py, features?))
    }

    fn transform_one<'py>(
        &self,
        row: &Bound<'py, PyDict>,
        simplify: &Bound<PyAny>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let py = row.py();
        let features = self.row.read(row, simplify, None, |view| {
            self.shared.read(py, |encoder| encoder.transform_candidates(view, &Job::default()))
        })??;
        let named = PyDict::new(py);
        for (name, feature) in self.names.iter().zip(features) {
            let value = match feature {
                Feature::Small(values) => values[0].into_py_any(py),
                Feature::Counts(values) => values[0].into_py_any(py),
                Feature::Means(values) => values[0].into_py_any(py),
            };
            named.set_item(name, value?)?;
        }
        Ok(named)
    }
}

#[pyfunction]
pub fn distinct_times(py: Python, run: Run, column: Arrow) -> PyResult<Vec<u8>> {
    run.go(py, |_| Periods::of(column.column()?)?.to_bytes())
}

/// What the driver tells each worker about the folds.
#[derive(FromPyObject)]
struct FoldPlan {
    column: Option<String>,
    /// What `distinct_times` made of all the rows, if the holdout is by time.
    times: Vec<PyBackedBytes>,
    has_copies: bool,
    multiplicity: f64,
}

#[pyclass(name = "FoldCounts")]
pub struct PyFoldCounts(FoldCounts);

#[pymethods]
impl PyFoldCounts {
    #[new]
    fn new(py: Python, run: Run, blank: &PyEncoder, plan: FoldPlan) -> PyResult<Self> {
        let blank = blank.shared.snapshot(py);
        run.go(py, |_| {
            let periods = plan.times.iter().map(|bytes| Periods::from_bytes(bytes)).collect::<Result<_>>()?;
            let assignment = match plan.column {
                Some(name) => FoldAssignment::Column(name, Periods::union(periods)),
                None if plan.has_copies => FoldAssignment::Cell,
                None => FoldAssignment::RowNumber,
            };
            FoldCounts::new(blank, assignment, plan.multiplicity).map(Self)
        })
    }

    fn learn(&mut self, py: Python, run: Run, batch: GivenBatch) -> PyResult<()> {
        run.go(py, |job| self.0.learn(&batch.checked()?, job))
    }

    fn to_bytes(&self, py: Python) -> PyResult<Vec<u8>> {
        Ok(py.detach(|| self.0.to_bytes())?)
    }

    fn merge(&mut self, py: Python, run: Run, counts: &[u8]) -> PyResult<()> {
        run.go(py, |_| self.0.merge(counts))
    }

    fn check(&self) -> PyResult<()> {
        Ok(self.0.check()?)
    }

    fn transform<'py>(&self, py: Python<'py>, run: Run, table: Arrow) -> PyResult<Vec<Bound<'py, PyAny>>> {
        Ok(arrays(py, run.go(py, |job| self.0.transform(table.table()?, job))?))
    }
}
