//! Losses: what a label may be, what a score means, and how wrong a score is.
//!
//! The learners, the trees and the metrics ask a [`Loss`], and know no loss themselves. To add one, implement
//! [`Formula`] in a new file, as `squared.rs` does, and add a line to the list below.

mod formula;
mod link;
mod mean;
mod probit;
mod softmax;
mod uncertain;

use serde::{Deserialize, Serialize};

pub use formula::{Formula, LabelDomain};
pub use link::Link;
pub use mean::MeanLoss;
pub use softmax::{outputs, softmax, softmax_loss};
pub use uncertain::{Derivatives, UncertainRows};

use crate::simd::*;

/// Declares each loss's module and its variant of [`Loss`]. A `match` picks the formula, so kernels inline it.
macro_rules! losses {
    ($($file:ident::$name:ident,)*) => {
        $(mod $file;)*

        /// In settings and in files, a loss has the name of its variant in lower case.
        #[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
        #[serde(rename_all = "lowercase")]
        pub enum Loss {
            $($name,)*
        }

        impl Loss {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }

        macro_rules! ask {
            ($loss:expr, $formula:ident => $answer:expr) => {
                match $loss {
                    $(Loss::$name => {
                        type $formula = $file::$name;
                        $answer
                    })*
                }
            };
        }
    };
}

losses! {
    logistic::Logistic,
    poisson::Poisson,
    squared::Squared,
}

