//! What a fit holds of each row: its label, how that bears on its score, and its last cavity.

use super::block_fit::{TilePairs, load_tile};
use super::gaussian::Belief;
use super::outliers::limited_labels;
use crate::error::Result;
use crate::loss::{Loss, UncertainRows};
use crate::memory::filled;
use crate::simd::*;

/// For each row, what it last sent its messages from.
pub struct RowCavities {
    pub(super) means: Vec<f32>,
    pub(super) variances: Vec<f32>,
    /// The slope in that mean of its log marginal likelihood, and the negated curvature. They act as its
    /// residual and its weight.
    pub slopes: Vec<f32>,
    pub curvatures: Vec<f32>,
}

impl RowCavities {
    pub(super) fn new(rows: usize) -> Result<Self> {
        // A page fault within a sweep would hold up all its threads.
        let zeros = || filled(0.0, rows);
        Ok(Self { means: zeros()?, variances: zeros()?, slopes: zeros()?, curvatures: zeros()? })
    }

    pub fn score(&self, row: usize) -> Belief {
        Belief { mean: self.means[row], variance: self.variances[row] }
    }

    #[inline(always)]
    pub(super) fn set_tile(
        &mut self,
        tile: usize,
        [means, variances]: &TilePairs,
        [slopes, curvatures]: &TilePairs,
    ) {
        let all = [&mut self.means, &mut self.variances, &mut self.slopes, &mut self.curvatures];
        for (all, line) in all.into_iter().zip([means, variances, slopes, curvatures]) {
            all.as_chunks_mut().0[tile] = line.0;
        }
    }
}

/// Padded to whole tiles with rows of no weight.
#[derive(Clone)]
pub(super) struct PaddedLabels {
    pub labels: Vec<f32>,
    pub weights: Vec<f32>,
    /// Without the padding.
    pub rows: usize,
}

impl PaddedLabels {
    /// A tile's rows, with these cavities.
    #[inline(always)]
    pub fn of_tile<S: Simd>(&self, tile: usize, mean: f32x16<S>, variance: f32x16<S>) -> UncertainRows<S> {
        let label = load_tile(mean.simd, &self.labels, tile);
        UncertainRows { mean, variance, label, weight: load_tile(mean.simd, &self.weights, tile) }
    }
}

/// How labels bear on their scores.
#[derive(Clone, Copy)]
pub struct Likelihood {
    pub loss: Loss,
    /// It divides every weight.
    pub dispersion: f32,
    /// For numbers: see [`super::outlier_limit`].
    pub outlier_limit: f32,
}

impl Likelihood {
    /// Rows as they are learned.
    #[inline(always)]
    pub fn learned<S: Simd>(self, given: UncertainRows<S>) -> UncertainRows<S> {
        if self.loss.has_classes() {
            return given;
        }
        let rows = UncertainRows { weight: given.weight * self.dispersion.recip(), ..given };
        UncertainRows { label: limited_labels(self.loss, rows, self.outlier_limit), ..rows }
    }
}
