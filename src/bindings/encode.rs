//! The encoders.

use std::collections::HashMap;
use std::sync::Arc;

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyDict, PyString};

use super::arrow::{Arrow, GivenBatch, optional_column, to_pyarrow};
use super::row::RowReader;
use super::run::Run;
use super::settings::{PyHeader, PyInputs, PySettings};
use super::shared::SharedModel;
use super::{Numpy, to_python};
use crate::encode::{self, Feature, HeldOut};
use crate::runtime::Job;

pub fn arrays(py: Python, features: Vec<Feature>) -> Vec<Bound<PyAny>> {
    let array = |feature| match feature {
        Feature::Small(values) => values.into_pyarray(py).into_any(),
        Feature::Counts(values) => values.into_pyarray(py).into_any(),
        Feature::Means(values) => values.into_pyarray(py).into_any(),
    };
    features.into_iter().map(array).collect()
}

#[pyclass(frozen, name = "Encoder")]
pub struct PyEncoder {
    pub shared: SharedModel<encode::Encoder>,
    row: RowReader,
    names: Vec<Py<PyString>>,
}

impl PyEncoder {
    pub fn of(py: Python, encoder: Arc<encode::Encoder>) -> Self {
        let names =
            encoder.output_names(str::to_owned).iter().map(|name| PyString::new(py, name).unbind()).collect();
        Self { row: RowReader::new(py, &encoder.inputs.used), names, shared: SharedModel::new(encoder) }
    }
}

#[pymethods]
impl PyEncoder {
    #[new]
    fn new(py: Python, settings: &PySettings, header: PyHeader) -> PyResult<Self> {
        Ok(Self::of(py, Arc::new(py.detach(|| encode::Encoder::new(settings.encoder()?, &header.into()))?)))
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

    #[getter]
    fn holdout_column<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.shared.read(py, |encoder| to_python(py, &encoder.holdout_column()))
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

    fn outputs_are_ids(&self, py: Python) -> Vec<bool> {
        self.shared.read(py, |encoder| encoder.outputs_are_ids())
    }

    fn held_out_blocks(&self, py: Python) -> Vec<Option<Vec<String>>> {
        self.shared.read(py, |encoder| encoder.held_out_blocks())
    }

    #[getter]
    fn time(&self, py: Python) -> Option<String> {
        self.shared.read(py, |encoder| encoder.time().map(str::to_owned))
    }

    #[getter]
    fn minds_copies(&self, py: Python) -> bool {
        self.shared.read(py, |encoder| encoder.minds_copies())
    }

    /// Each is the number of a [`encode::Standing`].
    fn standings<'py>(&self, py: Python<'py>, run: Run, batch: GivenBatch) -> PyResult<Numpy<'py, u8>> {
        let found =
            self.shared.read(py, |encoder| run.go(py, |job| encoder.standings(&batch.checked()?, job)))?;
        Ok(Vec::from_iter(found.into_iter().map(|standing| standing as u8)).into_pyarray(py))
    }

    fn advanced(&self, py: Python, run: Run, batch: GivenBatch) -> PyResult<Self> {
        let later =
            self.shared.read(py, |encoder| run.go(py, |job| encoder.advanced(&batch.checked()?, job)))?;
        Ok(Self::of(py, Arc::new(later)))
    }

    #[staticmethod]
    fn cells<'py>(py: Python<'py>, run: Run, table: Arrow) -> PyResult<Numpy<'py, u64>> {
        Ok(run.go(py, |job| encode::Encoder::cells(table.table()?, job))?.into_pyarray(py))
    }

    fn sample_cells(&self, py: Python, run: Run, batch: GivenBatch) -> PyResult<Vec<u8>> {
        self.shared.read(py, |encoder| run.go(py, |job| encoder.sample_cells(&batch.checked()?, job)))
    }

    fn has_copies(&self, py: Python, run: Run, samples: Vec<PyBackedBytes>) -> PyResult<bool> {
        self.shared
            .read(py, |encoder| run.go(py, |_| encoder.has_copies(samples.iter().map(|bytes| &**bytes))))
    }

    fn labels<'py>(&self, py: Python<'py>, run: Run, batch: GivenBatch) -> PyResult<Numpy<'py, f64>> {
        Ok(self
            .shared
            .read(py, |encoder| run.go(py, |_| encoder.labelled(&batch.checked()?)))?
            .labels
            .into_pyarray(py))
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

    /// `column` is the one that the holdout names. `folds` stand in for the holdout.
    fn fit_transform<'py>(
        &self,
        py: Python<'py>,
        run: Run,
        batch: GivenBatch,
        column: Option<Arrow>,
        folds: Option<PyReadonlyArray1<u32>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let folds = folds.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
        let features = self.shared.build(py, &run, |encoder, job| {
            let held_out = folds.map_or(HeldOut::BySettings(optional_column(&column)?), HeldOut::Folds);
            encoder.fit_transform(&batch.checked()?, held_out, job)
        });
        Ok(arrays(py, features?))
    }

    fn transform<'py>(&self, py: Python<'py>, run: Run, table: Arrow) -> PyResult<Vec<Bound<'py, PyAny>>> {
        Ok(arrays(
            py,
            self.shared.read(py, |encoder| run.go(py, |job| encoder.transform(table.table()?, job)))?,
        ))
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
