//! The normal distribution, as a probit model needs it.

use std::f64::consts::FRAC_1_SQRT_2;

use special::Error;

use crate::math::{exp, polynomial};
use crate::simd::*;

/// Beyond this many standard deviations, a chance is 0 or 1 to any float.
const MAX_DEVIATIONS: f32 = 8.0;

/// The logit of the chance that a standard normal is below `t`.
pub fn logit_of_probit(t: f32) -> f32 {
    let tail = 0.5 * (f64::from(t.abs().min(MAX_DEVIATIONS)) * FRAC_1_SQRT_2).compl_error();
    (((1.0 - tail) / tail).ln() as f32).copysign(t)
}

/// The value that a standard normal is below with this chance.
pub fn quantile(chance: f64) -> f64 {
    (2.0 * chance - 1.0).inv_error() / FRAC_1_SQRT_2
}

/// `t` within the limits, and the density there over the distribution function.
#[inline(always)]
pub fn hazard<S: Simd>(t: f32x16<S>) -> (f32x16<S>, f32x16<S>) {
    const ROOT_OF_TWO_OVER_PI: f32 = 0.797_884_6;
    // A Chebyshev fit of ln(erfc(z)·exp(z²)/u) in u = 1/(1 + z/2), good to about 1e-7.
    const FIT: [f32; 10] = [
        0.170_872_77,
        -0.822_152_23,
        1.488_515_9,
        -1.135_204,
        0.278_868_07,
        -0.186_288_06,
        0.096_784_18,
        0.374_091_96,
        1.000_023_7,
        -1.265_512_2,
    ];
    let one = f32x16::splat(t.simd, 1.0);
    let t = t.max(-MAX_DEVIATIONS).min(MAX_DEVIATIONS);
    let u = one / t.abs().mul_add(0.5 * FRAC_1_SQRT_2 as f32, 1.0);
    let scaled_tail = u * exp(polynomial(u, FIT));
    let bell = exp(t * t * -0.5);
    let is_below = t.simd_lt(0.0);
    let above = is_below.select(one, bell) * ROOT_OF_TWO_OVER_PI;
    (t, above / is_below.select(scaled_tail, (bell * scaled_tail).mul_add(-1.0, 2.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hazard_is_the_density_over_the_distribution_at_every_level() {
        for (name, level) in levels() {
            fearless_simd::dispatch!(level, simd => for step in -80..=80 {
                let t = f64::from(step) / 10.0;
                let density = (-t * t / 2.0).exp() / std::f64::consts::TAU.sqrt();
                let wanted = density / (0.5 * (-t * FRAC_1_SQRT_2).compl_error());
                let found = hazard(f32x16::splat(simd, t as f32)).1[0];
                assert!((f64::from(found) / wanted - 1.0).abs() < 2e-5, "{name} at {t}");
            });
        }
    }
}
