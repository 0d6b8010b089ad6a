//! Gaussians over effects and scores, and the prior variance of a block's effects.

/// The prior variance of the bias, which is never learned: wide enough for any base rate.
pub const BIAS_VARIANCE: f32 = 10.0;
/// Where another block's variance starts: about the geometric middle of its range. The passes then move it.
pub const FIRST_VARIANCE: f32 = 0.03;
/// With this variance, times the [`resolution`], a block no longer changes a prediction.
const LEAST_VARIANCE: f32 = 1e-4;
/// With this one, one effect can decide it alone.
const MOST_VARIANCE: f32 = 3.0;
/// A block's variance is learned as if it had one more group, whose effect is known and has this square, times the
/// [`resolution`]. That keeps the estimate defined where the rows say nothing.
const PSEUDO_SQUARE: f64 = 0.01;
/// Each output's variance is learned as if it had so many more groups, with the variance of all the outputs.
const POOLED_GROUPS: f64 = 8.0;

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

impl std::ops::Add for Site {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { precision: self.precision + other.precision, shift: self.shift + other.shift }
    }
}

impl std::ops::Sub for Site {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { precision: self.precision - other.precision, shift: self.shift - other.shift }
    }
}

impl Site {
    #[inline(always)]
    pub fn of_message(precision: f32, shift: f32) -> Self {
        Self { precision: precision.into(), shift: shift.into() }
    }

    /// The site that gives a belief under this prior.
    pub fn giving(belief: Belief, prior_variance: f32) -> Self {
        let precision = f64::from(belief.variance).recip();
        Self {
            precision: precision - f64::from(prior_variance).recip(),
            shift: f64::from(belief.mean) * precision,
        }
    }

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
    #[inline(always)]
    pub fn times(self, value: f32) -> Self {
        Self { mean: value * self.mean, variance: value * value * self.variance }
    }

    /// Adds an independent effect, times a value.
    #[inline(always)]
    pub fn add(&mut self, effect: Self, value: f32) {
        self.mean += value * effect.mean;
        self.variance += value * value * effect.variance;
    }
}

/// How much smaller the variances that matter are than with classes. The less noise numbers have, the finer are the
/// effects that they show.
pub fn resolution(dispersion: f32) -> f32 {
    dispersion.min(1.0)
}

pub fn least_variance(dispersion: f32) -> f32 {
    LEAST_VARIANCE * resolution(dispersion)
}

pub fn is_sound_variance(variance: f32) -> bool {
    (1e-12..=BIAS_VARIANCE).contains(&variance)
}

/// What some effects say of their prior variance.
#[derive(Clone, Copy, Default)]
pub struct EffectSquares {
    squares: f64,
    /// The number of effects that the data determines.
    determined: f64,
}

impl std::ops::Add for EffectSquares {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { squares: self.squares + other.squares, determined: self.determined + other.determined }
    }
}

impl EffectSquares {
    pub fn of<'a>(sites: impl Iterator<Item = &'a Site>, variance: f32) -> Self {
        let mut sums = Self::default();
        for belief in sites.map(|site| site.belief(variance)) {
            sums.squares += f64::from(belief.mean * belief.mean);
            sums.determined += f64::from(1.0 - belief.variance / variance);
        }
        sums
    }
}

/// For each output, one step toward a block's prior variance with most evidence (MacKay 1992, "Bayesian
/// Interpolation"): the effects' sum of squares, over the number of effects that the data determines.
pub fn next_variances(outputs: &[EffectSquares], dispersion: f32) -> Vec<f32> {
    let pseudo_square = PSEUDO_SQUARE * f64::from(resolution(dispersion));
    let squares: f64 = outputs.iter().map(|output| output.squares).sum();
    let determined: f64 = outputs.iter().map(|output| output.determined).sum();
    let pooled = (squares + pseudo_square) / (determined + 1.0);
    let own = |output: &EffectSquares| {
        (output.squares + pseudo_square + POOLED_GROUPS * pooled) / (output.determined + 1.0 + POOLED_GROUPS)
    };
    outputs
        .iter()
        .map(|output| (own(output) as f32).max(least_variance(dispersion)).min(MOST_VARIANCE))
        .collect()
}
