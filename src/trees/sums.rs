//! Sums of gradients and Hessians as whole numbers, which are the same in any order.

use crate::loss::Derivatives;
use crate::simd::*;

/// A gradient in the high half and a Hessian in the low one, so that one addition sums both.
pub(super) type PackedSums = i64;

/// A sum for each value of a byte. The rest lets a vector be read from any of them, and keeps those of every other
/// list from being 4 KiB apart, which CPUs take for one place.
pub(super) type SumsByByte = [PackedSums; 256 + LANES];
pub(super) const NO_SUMS: SumsByByte = [0; _];

/// For each bin of a feature, the sum over a node's rows in that bin and all lower ones.
pub(super) type Histogram = SumsByByte;

/// The halves of sixteen [`PackedSums`].
#[derive(Clone, Copy)]
pub(super) struct VectorSums<S: Simd> {
    gradients: i32x16<S>,
    hessians: i32x16<S>,
}

impl<S: Simd> VectorSums<S> {
    #[inline(always)]
    pub fn load(simd: S, sums: &[PackedSums; LANES]) -> Self {
        let [first, second]: &[[i32; LANES]; 2] = bytemuck::cast_ref(sums);
        let (hessians, gradients) =
            i32x16::load_array_ref(simd, first).deinterleave(i32x16::load_array_ref(simd, second));
        Self { gradients, hessians }
    }

    #[inline(always)]
    pub fn less(self, sum: PackedSums) -> Self {
        Self { gradients: self.gradients - (sum >> 32) as i32, hessians: self.hessians - sum as i32 }
    }

    #[inline(always)]
    pub fn taken_from(self, sum: PackedSums) -> Self {
        Self { gradients: -self.gradients + (sum >> 32) as i32, hessians: -self.hessians + sum as i32 }
    }
}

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
    pub fn unpack_all<S: Simd>(self, sums: VectorSums<S>) -> Derivatives<f32x16<S>> {
        Derivatives {
            gradient: sums.gradients.to_float::<f32x16<S>>() * self.gradient,
            hessian: sums.hessians.to_float::<f32x16<S>>() * self.hessian,
        }
    }

    #[inline(always)]
    pub fn unpack(self, sum: PackedSums) -> Derivatives<f32> {
        Derivatives {
            gradient: (sum >> 32) as i32 as f32 * self.gradient,
            hessian: sum as i32 as f32 * self.hessian,
        }
    }
}
