//! How sure a posterior is of each row: credible intervals, draws for Thompson sampling, and forecasts of numbers.

use super::encoded::EncodedRows;
use super::inference::Belief;
use super::posterior::Posterior;
use super::quantiles::Forecast;
use crate::error::Result;
use crate::hash::{Purpose, combine};
use crate::normal::quantile;
use crate::runtime::Job;

/// A standard normal number, from the 52 high bits of a hash.
fn standard_normal(hash: u64) -> f32 {
    quantile(((hash >> 12) as f64 + 0.5) / (1u64 << 52) as f64) as f32
}

/// The logit of one class's probability if it had another score, while the others keep theirs.
fn logit_among(scores: &[f32], class: usize, score: f32) -> f32 {
    let others = scores.iter().enumerate().filter(|(other, _)| *other != class);
    score - others.map(|(_, &score)| f64::from(score).exp()).sum::<f64>().ln() as f32
}

impl Posterior {
    /// For each row and output, two scores between which its true one lies with the chance `level`. With more than
    /// two classes they are logits.
    pub fn intervals(&self, rows: &impl EncodedRows, level: f64, job: &Job) -> Result<Vec<f32>> {
        let scales = self.score_scales();
        let deviations = quantile(0.5 + level / 2.0) as f32;
        let beliefs = self.beliefs(rows, job)?;
        let mut ends = Vec::with_capacity(2 * beliefs.len());
        for (beliefs, scores) in beliefs.chunks(scales.len()).zip(self.scores(&beliefs).chunks(scales.len()))
        {
            for (output, (belief, scale)) in beliefs.iter().zip(&scales).enumerate() {
                ends.extend([-deviations, deviations].map(|step| {
                    let end = scale.of_latent(belief.mean + step * belief.variance.sqrt());
                    if scales.len() > 1 { logit_among(scores, output, end) } else { end }
                }));
            }
        }
        Ok(ends)
    }

    /// Each row's scores under one draw of all the effects. Rows that share a group share its draw.
    pub fn draw_scores(&self, rows: &impl EncodedRows, seed: u64) -> Result<Vec<f32>> {
        let scales = self.score_scales();
        let mut latents = vec![0.0; rows.rows() * scales.len()];
        for (place, table) in self.tables.iter().enumerate() {
            let seed_of = |output| combine(Purpose::Draw.seed(seed), (place * scales.len() + output) as u64);
            let seeds = Vec::from_iter((0..scales.len()).map(seed_of));
            table.each_effect(rows, 0..rows.rows(), |found| {
                let Belief { mean, variance } = found.effect;
                let drawn = mean + variance.sqrt() * standard_normal(combine(seeds[found.output], found.key));
                latents[found.row * scales.len() + found.output] += found.value * drawn;
            })?;
        }
        if let Some(drift) = &self.drift {
            drift.each_row(&self.tables, rows, |found| {
                let place = (self.tables.len() + found.block) * scales.len() + found.output;
                let Belief { mean, variance } = found.sum();
                let seed = combine(Purpose::Draw.seed(seed), place as u64);
                latents[found.row * scales.len() + found.output] +=
                    mean + variance.sqrt() * standard_normal(combine(seed, found.key));
            });
        }
        Ok(latents
            .into_iter()
            .zip(scales.iter().cycle())
            .map(|(latent, scale)| scale.of_latent(latent))
            .collect())
    }

    /// For numbers, given each row's exposure.
    pub fn forecasts(&self, rows: &impl EncodedRows, exposures: &[f32], job: &Job) -> Result<Vec<Forecast>> {
        let scale = self.score_scales()[0];
        let forecast = |(belief, &exposure): (Belief, &f32)| {
            scale.forecast(scale.standard(belief), belief.variance, exposure)
        };
        Ok(self.beliefs(rows, job)?.into_iter().zip(exposures).map(forecast).collect())
    }
}
