//! Scalar and vector functions that the kernels share.

use serde::{Deserialize, Serialize};

use crate::simd::*;

/// Scores are clipped here before the sigmoid, so that no probability is exactly 0 or 1.
pub const MAX_LOGIT: f32 = 35.0;

/// The way in which a prediction may move as a quantity grows.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    #[default]
    Any,
    Rising,
    Falling,
}

impl Direction {
    #[inline(always)]
    pub fn allows(self, from: f32, to: f32) -> bool {
        match self {
            Self::Any => true,
            Self::Rising => from <= to,
            Self::Falling => from >= to,
        }
    }
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn probability(logit: f64) -> f64 {
    sigmoid(logit.clamp(-f64::from(MAX_LOGIT), f64::from(MAX_LOGIT)))
}

pub fn greatest_common_divisor(first: u64, second: u64) -> u64 {
    if second == 0 { first } else { greatest_common_divisor(second, first % second) }
}

/// Beyond this many, the rounding of a 32-bit float hides whether a multiple is whole.
pub const MOST_MULTIPLES: u32 = 20_000;

/// The largest number of which all of some positive weights are whole multiples, up to their rounding to 32 bits.
pub fn common_unit(weights: impl Iterator<Item = f64> + Clone) -> Option<f64> {
    let least = weights.clone().reduce(f64::min)?;
    let is_whole = |multiple: f64| (multiple - multiple.round()).abs() < 0.01 + 1e-6 * multiple;
    let mut units = (1..=MOST_MULTIPLES).map(|parts| least / f64::from(parts));
    units.find(|unit| weights.clone().all(|weight| is_whole(weight / unit)))
}

#[inline(always)]
pub fn polynomial<S: Simd, const N: usize>(x: f32x16<S>, highest_first: [f32; N]) -> f32x16<S> {
    let mut sum = f32x16::splat(x.simd, highest_first[0]);
    for term in 1..N {
        sum = sum.mul_add(x, highest_first[term]);
    }
    sum
}

/// e^x, for x in [-80, 80].
#[inline(always)]
pub fn exp<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
    const ROUND: f32 = 12_582_912.0;
    const LN2_HIGH: f32 = 355.0 / 512.0;
    const LN2_LOW: f32 = -2.121_944_4e-4;
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUND);
    let twos = shifted - ROUND;
    let rest = twos.mul_add(-LN2_LOW, twos.mul_add(-LN2_HIGH, x));
    let series = polynomial(rest, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
    let power: u32x16<S> = (shifted.to_bits() + 127) << 23;
    series * f32x16::from_bits(power)
}

/// ln(1 + x), for x in [0, 1].
#[inline(always)]
pub fn ln_1p<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    let t = x / (x + 2.0);
    t * polynomial(t * t, [2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0])
}

/// ln(x), for finite x ≥ 1.
#[inline(always)]
pub fn ln<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    const FRACTION: u32 = (1 << 23) - 1;
    // The exponent's bits, put at the low end of 2^23, read as that plus the biased exponent.
    const TWO_TO_23: f32 = 8_388_608.0;
    let bits: u32x16<S> = x.to_bits();
    let twos = f32x16::from_bits((bits >> 23) | TWO_TO_23.to_bits()) - (TWO_TO_23 + 127.0);
    let mantissa = f32x16::from_bits((bits & FRACTION) | 1f32.to_bits());
    twos.mul_add(std::f32::consts::LN_2, ln_1p(mantissa - 1.0))
}

/// e^digamma(x) for x > 0. It has a series of its own, so it needs no logarithm.
#[inline(always)]
pub fn exp_digamma<S: Simd>(x: f32x16<S>) -> f32x16<S> {
    // digamma(x) = digamma(x + 3) - 1/x - 1/(x + 1) - 1/(x + 2); the cap keeps the cube finite.
    let capped = x.min(1e9);
    let steps = polynomial(capped, [3.0, 6.0, 2.0]) / (capped * polynomial(capped, [1.0, 3.0, 2.0]));
    let t = x + 2.5;
    let inverse = t.recip();
    let tail = polynomial(inverse * inverse, [-0.003_0, 10_313.0 / 2_903_040.0, -37.0 / 5760.0, 1.0 / 24.0]);
    inverse.mul_add(tail, t) * exp(-steps.min(40.0))
}

#[cfg(target_arch = "x86_64")]
mod rsqrt {
    use std::arch::x86_64::{__m256, __m512, _mm256_rsqrt_ps, _mm512_rsqrt14_ps};

    fearless_simd::kernel!(
        #[inline(always)]
        pub fn avx512(token: Avx512, x: __m512) -> __m512 {
            _mm512_rsqrt14_ps(x)
        }
    );
    fearless_simd::kernel!(
        #[inline(always)]
        pub fn avx2(token: Avx2, x: __m256) -> __m256 {
            _mm256_rsqrt_ps(x)
        }
    );
}

/// scale / √x, for finite x > 0. The CPU's estimate and a Newton step cost less than a root and a division.
#[inline(always)]
pub fn scaled_rsqrt<S: Simd>(scale: f32, x: f32x16<S>) -> f32x16<S> {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = x.simd.level().as_avx2() {
        let estimate = match x.simd.level().as_avx512() {
            Some(avx512) => bytemuck::cast(rsqrt::avx512(avx512, bytemuck::cast(x.to_array()))),
            None => {
                let [low, high] = bytemuck::cast(x.to_array());
                bytemuck::cast([rsqrt::avx2(avx2, low), rsqrt::avx2(avx2, high)])
            }
        };
        let estimate = f32x16::load_array(x.simd, estimate);
        return (x * estimate).mul_add(estimate * (-0.5 * scale), 1.5 * scale) * estimate;
    }
    f32x16::splat(x.simd, scale) / x.sqrt()
}

#[inline(always)]
pub fn dot<S: Simd>(simd: S, left: &[Line], right: &[Line]) -> f32 {
    let mut sum = f32x16::splat(simd, 0.0);
    for (a, b) in left.iter().zip(right) {
        sum = a.load(simd).mul_add(b.load(simd), sum);
    }
    sum.reduce_sum()
}

/// `target += scale * source`
#[inline(always)]
pub fn add_scaled<S: Simd>(simd: S, target: &mut [Line], scale: f32, source: &[Line]) {
    for (to, from) in target.iter_mut().zip(source) {
        to.store(from.load(simd).mul_add(scale, to.load(simd)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use special::Gamma;

    #[test]
    fn vector_functions_match_the_scalar_ones_at_every_level() {
        let close = |found: f32, wanted: f64| (f64::from(found) / wanted - 1.0).abs() < 1e-5;
        for (name, level) in levels() {
            fearless_simd::dispatch!(level, simd => for step in 1..=1000 {
                let share = step as f32 / 1000.0;
                let x = 160.0 * share - 80.0;
                let shape = 0.03 * 1e16f32.powf(share);
                assert!(close(exp(f32x16::splat(simd, x))[0], f64::from(x).exp()), "{name} exp {x}");
                assert!(close(ln_1p(f32x16::splat(simd, share))[0], f64::from(share).ln_1p()), "{name}");
                assert!(close(scaled_rsqrt(2.0, f32x16::splat(simd, shape))[0], 2.0 / f64::from(shape).sqrt()), "{name}");
                assert!(close(ln(f32x16::splat(simd, 1.0 + shape))[0], f64::from(1.0 + shape).ln()), "{name}");
                let wanted = f64::from(shape).digamma().exp();
                assert!(close(exp_digamma(f32x16::splat(simd, shape))[0], wanted), "{name} at {shape}");
            });
        }
    }
}
