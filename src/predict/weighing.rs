//! What the weights of rows are multiplied by before they are learned.
//!
//! Learning rates and penalties are set for rows of weight 1, so a gradient method divides all weights by their
//! mean. Dividing by Σw² / Σw instead, for the effective number of rows, left uneven weights underfitted.

use serde::{Deserialize, Serialize};

use super::SinglePredictor;
use crate::data::Labelled;
use crate::error::Result;
use crate::loss::Loss;

/// For each class, sums over the weights so far, as they were given. All of a regressor's rows are of the first.
#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
pub struct WeightSums {
    pub(super) totals: [f64; 2],
    /// The rows that have any weight.
    events: [f64; 2],
}

#[inline]
pub(super) fn class_of(link: Loss, label: f32) -> usize {
    usize::from(link == Loss::Logistic && label == 1.0)
}

impl WeightSums {
    /// `weights` may be empty. Rows with no label do not count.
    pub(super) fn of(link: Loss, labels: &[f32], weights: &[f32]) -> Self {
        if weights.is_empty() {
            let labelled = labels.iter().filter(|label| !label.is_nan()).count();
            let positive: usize = labels.iter().map(|&label| class_of(link, label)).sum();
            let totals = [(labelled - positive) as f64, positive as f64];
            return Self { totals, events: totals };
        }
        let mut sums = Self::default();
        for (&label, &weight) in labels.iter().zip(weights).filter(|(label, _)| !label.is_nan()) {
            sums.totals[class_of(link, label)] += f64::from(weight);
            sums.events[class_of(link, label)] += f64::from(weight > 0.0);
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
    fn mean(&self, factors: [f64; 2]) -> f64 {
        let total = factors[0] * self.totals[0] + factors[1] * self.totals[1];
        let events: f64 = (0..2).filter(|&class| factors[class] > 0.0).map(|class| self.events[class]).sum();
        Some(total / events).filter(|mean| mean.is_normal()).unwrap_or(1.0)
    }

    pub(super) fn is_sound(&self) -> bool {
        self.totals.iter().chain(&self.events).all(|sum| (0.0..1e100).contains(sum))
    }
}

impl SinglePredictor {
    /// Whether it learns by gradient steps. The others take their weights, and the order of their rows, as given.
    pub(super) fn descends(&self) -> bool {
        self.scorer.learner().is_some()
    }

    pub(super) fn sums_of(&self, rows: &Labelled<f32>) -> WeightSums {
        WeightSums::of(self.objective.link, &rows.labels, &rows.weights)
    }

    /// What each class's weights would be multiplied by, if these were their sums.
    pub(super) fn factors_for(&self, sums: &WeightSums) -> Result<[f64; 2]> {
        let factors = match self.settings.shared.class_weight.as_ref().zip(self.classes.as_ref()) {
            Some((class_weight, classes)) => class_weight.factors(classes, sums.totals)?,
            None => [1.0; 2],
        };
        let mean = if self.descends() { sums.mean(factors) } else { 1.0 };
        Ok(factors.map(|factor| factor / mean))
    }

    /// The rows with the weights that they are learned at.
    pub(super) fn weighed(&self, mut rows: Labelled<f32>) -> Result<Labelled<f32>> {
        let factors = self.factors_for(&self.weight_sums)?;
        if factors != [1.0; 2] {
            rows.weights.resize(rows.labels.len(), 1.0);
            for (weight, &label) in rows.weights.iter_mut().zip(&rows.labels) {
                *weight = (f64::from(*weight) * factors[class_of(self.objective.link, label)]) as f32;
            }
        }
        Ok(rows)
    }
}
