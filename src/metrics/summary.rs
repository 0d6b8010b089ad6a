//! The figures that judge a click model.

use rayon::prelude::*;
use serde::Serialize;

use super::auc;
use crate::math::{MAX_LOGIT, probability};

/// Test rows as a model sees them.
#[derive(Default)]
pub struct Scored {
    pub logits: Vec<f64>,
    /// 0 or 1.
    pub labels: Vec<f32>,
    pub weights: Vec<f64>,
}

/// A figure that one class alone cannot give is None.
#[derive(Serialize)]
pub struct ClickSummary {
    pub log_loss: f64,
    pub auc: Option<f64>,
    pub normalized_entropy: Option<f64>,
    pub calibration: Option<f64>,
    pub positive_rate: f64,
    pub rows: usize,
}

/// One row's log loss, in full precision. [`super::Loss`] is its form for training.
pub fn log_loss(logit: f64, label: f32) -> f64 {
    let limit = f64::from(MAX_LOGIT);
    let wrong_way = logit.clamp(-limit, limit) * (1.0 - 2.0 * f64::from(label));
    wrong_way.max(0.0) + (-wrong_way.abs()).exp().ln_1p()
}

impl Scored {
    fn weighted_sum(&self, term: impl Fn(usize) -> f64 + Sync) -> f64 {
        let rows = (0..self.logits.len()).into_par_iter();
        let parts = rows.fold_chunks(1 << 12, || 0.0, |sum, row| sum + self.weights[row] * term(row));
        parts.collect::<Vec<f64>>().iter().sum()
    }

    pub fn summary(&self) -> ClickSummary {
        let weight = self.weighted_sum(|_| 1.0);
        let loss = self.weighted_sum(|row| log_loss(self.logits[row], self.labels[row])) / weight;
        let rate = self.weighted_sum(|row| self.labels[row].into()) / weight;
        let predicted = self.weighted_sum(|row| probability(self.logits[row])) / weight;
        let entropy = -(rate * rate.ln() + (1.0 - rate) * (-rate).ln_1p());
        let weights: Vec<f32> = self.weights.iter().map(|&weight| weight as f32).collect();
        ClickSummary {
            log_loss: loss,
            auc: auc(&self.logits, &self.labels, &weights),
            normalized_entropy: (0.0 < rate && rate < 1.0).then(|| loss / entropy),
            calibration: (rate > 0.0).then(|| predicted / rate),
            positive_rate: rate,
            rows: self.logits.len(),
        }
    }
}
