//! The sums of the rows' weights, by class.

use serde::{Deserialize, Serialize};

use crate::data::{Labelled, MAX_CLASSES};
use crate::loss::Loss;

/// For each class by its code, sums over the weights so far, as they were given. All of a regressor's rows are of
/// the first. Classes past the end have had no rows.
#[derive(Clone, Deserialize, Serialize)]
pub struct WeightSums {
    pub(super) totals: Vec<f64>,
    /// The rows that have any weight.
    events: Vec<f64>,
    /// Weighted. It is exactly 1 where no exposures were given.
    pub(super) mean_exposure: f64,
}

impl Default for WeightSums {
    fn default() -> Self {
        Self { totals: Vec::new(), events: Vec::new(), mean_exposure: 1.0 }
    }
}

#[inline]
pub(super) fn class_of(loss: Loss, label: f32) -> usize {
    if loss.has_classes() { usize::from(label as u8) } else { 0 }
}

impl WeightSums {
    /// Rows with no label do not count.
    pub(super) fn of(loss: Loss, rows: &Labelled<f32>) -> Self {
        let mut sums = Self::by_class(loss, &rows.labels, &rows.weights);
        let weight = |row: usize| f64::from(*rows.weights.get(row).unwrap_or(&1.0));
        let exposed =
            rows.exposures.iter().enumerate().map(|(row, &exposure)| weight(row) * f64::from(exposure));
        let mean_exposure = exposed.sum::<f64>() / sums.total();
        if mean_exposure.is_normal() {
            sums.mean_exposure = mean_exposure;
        }
        sums
    }

    /// With no exposures. `weights` may be empty.
    pub(super) fn by_class(loss: Loss, labels: &[f32], weights: &[f32]) -> Self {
        let mut totals = [0.0; MAX_CLASSES];
        let mut events = [0usize; MAX_CLASSES];
        if weights.is_empty() {
            labels.iter().for_each(|&label| events[class_of(loss, label)] += usize::from(!label.is_nan()));
            totals = events.map(|count| count as f64);
        }
        for (&label, &weight) in labels.iter().zip(weights).filter(|(label, _)| !label.is_nan()) {
            totals[class_of(loss, label)] += f64::from(weight);
            events[class_of(loss, label)] += usize::from(weight > 0.0);
        }
        let classes = events.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1);
        let events = events[..classes].iter().map(|&count| count as f64).collect();
        Self { totals: totals[..classes].to_vec(), events, ..Self::default() }
    }

    fn total(&self) -> f64 {
        self.totals.iter().sum()
    }

    /// The sums of the events that these weights count, where one event of each of two classes weighs `units`.
    pub(super) fn of_events(self, units: [f64; 2]) -> Self {
        Self { events: self.totals.iter().zip(units).map(|(total, unit)| total / unit).collect(), ..self }
    }

    /// These, with the mean exposure of the same rows' `other` sums.
    pub(super) fn exposed_as(self, other: &Self) -> Self {
        Self { mean_exposure: other.mean_exposure, ..self }
    }

    pub(super) fn add(&mut self, other: &Self) {
        let (ours, theirs) = (self.total(), other.total());
        if theirs > 0.0 {
            self.mean_exposure = (ours * self.mean_exposure + theirs * other.mean_exposure) / (ours + theirs);
        }
        for (sums, more) in [(&mut self.totals, &other.totals), (&mut self.events, &other.events)] {
            sums.resize(sums.len().max(more.len()), 0.0);
            sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
        }
    }

    /// The mean weight of an event, once each class's are multiplied by its factor.
    pub(super) fn mean(&self, factors: &[f64]) -> f64 {
        let total: f64 = factors.iter().zip(&self.totals).map(|(factor, total)| factor * total).sum();
        let counted = factors.iter().zip(&self.events).filter(|(factor, _)| **factor > 0.0);
        let events: f64 = counted.map(|(_, events)| events).sum();
        Some(total / events).filter(|mean| mean.is_normal()).unwrap_or(1.0)
    }

    pub fn is_sound(&self) -> bool {
        let are_in_range = self.totals.iter().chain(&self.events).all(|sum| (0.0..1e100).contains(sum));
        are_in_range && (1e-100..1e100).contains(&self.mean_exposure)
    }
}
