//! The running loss of training.

use serde::{Deserialize, Serialize};

use crate::math::{MAX_LOGIT, exp, ln_1p};
use crate::simd::*;

/// A running weighted loss.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct MeanLoss {
    pub sum: f64,
    pub weight: f64,
}

impl std::ops::AddAssign for MeanLoss {
    fn add_assign(&mut self, other: Self) {
        self.sum += other.sum;
        self.weight += other.weight;
    }
}

impl MeanLoss {
    pub fn mean(&self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.sum / self.weight)
    }

    /// Adds the log loss of rows, whose labels are from 0 to 1. Those without a label must have the weight 0.
    pub fn add(&mut self, logits: &[f32], labels: &[f32], weights: &[f32]) {
        vectorised!(simd => for start in (0..logits.len()).step_by(LANES) {
            let weights = padded(simd, &weights[start..logits.len()]);
            let logits = padded(simd, &logits[start..]).max(-MAX_LOGIT).min(MAX_LOGIT);
            let labels = padded(simd, &labels[start..]);
            let losses = logits.max(0.0) - labels.simd_gt(0.0).select(labels * logits, logits * 0.0) + ln_1p(exp(-logits.abs()));
            self.sum += f64::from((losses * weights).reduce_sum());
            self.weight += f64::from(weights.reduce_sum());
        })
    }
}
