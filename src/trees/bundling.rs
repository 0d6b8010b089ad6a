//! Several features of few bins in one byte a row, so that one addition serves them all.
//!
//! A *bundle* has a *cell* for each combination of its members' bins. A cell's number has a digit for each member, of
//! which the first is the highest.

use std::collections::VecDeque;
use std::ops::Range;

use super::binning::BinnedFeature;
use super::sums::{Histogram, PackedSums};
use crate::simd::*;

/// A cell is a byte.
const MOST_CELLS: usize = 256;

#[derive(Clone, Copy)]
struct BundledFeature<'a> {
    /// Among the tree's features.
    place: usize,
    feature: &'a BinnedFeature,
}

pub(super) struct Bundle<'a> {
    members: Vec<BundledFeature<'a>>,
    /// Each row's cell. A feature alone needs none, since its bins are its cells.
    joined: Vec<u8>,
}

/// Makes each tree's bundles, in the memory of the last one's.
#[derive(Default)]
pub(super) struct Bundler {
    spare: Vec<Vec<u8>>,
}

impl BundledFeature<'_> {
    /// The base of its digit.
    fn base(&self) -> usize {
        self.feature.used_bins().len()
    }

    /// The used bins of its histogram. Any other becomes 0.
    #[inline(always)]
    fn bins_in<'a>(&self, histograms: &'a mut [Histogram]) -> &'a mut [PackedSums] {
        histograms[self.place][0] = 0;
        &mut histograms[self.place][self.feature.used_bins()]
    }
}

impl Bundler {
    /// The feature with most bins takes those with fewest, for as long as they have no more than `most_cells`.
    pub fn bundles<'a>(&mut self, features: &[&'a BinnedFeature], most_cells: usize) -> Vec<Bundle<'a>> {
        let member = |(place, &feature)| BundledFeature { place, feature };
        let mut left = VecDeque::from_iter(features.iter().enumerate().map(member));
        left.make_contiguous().sort_by_key(BundledFeature::base);
        let mut bundles = Vec::new();
        while let Some(largest) = left.pop_back() {
            let mut bundle = Bundle { members: vec![largest], joined: Vec::new() };
            while left.front().is_some_and(|next| bundle.size() * next.base() <= most_cells.min(MOST_CELLS)) {
                // The smallest get the highest digits, so that `unbundle` has long runs of cells to sum.
                bundle.members.splice(..0, left.pop_front());
            }
            if bundle.members.len() > 1 {
                bundle.join_in(self.spare.pop().unwrap_or_default());
            }
            bundles.push(bundle);
        }
        bundles
    }

    pub fn take_back(&mut self, bundles: Vec<Bundle>) {
        self.spare.extend(bundles.into_iter().map(|bundle| bundle.joined).filter(|cells| !cells.is_empty()));
    }
}

impl Bundle<'_> {
    fn size(&self) -> usize {
        self.members.iter().map(BundledFeature::base).product()
    }

    fn join_in(&mut self, mut cells: Vec<u8>) {
        let rows = self.members[0].feature.bins.len();
        cells.resize(rows.next_multiple_of(BYTE_LANES), 0);
        let digits = Vec::from_iter(
            self.members.iter().map(|member| (&member.feature.bins[..], member.base() as u16)),
        );
        let with_lowest_bin =
            |cell, member: &BundledFeature| cell * member.base() + member.feature.used_bins().start;
        let lowest_pair = (0x0101 * self.members.iter().fold(0, with_lowest_bin)) as u16;
        // CPUs multiply no bytes, so two rows share a lane. Each one's cell fits its byte, so in the end none carries.
        vectorised!(simd => for (first, cells) in (0..).step_by(BYTE_LANES).zip(cells.as_chunks_mut().0) {
            let mut pairs = u16x32::splat(simd, 0);
            for &(bins, base) in &digits {
                let bins: u16x32<_> = u8x64::load_array(simd, padded_chunk(&bins[first..])).bitcast();
                pairs = pairs * base + bins;
            }
            (pairs - lowest_pair).bitcast::<u8x64<_>>().store_array(cells);
        });
        cells.truncate(rows);
        self.joined = cells;
    }

    /// Each row's cell.
    pub fn cells(&self) -> &[u8] {
        if let [alone] = &self.members[..] { &alone.feature.bins } else { &self.joined }
    }

    pub fn used_cells(&self) -> Range<usize> {
        if let [alone] = &self.members[..] { alone.feature.used_bins() } else { 0..self.size() }
    }

    /// Sets its members' histograms, among those of all the features, from the sums of its cells. Those are used up.
    #[inline(always)]
    pub fn unbundle(&self, by_cell: &mut [PackedSums], histograms: &mut [Histogram]) {
        let mut by_cell = &mut by_cell[self.used_cells()];
        let (last, others) = self.members.split_last().expect("no bundle is empty");
        for member in others {
            // Summed over this digit, the cells become those of the lower digits.
            let (lower, rest) = by_cell.split_at_mut(by_cell.len() / member.base());
            let mut sum: PackedSums = lower.iter().sum();
            let bins = member.bins_in(histograms);
            bins[0] = sum;
            for (bin, of_digit) in bins[1..].iter_mut().zip(rest.chunks_exact(lower.len())) {
                for (lower, cell) in lower.iter_mut().zip(of_digit) {
                    *lower += cell;
                    sum += cell;
                }
                *bin = sum;
            }
            by_cell = lower;
        }
        let mut sum = 0;
        for (bin, cell) in last.bins_in(histograms).iter_mut().zip(&*by_cell) {
            sum += cell;
            *bin = sum;
        }
    }
}
