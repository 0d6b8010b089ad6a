//! Gaussians over effects and scores, and the prior variance of a block's effects.

use std::ops::RangeInclusive;

/// The prior variance of the bias, which is never learned: wide enough for any base rate.
pub const BIAS_VARIANCE: f32 = 10.0;
/// Where another block's variance starts: about the geometric middle of its range. The passes then move it.
pub const FIRST_VARIANCE: f32 = 0.03;
/// At the low end a block no longer changes a prediction. At the high end one effect can decide it alone.
pub const BLOCK_VARIANCES: RangeInclusive<f32> = 1e-4..=3.0;
/// A block's variance is learned as if it had one more group, whose effect is known and has this square.
/// That keeps the estimate defined where the rows say nothing.
const PSEUDO_SQUARE: f64 = 0.01;
/// Groups that are summed in 32 bits at a time.
const SUMMED_GROUPS: usize = 1024;

/// The product of the Gaussian messages that rows have sent to one group, in natural parameters: what the
/// data says of its effect. They are 64 bits wide, since a float would stop counting at a few million rows.
#[derive(Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Site {
    pub precision: f64,
    /// The precision times the mean.
    pub shift: f64,
}

/// A Gaussian over an effect, or over a row's latent score.
#[derive(Clone, Copy, Default)]
pub struct Belief {
    pub mean: f32,
    pub variance: f32,
}

impl Site {
    pub fn is_sound_number(number: f64) -> bool {
        number.abs() < 1e30
    }

    /// The posterior under a prior of mean 0. It is worked out in 32 bits, so that a compact model, which
    /// saves no more, has the same.
    #[inline(always)]
    pub fn belief(self, prior_variance: f32) -> Belief {
        let variance = ((self.precision as f32).max(0.0) + prior_variance.recip()).recip();
        Belief { mean: self.shift as f32 * variance, variance }
    }
}

impl Belief {
    /// Adds an independent effect, times a value.
    #[inline(always)]
    pub fn add(&mut self, effect: Self, value: f32) {
        self.mean += value * effect.mean;
        self.variance += value * value * effect.variance;
    }
}

pub fn is_sound_variance(variance: f32) -> bool {
    (*BLOCK_VARIANCES.start()..=BIAS_VARIANCE).contains(&variance)
}

/// One step toward the prior variance with most evidence (MacKay 1992, "Bayesian Interpolation"): the
/// effects' sum of squares, over the number of effects that the data determines.
pub fn next_variance(sites: &[Site], variance: f32) -> f32 {
    let mut squares = 0.0;
    let mut determined = 0.0;
    for chunk in sites.chunks(SUMMED_GROUPS) {
        let mut chunk_squares = 0.0;
        let mut chunk_determined = 0.0;
        for belief in chunk.iter().map(|site| site.belief(variance)) {
            chunk_squares += belief.mean * belief.mean;
            chunk_determined += 1.0 - belief.variance / variance;
        }
        squares += f64::from(chunk_squares);
        determined += f64::from(chunk_determined);
    }
    let estimate = (squares + PSEUDO_SQUARE) / (determined + 1.0);
    (estimate as f32).clamp(*BLOCK_VARIANCES.start(), *BLOCK_VARIANCES.end())
}
