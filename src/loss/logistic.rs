//! The log loss, for two classes. A label between 0 and 1 is the positive share of a row's weight.

use super::formula::{Formula, LabelDomain};
use super::link::Link;
use super::mean::MeanLoss;
use super::probit;
use super::uncertain::{Derivatives, UncertainRows};
use crate::math::{MAX_LOGIT, exp, ln_1p};
use crate::simd::*;

pub struct Logistic;

impl Formula for Logistic {
    const METRIC: &'static str = "log_loss";
    const LABELS: LabelDomain = LabelDomain::Classes;
    const LINK: Link = Link::Logit;

    fn value(score: f64, label: f64) -> f64 {
        let logit = score.clamp((-MAX_LOGIT).into(), MAX_LOGIT.into());
        logit.max(0.0) - label * logit + (-logit.abs()).exp().ln_1p()
    }

    #[inline(always)]
    fn derivatives(score: f32, label: f32) -> Derivatives<f32> {
        let odds_against = (-score.clamp(-MAX_LOGIT, MAX_LOGIT)).exp();
        let chance = 1.0 / (1.0 + odds_against);
        Derivatives { gradient: chance - label, hessian: chance * (chance * odds_against) }
    }

    #[inline(always)]
    fn vector_derivatives<S: Simd>(scores: f32x16<S>, labels: f32x16<S>) -> Derivatives<f32x16<S>> {
        let odds_against = exp(-scores.max(-MAX_LOGIT).min(MAX_LOGIT));
        let chance = f32x16::splat(scores.simd, 1.0) / (odds_against + 1.0);
        Derivatives { gradient: chance - labels, hessian: chance * (chance * odds_against) }
    }

    /// The latent score of the logit link is a probit.
    #[inline(always)]
    fn marginal_derivatives<S: Simd>(rows: UncertainRows<S>) -> Derivatives<f32x16<S>> {
        probit::marginal_derivatives(rows)
    }

    fn add_rows(mean: &mut MeanLoss, scores: &[f32], labels: &[f32], weights: &[f32]) {
        vectorised!(simd => for start in (0..scores.len()).step_by(LANES) {
            let weights = padded(simd, &weights[start..scores.len()]);
            let logits = padded(simd, &scores[start..]).max(-MAX_LOGIT).min(MAX_LOGIT);
            let labels = padded(simd, &labels[start..]);
            // A missing label is NaN, which fails this test.
            let of_positives = labels.simd_gt(0.0).select(labels * logits, logits * 0.0);
            let losses = logits.max(0.0) - of_positives + ln_1p(exp(-logits.abs()));
            mean.sum += f64::from((losses * weights).reduce_sum());
            mean.weight += f64::from(weights.reduce_sum());
        })
    }
}
