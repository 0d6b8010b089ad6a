//! The unit of a model's weights, which all of its batches share.

use serde::{Deserialize, Serialize};

use super::counting::EventCounter;
use super::outcome::Outcome;

/// What a model divides weights by, so that a typical event weighs 1.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub struct WeightScale {
    /// A positive event's unit over a negative one's. The effects are learned without it, so it stays as
    /// the first rows set it, and multiplies the odds of every prediction.
    pub odds: f64,
    /// Of all the weights so far, with the positive ones divided by `odds`: their sum, and that of each times
    /// the unit of its batch. The ratio is the mean unit.
    weight: f64,
    weighted_units: f64,
}

impl WeightScale {
    /// With no weights so far.
    pub fn new(odds: f64) -> Self {
        Self { odds, weight: 0.0, weighted_units: 0.0 }
    }

    pub fn is_sound(self) -> bool {
        (1e-100..1e100).contains(&self.odds)
            && [self.weight, self.weighted_units].iter().all(|sum| (0.0..1e200).contains(sum))
    }

    /// The scale after some more patterns.
    pub fn including(mut self, outcomes: &[Outcome], counter: EventCounter) -> Self {
        let totals =
            outcomes.iter().map(|outcome| outcome.weights()).fold([0.0; 2], |[a, b], [c, d]| [a + c, b + d]);
        for (class, odds) in [1.0, self.odds].into_iter().enumerate() {
            let weight = totals[class] / odds;
            self.weight += weight;
            self.weighted_units += weight * counter.units[class] / odds;
        }
        self
    }

    /// What each class's weights are divided by.
    pub fn units(self) -> [f64; 2] {
        let unit = if self.weighted_units > 0.0 { self.weighted_units / self.weight } else { 1.0 };
        [unit, unit * self.odds]
    }
}
