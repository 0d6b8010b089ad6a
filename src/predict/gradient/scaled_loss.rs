//! An objective as the kernels see it: on a raw score that starts at 0, with gradients of about unit size.

use crate::loss::{Link, MeanLoss};
use crate::predict::Objective;
use crate::simd::*;

/// Keeps one wild label from undoing all that was learned.
const MAX_GRADIENT: f32 = 1e4;

#[derive(Clone, Copy)]
pub struct ScaledLoss {
    objective: Objective,
    /// What a raw score of 1 adds to the score.
    score_unit: f32,
    /// About the gradient for a label that is one spread off.
    gradient_unit: f32,
}

impl ScaledLoss {
    pub fn new(objective: Objective) -> Self {
        let Objective { loss, offset, spread, .. } = objective;
        let probe = loss.derivatives(offset, loss.link().mean(offset.into()) as f32 + spread).gradient;
        // A power of two, so that it is exactly 1 for any loss whose gradient is the prediction minus the label.
        let per_spread = (probe / spread).abs().log2().round().exp2();
        Self {
            objective,
            score_unit: if loss.link() == Link::Identity { spread } else { 1.0 },
            gradient_unit: if per_spread.is_normal() { spread * per_spread } else { spread },
        }
    }

    #[inline(always)]
    fn score(&self, raw: f32) -> f32 {
        self.objective.offset + self.score_unit * raw
    }

    pub fn scores(&self, mut raw: Vec<f32>) -> Vec<f32> {
        raw.iter_mut().for_each(|raw| *raw = self.score(*raw));
        raw
    }

    /// Likewise for rows of `width` terms, each led by the bias.
    pub fn terms(&self, mut raw: Vec<f32>, width: usize) -> Vec<f32> {
        raw.iter_mut().for_each(|term| *term *= self.score_unit);
        raw.iter_mut().step_by(width).for_each(|bias| *bias += self.objective.offset);
        raw
    }

    pub fn add_rows(&self, mean: &mut MeanLoss, raw: &[f32], labels: &[f32], weights: &[f32]) {
        if self.objective.offset == 0.0 && self.score_unit == 1.0 {
            return self.objective.loss.add_rows(mean, raw, labels, weights);
        }
        self.objective.loss.add_rows(mean, &self.scores(raw.to_vec()), labels, weights);
    }

    #[inline(always)]
    fn class_weight(&self, label: f32, weight: f32) -> f32 {
        std::hint::select_unpredictable(label == 0.0, weight * self.objective.negative_share, weight)
    }

    /// The gradient of a row's weighted loss in its raw score.
    #[inline(always)]
    pub fn gradient(&self, raw: f32, label: f32, weight: f32) -> f32 {
        let loss = self.objective.loss;
        if loss.has_classes() {
            // The raw score is that of the sampled rows, so it takes no offset.
            return self.class_weight(label, weight) * loss.derivatives(raw, label).gradient;
        }
        let gradient = loss.derivatives(self.score(raw), label).gradient;
        weight * (gradient / self.gradient_unit).clamp(-MAX_GRADIENT, MAX_GRADIENT)
    }

    /// Replaces many raw scores with their gradients.
    pub fn into_gradients(self, raw: &mut [Line], labels: &[f32], weights: &[f32]) {
        let loss = self.objective.loss;
        if !loss.has_classes() {
            for ((raw, &label), &weight) in floats_mut(raw).iter_mut().zip(labels).zip(weights) {
                *raw = self.gradient(*raw, label, weight);
            }
            return;
        }
        vectorised!(simd => for (line, labels) in raw.iter_mut().zip(labels.chunks(LANES)) {
            line.store(loss.vector_derivatives(line.load(simd), padded(simd, labels)).gradient);
        });
        for ((gradient, &label), &weight) in floats_mut(raw).iter_mut().zip(labels).zip(weights) {
            *gradient *= self.class_weight(label, weight);
        }
    }
}
