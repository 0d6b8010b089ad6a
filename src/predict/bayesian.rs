//! What only the effects models can answer, since only they have a posterior.

use std::any::Any;

use super::boosted::BoostedEffects;
use super::effects::{BlockSummary, Posterior};
use super::model::SinglePredictor;
use super::predictor::Predictor;
use crate::data::Table;
use crate::error::{Error, Result};
use crate::runtime::Job;

impl SinglePredictor {
    fn scorer_as<T: Any>(&self) -> Result<&T> {
        let no_posterior =
            || Error::Unsupported(format!("{} has no posterior", self.setup.settings.description.kind));
        (self.trainer.scorer() as &dyn Any).downcast_ref().ok_or_else(no_posterior)
    }

    /// The blocks of `Effects` or `BoostedEffects`, by falling gain.
    pub fn blocks(&self) -> Result<Vec<BlockSummary>> {
        let of_boosted = self.scorer_as::<BoostedEffects>().map(|boosted| &boosted.posterior);
        Ok(self.scorer_as::<Posterior>().or(of_boosted)?.summaries(&self.setup.schema))
    }

    /// For `Effects`: see [`Posterior::intervals`].
    pub fn intervals(&self, table: &Table, level: f64, job: &Job) -> Result<Vec<f64>> {
        let posterior = self.scorer_as::<Posterior>()?;
        let ends = self.each_block(table, 2 * self.outputs(), job, |input| {
            posterior.intervals(&self.setup.schema.encode_view(input, &posterior.config)?, level, job)
        })?;
        Ok(self.presented(ends, 2))
    }

    /// For `Effects`: see [`Posterior::draw_scores`].
    pub fn explore(&self, table: &Table, seed: u64, job: &Job) -> Result<Vec<f64>> {
        let posterior = self.scorer_as::<Posterior>()?;
        let scores = self.each_block(table, self.outputs(), job, |input| {
            posterior.draw_scores(&self.setup.schema.encode_view(input, &posterior.config)?, seed)
        })?;
        Ok(self.presented(scores, 1))
    }
}
