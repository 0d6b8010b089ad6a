//! The weighted mean and variance of a regressor's labels, batch by batch.

use serde::{Deserialize, Serialize};

/// Labels whose deviation is a smaller share of their mean differ only by the rounding of 32-bit floats.
const ROUNDING: f64 = 1e-6;

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Moments {
    pub(super) rows: usize,
    weight: f64,
    pub(super) mean: f64,
    variance: f64,
    /// The labels that were far from the objective's centre, since that was last set.
    pub(super) far: usize,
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

    pub(super) fn labels_vary(&self) -> bool {
        self.deviation() > ROUNDING * self.mean.abs()
    }

    pub(super) fn is_sound(&self) -> bool {
        let are_in_range =
            [self.weight, self.variance, self.mean.abs()].iter().all(|sum| (0.0..1e100).contains(sum));
        are_in_range && self.rows.max(self.far) < 1 << 62
    }
}
