//! Link functions, as in generalised linear models: how a score gives the expected label.

use crate::math::probability;

/// A log link's score is clipped here, so that the square of a mean still fits a 32-bit float.
const MAX_LOG_MEAN: f64 = 40.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Identity,
    Log,
    Logit,
}

impl Link {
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
}
