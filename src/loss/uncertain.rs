//! A row's loss when its score is known only as a Gaussian, as it is to expectation propagation.

use crate::simd::*;

/// Newton's method stops once no score moves this far, which is well within any posterior's spread.
const TOLERANCE: f32 = 1e-3;
/// Enough for a billion events of one class, whose mode Newton's method nears slowly.
const MOST_STEPS: usize = 32;
/// A longer step could overshoot an exponential so far that it would take all the others to come back.
const LONGEST_STEP: f32 = 2.0;

/// The first and the second derivative in a row's score of its negative log-likelihood.
#[derive(Clone, Copy)]
pub struct Derivatives<T> {
    pub gradient: T,
    pub hessian: T,
}

/// Sixteen rows, each with the mean and the variance of its latent score. See [`super::Link`].
#[derive(Clone, Copy)]
pub struct UncertainRows<S: Simd> {
    pub mean: f32x16<S>,
    pub variance: f32x16<S>,
    pub label: f32x16<S>,
    pub weight: f32x16<S>,
}

impl<S: Simd> UncertainRows<S> {
    #[inline(always)]
    pub(super) fn weighted(self, found: Derivatives<f32x16<S>>) -> Derivatives<f32x16<S>> {
        Derivatives { gradient: self.weight * found.gradient, hessian: self.weight * found.hessian }
    }

    /// The derivatives in `mean` of the negative log marginal likelihood, by Laplace's approximation.
    /// `at` gives those of the weighted loss at a known score, and must be inlined.
    #[inline(always)]
    pub(super) fn laplace(self, at: impl Fn(f32x16<S>) -> Derivatives<f32x16<S>>) -> Derivatives<f32x16<S>> {
        let mut mode = self.mean;
        let mut found = Derivatives { gradient: mode, hessian: mode };
        for _ in 0..MOST_STEPS {
            let Derivatives { gradient, hessian } = at(mode);
            let damping = hessian.mul_add(self.variance, 1.0);
            found.gradient = hessian.mul_add(self.mean - mode, gradient) / damping;
            found.hessian = hessian / damping;
            let next = found.gradient.mul_add(-self.variance, self.mean);
            if (next - mode).abs().simd_lt(TOLERANCE).all_true() {
                break;
            }
            mode = next.max(mode - LONGEST_STEP).min(mode + LONGEST_STEP);
        }
        found
    }
}
