//! Learning more rows, and renewing the trees when that pays.
//!
//! A batch changes the effects and the groups' sums at once. It also tells how far the trees are still right: their
//! change to the score is multiplied by its regression slope in the latest rows. New trees are tried when the rows
//! have grown by a quarter, and taken if they gain more than the old ones did.

use super::fresh_rows::FreshRows;
use super::groups::{OutputLabels, Period};
use super::model::BoostedModel;
use crate::archive::{Archive, Parts};
use crate::error::Result;
use crate::loss::{Loss, MeanLoss};
use crate::predict::effects::{
    EncodedRows, FitRows, GivenNumber, HeldResidual, Observations, Outlier, PreparedRows,
};
use crate::runtime::{Job, pipelined};

/// All renewals then cost a few times the last.
const GROWTH_BETWEEN_RENEWALS: f64 = 1.25;
/// The evidence for trusting new trees wholly, and the most that is remembered, as curvatures of the log-likelihood.
/// With the first, the slope's standard deviation is a half, since later rows may differ; with the second, a twentieth.
const FIRST_EVIDENCE: f64 = 4.0;
const MOST_EVIDENCE: f64 = 400.0;

/// The periods whose rows are grouped while the last ones are learned: a round of all their lengths.
const PERIODS_AHEAD: usize = 85;

/// What the rows since the trees were last tried say of them.
#[derive(Clone, Default)]
pub struct Renewal {
    pub fresh: FreshRows,
    /// The observations that the model had learned at that time.
    learned_before: f64,
    /// The log-likelihood by which the trees have beaten the effects, and those rows' weight.
    gain: f64,
    weight: f64,
    /// The curvature in the trust of the latest rows' log-likelihood, and its slope where the trust is 1.
    curvature: f64,
    slope: f64,
}

impl Renewal {
    pub fn after(learned: u64) -> Self {
        Self { learned_before: learned as f64, ..Self::default() }
    }

    pub fn is_due(&self, learned: u64) -> bool {
        learned as f64 >= GROWTH_BETWEEN_RENEWALS * self.learned_before
    }

    /// Takes in rows, given each one's score by the effects alone and with wholly trusted trees. The log-likelihood
    /// between the two is taken to be the parabola through its slopes at both.
    fn judge(
        &mut self,
        loss: Loss,
        scores: impl Iterator<Item = [f32; 2]>,
        rows: &OutputLabels,
        dispersion: f32,
        trust: f64,
    ) {
        for ((both, &label), &weight) in scores.zip(&rows.labels).zip(rows.weights) {
            let change = f64::from(weight / dispersion * (both[1] - both[0]));
            let [at_none, at_whole] =
                both.map(|score| -change * f64::from(loss.derivatives(score, label).gradient));
            self.gain += trust * (at_none - trust * (at_none - at_whole) / 2.0);
            self.curvature += at_none - at_whole;
            self.slope += at_whole;
        }
    }

    fn trust(&mut self) -> f32 {
        let kept = (MOST_EVIDENCE / self.curvature.max(1.0)).min(1.0);
        self.curvature *= kept;
        self.slope *= kept;
        (1.0 + self.slope / (FIRST_EVIDENCE + self.curvature)).clamp(0.0, 1.0) as f32
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.fresh.save(parts);
        parts.put("renewal", vec![self.learned_before, self.gain, self.weight, self.curvature, self.slope]);
    }

    pub fn load(archive: &Archive, model: &BoostedModel) -> Result<Self> {
        let [learned_before, gain, weight, curvature, slope] =
            archive.take_array("renewal", f64::is_finite)?;
        let fresh = FreshRows::load(archive, &model.posterior, &model.features)?;
        Ok(Self { fresh, learned_before, gain, weight, curvature, slope })
    }
}

impl BoostedModel {
    /// The effects and the groups' sums learn some rows.
    pub fn learn_step(&mut self, rows: &PreparedRows, job: &Job) -> Result<MeanLoss> {
        let learned = self.posterior.learn_more(rows, job)?;
        self.features.add(&self.posterior, &rows.training, &learned.outliers, &[], job)?;
        Ok(learned.loss)
    }

    /// Likewise the steps of a fit.
    pub fn learn_steps(&mut self, rows: &mut FitRows, job: &Job) -> Result<MeanLoss> {
        let all_fields = vec![true; self.posterior.config.fields.len()];
        rows.each_step(&all_fields, &mut |step, _| self.learn_step(step, job), job)
    }

