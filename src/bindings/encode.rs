//! The encoders.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyDict, PyString};

use super::arrow::{Arrow, ArrowBatch, optional_column, to_pyarrow};
use super::convert::Numpy;
use super::convert::to_namespace;
use super::row::RowReader;
use super::run::Run;
use super::settings::PySettings;
use super::shared::SharedModel;
use crate::data::{Header, Periods};
use crate::encode::blocks::{FoldAssignment, FoldCounts};
use crate::encode::{Encoder, Feature};
use crate::error::Result;
use crate::runtime::{Job, lock};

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
    /// Those of the outputs, made once. Only a new class changes them, and so their number.
    names: Mutex<Arc<[Py<PyString>]>>,
}

impl PyEncoder {
    pub fn of(py: Python, encoder: Arc<Encoder>) -> Self {
        Self {
            row: RowReader::new(py, &encoder.inputs.used),
            names: Mutex::default(),
            shared: SharedModel::new(encoder),
        }
    }

    fn names(&self, py: Python, encoder: &Encoder) -> Arc<[Py<PyString>]> {
        let known = lock(&self.names).clone();
        if known.len() == encoder.outputs.len() {
            return known;
        }
        let names = encoder.output_names(str::to_owned);
        let names = Arc::from_iter(names.iter().map(|name| PyString::new(py, name).unbind()));
        *lock(&self.names) = Arc::clone(&names);
        names
    }
}

#[pymethods]
impl PyEncoder {
    #[new]
    fn new(py: Python, settings: &PySettings, header: Header) -> PyResult<Self> {
        Ok(Self::of(py, Arc::new(py.detach(|| Encoder::new(settings.encoder()?, &header))?)))
    }

    fn set_up(&self, run: Run, first: ArrowBatch, classes: Option<Arrow>) -> PyResult<()> {
        self.shared.build(&run, |model, job| model.set_up(&first.checked()?, optional_column(&classes)?, job))
    }

    #[getter]
    fn inputs(&self, py: Python) -> PyResult<Py<PyAny>> {
        self.shared.read(py, |encoder| to_namespace(py, &encoder.inputs))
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
    fn training_columns(&self, py: Python, header: Header) -> PyResult<(Vec<String>, Vec<String>)> {
        let columns = self.shared.read(py, |encoder| encoder.training_columns(&header))?;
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

    fn sample_cells(&self, run: Run, batch: ArrowBatch) -> PyResult<Vec<u8>> {
        self.shared.read(run.py(), |encoder| run.go(|job| encoder.sample_cells(&batch.checked()?, job)))
    }

    fn has_copies(&self, run: Run, samples: Vec<PyBackedBytes>) -> PyResult<bool> {
        let samples = samples.iter().map(AsRef::as_ref);
        self.shared.read(run.py(), |encoder| run.go(|_| encoder.has_copies(samples)))
    }

    fn learn(&self, run: Run, batch: ArrowBatch) -> PyResult<()> {
        self.shared.build(&run, |encoder, job| encoder.learn(&batch.checked()?, job))
    }

    fn update(&self, run: Run, batch: ArrowBatch) -> PyResult<()> {
        self.shared.update(&run, batch.rows(), || batch.checked())
    }

    fn merge(&self, run: Run, other: &Self) -> PyResult<()> {
        // No two gates are ever held: `other` may be this encoder, or be merging it.
        let other = other.shared.snapshot(run.py());
        self.shared.change(&run, |encoder| encoder.merge(&other))
    }

    fn fit_transform<'py>(
        &self,
        run: Run<'py>,
        header: Header,
        batch: ArrowBatch,
        splitter: Option<PyReadonlyArray1<u32>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let splitter = splitter.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
        let features = self.shared.build(&run, |encoder, job| {
            let batch = batch.checked()?;
            encoder.set_up(&batch, None, &job.silent())?;
            encoder.fit_transform(&header, &batch, splitter, job)
        });
        Ok(arrays(run.py(), features?))
    }

    fn transform<'py>(&self, run: Run<'py>, table: Arrow) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let features =
            self.shared.read(run.py(), |encoder| run.go(|job| encoder.transform(table.table()?, job)));
        Ok(arrays(run.py(), features?))
    }

    fn transform_one(&self, row: &Bound<PyDict>, simplify: &Bound<PyAny>) -> PyResult<Py<PyDict>> {
        let py = row.py();
        let (names, features) = self.row.read(row, simplify, None, |view| {
            self.shared.read(py, |encoder| {
                (self.names(py, encoder), encoder.transform_candidates(view, &Job::default()))
            })
        })?;
        let named = PyDict::new(py);
        for (name, feature) in names.iter().zip(features?) {
            let value = match feature {
                Feature::Small(values) => values[0].into_py_any(py),
                Feature::Counts(values) => values[0].into_py_any(py),
                Feature::Means(values) => values[0].into_py_any(py),
            };
            named.set_item(name, value?)?;
        }
        Ok(named.unbind())
    }
}

#[pyfunction]
pub fn distinct_times(run: Run, column: Arrow) -> PyResult<Vec<u8>> {
    run.go(|_| Periods::of(column.column()?)?.to_bytes())
}

#[pyfunction]
pub fn finest_folds<'py>(
    run: Run<'py>,
    table: Arrow,
    labels: PyReadonlyArray1<f64>,
) -> PyResult<Numpy<'py, u32>> {
    let labels = labels.as_slice()?;
    Ok(run.go(|job| crate::encode::finest_folds(table.table()?.clone(), labels, job))?.into_pyarray(run.py()))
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
    fn new(run: Run, blank: &PyEncoder, plan: FoldPlan) -> PyResult<Self> {
        let blank = blank.shared.snapshot(run.py());
        run.go(|_| {
            let periods = plan.times.iter().map(|bytes| Periods::from_bytes(bytes)).collect::<Result<_>>()?;
            let assignment = match plan.column {
                Some(name) => FoldAssignment::Column(name, Periods::union(periods)),
                None if plan.has_copies => FoldAssignment::Cell,
                None => FoldAssignment::RowNumber,
            };
            FoldCounts::new(blank, assignment, plan.multiplicity).map(Self)
        })
    }

    fn learn(&mut self, run: Run, batch: ArrowBatch) -> PyResult<()> {
        run.go(|job| self.0.learn(&batch.checked()?, job))
    }

    fn to_bytes(&self, py: Python) -> PyResult<Vec<u8>> {
        Ok(py.detach(|| self.0.to_bytes())?)
    }

    fn merge(&mut self, run: Run, counts: &[u8]) -> PyResult<()> {
        run.go(|_| self.0.merge(counts))
    }

    fn check(&self) -> PyResult<()> {
        Ok(self.0.check()?)
    }

    fn transform<'py>(&self, run: Run<'py>, table: Arrow) -> PyResult<Vec<Bound<'py, PyAny>>> {
        Ok(arrays(run.py(), run.go(|job| self.0.transform(table.table()?, job))?))
    }
}
