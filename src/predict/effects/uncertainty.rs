//! What only a posterior can tell: how sure it is of each row, and what it found.

use std::any::Any;

use super::explaining::BlockSummary;
use super::model::Effects;
use super::normal::{logit_of_probit, quantile};
use super::posterior::Posterior;
use super::propagation::Belief;
use super::training::posterior_of;
use crate::data::Table;
use crate::error::{Error, Result};
use crate::hash::{Purpose, combine};
use crate::predict::SinglePredictor;
use crate::runtime::Job;

/// A standard normal number from a hash.
fn normal(hash: u64) -> f32 {
    quantile(((hash >> 12) as f64 + 0.5) / (1u64 << 52) as f64) as f32
}

/// For a click model that is an `Effects` or, where it says so, a `BoostedEffects`.
impl SinglePredictor {
    fn no_posterior(&self) -> Error {
        Error::Unsupported(format!("{} has no posterior", self.setup.settings.description.kind))
    }

    fn effects(&self) -> Result<&Posterior> {
        let effects = (self.scorer() as &dyn Any).downcast_ref::<Effects>();
        effects.map(|effects| &effects.posterior).ok_or_else(|| self.no_posterior())
    }

    /// The blocks of either, by falling gain.
    pub fn blocks(&self) -> Result<Vec<BlockSummary>> {
        Ok(posterior_of(self.scorer()).ok_or_else(|| self.no_posterior())?.summaries(&self.setup.schema))
    }

    /// For each row, two logits between which its true one lies with the chance `level`.
    pub fn intervals(&self, table: &Table, level: f64, job: &Job) -> Result<Vec<f64>> {
        let effects = self.effects()?;
        let deviations = quantile(0.5 + level / 2.0) as f32;
        let ends = |score: Belief| {
            [-deviations, deviations]
                .map(|step| logit_of_probit(score.mean + step * score.variance.sqrt()) + effects.offset())
        };
        self.each_block(table, 2, job, |input| {
            let rows = &self.setup.schema.encode_view(input, &effects.plan)?.rows;
            Ok(effects.scores(rows, job)?.into_iter().flat_map(ends).collect())
        })
    }

    /// Each row's logit under one draw of all the effects, so that rows which share a group share its luck.
    pub fn explore(&self, table: &Table, seed: u64, job: &Job) -> Result<Vec<f64>> {
        let effects = self.effects()?;
        self.each_block(table, 1, job, |input| {
            let rows = &self.setup.schema.encode_view(input, &effects.plan)?.rows;
            let mut scores = vec![0.0; rows.rows];
            for (place, table) in (0..).zip(&effects.tables) {
                let seed = combine(Purpose::Draw.seed(seed), place);
                table.each_effect(rows, 0..rows.rows, |row, key, value, effect| {
                    scores[row] +=
                        value * (effect.mean + effect.variance.sqrt() * normal(combine(seed, key)));
                })?;
            }
            Ok(scores.into_iter().map(|score| logit_of_probit(score) + effects.offset()).collect())
        })
    }
}
