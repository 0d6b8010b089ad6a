//! A feature as one byte a row.

use std::ops::Range;

use crate::features::bins::{each_bin, quantile_cuts};
use crate::math::Direction;

/// The bin of a missing value.
pub(super) const MISSING: u8 = 0;
/// Rows that the edges are found from, for each bin. A bin's size then errs by about 1/√128, or 9%.
const SAMPLE_PER_BIN: usize = 128;

pub struct BinnedFeature {
    pub(super) bins: Vec<u8>,
    /// Bin b holds the values above edge b − 2, up to edge b − 1.
    pub(super) edges: Vec<f32>,
    /// The way in which a tree's step may move with it.
    pub(super) direction: Direction,
    may_be_missing: bool,
}

/// Each edge lies halfway between the values on its two sides.
fn edges(sorted: &[f32], most_bins: usize) -> Vec<f32> {
    let halfway = |cut: usize| {
        let middle = sorted[cut - 1].midpoint(sorted[cut]);
        if middle < sorted[cut] { middle } else { sorted[cut - 1] }
    };
    quantile_cuts(sorted, most_bins).into_iter().map(halfway).collect()
}

impl BinnedFeature {
    /// NaN is missing. There are up to 255 other bins.
    pub fn new(values: &[f32], most_bins: usize) -> Self {
        let most_bins = most_bins.clamp(1, u8::MAX.into());
        let stride = values.len().div_ceil(SAMPLE_PER_BIN * most_bins).max(1);
        let mut sample =
            Vec::from_iter(values.iter().step_by(stride).copied().filter(|value| !value.is_nan()));
        sample.sort_unstable_by(f32::total_cmp);
        let edges = edges(&sample, most_bins);
        let mut bins = vec![MISSING; values.len()];
        each_bin(&edges, values, &mut bins, |bin, found| *bin = found as u8);
        Self { may_be_missing: bins.contains(&MISSING), bins, edges, direction: Direction::Any }
    }

    pub fn with_direction(self, direction: Direction) -> Self {
        Self { direction, ..self }
    }

    /// The same bins for some of its rows, in any direction.
    pub fn of_rows(&self, rows: &[usize]) -> Self {
        Self {
            bins: rows.iter().map(|&row| self.bins[row]).collect(),
            edges: self.edges.clone(),
            direction: Direction::Any,
            ..*self
        }
    }

    /// Including that of missing values.
    pub(super) fn bin_count(&self) -> usize {
        self.edges.len() + 2
    }

    /// No row is in any other.
    pub(super) fn used_bins(&self) -> Range<usize> {
        usize::from(!self.may_be_missing)..self.bin_count()
    }

    /// The largest value of a bin that is not that of missing values.
    pub(super) fn upper_edge(&self, bin: u8) -> f32 {
        self.edges.get(usize::from(bin) - 1).copied().unwrap_or(f32::INFINITY)
    }

    pub fn is_constant(&self) -> bool {
        self.bins.iter().all(|&bin| bin == self.bins[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_values_get_a_bin_each_and_many_share_them_evenly() {
        assert_eq!(BinnedFeature::new(&[5.0, f32::NAN, 1.0, 1.0, 1.0, 2.0], 8).bins, [3, 0, 1, 1, 1, 2]);
        let mostly_zero = Vec::from_iter((0..1000).map(|row| (row as f32 - 899.0).max(0.0)));
        assert_eq!(
            BinnedFeature::new(&mostly_zero, 11).edges,
            Vec::from_iter((0..10).map(|bin| bin as f32 * 10.0 + 0.5))
        );
    }
}
