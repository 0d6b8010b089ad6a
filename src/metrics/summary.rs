//! The figures that judge a click model or a regressor.

use rayon::prelude::*;

use super::roc::RocCurve;
use crate::loss::Loss;
use crate::runtime::Tasks;

/// Test rows as a model sees them.
pub struct Scored {
    pub loss: Loss,
    pub scores: Vec<f64>,
    /// For clicks, 0 or 1.
    pub labels: Vec<f32>,
    pub weights: Vec<f64>,
}

impl Scored {
    pub fn select(&self, rows: &[u32]) -> Self {
        fn picked<T: Copy>(all: &[T], rows: &[u32]) -> Vec<T> {
            rows.iter().map(|&row| all[row as usize]).collect()
        }
        Self {
            loss: self.loss,
            scores: picked(&self.scores, rows),
            labels: picked(&self.labels, rows),
            weights: picked(&self.weights, rows),
        }
    }

    fn weighted_sum(&self, term: impl Fn(usize) -> f64 + Sync) -> f64 {
        let rows = (0..self.scores.len()).into_par_iter();
        let parts = rows.fold_chunks(1 << 12, || 0.0, |sum, row| sum + self.weights[row] * term(row));
        parts.collect_vec().iter().sum()
    }

    pub(super) fn row_loss(&self, row: usize) -> f64 {
        self.loss.value(self.scores[row], self.labels[row])
    }

    pub fn mean_loss(&self) -> f64 {
        self.weighted_sum(|row| self.row_loss(row)) / self.weighted_sum(|_| 1.0)
    }

    /// Each metric by its name in the manual. It is None where labels that are all the same cannot give it.
    pub fn summary(&self) -> Vec<(&'static str, Option<f64>)> {
        let weight = self.weighted_sum(|_| 1.0);
        let label = |row: usize| f64::from(self.labels[row]);
        let prediction = |row: usize| self.loss.link().mean(self.scores[row]);
        let mean = self.weighted_sum(label) / weight;
        let calibration = (mean > 0.0).then(|| self.weighted_sum(prediction) / weight / mean);
        let loss = self.mean_loss();
        if self.loss.has_classes() {
            let entropy = -(mean * mean.ln() + (1.0 - mean) * (-mean).ln_1p());
            let areas = RocCurve::of(&self.scores, &self.labels).areas(|row| self.weights[row]);
            return vec![
                (self.loss.metric(), Some(loss)),
                ("auc", areas.auc),
                ("average_precision", areas.average_precision),
                ("normalized_entropy", (0.0 < mean && mean < 1.0).then(|| loss / entropy)),
                ("calibration", calibration),
                ("positive_rate", Some(mean)),
            ];
        }
        let squares = self.weighted_sum(|row| (prediction(row) - label(row)).powi(2));
        let spread = self.weighted_sum(|row| (mean - label(row)).powi(2));
        let mut metrics = vec![
            ("rmse", Some((squares / weight).sqrt())),
            ("mae", Some(self.weighted_sum(|row| (prediction(row) - label(row)).abs()) / weight)),
            ("r2", (spread > 0.0).then(|| 1.0 - squares / spread)),
        ];
        // The squared error is there already, as its root.
        metrics.extend((self.loss != Loss::Squared).then_some((self.loss.metric(), Some(loss))));
        metrics.extend([("calibration", calibration), ("mean", Some(mean))]);
        metrics
    }
}
