//! A loss with the centre and the scale of its labels, so that one learning rate suits labels in any unit.

use serde::{Deserialize, Serialize};

use crate::data::Labelled;
use crate::loss::Loss;

/// Labels whose deviation is a smaller share of their mean differ only by the rounding of 32-bit floats.
const ROUNDING: f64 = 1e-6;

/// The weighted mean and variance of a regressor's labels.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Moments {
    rows: usize,
    weight: f64,
    pub(super) mean: f64,
    variance: f64,
    /// The labels that were far from the objective's centre, since that was last set.
    far: usize,
}

impl Moments {
    /// Those of the rates, where the rows have exposures.
    pub(super) fn of(rows: &Labelled<f32>) -> Self {
        let count = rows.labels.len();
        let each = || (0..count).map(|row| rows.rate_and_weight(row));
        let total = each().map(|(_, weight)| f64::from(weight)).sum::<f64>();
        let average = |term: &dyn Fn(f64) -> f64| {
            each().map(|(label, weight)| f64::from(weight) * term(label.into())).sum::<f64>()
                / total.max(f64::MIN_POSITIVE)
        };
        let mean = average(&|label| label);
        let variance = average(&|label| (label - mean).powi(2));
        Self { rows: count, weight: total, mean, variance, far: 0 }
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

/// Fewer labels say too little of their spread, which is then taken to be at least their mean.
const MIN_LABELS: usize = 30;
/// Learning rates still work where the spread is off by this factor. With less, a stream starts afresh more often.
const TOLERATED_FACTOR: f64 = 4.0;
/// A label is far if it is so many spreads from the centre, which normal labels all but never are.
const FAR_SPREADS: f64 = 6.0;
/// Fewer far labels, or fewer than one in so many rows, are outliers, for which nothing is unlearned.
const MIN_FAR_LABELS: usize = 3;
const ROWS_PER_FAR_LABEL: usize = 500;

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub struct Objective {
    #[serde(rename = "link")]
    pub loss: Loss,
    /// Sampled negatives arrive weighted up. They are learned at this share of that weight, since each is only
    /// one row's evidence; the offset makes up for those dropped.
    pub(super) negative_share: f32,
    /// The score of a model that has learned nothing.
    pub(super) offset: f32,
    /// About the standard deviation of the labels.
    pub(super) spread: f32,
}

impl Objective {
    pub fn for_classes(loss: Loss, negative_rate: f32) -> Self {
        Self { loss, negative_share: negative_rate, offset: negative_rate.ln(), spread: 1.0 }
    }

    pub(super) fn for_numbers(loss: Loss, labels: &Moments) -> Self {
        let is_known = labels.rows >= MIN_LABELS && labels.labels_vary();
        let spread =
            if is_known { labels.deviation() } else { labels.deviation().max(labels.mean.abs()) } as f32;
        let offset = loss.link().score(labels.mean) as f32;
        Self {
            loss,
            negative_share: 1.0,
            offset: if offset.is_finite() { offset } else { 0.0 },
            spread: if spread > 1e-30 { spread } else { 1.0 },
        }
    }

    /// How many spreads a label is from the prediction of a model that has learned nothing.
    pub(super) fn distance(&self, label: f64) -> f64 {
        (label - self.loss.link().mean(self.offset.into())).abs() / f64::from(self.spread)
    }

    pub(super) fn spread_over(&self, other: Self) -> f64 {
        f64::from(self.spread) / f64::from(other.spread)
    }

    /// Adds a batch to the labels `so_far`, and changes if all of those are on another scale.
    pub(super) fn follow(&mut self, so_far: &mut Moments, rows: &Labelled<f32>) {
        let were_constant = !so_far.labels_vary();
        so_far.add(Moments::of(rows));
        let rates = (0..rows.labels.len()).map(|row| rows.rate_and_weight(row).0);
        so_far.far += rates.filter(|&rate| self.distance(rate.into()) > FAR_SPREADS).count();
        let better = Self::for_numbers(self.loss, so_far);
        let are_many_far = so_far.far >= MIN_FAR_LABELS.max(so_far.rows / ROWS_PER_FAR_LABEL);
        let is_wrong = match better.spread_over(*self) {
            _ if better == *self => false,
            // Nothing has been learned from labels that were all the same.
            _ if were_constant => so_far.labels_vary(),
            ratio if ratio < TOLERATED_FACTOR.recip() => true,
            ratio => are_many_far && ratio.max(self.distance(so_far.mean)) > TOLERATED_FACTOR,
        };
        if is_wrong {
            so_far.far = 0;
            *self = better;
        }
    }

    pub(super) fn is_sound(&self) -> bool {
        let is_positive = |number: f32| number > 0.0 && number.is_finite();
        is_positive(self.negative_share) && is_positive(self.spread) && self.offset.is_finite()
    }
}
