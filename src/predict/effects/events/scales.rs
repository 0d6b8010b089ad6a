//! The units of a model's weights and labels, which all of its batches share.

use serde::{Deserialize, Serialize};

use super::counting::EventCounter;
use super::outcome::{Outcome, PatternOutcomes};
use crate::loss::{Link, Loss};

/// A fit starts as if its effects explained this share of the labels' spread.
const FIRST_EXPLAINED: f64 = 0.5;
/// With less noise than this, 32 bits could not tell a row's own message from the others'.
pub const LEAST_DISPERSION: f32 = 1e-5;
/// Labels whose deviation is a smaller share of their mean differ only by the rounding of 32-bit floats.
const ROUNDING: f64 = 1e-7;

#[derive(Clone, Deserialize, Serialize)]
pub struct Scales {
    pub weights: WeightScale,
    pub labels: LabelScale,
}

/// What a model divides weights by, so that a typical event weighs 1.
#[derive(Clone, Deserialize, Serialize)]
pub struct WeightScale {
    /// Each class's unit over the first's. The effects are learned without these, so they stay as the first rows
    /// set them, and multiply the odds of every prediction.
    pub odds: Vec<f64>,
    /// Of all the weights so far, each divided by the odds of its class: their sum, and that of each times
    /// the unit of its batch. The ratio is the mean unit.
    weight: f64,
    weighted_units: f64,
}

/// What makes numbers *standard*, so that one range of variances suits labels in any unit. They then have the
/// mean 0 and the variance 1, or under the log link the mean 1. Classes stay as they are.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct LabelScale {
    pub centre: f64,
    pub unit: f64,
    /// That of a typical row.
    pub exposure: f64,
    /// The variance of a standard label of weight 1, over that which its loss assumes. The fits learn it.
    pub dispersion: f32,
    /// That of the first rows about their mean.
    pub first_dispersion: f32,
    pub excess: Excess,
}

/// The largest outlier counts as much as the next, or else for so many standard errors of the mean label. A heavy tail
/// has many outliers; a lone one may well be a typing error.
const REACH_OF_AN_OUTLIER: f64 = 4.0;

/// Weighted sums over all the standard labels so far: of 1, of the labels as they were learned and their squares, and
/// of what was cut from outliers.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Excess {
    weight: f64,
    learned: f64,
    squares: f64,
    cut: f64,
    /// The most that was cut from one row.
    largest_cut: f64,
}

impl Excess {
    pub const NONE: Self = Self { weight: 0.0, learned: 0.0, squares: 0.0, cut: 0.0, largest_cut: 0.0 };

    /// With more rows, given the labels with which they were learned.
    pub(super) fn with(mut self, given: &[f32], learned: &[f32], weights: &[f32]) -> Self {
        let rows = || given.iter().zip(learned).zip(weights).map(|((&a, &b), &c)| [a, b, c].map(f64::from));
        for [_, learned, weight] in rows() {
            self.weight += weight;
            self.learned += weight * learned;
            self.squares += weight * learned * learned;
        }
        let cuts = Vec::from_iter(
            rows().map(|[given, learned, weight]| weight * (given - learned)).filter(|&cut| cut != 0.0),
        );
        let mut next_largest = self.largest_cut;
        for size in cuts.iter().map(|cut| cut.abs()) {
            next_largest = next_largest.max(size.min(self.largest_cut));
            self.largest_cut = self.largest_cut.max(size);
        }
        let standard_error = (self.squares - self.learned.powi(2) / self.weight).max(0.0).sqrt();
        let reach = next_largest.max(REACH_OF_AN_OUTLIER * standard_error);
        self.cut += cuts.iter().map(|cut| cut.clamp(-reach, reach)).sum::<f64>();
        self
    }

    /// What gives the cut back, as a term.
    pub fn mean(self) -> f64 {
        if self.weight > 0.0 { self.cut / self.weight } else { 0.0 }
    }

    /// Likewise, as a factor.
    pub fn factor(self) -> f64 {
        Some(1.0 + self.cut / self.learned)
            .filter(|factor| factor.is_finite() && *factor > 0.0)
            .unwrap_or(1.0)
    }
}

