//! What keeps the rows of one fit, and teaches them to a model.

use super::SinglePredictor;
use super::stopping::Validated;
use crate::data::Labelled;
use crate::error::Result;
use crate::loss::MeanLoss;
use crate::runtime::Job;

/// Serves one model. The order of calls is `add`, `settle`, `add_known`, and then the epochs.
pub trait Trainer: Send + Sync {
    /// Takes in rows and their new values, holding a share of the rows for validation.
    fn add(&mut self, model: &mut SinglePredictor, rows: &Labelled<f32>, share: f32, job: &Job) -> Result<()>;

    /// Tells it, before [`Self::settle`], that the order of the rows would mislead.
    fn distrust_order(&mut self) {}

    /// Ends the rows that may bring new values.
    fn settle(&mut self, _model: &mut SinglePredictor, _job: &Job) -> Result<()> {
        Ok(())
    }

    /// Like `add`, for a model whose vocabulary is complete. The rows are numbered as in their table.
    fn add_known(&mut self, model: &SinglePredictor, rows: &Labelled<f32>, share: f32, job: &Job) -> Result<()>;

    /// One pass. Returns the loss of the rows, each scored without its own label.
    fn epoch(&mut self, model: &mut SinglePredictor, job: &Job) -> Result<MeanLoss>;

    fn validate(&mut self, model: &SinglePredictor, job: &Job) -> Result<Validated>;
}
