//! The standard normal distribution, as a probit model needs it. φ is its density, and Φ its distribution function.

use std::f64::consts::FRAC_1_SQRT_2;

use special::Error;

use crate::math::{exp, polynomial};
use crate::simd::*;

/// Beyond this many standard deviations, a chance is within 1e-15 of 0 or 1.
pub const MAX_DEVIATIONS: f32 = 8.0;

/// The logit of Φ(t).
pub fn logit_of_probit(t: f32) -> f32 {
    let tail = 0.5 * (f64::from(t.abs().min(MAX_DEVIATIONS)) * FRAC_1_SQRT_2).compl_error();
    (((1.0 - tail) / tail).ln() as f32).copysign(t)
}

/// The inverse of Φ.
pub fn quantile(chance: f64) -> f64 {
    (2.0 * chance - 1.0).inv_error() / FRAC_1_SQRT_2
}

/// The inverse Mills ratio φ(t) / Φ(t), for t within [`MAX_DEVIATIONS`].
#[inline(always)]
pub fn inverse_mills_ratio<S: Simd>(t: f32x16<S>) -> f32x16<S> {
    const ROOT_OF_TWO_OVER_PI: f32 = 0.797_884_6;
    // From `scripts/fit_normal_tail.py`, with a relative error under 4e-7.
    const STRETCH: f32 = 0.35;
    const FIT: [f32; 7] =
        [0.095_103_435, -0.392_004_4, 0.458_864_54, -0.011_919_459, 0.299_246_67, 0.270_915_27, 0.279_794_22];

    let one = f32x16::splat(t.simd, 1.0);
    let u = one / t.abs().mul_add(STRETCH, 1.0);
    // 2·Φ(−|t|) = bell · scaled_tail. Below 0 the bell cancels, so nothing underflows.
    let scaled_tail = u * polynomial(u, FIT);
    let bell = exp(t * t * -0.5);
    let is_below = t.simd_lt(0.0);
    let numerator = is_below.select(one, bell) * ROOT_OF_TWO_OVER_PI;
    numerator / is_below.select(scaled_tail, (bell * scaled_tail).mul_add(-1.0, 2.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_the_density_over_the_distribution_at_every_level() {
        for (name, level) in levels() {
            fearless_simd::dispatch!(level, simd => for step in -80..=80 {
                let t = f64::from(step) / 10.0;
                let density = (-t * t / 2.0).exp() / std::f64::consts::TAU.sqrt();
                let wanted = density / (0.5 * (-t * FRAC_1_SQRT_2).compl_error());
                let found = inverse_mills_ratio(f32x16::splat(simd, t as f32))[0];
                assert!((f64::from(found) / wanted - 1.0).abs() < 2e-5, "{name} at {t}");
            });
        }
    }
}
