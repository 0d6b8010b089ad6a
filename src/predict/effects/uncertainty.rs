//! How sure a posterior is of each row: credible intervals, gaps between rows, draws for Thompson sampling, and forecasts of numbers.

use super::block::Block;
use super::encoded::EncodedRows;
use super::inference::Belief;
use super::posterior::Posterior;
use super::quantiles::Forecast;
use super::table::RowEffect;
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

    /// Visits the rows' effects in the blocks that are wanted, each with its block's place. Fading ones are summed with the lasting.
    fn each_row_effect(
        &self,
        rows: &impl EncodedRows,
        is_wanted: impl Fn(&Block) -> bool,
        mut visit: impl FnMut(usize, RowEffect),
    ) -> Result<()> {
        for (place, table) in self.lasting_tables().filter(|(_, table)| is_wanted(&table.prior.block)) {
            table.each_effect(rows, 0..rows.rows(), |found| visit(place, found))?;
        }
        if let Some(drift) = &self.drift {
            drift.each_row(&self.tables, rows, |found| {
                if is_wanted(&self.tables[found.place].prior.block) {
                    visit(found.place, found.whole());
                }
            })?;
        }
        Ok(())
    }

    /// For one output: the variance of each row's latent score, less that of any one row `against`.
    /// An effect that the two share cancels, and a block with no field that `varies` is not looked up.
    pub fn gap_variances<R: EncodedRows>(
        &self,
        rows: &R,
        against: Option<&R>,
        varies: &dyn Fn(usize) -> bool,
    ) -> Result<Vec<f64>> {
        let is_wanted = |block: &Block| block.fields().any(varies);
        let mut others = Vec::new();
        let mut other_variance = 0.0;
        if let Some(other) = against {
            self.each_row_effect(other, is_wanted, |block, found| {
                others.push(((block, found.key), f64::from(found.value)));
                other_variance += f64::from(found.effect.variance) * f64::from(found.value).powi(2);
            })?;
        }
        others.sort_by_key(|&(group, _)| group);

        // An effect of variance v, which the row takes x times and the other y times, adds v·(x − y)² = v·y² + v·x·(x − 2y).
        let mut variances = vec![other_variance; rows.rows()];
        self.each_row_effect(rows, is_wanted, |block, found| {
            let place = others.binary_search_by_key(&(block, found.key), |&(group, _)| group);
            let (own, other) = (f64::from(found.value), place.map_or(0.0, |place| others[place].1));
            variances[found.row] += f64::from(found.effect.variance) * own * (own - 2.0 * other);
        })?;
        Ok(variances)
    }

    /// Latent variances as standard deviations of the score. That is not linear, so they are measured down from one row's.
    pub fn score_deviations(
        &self,
        row: &impl EncodedRows,
        variances: Vec<f64>,
        job: &Job,
    ) -> Result<Vec<f64>> {
        let (scale, belief) = (self.score_scales()[0], self.beliefs(row, job)?[0]);
        let top = scale.standard(belief);
        let deviation = |variance: f64| {
            let lower = Belief { mean: belief.mean - variance.max(0.0).sqrt() as f32, ..belief };
            f64::from(scale.factor) * f64::from(top - scale.standard(lower))
        };
        Ok(variances.into_iter().map(deviation).collect())
    }

    /// Each row's scores under one draw of all the effects. Rows that share a group share its draw.
    pub fn draw_scores(&self, rows: &impl EncodedRows, seed: u64) -> Result<Vec<f32>> {
        let scales = self.score_scales();
        let seed = Purpose::Draw.seed(seed);
        let mut latents = vec![0.0; rows.rows() * scales.len()];
        let draw = |block: usize, RowEffect { row, output, key, value, effect, .. }| {
            let hash = combine(combine(seed, (block * scales.len() + output) as u64), key);
            latents[row * scales.len() + output] +=
                value * (effect.mean + effect.variance.sqrt() * standard_normal(hash));
        };
        self.each_row_effect(rows, |_| true, draw)?;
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