impl Scales {
    /// With no rows so far.
    pub fn blank(classes: usize) -> Self {
        Self { weights: WeightScale::new(vec![1.0; classes]), labels: LabelScale::OF_CLASSES }
    }

    /// What the first rows set. Their weights are yet to be included.
    pub fn of_first(loss: Loss, outcomes: PatternOutcomes, counter: &EventCounter) -> Self {
        let odds = counter.units.iter().map(|unit| unit / counter.units[0]).collect();
        let is_scaled = !loss.has_classes() && outcomes.count() > 0;
        let labels = if is_scaled { LabelScale::of(loss, outcomes.all) } else { LabelScale::OF_CLASSES };
        Self { weights: WeightScale::new(odds), labels }
    }

    pub fn is_sound(&self, classes: usize) -> bool {
        let WeightScale { odds, weight, weighted_units } = &self.weights;
        let LabelScale { centre, unit, exposure, dispersion, .. } = self.labels;
        odds.len() == classes
            && odds.iter().chain([&unit, &exposure]).all(|factor| (1e-100..1e100).contains(factor))
            && [*weight, *weighted_units, centre.abs()].iter().all(|sum| (0.0..1e200).contains(sum))
            && (LEAST_DISPERSION..f32::INFINITY).contains(&dispersion)
    }
}

impl WeightScale {
    /// With no weights so far.
    pub fn new(odds: Vec<f64>) -> Self {
        Self { odds, weight: 0.0, weighted_units: 0.0 }
    }

    pub fn include(&mut self, outcomes: PatternOutcomes, counter: &EventCounter) {
        let totals = outcomes.sums_by_class(|outcome| outcome.weight.into());
        for (class, odds) in self.odds.iter().enumerate() {
            let weight = totals[class] / odds;
            self.weight += weight;
            self.weighted_units += weight * counter.units[class] / odds;
        }
    }

    /// What each class's weights are divided by.
    pub fn units(&self) -> Vec<f64> {
        let unit = if self.weighted_units > 0.0 { self.weighted_units / self.weight } else { 1.0 };
        self.odds.iter().map(|odds| unit * odds).collect()
    }
}

impl LabelScale {
    const OF_CLASSES: Self = Self {
        centre: 0.0,
        unit: 1.0,
        exposure: 1.0,
        dispersion: 1.0,
        first_dispersion: 1.0,
        excess: Excess::NONE,
    };

    fn of(loss: Loss, outcomes: &[Outcome]) -> Self {
        let weight: f64 = outcomes.iter().map(|outcome| f64::from(outcome.weight)).sum();
        let mean_of = |figure: &dyn Fn(&Outcome) -> f64| {
            outcomes.iter().map(|outcome| f64::from(outcome.weight) * figure(outcome)).sum::<f64>() / weight
        };
        let exposure = mean_of(&|outcome| outcome.exposure.into());
        let mean = mean_of(&|outcome| outcome.label.into()) / exposure;
        let (centre, unit) = match loss.link() {
            Link::Identity => (mean, mean_of(&|outcome| (f64::from(outcome.label) - mean).powi(2)).sqrt()),
            _ => (0.0, mean),
        };
        let units = [unit, mean.abs(), 1.0];
        let unit = units.into_iter().find(|&unit| unit > ROUNDING * mean.abs()).unwrap_or(1.0);
        let scale = Self { centre, unit, exposure, ..Self::OF_CLASSES };
        let pearson = mean_of(&|outcome| scale.pearson(loss, outcome));
        Self {
            dispersion: (((1.0 - FIRST_EXPLAINED) * pearson) as f32).max(LEAST_DISPERSION),
            first_dispersion: pearson as f32,
            ..scale
        }
    }

    /// A label for each unit of its exposure.
    #[inline]
    pub fn standard(self, label: f64, exposure: f32) -> f32 {
        ((label / f64::from(exposure) - self.centre) / self.unit) as f32
    }

    /// The square of a row's distance from the first rows' mean, in the variances that its loss assumes.
    pub fn pearson(self, loss: Loss, outcome: &Outcome) -> f64 {
        let found = loss.derivatives(0.0, self.standard(outcome.label.into(), outcome.exposure));
        f64::from(found.gradient).powi(2) / f64::from(found.hessian) * f64::from(outcome.exposure)
            / self.exposure
    }
}
