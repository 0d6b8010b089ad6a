//! The squared error, for any number.

use super::formula::{Formula, LabelDomain};
use super::link::Link;
use super::uncertain::{Derivatives, UncertainRows};
use crate::simd::*;

pub struct Squared;

impl Formula for Squared {
    const METRIC: &'static str = "mse";
    const LABELS: LabelDomain = LabelDomain::Numbers { least: f64::NEG_INFINITY };
    const LINK: Link = Link::Identity;

    fn value(score: f64, label: f64) -> f64 {
        (score - label).powi(2)
    }

    #[inline(always)]
    fn derivatives(score: f32, label: f32) -> Derivatives<f32> {
        Derivatives { gradient: score - label, hessian: 1.0 }
    }

    #[inline(always)]
    fn vector_derivatives<S: Simd>(scores: f32x16<S>, labels: f32x16<S>) -> Derivatives<f32x16<S>> {
        Derivatives { gradient: scores - labels, hessian: f32x16::splat(scores.simd, 1.0) }
    }

    /// The label is Gaussian, with the score's variance and the noise's.
    #[inline(always)]
    fn marginal_derivatives<S: Simd>(rows: UncertainRows<S>) -> Derivatives<f32x16<S>> {
        let hessian = rows.weight / rows.weight.mul_add(rows.variance, 1.0);
        Derivatives { gradient: (rows.mean - rows.label) * hessian, hessian }
    }
}
