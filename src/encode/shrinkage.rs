//! The formulas that turn sums of labels into a feature.
//!
//! They follow Micci-Barreca, "A preprocessing scheme for high-cardinality categorical attributes in classification
//! and prediction problems", 2001.

use serde::{Deserialize, Serialize};

use super::labels::LabelSums;
use crate::archive::{Archive, Parts, sound};
use crate::error::Result;
use crate::math::sigmoid;

/// How labels are read that are numbers with only two distinct values.
#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TwoValues {
    #[default]
    ClassesIfWhole,
    Classes,
    Real,
}

/// The distinct labels seen, up to three: enough to tell two classes from real values.
#[derive(Clone)]
pub struct DistinctLabels {
    pub values: Vec<f64>,
    rule: TwoValues,
}

impl DistinctLabels {
    pub fn new(rule: TwoValues) -> Self {
        Self { values: Vec::new(), rule }
    }

    pub fn note(&mut self, labels: &[f64]) {
        /// Chunks are scanned without branches; only one with a new label is sorted.
        const CHUNK: usize = 1024;
        for chunk in labels.chunks(CHUNK) {
            match self.values[..] {
                [_, _, _, ..] => break,
                [low, high] if chunk.iter().fold(true, |all, &y| all & ((y == low) | (y == high))) => {}
                _ => {
                    self.values.extend(chunk);
                    self.values.sort_by(f64::total_cmp);
                    self.values.dedup();
                    self.values.truncate(3);
                }
            }
        }
    }

    /// The negative and the positive class, unless the labels are real values.
    pub fn classes(&self) -> Option<(f64, f64)> {
        let has_fractions = self.values.iter().any(|label| label.fract() != 0.0);
        match (self.rule, &self.values[..]) {
            (TwoValues::Real, _) => None,
            (TwoValues::ClassesIfWhole, _) if has_fractions => None,
            (_, &[low, high]) => Some((low, high)),
            (_, [0.0 | 1.0]) => Some((0.0, 1.0)),
            (_, [-1.0]) => Some((-1.0, 1.0)),
            _ => None,
        }
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.put("labels", &self.values);
    }

    pub fn load(&mut self, archive: &Archive) -> Result<()> {
        self.values = archive.take("labels")?;
        sound(
            "labels",
            self.values.is_sorted_by(|a, b| a < b) && self.values.iter().all(|label| label.is_finite()),
        )
    }
}

/// What is known of a label before its group is looked at.
#[derive(Clone, Copy)]
pub struct LabelPrior {
    mean: f64,
    variance: f64,
    /// Means of two classes are reported as the share of the second: `(mean - low) / span`.
    low: f64,
    span: f64,
    /// The weight of one event, in which smoothing and midpoints are counted.
    unit: f64,
}

#[inline(always)]
fn moments(sums: LabelSums) -> (f64, f64) {
    let mean = sums.labels / sums.weight;
    (mean, (sums.squares / sums.weight - mean * mean).max(0.0))
}

impl LabelPrior {
    pub fn new(all: LabelSums, labels: &DistinctLabels) -> Self {
        let neutral = labels.classes().map_or(0.0, |(low, high)| low.midpoint(high));
        let (mean, variance) = if all.weight > 0.0 { moments(all) } else { (neutral, 0.0) };
        let (low, high) = labels.classes().unwrap_or((0.0, 1.0));
        Self { mean, variance, low, span: high - low, unit: 1.0 }
    }

    #[inline(always)]
    pub fn with_unit(self, unit: f64) -> Self {
        Self { unit, ..self }
    }

    /// The same prior, with another mean if `known` has any weight.
    #[inline(always)]
    pub fn after(self, known: LabelSums) -> Self {
        if known.weight > 0.0 { Self { mean: known.labels / known.weight, ..self } } else { self }
    }

    /// The same prior, with a mean as it would be reported.
    pub fn assuming(self, mean: f64) -> Self {
        Self { mean: self.low + mean * self.span, ..self }
    }

    #[inline(always)]
    fn report(&self, mean: f64) -> f64 {
        if self.span == 1.0 { mean - self.low } else { (mean - self.low) / self.span }
    }

    /// The group's mean, shrunk to the prior by `smoothing` events, or else by empirical Bayes.
    #[inline(always)]
    pub fn mean(&self, group: LabelSums, smoothing: Option<f64>) -> f64 {
        let estimated = || if self.variance > 0.0 { moments(group).1 / self.variance } else { 0.0 };
        let weight = self.unit * smoothing.unwrap_or_else(estimated);
        let shrunk = (group.labels + weight * self.mean) / (group.weight + weight);
        self.report(if group.weight > 0.0 { shrunk } else { self.mean })
    }

    /// Each group in turn pulls the estimate to its mean, the harder the larger it is.
    #[inline(always)]
    pub fn hierarchy(&self, groups: impl Iterator<Item = LabelSums>, midpoint: f64) -> f64 {
        self.report(groups.filter(|group| group.weight > 0.0).fold(self.mean, |estimate, group| {
            let trust = sigmoid(group.weight / self.unit - midpoint);
            (1.0 - trust) * estimate + trust * group.labels / group.weight
        }))
    }
}
