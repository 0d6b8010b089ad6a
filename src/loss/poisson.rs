//! The Poisson deviance, for counts and for amounts that are never negative.

use super::formula::{Formula, LabelDomain};
use super::link::Link;
use super::uncertain::Derivatives;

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
}