    /// Likewise, period by period, and notes what the model had said of some rows before each.
    pub fn learn_noting(
        &mut self,
        rows: &PreparedRows,
        periods: &[Period],
        renewal: &mut Renewal,
        job: &Job,
    ) -> Result<MeanLoss> {
        let all = &rows.training;
        let (mut values, mut outliers, mut loss) = (Vec::new(), Vec::new(), MeanLoss::default());
        let blocks = Vec::from_iter(self.posterior.blocks().cloned());
        let prepare = |period: &Period| {
            let learned = rows.only(period.rows.clone());
            Ok((
                learned.training.groupings(&Vec::from_iter(&blocks), job)?,
                learned,
                rows.only(period.noted()),
            ))
        };
        let mut periods_left = periods.iter();
        pipelined(periods, PERIODS_AHEAD, prepare, |(groupings, learned, noted)| {
            let first = periods_left.next().map_or(0, |period| period.rows.start);
            let beliefs = self.posterior.beliefs(&noted.training, job)?;
            values.extend(self.features.without_groups(&self.posterior, &noted.training, &beliefs)?);
            let found = self.posterior.learn_grouped(&learned, &groupings, &mut |_, _, _| (), job)?;
            outliers.extend(
                found.outliers.iter().map(|outlier| Outlier { row: first + outlier.row, ..*outlier }),
            );
            loss += found.loss;
            Ok(())
        })?;
        self.features.add_noting(&self.posterior, all, &outliers, periods, &mut values, job)?;

        let noted = Vec::from_iter(periods.iter().flat_map(Period::noted));
        let among_noted =
            |outlier: &Outlier| Some(Outlier { row: noted.binary_search(&outlier.row).ok()?, ..*outlier });
        let outliers = Vec::from_iter(outliers.iter().filter_map(among_noted));
        self.note(&rows.only(noted.into_iter()).training, &outliers, &values, renewal);
        Ok(loss)
    }

    /// Keeps rows for later trees, and judges the present ones by them. They had these `values` before they were learned.
    fn note(
        &mut self,
        observations: &Observations,
        outliers: &[Outlier],
        values: &[f32],
        renewal: &mut Renewal,
    ) {
        let Self { posterior, features, trees } = self;
        let outputs = posterior.config.outputs();
        let labels = Vec::from_iter(
            (0..outputs).map(|output| OutputLabels::of(observations, outliers, output, observations.rows())),
        );
        let numbers = &observations.labels.numbers;
        renewal.fresh.push(features, values, &labels, numbers);

        let scores = trees.whole_scores(posterior, features, values);
        let dispersion = posterior.scales.labels.dispersion;
        for ((output, labels), scale) in labels.iter().enumerate().zip(posterior.score_scales()) {
            let both = values.chunks(features.width()).zip(scores.chunks(outputs));
            let both = both.map(|(values, scores)| {
                [values[output], scores[output]].map(|score| score - scale.sampling_offset)
            });
            renewal.judge(posterior.config.loss, both, labels, dispersion, trees.trust.into());
        }
        renewal.weight += f64::from(observations.labels.weights.iter().sum::<f32>() / dispersion);

        if !numbers.is_empty() {
            let exposures = Vec::from_iter(numbers.iter().map(|number| number.exposure));
            let forecasts = trees.forecasts(posterior, features, values, &exposures).into_iter().zip(numbers);
            trees.residuals.extend(forecasts.map(|(forecast, &GivenNumber { label, weight, .. })| {
                HeldResidual { forecast, label, weight }
            }));
        }
        trees.trust = renewal.trust();
    }

    pub fn renew_trees(&mut self, renewal: &mut Renewal, job: &Job) -> Result<()> {
        let trees =
            renewal.fresh.trees(&self.posterior, &self.features, self.posterior.drift.is_some(), job)?;
        if trees.held_gain * renewal.weight >= renewal.gain {
            self.trees = trees;
            (renewal.curvature, renewal.slope) = (0.0, 0.0);
        }
        *renewal = Renewal {
            curvature: renewal.curvature,
            slope: renewal.slope,
            ..Renewal::after(self.posterior.learned)
        };
        Ok(())
    }
}
