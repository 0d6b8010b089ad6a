//! Weights as they lie in memory: each cache line of them beside its AdaGrad sums.

use crate::math::over_root;
use crate::simd::*;

/// Keeps a step finite when numeric values are extreme.
const MAX_GRADIENT: f32 = 1e15;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(128))]
pub struct Cell {
    pub weights: Line,
    squares: Line,
}

const BLANK: Cell = Cell { weights: Line([0.0; LANES]), squares: Line([1.0; LANES]) };

impl Cell {
    #[inline(always)]
    pub fn step<S: Simd>(&mut self, gradient: f32x16<S>, rate: f32) {
        let simd = gradient.simd;
        let squares = gradient.mul_add(gradient, self.squares.load(simd));
        self.squares.store(squares);
        self.weights.store(over_root(-rate, squares).mul_add(gradient, self.weights.load(simd)));
    }
}

/// Asks for a cell's weights and, if they are to be stepped, its sums.
#[inline(always)]
pub fn fetch(cells: &[Cell], index: usize, with_sums: bool) {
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
pub struct Slab {
    pub field: usize,
    pub stride: usize,
    pub cells: Vec<Cell>,
    /// The lanes in use, each with the parameter that it holds. The others stay 0.
    lanes: Vec<(usize, usize)>,
}

#[derive(Clone)]
pub struct Shard {
    pub slabs: Vec<Slab>,
    /// For a tile of FFM, how many slabs are on its first side.
    pub side: usize,
    /// Whether it holds linear weights.
    pub linear: bool,
}

impl Slab {
    pub fn new(field: usize, stride: usize, parameter_in: impl Fn(usize) -> Option<usize>) -> Self {
        let lanes = (0..stride * LANES).filter_map(|lane| Some((lane, parameter_in(lane)?))).collect();
        Self { field, stride, cells: vec![BLANK; stride], lanes }
    }

    pub fn slots(&self) -> usize {
        self.cells.len() / self.stride
    }

    /// Adds slots that start from the weights of slot 0, the rare value.
    pub fn grow(&mut self, slots: usize) {
        self.cells.reserve(slots * self.stride - self.cells.len());
        for cell in self.cells.len()..slots * self.stride {
            self.cells.push(Cell { weights: self.cells[cell % self.stride].weights, ..BLANK });
        }
    }

    pub fn set_weights(&mut self, slot: usize, weight_of: impl Fn(usize) -> f32) {
        for &(lane, parameter) in &self.lanes {
            self.cells[slot * self.stride + lane / LANES].weights.0[lane % LANES] = weight_of(parameter);
        }
    }

    /// Adds `scale` times a slot's weights to its parameters.
    pub fn add_to(&self, parameters: &mut [f32], slot: usize, scale: f32) {
        for &(lane, parameter) in &self.lanes {
            parameters[parameter] +=
                scale * self.cells[slot * self.stride + lane / LANES].weights.0[lane % LANES];
        }
    }

    pub fn export(&self, [weights, squares]: &mut [Vec<f32>; 2], width: usize) {
        for (slot, cells) in self.cells.chunks(self.stride).enumerate() {
            for &(lane, parameter) in &self.lanes {
                weights[slot * width + parameter] = cells[lane / LANES].weights.0[lane % LANES];
                squares[slot * width + parameter] = cells[lane / LANES].squares.0[lane % LANES];
            }
        }
    }

    pub fn import(&mut self, [weights, squares]: &[Vec<f32>; 2], width: usize) {
        self.cells = vec![BLANK; weights.len() / width * self.stride];
        for (slot, cells) in self.cells.chunks_mut(self.stride).enumerate() {
            for &(lane, parameter) in &self.lanes {
                cells[lane / LANES].weights.0[lane % LANES] = weights[slot * width + parameter];
                cells[lane / LANES].squares.0[lane % LANES] = squares[slot * width + parameter];
            }
        }
    }
}
