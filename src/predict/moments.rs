//! The mean and the spread of a regressor's labels so far, and whether its objective still suits them.

use serde::{Deserialize, Serialize};

use super::Objective;

/// Learning rates still work on labels whose spread is off by up to this factor.
const TOLERATED: f64 = 4.0;
/// Labels so many spreads from the centre are out of an objective's reach.
const FAR: f64 = 6.0;
/// Fewer far labels, or a smaller share of them, are outliers, for which nothing is unlearned.
const MIN_FAR: usize = 3;
const ROWS_PER_FAR: usize = 500;

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Moments {
    pub(super) rows: usize,
    weight: f64,
    pub(super) mean: f64,
    variance: f64,
    /// The labels that were far, since the objective was last set.
    far: usize,
}

impl Moments {
    /// `weights` may be empty.
    pub(super) fn of(labels: &[f32], weights: &[f32]) -> Self {
        let weight = |row: usize| f64::from(*weights.get(row).unwrap_or(&1.0));
        let total = (0..labels.len()).map(weight).sum::<f64>();
        let average = |term: &dyn Fn(f64) -> f64| {
            labels.iter().enumerate().map(|(row, &label)| weight(row) * term(label.into())).sum::<f64>()
                / total.max(f64::MIN_POSITIVE)
        };
        let mean = average(&|label| label);
        let variance = average(&|label| (label - mean).powi(2));
        Self { rows: labels.len(), weight: total, mean, variance, far: 0 }
    }

    pub(super) fn add(&mut self, other: Self) {
        let share = other.weight / (self.weight + other.weight).max(f64::MIN_POSITIVE);
        let gap = other.mean - self.mean;
        self.variance = (1.0 - share) * (self.variance + share * gap * gap) + share * other.variance;
        self.mean += share * gap;
        self.weight += other.weight;
        self.rows += other.rows;
    }

    pub(super) fn deviation(&self) -> f64 {
        self.variance.sqrt()
    }

    /// Takes in more labels. Returns a new objective if all the labels so far are on another scale than `now`.
    pub(super) fn review(&mut self, now: Objective, labels: &[f32], weights: &[f32]) -> Option<Objective> {
        let were_alike = self.deviation() <= 1e-6 * self.mean.abs();
        self.add(Self::of(labels, weights));
        self.far += labels.iter().filter(|&&label| now.distance(label.into()) > FAR).count();
        let fitting = Objective::of_values(now.link, self);
        let are_many_far = self.far >= MIN_FAR.max(self.rows / ROWS_PER_FAR);
        let is_wrong = match fitting.spread_over(now) {
            _ if fitting == now => false,
            // Nothing has been learned from labels that were all alike.
            _ if were_alike => self.deviation() > 1e-6 * self.mean.abs(),
            ratio if ratio < TOLERATED.recip() => true,
            ratio => are_many_far && ratio.max(now.distance(self.mean)) > TOLERATED,
        };
        is_wrong.then(|| {
            self.far = 0;
            fitting
        })
    }

    pub(super) fn is_sound(&self) -> bool {
        let are_in_range =
            [self.weight, self.variance, self.mean.abs()].iter().all(|sum| (0.0..1e100).contains(sum));
        are_in_range && self.rows.max(self.far) < 1 << 62
    }
}
