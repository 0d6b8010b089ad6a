//! How sure a posterior is of each row: credible intervals, and draws for Thompson sampling.

use super::encoded::EncodedRows;
use super::inference::Belief;
use super::posterior::Posterior;
use crate::error::Result;
use crate::hash::{Purpose, combine};
use crate::normal::quantile;
use crate::runtime::Job;

/// A standard normal number, from the 52 high bits of a hash.
fn standard_normal(hash: u64) -> f32 {
    quantile(((hash >> 12) as f64 + 0.5) / (1u64 << 52) as f64) as f32
}

impl Posterior {
    /// For each row, two scores between which its true one lies with the chance `level`.
    pub fn intervals(&self, rows: &impl EncodedRows, level: f64, job: &Job) -> Result<Vec<f32>> {
        let to_score = self.latent_to_score();
        let deviations = quantile(0.5 + level / 2.0) as f32;
        let ends = |belief: Belief| {
            [-deviations, deviations]
                .map(|step| to_score.of_latent(belief.mean + step * belief.variance.sqrt()))
        };
        Ok(self.beliefs(rows, job)?.into_iter().flat_map(ends).collect())
    }

    /// Each row's score under one draw of all the effects. Rows that share a group share its draw.
    pub fn draw_scores(&self, rows: &impl EncodedRows, seed: u64) -> Result<Vec<f32>> {
        let mut latents = vec![0.0; rows.rows()];
        for (place, table) in (0..).zip(&self.tables) {
            let seed = combine(Purpose::Draw.seed(seed), place);
            table.each_effect(rows, 0..rows.rows(), |found| {
                let Belief { mean, variance } = found.effect;
                latents[found.row] +=
                    found.value * (mean + variance.sqrt() * standard_normal(combine(seed, found.key)));
            })?;
        }
        let to_score = self.latent_to_score();
        Ok(latents.into_iter().map(|latent| to_score.of_latent(latent)).collect())
    }
}
