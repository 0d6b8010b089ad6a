//! What FTRL, FM and FFM minimise. Their kernels work on a raw score that starts at 0 and is of about unit size.

use serde::{Deserialize, Serialize};

use super::moments::Moments;
use crate::loss::{Loss, MeanLoss};
use crate::math::{MAX_LOGIT, exp};
use crate::simd::*;

/// Keeps one wild label from undoing all that was learned.
const MAX_SLOPE: f32 = 1e4;
/// Fewer labels say too little of their spread.
const MIN_LABELS: usize = 30;

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub struct Objective {
    pub link: Loss,
    /// Kept negatives arrive weighted up. They are learned at this share of that weight, since each is only
    /// one row's evidence; the offset makes up for those dropped.
    negative_share: f32,
    /// The score at a raw score of 0.
    offset: f32,
    /// About the standard deviation of the labels, so that one learning rate suits any unit.
    spread: f32,
}

impl Objective {
    pub fn of_clicks(negative_rate: f32) -> Self {
        Self { link: Loss::Logistic, negative_share: negative_rate, offset: negative_rate.ln(), spread: 1.0 }
    }

    /// For a regressor's labels.
    pub(super) fn of_values(link: Loss, labels: &Moments) -> Self {
        let (mean, deviation) = (labels.mean, labels.deviation());
        let is_known = labels.rows >= MIN_LABELS && deviation > 1e-6 * mean.abs();
        let spread = if is_known { deviation } else { deviation.max(mean.abs()) } as f32;
        let offset = match link {
            Loss::Poisson if mean > 0.0 => mean.ln(),
            _ => mean,
        };
        Self {
            link,
            negative_share: 1.0,
            offset: offset as f32,
            spread: if spread > 1e-30 { spread } else { 1.0 },
        }
    }

    /// How many spreads a label is from the prediction of a model that has learned nothing.
    pub(super) fn distance(&self, label: f64) -> f64 {
        (label - self.link.mean(self.offset.into())).abs() / f64::from(self.spread)
    }

    pub(super) fn spread_over(&self, other: Self) -> f64 {
        f64::from(self.spread) / f64::from(other.spread)
    }

    pub fn is_sound(&self) -> bool {
        let is_positive = |number: f32| number > 0.0 && number.is_finite();
        is_positive(self.negative_share) && is_positive(self.spread) && self.offset.is_finite()
    }

    /// What a part of the raw score adds to the score.
    #[inline(always)]
    fn scaled(&self, part: f32) -> f32 {
        if self.link == Loss::Squared { self.spread * part } else { part }
    }

    #[inline(always)]
    fn score(&self, raw: f32) -> f32 {
        self.offset + self.scaled(raw)
    }

    pub fn scores(&self, mut raw: Vec<f32>) -> Vec<f32> {
        raw.iter_mut().for_each(|raw| *raw = self.score(*raw));
        raw
    }

    /// Likewise for rows of `width` parts, each led by the bias.
    pub fn shares(&self, mut raw: Vec<f32>, width: usize) -> Vec<f32> {
        raw.iter_mut().for_each(|part| *part = self.scaled(*part));
        raw.iter_mut().step_by(width).for_each(|bias| *bias += self.offset);
        raw
    }

    pub fn add_loss(&self, loss: &mut MeanLoss, raw: &[f32], labels: &[f32], weights: &[f32]) {
        if self.offset == 0.0 && self.link != Loss::Squared {
            return self.link.add_rows(loss, raw, labels, weights);
        }
        self.link.add_rows(loss, &self.scores(raw.to_vec()), labels, weights);
    }

    #[inline(always)]
    fn learned_weight(&self, label: f32, weight: f32) -> f32 {
        std::hint::select_unpredictable(label == 0.0, weight * self.negative_share, weight)
    }

    /// The slope of a row's weighted loss in its raw score.
    #[inline(always)]
    pub fn error(&self, raw: f32, label: f32, weight: f32) -> f32 {
        if self.link == Loss::Logistic {
            let probability = 1.0 / (1.0 + (-raw.clamp(-MAX_LOGIT, MAX_LOGIT)).exp());
            return self.learned_weight(label, weight) * (probability - label);
        }
        let mean = self.link.mean(self.score(raw).into()) as f32;
        weight * ((mean - label) / self.spread).clamp(-MAX_SLOPE, MAX_SLOPE)
    }

    /// Turns many raw scores into their errors.
    pub fn into_errors(self, raw: &mut [Line], labels: &[f32], weights: &[f32]) {
        if self.link != Loss::Logistic {
            for ((raw, &label), &weight) in floats_mut(raw).iter_mut().zip(labels).zip(weights) {
                *raw = self.error(*raw, label, weight);
            }
            return;
        }
        vectorised!(simd => for line in raw.iter_mut() {
            line.store(f32x16::splat(simd, 1.0) / (exp(-line.load(simd).max(-MAX_LOGIT).min(MAX_LOGIT)) + 1.0));
        });
        for ((error, &label), &weight) in floats_mut(raw).iter_mut().zip(labels).zip(weights) {
            *error = self.learned_weight(label, weight) * (*error - label);
        }
    }
}
