//! What a model's score stands for, and the loss that goes with it.

use serde::{Deserialize, Serialize};

use super::{MeanLoss, log_loss};
use crate::math::probability;

/// The logarithm of the largest mean that a Poisson model gives.
const MAX_LOG_MEAN: f64 = 40.0;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Link {
    /// The logit of the positive class, under the log loss.
    Logistic,
    /// The label itself, under the squared error.
    Squared,
    /// The logarithm of the mean, under the Poisson deviance.
    Poisson,
}

impl Link {
    /// The expected label: for clicks, the probability.
    #[inline]
    pub fn mean(self, score: f64) -> f64 {
        match self {
            Self::Logistic => probability(score),
            Self::Squared => score,
            Self::Poisson => score.clamp(-MAX_LOG_MEAN, MAX_LOG_MEAN).exp(),
        }
    }

    pub fn loss(self, score: f64, label: f32) -> f64 {
        let wide = f64::from(label);
        match self {
            Self::Logistic => log_loss(score, label),
            Self::Squared => (score - wide).powi(2),
            Self::Poisson if label == 0.0 => 2.0 * self.mean(score),
            Self::Poisson => 2.0 * (wide * (wide / self.mean(score)).ln() - wide + self.mean(score)),
        }
    }

    /// Adds rows. Those without a label must have the weight 0.
    pub fn add_loss(self, loss: &mut MeanLoss, scores: &[f32], labels: &[f32], weights: &[f32]) {
        if self == Self::Logistic {
            return loss.add(scores, labels, weights);
        }
        for ((&score, &label), &weight) in
            scores.iter().zip(labels).zip(weights).filter(|(_, weight)| **weight > 0.0)
        {
            loss.sum += f64::from(weight) * self.loss(score.into(), label);
            loss.weight += f64::from(weight);
        }
    }
}
