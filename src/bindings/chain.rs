//! Fitting a chain. Python holds its parts apart, since each may learn on its own.

use std::sync::Arc;

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use super::arrow::{Arrow, ArrowBatch, optional_column};
use super::convert::to_namespace;
use super::encode::PyEncoder;
use super::predict::PyPredictor;
use super::run::Run;
use super::settings::PySettings;
use crate::data::{Batch, Header, Inputs};
use crate::error::Result;
use crate::model::{Chain, ChainFit, ChainOptions, Model};
use crate::predict::{Predictor, Validation};

/// A batch that begins with the columns used, under the names that they had in the fit.
fn renamed(batch: &ArrowBatch, inputs: &Inputs) -> Result<Batch> {
    let mut batch = batch.checked()?;
    batch.table.columns.iter_mut().zip(&inputs.used).for_each(|(column, name)| column.name = name.clone());
    Ok(batch)
}

fn as_chain(model: Model) -> Result<Arc<Chain<Model>>> {
    if let Model::Chain(chain) = model { Ok(chain) } else { Err(model.description().is_no("Chain")) }
}

/// The chain's inputs, and the columns to read for its fit: the required ones, and the optional.
#[pyfunction]
pub fn chain_columns(
    py: Python,
    tree: &PySettings,
    header: Header,
) -> PyResult<(Py<PyAny>, [Vec<String>; 2])> {
    let fit = py.detach(|| ChainFit::new(&tree.0, header))?;
    let columns = fit.training_columns()?;
    Ok((to_namespace(py, &fit.inputs())?, [columns.required, columns.optional]))
}

#[pyfunction]
#[expect(clippy::too_many_arguments)]
pub fn fit_chain(
    run: Run,
    tree: &PySettings,
    header: Header,
    batch: ArrowBatch,
    splitters: Vec<Option<PyReadonlyArray1<u32>>>,
    classes: Option<Arrow>,
    validation: Validation,
    validation_rows: Option<ArrowBatch>,
) -> PyResult<PyPredictor> {
    let splitters = splitters.iter().map(|folds| folds.as_ref().map(PyReadonlyArray1::as_slice).transpose());
    let splitters = splitters.collect::<Result<_, _>>()?;
    let chain = run.go(|job| {
        let fit = ChainFit::new(&tree.0, header)?;
        let validation_rows = validation_rows.map(|rows| renamed(&rows, &fit.inputs())).transpose()?;
        let classes = optional_column(&classes)?;
        fit.fit(&batch.checked()?, &ChainOptions { splitters, classes, validation, validation_rows }, job)
    })?;
    PyPredictor::of(run.py(), Model::Chain(chain.into()))
}

/// [`Chain::update`] on the parts, with the model changed in place. Returns the encoders that have learned too.
#[pyfunction]
pub fn update_chain(
    run: Run,
    settings: &PySettings,
    encoders: Vec<Model>,
    model: &PyPredictor,
    batch: ArrowBatch,
) -> PyResult<Vec<PyEncoder>> {
    let members = encoders.into_iter().chain([model.snapshot(run.py())]).collect();
    let chain = as_chain(Model::of_members(settings, members)?)?;
    let (encoders, rows) =
        run.go(|job| chain.prepare_update(&renamed(&batch, chain.inputs())?, &job.silent()))?;
    // While it shares the model, that would be copied to learn.
    drop(chain);
    model.shared()?.update(&run, rows.table.rows, || Ok(rows))?;
    Ok(encoders.into_iter().map(|encoder| PyEncoder::of(run.py(), encoder)).collect())
}

#[pyfunction]
pub fn chain_looking_ahead(run: Run, chain: Model, batch: ArrowBatch) -> PyResult<PyPredictor> {
    let chain = as_chain(chain)?;
    let later = run.go(|job| chain.looking_ahead(&renamed(&batch, chain.inputs())?, job))?;
    PyPredictor::of(run.py(), Model::Chain(later.into()))
}
