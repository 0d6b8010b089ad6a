//! From a belief about a latent score to the score that the user sees, in two steps.
//!
//! A *standard* score is that of standard labels, and of events that weigh alike in all classes. With classes it is
//! a logit: of the positive class, or of one class against the rest. The trees correct it. The *final* score is in the
//! user's units and weights. With more than two classes it is the logarithm of a probability, up to a row's constant.

use super::config::EffectsConfig;
use super::events::{LabelScale, Scales};
use super::inference::Belief;
use super::quantiles::Forecast;
use crate::loss::{Link, Loss};

/// For one output.
#[derive(Clone, Copy)]
pub struct ScoreScale {
    loss: Loss,
    labels: LabelScale,
    /// Makes up for the negatives that were sampled away. It is a part of the standard score.
    pub sampling_offset: f32,
    is_one_of_many: bool,
    /// What a standard score of numbers is multiplied by.
    pub factor: f32,
    offset: f32,
}

impl ScoreScale {
    pub fn new(config: &EffectsConfig, Scales { weights, labels }: &Scales, output: usize) -> Self {
        let is_one_of_many = config.outputs() > 1;
        let (factor, offset) = match config.loss.link() {
            Link::Identity => (labels.unit, labels.centre + labels.unit * labels.excess.mean()),
            Link::Log => (1.0, (labels.unit * labels.excess.factor()).ln()),
            Link::Logit => (1.0, weights.odds[if is_one_of_many { output } else { 1 }].ln()),
        };
        Self {
            loss: config.loss,
            labels: *labels,
            sampling_offset: config.negative_rate.ln(),
            is_one_of_many,
            factor: factor as f32,
            offset: offset as f32,
        }
    }

    pub fn link(self) -> Link {
        self.loss.link()
    }

    fn standard_of_latent(self, latent: f32) -> f32 {
        self.link().score_of_latent(latent) + self.sampling_offset
    }

    /// That of the expected label.
    pub fn standard(self, belief: Belief) -> f32 {
        self.standard_of_latent(self.link().marginal_latent(belief.mean, belief.variance))
    }

    pub fn finished(self, standard: f32) -> f32 {
        let score = match self.is_one_of_many {
            true => standard.min(0.0) - (-standard.abs()).exp().ln_1p(),
            false => self.factor * standard,
        };
        score + self.offset
    }

    /// The final score of a known latent one.
    pub fn of_latent(self, latent: f32) -> f32 {
        self.finished(self.standard_of_latent(latent))
    }

    /// The mean slope of the final score between two latent ones. A large offset would round it away.
    pub fn slope(self, from: f32, to: f32) -> f32 {
        let unshifted = Self { offset: 0.0, ..self };
        (unshifted.of_latent(to) - unshifted.of_latent(from)) / (to - from)
    }

    /// The final score of the expected label.
    pub fn of_belief(self, belief: Belief) -> f32 {
        self.finished(self.standard(belief))
    }

    /// For a number. Its variance is the noise that the loss assumes, and that of its latent score.
    pub fn forecast(self, standard: f32, latent_variance: f32, exposure: f32) -> Forecast {
        let LabelScale { centre, unit, exposure: typical, dispersion, .. } = self.labels;
        let exposure = f64::from(exposure);
        let rate = self.link().mean(standard.into());
        // Under a canonical link this is both the variance of the noise and the slope of the mean.
        let hessian = f64::from(self.loss.derivatives(standard, rate as f32).hessian);
        let noise = f64::from(dispersion) * hessian * typical * exposure;
        let variance = noise + (hessian * exposure).powi(2) * f64::from(latent_variance);
        Forecast { mean: (exposure * (centre + unit * rate)) as f32, spread: (unit * variance.sqrt()) as f32 }
    }
}
