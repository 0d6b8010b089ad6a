//! The best split of a node's histograms.

use super::binning::{BinnedFeature, MISSING};
use super::sums::{FixedPoint, Histogram, PackedSums, VectorSums};
use crate::loss::Derivatives;
use crate::simd::*;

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

    /// Likewise for sixteen.
    #[inline(always)]
    fn leaf_gains<S: Simd>(self, sums: VectorSums<S>) -> f32x16<S> {
        let Derivatives { gradient, hessian } = self.units.unpack_all(sums);
        let refused = f32x16::splat(hessian.simd, f32::NEG_INFINITY);
        hessian.simd_ge(self.least_hessian).select(gradient * gradient / (hessian + self.l2), refused)
    }

    /// A leaf's Newton step.
    #[inline(always)]
    pub fn step(self, sum: PackedSums) -> f32 {
        let Derivatives { gradient, hessian } = self.units.unpack(sum);
        -gradient / (hessian + self.l2).max(f32::MIN_POSITIVE)
    }

    /// The best split of a node whose rows sum to `total`. Its gain is 0 if none helps.
    #[inline(always)]
    pub fn best_split<S: Simd>(
        self,
        simd: S,
        histograms: &[Histogram],
        features: &[&BinnedFeature],
        total: PackedSums,
    ) -> NodeSplit {
        let unsplit = self.leaf_gain(total).max(0.0);
        let mut best = NodeSplit::default();
        for (feature, (histogram, binned)) in histograms.iter().zip(features).enumerate() {
            let missing = histogram[usize::from(MISSING)];
            for missing_goes_left in [false, true].into_iter().take(if missing == 0 { 1 } else { 2 }) {
                let left_out = if missing_goes_left { 0 } else { missing };
                for (first, sums) in (1..binned.bin_count()).step_by(LANES).zip(histogram[1..].as_chunks().0)
                {
                    let lefts = VectorSums::load(simd, sums).less(left_out);
                    let gains = self.leaf_gains(lefts) + self.leaf_gains(lefts.taken_from(total)) - unsplit;
                    let real_bins = (1 << (binned.bin_count() - first).min(LANES)) - 1;
                    for lane in marked(gains.simd_gt(best.gain).to_bitmask() & real_bins) {
                        let (gain, left) = (gains[lane], sums[lane] - left_out);
                        if gain > best.gain
                            && binned.direction.allows(self.step(left), self.step(total - left))
                        {
                            // Where no row was missing, later ones that are go with the majority.
                            let is_larger = left as i32 > (total - left) as i32;
                            let missing_goes_left = if missing == 0 { is_larger } else { missing_goes_left };
                            best = NodeSplit {
                                gain,
                                feature,
                                bin: (first + lane) as u8,
                                missing_goes_left,
                                left,
                            };
                        }
                    }
                }
            }
        }
        best
    }
}
