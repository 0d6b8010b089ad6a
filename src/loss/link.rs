//! Link functions, as in generalised linear models: how a score gives the expected label.
//!
//! A Bayesian model keeps a Gaussian over a *latent* score. For the logit link that is the probit, which a
//! Gaussian can be integrated against; for the others it is the score itself.

use crate::math::probability;
use crate::normal::logit_of_probit;

/// A log link's score is clipped here, so that the square of a mean still fits a 32-bit float.
pub(super) const MAX_LOG_MEAN: f64 = 40.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Identity,
    Log,
    Logit,
}

impl Link {
    /// The expected label: with classes, the probability of the positive one.
    #[inline(always)]
    pub fn mean(self, score: f64) -> f64 {
        match self {
            Self::Identity => score,
            Self::Log => score.clamp(-MAX_LOG_MEAN, MAX_LOG_MEAN).exp(),
            Self::Logit => probability(score),
        }
    }

    /// The inverse of [`Self::mean`]. It is infinite at the ends of the means' range, and NaN beyond them.
    pub fn score(self, mean: f64) -> f64 {
        match self {
            Self::Identity => mean,
            Self::Log => mean.ln(),
            Self::Logit => mean.ln() - (-mean).ln_1p(),
        }
    }

    /// The one latent score that gives the same expected label as a Gaussian over it does.
    #[inline]
    pub fn marginal_latent(self, mean: f32, variance: f32) -> f32 {
        match self {
            Self::Identity => mean,
            Self::Log => mean + variance / 2.0,
            Self::Logit => mean / (1.0 + variance).sqrt(),
        }
    }

    #[inline]
    pub fn score_of_latent(self, latent: f32) -> f32 {
        if self == Self::Logit { logit_of_probit(latent) } else { latent }
    }
}
