//! Numbers that lie too far out to be learned from.
//!
//! One label in a heavy tail can hold most of a table's variance, and would then decide its groups' effects and hide
//! all others. So a label is learned as if it were no further from its cavity than a limit (Huber 1964, "Robust
//! Estimation of a Location Parameter"). What is cut off is given back to all rows alike, which keeps the mean.

use crate::loss::{Loss, UncertainRows};
use crate::simd::*;

/// No row may hold more than one part in so many of the noise. A tail with more rows than that is learned as it is.
const ROWS_OF_A_TAIL: f32 = 20.0;
/// In standard deviations. Normal noise all but never gets there.
const LEAST_LIMIT: f32 = 6.0;

/// An observation, and the label that it was learned with.
#[derive(Clone, Copy)]
pub struct Outlier {
    pub row: usize,
    pub label: f32,
}

/// In standard deviations, for a model that has so many rows.
pub fn outlier_limit(rows: u64) -> f32 {
    (rows as f32 / ROWS_OF_A_TAIL).sqrt().max(LEAST_LIMIT)
}

/// The labels, each within the limit of its row's mean.
#[inline(always)]
pub fn limited_labels<S: Simd>(loss: Loss, rows: UncertainRows<S>, limit: f32) -> f32x16<S> {
    let found = loss.vector_derivatives(rows.mean, rows.label);
    // A low rate has little variance, but one count is no outlier there either.
    let noise = found.hessian.max(1.0) / rows.weight.max(1e-30);
    let farthest = (found.hessian * found.hessian).mul_add(rows.variance, noise).sqrt() * limit;
    // Under a canonical link the gradient is the mean less the label.
    rows.label + (found.gradient - found.gradient.max(-farthest).min(farthest))
}
