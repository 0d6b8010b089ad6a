//! Log loss and the area under the ROC curve.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::math::{MAX_LOGIT, exp, ln_1p};
use crate::simd::*;

/// A running weighted log loss.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Loss {
    pub sum: f64,
    pub weight: f64,
}

impl std::ops::AddAssign for Loss {
    fn add_assign(&mut self, other: Self) {
        self.sum += other.sum;
        self.weight += other.weight;
    }
}

impl Loss {
    pub fn mean(&self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.sum / self.weight)
    }

    /// Adds rows. Those without a label must have the weight 0.
    pub fn add(&mut self, logits: &[f32], labels: &[f32], weights: &[f32]) {
        vectorised!(simd => for start in (0..logits.len()).step_by(LANES) {
            let weights = padded(simd, &weights[start..logits.len()]);
            let logits = padded(simd, &logits[start..]).max(-MAX_LOGIT).min(MAX_LOGIT);
            let wrong_way = padded(simd, &labels[start..]).simd_gt(0.5).select(-logits, logits);
            let losses = wrong_way.max(0.0) + ln_1p(exp(-logits.abs()));
            self.sum += f64::from((losses * weights).reduce_sum());
            self.weight += f64::from(weights.reduce_sum());
        })
    }
}

/// The chance that a positive row outscores a negative one, a tie counting half. None for one class.
pub fn auc<T: Copy + Into<f64> + Sync>(scores: &[T], labels: &[f32], weights: &[f32]) -> Option<f64> {
    // A negative row carries a negative weight. Adding zero turns -0.0 into 0.0.
    let signed = |((&score, &label), &weight): ((&T, &f32), &f32)| {
        (score.into() + 0.0, if label > 0.5 { weight } else { -weight })
    };
    let mut rows: Vec<(f64, f32)> = scores.par_iter().zip(labels).zip(weights).map(signed).collect();
    rows.par_sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.1.total_cmp(&b.1)));
    let mut negatives = 0.0;
    let mut positives = 0.0;
    let mut area = 0.0;
    for tied in rows.chunk_by(|a, b| a.0 == b.0) {
        let total = |sign: f32| tied.iter().map(|row| f64::from((sign * row.1).max(0.0))).sum::<f64>();
        let negative = total(-1.0);
        let positive = total(1.0);
        area += positive * (negatives + negative / 2.0);
        negatives += negative;
        positives += positive;
    }
    (negatives > 0.0 && positives > 0.0).then(|| area / (negatives * positives))
}
