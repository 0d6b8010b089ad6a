//! The sums of the rows' weights, by class.

use serde::{Deserialize, Serialize};

use crate::loss::Loss;

/// For each class, sums over the weights so far, as they were given. All of a regressor's rows are of the first.
#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
pub struct WeightSums {
    pub(super) totals: [f64; 2],
    /// The rows that have any weight.
    events: [f64; 2],
}

#[inline]
pub(super) fn class_of(loss: Loss, label: f32) -> usize {
    usize::from(loss.has_classes() && label == 1.0)
}

impl WeightSums {
    /// `weights` may be empty. Rows with no label do not count.
    pub(super) fn of(loss: Loss, labels: &[f32], weights: &[f32]) -> Self {
        if weights.is_empty() {
            let labelled = labels.iter().filter(|label| !label.is_nan()).count();
            let positive: usize = labels.iter().map(|&label| class_of(loss, label)).sum();
            let totals = [(labelled - positive) as f64, positive as f64];
            return Self { totals, events: totals };
        }
        let mut sums = Self::default();
        for (&label, &weight) in labels.iter().zip(weights).filter(|(label, _)| !label.is_nan()) {
            sums.totals[class_of(loss, label)] += f64::from(weight);
            sums.events[class_of(loss, label)] += f64::from(weight > 0.0);
        }
        sums
    }

    /// The sums of the events that these weights count, where one event of each class weighs `units`.
    pub(super) fn of_events(self, units: [f64; 2]) -> Self {
        Self { events: [0, 1].map(|class| self.totals[class] / units[class]), ..self }
    }

    pub(super) fn add(&mut self, other: Self) {
        for class in 0..2 {
            self.totals[class] += other.totals[class];
            self.events[class] += other.events[class];
        }
    }

    /// The mean weight of an event, once each class's are multiplied by its factor.
    pub(super) fn mean(&self, factors: [f64; 2]) -> f64 {
        let total = factors[0] * self.totals[0] + factors[1] * self.totals[1];
        let events: f64 = (0..2).filter(|&class| factors[class] > 0.0).map(|class| self.events[class]).sum();
        Some(total / events).filter(|mean| mean.is_normal()).unwrap_or(1.0)
    }

    pub fn is_sound(&self) -> bool {
        self.totals.iter().chain(&self.events).all(|sum| (0.0..1e100).contains(sum))
    }
}