/// [`Formula`] documents each of these.
impl Loss {
    pub fn metric(self) -> &'static str {
        ask!(self, F => F::METRIC)
    }

    pub fn labels(self) -> LabelDomain {
        ask!(self, F => F::LABELS)
    }

    #[inline(always)]
    pub fn link(self) -> Link {
        ask!(self, F => F::LINK)
    }

    pub fn value(self, score: f64, label: impl Into<f64>) -> f64 {
        ask!(self, F => F::value(score, label.into()))
    }

    #[inline(always)]
    pub fn derivatives(self, score: f32, label: f32) -> Derivatives<f32> {
        ask!(self, F => F::derivatives(score, label))
    }

    #[inline(always)]
    pub fn vector_derivatives<S: Simd>(self, scores: f32x16<S>, labels: f32x16<S>) -> Derivatives<f32x16<S>> {
        ask!(self, F => F::vector_derivatives(scores, labels))
    }

    #[inline(always)]
    pub fn marginal_derivatives<S: Simd>(self, rows: UncertainRows<S>) -> Derivatives<f32x16<S>> {
        ask!(self, F => F::marginal_derivatives(rows))
    }

    pub fn add_rows(self, mean: &mut MeanLoss, scores: &[f32], labels: &[f32], weights: &[f32]) {
        ask!(self, F => F::add_rows(mean, scores, labels, weights))
    }

    /// The negative log-likelihood over [`Self::value`]. A deviance is twice that.
    pub fn log_likelihood_share(self) -> f64 {
        if self.has_classes() { 1.0 } else { 0.5 }
    }

    #[inline(always)]
    pub fn has_classes(self) -> bool {
        ask!(self, F => matches!(F::LABELS, LabelDomain::Classes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels_for(loss: Loss) -> Vec<f32> {
        match loss.labels() {
            LabelDomain::Classes => vec![0.0, 1.0],
            LabelDomain::Numbers { least } => {
                [-2.0, 0.0, 0.5, 7.0].into_iter().filter(|&label| f64::from(label) >= least).collect()
            }
        }
    }

    fn cases() -> impl Iterator<Item = (Loss, f32, f32)> {
        let with_scores = |loss, label| [-2.5, -0.3, 0.0, 1.7].map(|score| (loss, score, label));
        Loss::ALL.iter().flat_map(move |&loss| {
            labels_for(loss).into_iter().flat_map(move |label| with_scores(loss, label))
        })
    }

    fn is_close(found: f32, wanted: f64) -> bool {
        (f64::from(found) - wanted).abs() < 1e-4 * (1.0 + wanted.abs())
    }

    #[test]
    fn the_derivatives_are_those_of_the_value() {
        const STEP: f64 = 1e-4;
        for (loss, score, label) in cases() {
            let [below, at, above] =
                [-STEP, 0.0, STEP].map(|step| loss.value(f64::from(score) + step, label));
            let share = loss.log_likelihood_share();
            let Derivatives { gradient, hessian } = loss.derivatives(score, label);
            assert!(is_close(gradient, share * (above - below) / (2.0 * STEP)), "{loss:?} at {score}");
            assert!(
                is_close(hessian, share * (above - 2.0 * at + below) / STEP.powi(2)),
                "{loss:?} at {score}"
            );
        }
    }

    #[test]
    fn the_vector_forms_equal_the_scalar_ones() {
        for (loss, score, label) in cases() {
            let wanted = loss.derivatives(score, label);
            for (name, level) in levels() {
                fearless_simd::dispatch!(level, simd => {
                    let found = loss.vector_derivatives(f32x16::splat(simd, score), f32x16::splat(simd, label));
                    assert!(is_close(found.gradient[3], wanted.gradient.into()), "{loss:?} with {name}");
                    assert!(is_close(found.hessian[3], wanted.hessian.into()), "{loss:?} with {name}");
                });
            }
            let mut mean = MeanLoss::default();
            loss.add_rows(&mut mean, &[score, 9.0], &[label, f32::NAN], &[3.0, 0.0]);
            assert!(is_close(mean.sum as f32, 3.0 * loss.value(score.into(), label)), "{loss:?} at {score}");
            assert_eq!(mean.weight, 3.0);
        }
    }

    /// The mean and the variance of a latent score given its label, summed over a fine grid.
    fn plain_posterior(loss: Loss, [mean, variance, label, weight]: [f32; 4]) -> [f64; 2] {
        let log_mass = |latent: f64| {
            let score = loss.link().score_of_latent(latent as f32).into();
            let prior = (latent - f64::from(mean)).powi(2) / f64::from(2.0 * variance);
            -f64::from(weight) * loss.log_likelihood_share() * loss.value(score, label) - prior
        };
        let grid = Vec::from_iter(
            (-14_000..14_000).map(|step| f64::from(step) / 2000.0).map(|at| (at, log_mass(at))),
        );
        let peak = grid.iter().map(|&(_, mass)| mass).fold(f64::NEG_INFINITY, f64::max);
        let moment = |power| grid.iter().map(|(at, mass)| at.powi(power) * (mass - peak).exp()).sum::<f64>();
        let centre = moment(1) / moment(0);
        [centre, moment(2) / moment(0) - centre * centre]
    }

    #[test]
    fn the_marginal_derivatives_give_the_posterior_of_the_latent_score() {
        let cases = [
            (Loss::Logistic, [0.3, 2.0, 0.0, 1.0]),
            (Loss::Logistic, [-1.0, 0.2, 1.0, 1.0]),
            (Loss::Logistic, [-1.0, 0.2, 0.64, 1.1]),
            (Loss::Logistic, [-1.0, 0.1, 1.0, 5.0]),
            (Loss::Logistic, [2.0, 3.0, 0.1, 1e4]),
            (Loss::Logistic, [-5.0, 0.5, 1e-3, 1e6]),
            (Loss::Squared, [0.5, 0.7, -2.0, 3.0]),
            (Loss::Poisson, [0.0, 0.05, 3.0, 1.0]),
            (Loss::Poisson, [-0.5, 0.3, 0.0, 2.0]),
            (Loss::Poisson, [-3.0, 2.0, 300.0, 1.0]),
            (Loss::Poisson, [-1.0, 1.0, 0.5, 800.0]),
        ];
        for (loss, case) in cases {
            let [centre, spread] = plain_posterior(loss, case);
            for (name, level) in levels() {
                let [gradient, hessian] = fearless_simd::dispatch!(level, simd => {
                    let [mean, variance, label, weight] = case.map(|number| f32x16::splat(simd, number));
                    let found = loss.marginal_derivatives(UncertainRows { mean, variance, label, weight });
                    [found.gradient[0], found.hessian[0]].map(f64::from)
                });
                let [mean, variance, ..] = case.map(f64::from);
                assert!(
                    (mean - variance * gradient - centre).abs() < 0.05 * spread.sqrt(),
                    "{name}: {case:?}"
                );
                assert!(
                    (variance * (1.0 - variance * hessian) / spread - 1.0).abs() < 0.05,
                    "{name}: {case:?}"
                );
            }
        }
    }
}
