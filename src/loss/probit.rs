//! The probit likelihood Φ(score), whose integral over a Gaussian score has a closed form.
//!
//! See Rasmussen and Williams 2006, "Gaussian Processes for Machine Learning", section 3.6.

use super::uncertain::{Derivatives, UncertainRows};
use crate::normal::{MAX_DEVIATIONS, inverse_mills_ratio};
use crate::simd::*;

/// Up to this weight, a row of one class is one event. Scaling one event's message by much more would diverge.
const HEAVIEST_EVENT: f32 = 1.5;

/// Of −ln Φ(t).
#[inline(always)]
fn derivatives<S: Simd>(t: f32x16<S>) -> Derivatives<f32x16<S>> {
    let t = t.max(-MAX_DEVIATIONS).min(MAX_DEVIATIONS);
    let ratio = inverse_mills_ratio(t);
    Derivatives { gradient: -ratio, hessian: ratio * (ratio + t) }
}

/// Exact for the weight 1.
#[inline(always)]
fn of_one_event<S: Simd>(rows: UncertainRows<S>) -> Derivatives<f32x16<S>> {
    let one = f32x16::splat(rows.mean.simd, 1.0);
    let per_variance = one / (rows.variance + 1.0);
    let signed_scale = rows.label.simd_gt(0.0).select(one, -one) * per_variance.sqrt();
    let found = derivatives(rows.mean * signed_scale);
    let hessian = found.hessian * per_variance;
    // The event's Gaussian message, raised to the power of its weight.
    let power = rows.weight / ((rows.weight - 1.0) * hessian).mul_add(rows.variance, 1.0).max(1e-6);
    Derivatives { gradient: power * found.gradient * signed_scale, hessian: power * hessian }
}

#[inline(always)]
pub(super) fn marginal_derivatives<S: Simd>(rows: UncertainRows<S>) -> Derivatives<f32x16<S>> {
    let single = of_one_event(rows);
    let positive = rows.weight * rows.label;
    let negative = rows.weight - positive;
    let is_several = rows.weight.simd_gt(HEAVIEST_EVENT) | negative.min(positive).simd_gt(0.0);
    if is_several.to_bitmask() == 0 {
        return single;
    }
    let several = rows.laplace(
        #[inline(always)]
        |score| {
            let (up, down) = (derivatives(score), derivatives(-score));
            Derivatives {
                gradient: positive * up.gradient - negative * down.gradient,
                hessian: positive * up.hessian + negative * down.hessian,
            }
        },
    );
    Derivatives {
        gradient: is_several.select(several.gradient, single.gradient),
        hessian: is_several.select(several.hessian, single.hessian),
    }
}
