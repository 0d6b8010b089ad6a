//! The Poisson deviance, for counts and for amounts that are never negative.

use super::formula::{Formula, LabelDomain};
use super::link::{Link, MAX_LOG_MEAN};
use super::uncertain::{Derivatives, UncertainRows};
use crate::math::exp;
use crate::simd::*;

pub struct Poisson;

impl Formula for Poisson {
    const METRIC: &'static str = "poisson_deviance";
    const LABELS: LabelDomain = LabelDomain::Numbers { least: 0.0 };
    const LINK: Link = Link::Log;

    fn value(score: f64, label: f64) -> f64 {
        let mean = Self::LINK.mean(score);
        let log_ratio = if label == 0.0 { 0.0 } else { (label / mean).ln() };
        2.0 * (label * log_ratio - label + mean)
    }

    #[inline(always)]
    fn derivatives(score: f32, label: f32) -> Derivatives<f32> {
        let mean = Self::LINK.mean(score.into()) as f32;
        Derivatives { gradient: mean - label, hessian: mean }
    }

    #[inline(always)]
    fn vector_derivatives<S: Simd>(scores: f32x16<S>, labels: f32x16<S>) -> Derivatives<f32x16<S>> {
        let means = exp(scores.max(-MAX_LOG_MEAN as f32).min(MAX_LOG_MEAN as f32));
        Derivatives { gradient: means - labels, hessian: means }
    }

    /// The posterior of a score is skewed, so its mean lies below its mode. Without that term, rare counts would be
    /// predicted too high by the factor exp(variance / 2).
    #[inline(always)]
    fn marginal_derivatives<S: Simd>(rows: UncertainRows<S>) -> Derivatives<f32x16<S>> {
        let Derivatives { gradient, hessian } = rows.laplace(
            #[inline(always)]
            |scores| rows.weighted(Self::vector_derivatives(scores, rows.label)),
        );
        let spread = rows.variance * (-hessian).mul_add(rows.variance, 1.0);
        Derivatives { gradient: (hessian * spread).mul_add(0.5, gradient), hessian }
    }
}
