//! Weights as they lie in memory: each cache line of them beside its AdaGrad sums.

use crate::error::Result;
use crate::math::scaled_rsqrt;
use crate::memory::reserve;
use crate::simd::*;

/// Fields in a shard of FM, and along each side of a tile of FFM: four vectors of four factors fill a line.
pub const SHARD_FIELDS: usize = 4;
/// Keeps a step finite when numeric values are extreme.
const MAX_GRADIENT: f32 = 1e15;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(128))]
pub struct WeightCell {
    pub weights: Line,
    pub squares: Line,
}

pub const BLANK: WeightCell = WeightCell { weights: Line([0.0; LANES]), squares: Line([1.0; LANES]) };

impl WeightCell {
    pub fn lines(&self) -> &[Line; 2] {
        bytemuck::cast_ref(self)
    }

    pub fn lines_mut(&mut self) -> &mut [Line; 2] {
        bytemuck::cast_mut(self)
    }

    #[inline(always)]
    pub fn step<S: Simd>(&mut self, gradient: f32x16<S>, rate: f32) {
        let simd = gradient.simd;
        let squares = gradient.mul_add(gradient, self.squares.load(simd));
        self.squares.store(squares);
        self.weights.store(scaled_rsqrt(-rate, squares).mul_add(gradient, self.weights.load(simd)));
    }
}

/// Asks for a cell's weights and, if they are to be stepped, its sums.
#[inline(always)]
pub fn prefetch_cell(cells: &[WeightCell], index: usize, with_sums: bool) {
    let lines: &[Line] = bytemuck::cast_slice(cells);
    prefetch(lines, 2 * index);
    prefetch(lines, 2 * index + usize::from(with_sums));
}

#[inline(always)]
pub fn bounded<S: Simd>(gradient: f32x16<S>) -> f32x16<S> {
    gradient.min(MAX_GRADIENT).max(-MAX_GRADIENT)
}

/// One field's share of a shard: `stride` cells for each of its slots.
#[derive(Clone)]
pub struct EmbeddingTable {
    pub field: usize,
    pub stride: usize,
    pub cells: Vec<WeightCell>,
    /// The lanes in use, each with the parameter that it holds. The others stay 0.
    lanes: Vec<(usize, usize)>,
}

/// The weights that one thread scores and updates alone.
#[derive(Clone)]
pub struct WeightShard {
    pub tables: Vec<EmbeddingTable>,
    /// For a tile of FFM, how many tables are on its first side.
    pub side: usize,
    /// Whether it holds linear weights.
    pub linear: bool,
}

impl EmbeddingTable {
    pub fn new(field: usize, stride: usize, parameter_in: impl Fn(usize) -> Option<usize>) -> Self {
        let lanes = (0..stride * LANES).filter_map(|lane| Some((lane, parameter_in(lane)?))).collect();
        Self { field, stride, cells: vec![BLANK; stride], lanes }
    }

    pub fn slots(&self) -> usize {
        self.cells.len() / self.stride
    }

    /// Adds slots that start from the weights of slot 0, the rare value.
    pub fn grow(&mut self, slots: usize) -> Result<()> {
        reserve(&mut self.cells, slots * self.stride)?;
        for cell in self.cells.len()..slots * self.stride {
            self.cells.push(WeightCell { weights: self.cells[cell % self.stride].weights, ..BLANK });
        }
        Ok(())
    }

    /// Visits each of a slot's parameters, with its cell and its lane there.
    #[inline]
    pub fn each_lane(&self, slot: usize, mut visit: impl FnMut(usize, &WeightCell, usize)) {
        for &(lane, parameter) in &self.lanes {
            visit(parameter, &self.cells[slot * self.stride + lane / LANES], lane % LANES);
        }
    }

    #[inline]
    pub fn each_lane_mut(&mut self, slot: usize, mut visit: impl FnMut(usize, &mut WeightCell, usize)) {
        for &(lane, parameter) in &self.lanes {
            visit(parameter, &mut self.cells[slot * self.stride + lane / LANES], lane % LANES);
        }
    }

    pub fn set_weights(&mut self, slot: usize, weight_of: impl Fn(usize) -> f32) {
        self.each_lane_mut(slot, |parameter, cell, lane| cell.weights.0[lane] = weight_of(parameter));
    }

    /// Adds `scale` times a slot's weights to its parameters.
    pub fn add_to(&self, parameters: &mut [f32], slot: usize, scale: f32) {
        self.each_lane(slot, |parameter, cell, lane| parameters[parameter] += scale * cell.weights.0[lane]);
    }
}
