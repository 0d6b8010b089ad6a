//! What an observation's labels say of its score, given what all the others say.

use super::normal::hazard;
use crate::simd::*;

/// Up to this weight an observation of one class is one event, whose message is multiplied by it.
const HEAVIEST_EVENT: f32 = 1.5;
/// Enough for a billion events of one class, whose mode Newton's method nears slowly.
const MOST_STEPS: usize = 32;

/// The slope of an observation's log evidence in the mean of its score, and its negated curvature.
pub struct Slopes<S: Simd> {
    pub slope: f32x16<S>,
    pub curvature: f32x16<S>,
}

/// Sixteen observations: the mean and the variance of each one's score without it, and its weights.
#[derive(Clone, Copy)]
pub struct Tile<S: Simd> {
    pub mean: f32x16<S>,
    pub variance: f32x16<S>,
    pub negative: f32x16<S>,
    pub positive: f32x16<S>,
}

impl<S: Simd> Tile<S> {
    #[inline(always)]
    pub fn slopes(self) -> Slopes<S> {
        let single = self.of_one_event();
        let is_heavy = (self.negative + self.positive).simd_gt(HEAVIEST_EVENT)
            | self.negative.min(self.positive).simd_gt(0.0);
        if is_heavy.to_bitmask() == 0 {
            return single;
        }
        let many = self.of_many_events();
        Slopes {
            slope: is_heavy.select(many.slope, single.slope),
            curvature: is_heavy.select(many.curvature, single.curvature),
        }
    }

    /// Exact for the weight 1.
    #[inline(always)]
    fn of_one_event(self) -> Slopes<S> {
        let one = f32x16::splat(self.mean.simd, 1.0);
        let per_variance = one / (self.variance + 1.0);
        let per_deviation = self.positive.simd_gt(0.0).select(one, -one) * per_variance.sqrt();
        let (t, ratio) = hazard(self.mean * per_deviation);
        let curvature = ratio * (ratio + t) * per_variance;
        let weight = self.negative + self.positive;
        let strength = weight / ((weight - 1.0) * curvature).mul_add(self.variance, 1.0).max(1e-6);
        Slopes { slope: strength * ratio * per_deviation, curvature: strength * curvature }
    }

    /// Laplace's approximation to the whole likelihood. One event's message times a large weight would diverge.
    #[inline(always)]
    fn of_many_events(self) -> Slopes<S> {
        const SETTLED: f32 = 1e-3;
        let mut mode = self.mean;
        let mut found = Slopes { slope: mode, curvature: mode };
        for _ in 0..MOST_STEPS {
            let (up, up_ratio) = hazard(mode);
            let (down, down_ratio) = hazard(-mode);
            let slope = self.positive * up_ratio - self.negative * down_ratio;
            let curvature =
                self.positive * up_ratio * (up_ratio + up) + self.negative * down_ratio * (down_ratio + down);
            let spread = curvature.mul_add(self.variance, 1.0);
            found = Slopes {
                slope: curvature.mul_add(mode - self.mean, slope) / spread,
                curvature: curvature / spread,
            };
            let next = found.slope.mul_add(self.variance, self.mean);
            if (next - mode).abs().simd_lt(SETTLED).all_true() {
                break;
            }
            mode = next;
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::FRAC_1_SQRT_2;

    use special::Error;

    use super::*;

    /// The mean and the variance of the score given its labels, summed over a fine grid.
    fn plain_posterior(mean: f64, variance: f64, negative: f64, positive: f64) -> [f64; 2] {
        let log_chance = |score: f64| (0.5 * (-score * FRAC_1_SQRT_2).compl_error()).ln();
        let log_mass = |score: f64| {
            positive * log_chance(score) + negative * log_chance(-score)
                - (score - mean).powi(2) / (2.0 * variance)
        };
        let grid = || (-80_000..80_000).map(|step| f64::from(step) / 10_000.0);
        let peak = grid().map(log_mass).fold(f64::NEG_INFINITY, f64::max);
        let moment =
            |power| grid().map(|score| score.powi(power) * (log_mass(score) - peak).exp()).sum::<f64>();
        let centre = moment(1) / moment(0);
        [centre, moment(2) / moment(0) - centre * centre]
    }

    #[test]
    fn the_slopes_give_the_posterior_of_the_score() {
        let cases = [
            [0.3, 2.0, 1.0, 0.0],
            [-1.0, 0.2, 0.0, 1.0],
            [-1.0, 0.2, 0.4, 0.7],
            [-1.0, 0.1, 0.0, 5.0],
            [2.0, 3.0, 9000.0, 1000.0],
            [-5.0, 0.5, 1e6, 1e3],
        ];
        for [mean, variance, negative, positive] in cases {
            let [centre, spread] = plain_posterior(mean, variance, negative, positive);
            for (name, level) in levels() {
                let [slope, curvature] = fearless_simd::dispatch!(level, simd => {
                    let [mean, variance, negative, positive] =
                        [mean, variance, negative, positive].map(|number| f32x16::splat(simd, number as f32));
                    let slopes = Tile { mean, variance, negative, positive }.slopes();
                    [slopes.slope[0], slopes.curvature[0]].map(f64::from)
                });
                assert!((mean + variance * slope - centre).abs() < 0.05 * spread.sqrt(), "{name} at {mean}");
                assert!(
                    (variance * (1.0 - variance * curvature) / spread - 1.0).abs() < 0.05,
                    "{name} at {mean}"
                );
            }
        }
    }
}
