//! Sums of gradients by bin, and the best split of them.

use rayon::prelude::*;

use super::binning::BinnedFeature;
use crate::loss::Derivatives;
use crate::runtime::Tasks;
use crate::simd::*;

/// Features whose histograms are filled together, which hides the wait for each sum.
const INTERLEAVED_FEATURES: usize = 4;
/// From this many rows on, a node's features are shared among threads. With fewer, the hand-over costs more.
const SHARED_ROWS: usize = 1 << 15;

/// A gradient in the high half and a Hessian in the low one, so that one addition sums both.
pub(super) type PackedSums = i64;
pub(super) type Histogram = [PackedSums; 256];

/// What one unit of each half of a [`PackedSums`] stands for.
#[derive(Clone, Copy)]
pub(super) struct FixedPoint {
    gradient: f32,
    hessian: f32,
}

impl FixedPoint {
    /// Units in which no sum over these rows can overflow its half.
    pub fn fitting(absolute_gradients: f64, hessians: f64) -> Self {
        // The totals come to 2^29 units, which leaves room in 31 bits for each row's rounding.
        let unit = |total: f64| (total / f64::from(1 << 29)).max(1e-30) as f32;
        Self { gradient: unit(absolute_gradients), hessian: unit(hessians) }
    }

    #[inline(always)]
    pub fn pack<S: Simd>(self, gradients: f32x16<S>, hessians: f32x16<S>) -> [PackedSums; LANES] {
        let gradients: i32x16<S> = (gradients * self.gradient.recip()).round_ties_even().to_int();
        let hessians: i32x16<S> = (hessians * self.hessian.recip()).round_ties_even().to_int();
        // A Hessian is never negative, so it takes nothing from the half above it.
        let (first, second) = hessians.interleave(gradients);
        let mut halves = [[0; LANES]; 2];
        first.store_array(&mut halves[0]);
        second.store_array(&mut halves[1]);
        bytemuck::cast(halves)
    }

    #[inline(always)]
    pub fn unpack(self, sum: PackedSums) -> Derivatives<f32> {
        Derivatives {
            gradient: (sum >> 32) as i32 as f32 * self.gradient,
            hessian: sum as i32 as f32 * self.hessian,
        }
    }
}

fn fill<const N: usize>(
    histograms: &mut [Histogram],
    features: &[&BinnedFeature],
    rows: &[u32],
    gradients: &[PackedSums],
) {
    let histograms: &mut [Histogram; N] = histograms.try_into().expect("N is their number");
    let length = features[0].bins.len();
    let columns: [&[u8]; N] = std::array::from_fn(|place| &features[place].bins[..length]);
    for (&row, &gradient) in rows.iter().zip(gradients) {
        for place in 0..N {
            histograms[place][usize::from(columns[place][row as usize])] += gradient;
        }
    }
}

/// Sets each feature's histogram to the sums of some rows, which have these gradients.
pub(super) fn build(
    histograms: &mut [Histogram],
    features: &[&BinnedFeature],
    rows: &[u32],
    gradients: &[PackedSums],
) {
    let group = |(histograms, features): (&mut [Histogram], &[&BinnedFeature])| {
        for (histogram, feature) in histograms.iter_mut().zip(features) {
            histogram[..feature.bin_count()].fill(0);
        }
        match histograms.len() {
            4 => fill::<4>(histograms, features, rows, gradients),
            3 => fill::<3>(histograms, features, rows, gradients),
            2 => fill::<2>(histograms, features, rows, gradients),
            _ => fill::<1>(histograms, features, rows, gradients),
        }
    };
    if rows.len() < SHARED_ROWS {
        histograms
            .chunks_mut(INTERLEAVED_FEATURES)
            .zip(features.chunks(INTERLEAVED_FEATURES))
            .for_each(group);
    } else {
        histograms
            .par_chunks_mut(INTERLEAVED_FEATURES)
            .zip(features.par_chunks(INTERLEAVED_FEATURES))
            .run_each(group);
    }
}

pub(super) fn subtract(histograms: &mut [Histogram], parts: &[Histogram], features: &[&BinnedFeature]) {
    for ((histogram, part), feature) in histograms.iter_mut().zip(parts).zip(features) {
        histogram[..feature.bin_count()].iter_mut().zip(part).for_each(|(sum, part)| *sum -= part);
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct NodeSplit {
    pub gain: f32,
    /// Among the features of this tree.
    pub feature: usize,
    /// The last bin that goes left.
    pub bin: u8,
    pub missing_goes_left: bool,
    pub left: PackedSums,
}

/// Finds a node's best split.
#[derive(Clone, Copy)]
pub(super) struct Splitter {
    pub units: FixedPoint,
    pub l2: f32,
    pub least_hessian: f32,
}

impl Splitter {
    /// How far a leaf with these sums lowers the loss, times two.
    #[inline(always)]
    fn leaf_gain(self, sum: PackedSums) -> f32 {
        let Derivatives { gradient, hessian } = self.units.unpack(sum);
        if hessian >= self.least_hessian {
            gradient * gradient / (hessian + self.l2)
        } else {
            f32::NEG_INFINITY
        }
    }

    /// A leaf's Newton step.
    #[inline(always)]
    pub fn step(self, sum: PackedSums) -> f32 {
        let Derivatives { gradient, hessian } = self.units.unpack(sum);
        -gradient / (hessian + self.l2).max(f32::MIN_POSITIVE)
    }

    /// The best split of a node whose rows sum to `total`. Its gain is 0 if none helps.
    #[inline(always)]
    pub fn best_split(
        self,
        histograms: &[Histogram],
        features: &[&BinnedFeature],
        total: PackedSums,
    ) -> NodeSplit {
        let unsplit = self.leaf_gain(total).max(0.0);
        let mut best = NodeSplit::default();
        let mut running = [0; 256];
        let mut gains = [0.0; 256];
        for (feature, (histogram, binned)) in histograms.iter().zip(features).enumerate() {
            let (&missing, bins) =
                histogram[..binned.bin_count()].split_first().expect("there are two or more bins");
            let mut sum = 0;
            for (running, bin) in running.iter_mut().zip(bins) {
                sum += bin;
                *running = sum;
            }
            for missing_goes_left in [false, true].into_iter().take(if missing == 0 { 1 } else { 2 }) {
                let start = if missing_goes_left { missing } else { 0 };
                for (gain, running) in gains.iter_mut().zip(&running[..bins.len()]) {
                    *gain =
                        self.leaf_gain(start + running) + self.leaf_gain(total - start - running) - unsplit;
                }
                for (place, &gain) in gains[..bins.len()].iter().enumerate() {
                    let left = start + running[place];
                    if gain > best.gain && binned.direction.allows(self.step(left), self.step(total - left)) {
                        // Where no row was missing, later ones that are go with the majority.
                        let is_larger = left as i32 > (total - left) as i32;
                        let missing_goes_left = if missing == 0 { is_larger } else { missing_goes_left };
                        best = NodeSplit { gain, feature, bin: place as u8 + 1, missing_goes_left, left };
                    }
                }
            }
        }
        best
    }
}
