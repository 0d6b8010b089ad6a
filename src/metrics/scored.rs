//! Test rows with a model's scores, and what each row adds to the metrics.

use rayon::prelude::*;

use crate::error::{Result, ensure};
use crate::loss::{Loss, softmax_loss};
use crate::runtime::Tasks;

/// Sums are cut into parts of so many rows, whatever the number of threads.
const SUMMED_ROWS: usize = 1 << 12;

/// Test rows as a model sees them.
pub struct Scored {
    pub loss: Loss,
    /// Row after row, [`Self::outputs`] for each. They include any exposure.
    pub scores: Vec<f64>,
    /// Numbers, or places among the sorted classes.
    pub labels: Vec<f64>,
    pub weights: Vec<f64>,
}

impl Scored {
    pub fn rows(&self) -> usize {
        self.labels.len()
    }

    /// How many scores a row has: one, or with more than two classes one for each.
    pub fn outputs(&self) -> usize {
        self.scores.len().checked_div(self.rows()).unwrap_or(1)
    }

    /// Refuses parts that do not belong together.
    pub fn check(&self) -> Result<()> {
        let (rows, outputs) = (self.rows(), self.outputs());
        ensure!(
            outputs > 0 && self.scores.len() == rows * outputs && self.weights.len() == rows,
            "expected scores, a label and a weight for each row"
        );
        let has_its_score = |&label: &f64| (label as usize) < outputs;
        ensure!(outputs == 1 || self.labels.iter().all(has_its_score), "expected a score for each class");
        Ok(())
    }

    pub(super) fn scores_of(&self, row: usize) -> &[f64] {
        let outputs = self.outputs();
        &self.scores[row * outputs..][..outputs]
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        let rows = || rows.iter().map(|&row| row as usize);
        Self {
            loss: self.loss,
            scores: rows().flat_map(|row| self.scores_of(row)).copied().collect(),
            labels: rows().map(|row| self.labels[row]).collect(),
            weights: rows().map(|row| self.weights[row]).collect(),
        }
    }

    pub(super) fn weighted_sum(&self, term: impl Fn(usize) -> f64 + Sync) -> f64 {
        let rows = (0..self.rows()).into_par_iter();
        let parts = rows.fold_chunks(SUMMED_ROWS, || 0.0, |sum, row| sum + self.weights[row] * term(row));
        parts.collect_vec().iter().sum()
    }

    pub(super) fn weighted_mean(&self, term: impl Fn(usize) -> f64 + Sync) -> f64 {
        self.weighted_sum(term) / self.weighted_sum(|_| 1.0)
    }

    pub(super) fn row_loss(&self, row: usize) -> f64 {
        match self.scores_of(row) {
            &[score] => self.loss.value(score, self.labels[row]),
            scores => softmax_loss(scores, self.labels[row] as usize),
        }
    }

    pub fn mean_loss(&self) -> f64 {
        self.weighted_mean(|row| self.row_loss(row))
    }

    /// With one output: the row's expected label.
    pub(super) fn prediction(&self, row: usize) -> f64 {
        self.loss.link().mean(self.scores[row])
    }

    pub(super) fn error(&self, row: usize) -> f64 {
        self.prediction(row) - self.labels[row]
    }

    /// The first, where several tie.
    pub(super) fn likeliest_class(&self, row: usize) -> usize {
        match self.scores_of(row) {
            &[logit] => usize::from(logit > 0.0),
            scores => (1..scores.len())
                .fold(0, |best, class| if scores[class] > scores[best] { class } else { best }),
        }
    }

    /// 1 if the row's label is its likeliest class, and else 0.
    pub(super) fn hit(&self, row: usize) -> f64 {
        f64::from(self.likeliest_class(row) == self.labels[row] as usize)
    }
}
