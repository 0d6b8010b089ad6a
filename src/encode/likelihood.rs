//! The formulas that turn label sums into a feature.

use super::tally::Sums;
use crate::math::sigmoid;

/// The distinct labels seen, up to three: enough to tell two classes from real values.
#[derive(Clone, Default)]
pub struct Distinct(pub Vec<f64>);

impl Distinct {
    pub fn note(&mut self, labels: &[f64]) {
        // Chunks are scanned without branches; only one with a new label is looked into.
        for chunk in labels.chunks(1024) {
            match self.0[..] {
                [_, _, _, ..] => break,
                [low, high] if chunk.iter().fold(true, |all, &y| all & ((y == low) | (y == high))) => {}
                _ => {
                    self.0.extend(chunk);
                    self.0.sort_by(f64::total_cmp);
                    self.0.dedup();
                    self.0.truncate(3);
                }
            }
        }
    }

    /// The negative and the positive class, unless the labels are real values.
    fn classes(&self) -> Option<(f64, f64)> {
        match self.0[..] {
            [low, high] => Some((low, high)),
            [0.0 | 1.0] => Some((0.0, 1.0)),
            [-1.0] => Some((-1.0, 1.0)),
            _ => None,
        }
    }
}

/// What is known of a label before its group is looked at.
#[derive(Clone, Copy)]
pub struct Prior {
    mean: f64,
    variance: f64,
    /// Means of two classes are reported as the share of the second: `(mean - low) / span`.
    low: f64,
    span: f64,
}

#[inline(always)]
fn moments(sums: Sums) -> (f64, f64) {
    let mean = sums.labels / sums.weight;
    (mean, (sums.squares / sums.weight - mean * mean).max(0.0))
}

impl Prior {
    pub fn new(all: Sums, labels: &Distinct) -> Self {
        let neutral = labels.classes().map_or(0.0, |(low, high)| low.midpoint(high));
        let (mean, variance) = if all.weight > 0.0 { moments(all) } else { (neutral, 0.0) };
        let (low, high) = labels.classes().unwrap_or((0.0, 1.0));
        Self { mean, variance, low, span: high - low }
    }

    #[inline(always)]
    fn report(&self, mean: f64) -> f64 {
        if self.span == 1.0 { mean - self.low } else { (mean - self.low) / self.span }
    }

    /// The group's mean, shrunk to the prior by `smoothing` rows, or else by empirical Bayes.
    #[inline(always)]
    pub fn mean(&self, group: Sums, smoothing: Option<f64>) -> f64 {
        let estimated = || if self.variance > 0.0 { moments(group).1 / self.variance } else { 0.0 };
        let rows = smoothing.unwrap_or_else(estimated);
        let shrunk = (group.labels + rows * self.mean) / (group.weight + rows);
        self.report(if group.weight > 0.0 { shrunk } else { self.mean })
    }

    /// Each group in turn pulls the estimate to its mean, the harder the larger it is.
    #[inline(always)]
    pub fn hierarchy(&self, groups: impl Iterator<Item = Sums>, midpoint: f64) -> f64 {
        self.report(groups.filter(|group| group.weight > 0.0).fold(self.mean, |estimate, group| {
            let trust = sigmoid(group.weight - midpoint);
            (1.0 - trust) * estimate + trust * group.labels / group.weight
        }))
    }
}
