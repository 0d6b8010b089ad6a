//! Learning more rows, and renewing the trees when that pays.
//!
//! A batch changes the effects and the groups' sums at once. New trees are tried when the rows have grown by a
//! quarter, and taken if they gain more than the old ones did. Trees that fall behind the effects alone are dropped.

use super::fresh_rows::FreshRows;
use super::groups::OutputLabels;
use super::model::BoostedModel;
use crate::archive::{Archive, Parts};
use crate::error::Result;
use crate::loss::MeanLoss;
use crate::predict::effects::{EncodedRows, GivenNumber, HeldResidual, LearnedRows, PreparedRows};
use crate::runtime::Job;

/// All renewals then cost a few times the last.
const GROWTH_BETWEEN_RENEWALS: f64 = 1.25;
/// Trees have fallen behind once they have lost all their gain, and so much log-likelihood since they were furthest
/// ahead. Rows of one hour are not independent, so a bad hour alone may cost tens.
const LOST_BY_STALE_TREES: f64 = 100.0;

/// What the rows since the trees were last tried say of them.
#[derive(Clone, Default)]
pub struct Renewal {
    pub fresh: FreshRows,
    /// The observations that the model had learned at that time.
    learned_before: f64,
    /// The log-likelihood by which the trees have beaten the effects, its greatest so far, and those rows' weight.
    gain: f64,
    greatest_gain: f64,
    weight: f64,
}

impl Renewal {
    pub fn after(learned: u64) -> Self {
        Self { learned_before: learned as f64, ..Self::default() }
    }

    pub fn are_trees_stale(&self) -> bool {
        self.gain < (self.greatest_gain - LOST_BY_STALE_TREES).min(0.0)
    }

    /// For trees that have been dropped.
    pub fn forget_gains(&mut self) {
        (self.gain, self.greatest_gain, self.weight) = (0.0, 0.0, 0.0);
    }

    pub fn is_due(&self, learned: u64) -> bool {
        learned as f64 >= GROWTH_BETWEEN_RENEWALS * self.learned_before
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.fresh.save(parts);
        parts.put("renewal", vec![self.learned_before, self.gain, self.greatest_gain, self.weight]);
    }

    pub fn load(archive: &Archive, model: &BoostedModel) -> Result<Self> {
        let [learned_before, gain, greatest_gain, weight] = archive.take_array("renewal", f64::is_finite)?;
        let fresh = FreshRows::load(archive, &model.posterior, &model.features)?;
        Ok(Self { fresh, learned_before, gain, greatest_gain, weight })
    }
}

impl BoostedModel {
    /// The effects and the groups' sums learn some rows.
    pub fn learn_step(&mut self, rows: &PreparedRows, job: &Job) -> Result<LearnedRows> {
        let learned = self.posterior.learn_more(rows, job)?;
        self.features.add(&self.posterior, &rows.training, &learned.outliers, &[], job)?;
        Ok(learned)
    }

    /// Likewise, and notes what the model had said of one in every so many of them.
    pub fn learn_noting(
        &mut self,
        rows: &PreparedRows,
        every: usize,
        renewal: &mut Renewal,
        job: &Job,
    ) -> Result<MeanLoss> {
        let observations = match every {
            1 => &rows.training,
            _ => &rows.training.select(&Vec::from_iter((0..rows.training.rows() as u32).step_by(every))),
        };
        let values = self.features.of_rows(
            &self.posterior,
            observations,
            &self.posterior.beliefs(observations, job)?,
        )?;
        let LearnedRows { loss, mut outliers, .. } = self.learn_step(rows, job)?;
        outliers.retain(|outlier| outlier.row % every == 0);
        outliers.iter_mut().for_each(|outlier| outlier.row /= every);

        let Self { posterior, features, trees } = self;
        let outputs = posterior.config.outputs();
        let labels = Vec::from_iter(
            (0..outputs).map(|output| OutputLabels::of(observations, &outliers, output, observations.rows())),
        );
        let numbers = &observations.labels.numbers;
        renewal.fresh.push(features, &values, &labels, numbers);

        let scores = trees.standard_scores(posterior, features, &values);
        let dispersion = f64::from(posterior.scales.labels.dispersion);
        for ((output, OutputLabels { labels, weights }), scale) in
            labels.iter().enumerate().zip(posterior.score_scales())
        {
            let [of_effects, of_trees] =
                [(&values, features.width()), (&scores, outputs)].map(|(all, width)| {
                    let scores =
                        all.iter().skip(output).step_by(width).map(|score| score - scale.sampling_offset);
                    let mut mean = MeanLoss::default();
                    posterior.config.loss.add_rows(&mut mean, &Vec::from_iter(scores), labels, weights);
                    mean.times(dispersion.recip())
                });
            renewal.gain += (of_effects.sum - of_trees.sum) * posterior.config.loss.log_likelihood_share();
            renewal.weight += of_trees.weight / outputs as f64;
        }
        renewal.greatest_gain = renewal.greatest_gain.max(renewal.gain);

        if !numbers.is_empty() {
            let exposures = Vec::from_iter(numbers.iter().map(|number| number.exposure));
            let forecasts =
                trees.forecasts(posterior, features, &values, &exposures).into_iter().zip(numbers);
            trees.residuals.extend(forecasts.map(|(forecast, &GivenNumber { label, weight, .. })| {
                HeldResidual { forecast, label, weight }
            }));
        }
        Ok(loss)
    }

    pub fn renew_trees(&mut self, renewal: &mut Renewal, job: &Job) -> Result<()> {
        let trees =
            renewal.fresh.trees(&self.posterior, &self.features, self.posterior.drift.is_some(), job)?;
        if trees.held_gain * renewal.weight >= renewal.gain {
            self.trees = trees;
        }
        *renewal = Renewal::after(self.posterior.learned);
        Ok(())
    }
}
