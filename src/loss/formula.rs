//! What a loss must define, and what follows from that.

use super::link::Link;
use super::mean::MeanLoss;
use super::uncertain::{Derivatives, UncertainRows};
use crate::simd::*;

/// The labels that a loss takes.
#[derive(Clone, Copy, PartialEq)]
pub enum LabelDomain {
    /// Two classes, as 0 and 1. A prediction is a probability for each.
    Classes,
    /// A prediction is one number.
    Numbers { least: f64 },
}

/// The methods that have a body are right for any loss. Override them only for speed or precision.
pub trait Formula {
    /// What `evaluate` calls the mean of [`Self::value`].
    const METRIC: &'static str;
    const LABELS: LabelDomain;
    const LINK: Link;

    /// One row's loss, as it is reported. For numbers that is the deviance: twice the negative log-likelihood.
    fn value(score: f64, label: f64) -> f64;

    fn derivatives(score: f32, label: f32) -> Derivatives<f32>;

    /// [`Self::derivatives`] for sixteen rows.
    #[inline(always)]
    fn vector_derivatives<S: Simd>(scores: f32x16<S>, labels: f32x16<S>) -> Derivatives<f32x16<S>> {
        let [mut gradients, mut hessians] = [Line::default(); 2];
        for lane in 0..LANES {
            let Derivatives { gradient, hessian } = Self::derivatives(scores[lane], labels[lane]);
            gradients.0[lane] = gradient;
            hessians.0[lane] = hessian;
        }
        Derivatives { gradient: gradients.load(scores.simd), hessian: hessians.load(scores.simd) }
    }

    /// The derivatives in each row's mean of its weighted loss, with its latent score integrated out.
    #[inline(always)]
    fn marginal_derivatives<S: Simd>(rows: UncertainRows<S>) -> Derivatives<f32x16<S>> {
        rows.laplace(
            #[inline(always)]
            |scores| rows.weighted(Self::vector_derivatives(scores, rows.label)),
        )
    }

    /// Adds each row's [`Self::value`] to a mean. A row without a label must have the weight 0.
    fn add_rows(mean: &mut MeanLoss, scores: &[f32], labels: &[f32], weights: &[f32]) {
        for ((&score, &label), &weight) in scores.iter().zip(labels).zip(weights) {
            if weight > 0.0 {
                mean.sum += f64::from(weight) * Self::value(score.into(), label.into());
                mean.weight += f64::from(weight);
            }
        }
    }
}
