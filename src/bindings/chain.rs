//! Fitting a chain. Python holds its parts apart, since each may learn on its own.

use std::sync::Arc;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use super::arrow::{Arrow, GivenBatch, optional_column};
use super::encode::PyEncoder;
use super::predict::{PyPredictor, finished};
use super::run::Run;
use super::settings::{PyHeader, PyInputs, PySettings};
use crate::data::{Batch, Inputs};
use crate::error::Result;
use crate::model::{Chain, ChainFit, ChainOptions, Model};
use crate::predict::{Predictor, Validation};

/// A batch that begins with the columns used, under the names that they had in the fit.
fn renamed(batch: &GivenBatch, inputs: &Inputs) -> Result<Batch> {
    let mut batch = batch.checked()?;
    batch.table.columns.iter_mut().zip(&inputs.used).for_each(|(column, name)| column.name = name.clone());
    Ok(batch)
}

#[pyclass(name = "ChainFit")]
pub struct PyChainFit(Option<ChainFit>);

#[pymethods]
impl PyChainFit {
    #[new]
    fn new(py: Python, settings: &PySettings, header: PyHeader) -> PyResult<Self> {
        Ok(Self(Some(py.detach(|| ChainFit::new(&settings.0, header.into()))?)))
    }

    #[getter]
    fn inputs(&self) -> PyResult<PyInputs> {
        Ok((&self.0.as_ref().ok_or_else(finished)?.inputs()).into())
    }

    /// The required ones, and the optional.
    fn training_columns(&self) -> PyResult<(Vec<String>, Vec<String>)> {
        let columns = self.0.as_ref().ok_or_else(finished)?.training_columns()?;
        Ok((columns.required, columns.optional))
    }

    #[expect(clippy::too_many_arguments)]
    fn fit(
        &mut self,
        py: Python,
        run: Run,
        batch: GivenBatch,
        splitters: Vec<Option<PyReadonlyArray1<u32>>>,
        classes: Option<Arrow>,
        validation: Validation,
        validation_rows: Option<GivenBatch>,
    ) -> PyResult<PyPredictor> {
        let fit = self.0.take().ok_or_else(finished)?;
        let splitters =
            splitters.iter().map(|folds| folds.as_ref().map(PyReadonlyArray1::as_slice).transpose());
        let splitters = splitters.collect::<std::result::Result<_, _>>()?;
        let chain = run.go(py, |job| {
            let validation_rows = validation_rows.map(|rows| renamed(&rows, &fit.inputs())).transpose()?;
            let options =
                ChainOptions { splitters, classes: optional_column(&classes)?, validation, validation_rows };
            fit.fit(&batch.checked()?, &options, job)
        })?;
        PyPredictor::composite(py, Model::Chain(chain.into()))
    }
}

fn chain_of(
    py: Python,
    settings: &PySettings,
    encoders: &[PyRef<PyEncoder>],
    model: &PyPredictor,
) -> Result<Chain<Model>> {
    let encoders = encoders.iter().map(|encoder| encoder.shared.snapshot(py)).collect();
    Chain::new(settings.chain()?, encoders, model.snapshot(py))
}

/// [`Chain::update`] on the parts, with the model changed in place. Returns the encoders that have learned too.
#[pyfunction]
pub fn update_chain(
    py: Python,
    run: Run,
    settings: &PySettings,
    encoders: Vec<PyRef<PyEncoder>>,
    model: &PyPredictor,
    batch: GivenBatch,
) -> PyResult<Vec<PyEncoder>> {
    let chain = chain_of(py, settings, &encoders, model)?;
    let (encoders, rows) =
        run.go(py, |job| chain.prepare_update(&renamed(&batch, chain.inputs())?, &job.silent()))?;
    // While it shares the model, that would be copied to learn.
    drop(chain);
    model.shared()?.update_with(py, &run, || Ok(rows))?;
    Ok(encoders.into_iter().map(|encoder| PyEncoder::of(py, encoder)).collect())
}

#[pyfunction]
pub fn chain_looking_ahead(
    py: Python,
    run: Run,
    chain: &PyPredictor,
    batch: GivenBatch,
) -> PyResult<PyPredictor> {
    let model = chain.snapshot(py);
    let Model::Chain(chain) = &model else { return Err(model.description().is_no("Chain").into()) };
    let later = run.go(py, |job| chain.looking_ahead(&renamed(&batch, chain.inputs())?, job))?;
    PyPredictor::composite(py, Model::Chain(Arc::new(later)))
}
