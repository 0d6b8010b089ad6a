//! The squared error, for any number.

use super::formula::{Formula, LabelDomain};
use super::link::Link;
use super::uncertain::Derivatives;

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
}
