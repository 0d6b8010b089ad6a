//! A dense matrix of factors, each row padded with zeros to whole cache lines.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, ShapeBuilder};
use rayon::prelude::*;

use crate::archive::{Archive, Parts};
use crate::error::{Result, ensure};
use crate::math::dot;
use crate::memory::{ensure_room, filled, with_capacity};
use crate::runtime::{Tasks, spans};
use crate::simd::{LANES, Line, floats, floats_mut, prefetch_far, vectorised};

#[derive(Clone)]
pub struct Matrix {
    lines: Array2<Line>,
    pub factors: usize,
}

impl Matrix {
    pub fn zeros(rows: usize, factors: usize) -> Result<Self> {
        ensure!(factors > 0, "a matrix needs at least one factor");
        let stride = factors.div_ceil(LANES);
        let what = format!("{rows} rows of factors={factors}");
        ensure_room(rows as f64 * stride as f64 * size_of::<Line>() as f64, &what, "lower factors")?;
        let lines = filled(Line::default(), rows * stride)?;
        let lines = Array2::from_shape_vec((rows, stride), lines).expect("the lines fill the rows");
        Ok(Self { lines, factors })
    }

    /// A matrix whose rows `fill` writes, in parallel.
    pub fn build(rows: usize, factors: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Result<Self> {
        let mut matrix = Self::zeros(rows, factors)?;
        let stride = matrix.stride();
        let rows = matrix.lines_mut().par_chunks_mut(stride).with_min_len(64).enumerate();
        rows.run_each(|(row, lines)| fill(row, &mut floats_mut(lines)[..factors]));
        Ok(matrix)
    }

    pub fn filled(rows: usize, factors: usize, value: f32) -> Result<Self> {
        Self::build(rows, factors, |_, values| values.fill(value))
    }

    pub fn of_column(values: &[f32]) -> Result<Self> {
        Self::build(values.len(), 1, |row, factor| factor[0] = values[row])
    }

    /// The matrix without its padding.
    pub fn view(&self) -> ArrayView2<'_, f32> {
        let shape = (self.rows(), self.factors).strides((self.stride() * LANES, 1));
        ArrayView2::from_shape(shape, floats(self.lines())).expect("the factors lie within the lines")
    }

    /// A copy without the padding.
    pub fn to_array(&self) -> Result<Array2<f32>> {
        let mut values = with_capacity(self.rows() * self.factors)?;
        (0..self.rows()).for_each(|row| values.extend_from_slice(self.values(row)));
        Ok(Array2::from_shape_vec((self.rows(), self.factors), values).expect("the values fill the rows"))
    }

    pub fn view_mut(&mut self) -> ArrayViewMut2<'_, f32> {
        let shape = (self.rows(), self.factors).strides((self.stride() * LANES, 1));
        ArrayViewMut2::from_shape(shape, floats_mut(self.lines_mut()))
            .expect("the factors lie within the lines")
    }

    #[inline(always)]
    pub fn prefetch_row(&self, row: usize) {
        (row * self.stride()..(row + 1) * self.stride()).for_each(|line| prefetch_far(self.lines(), line));
    }

    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.lines.nrows()
    }

    /// The lines in a row.
    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.lines.ncols()
    }

    /// All rows, one after another, as the kernels take them.
    #[inline(always)]
    pub fn lines(&self) -> &[Line] {
        self.lines.as_slice().expect("the rows are consecutive")
    }

    pub fn lines_mut(&mut self) -> &mut [Line] {
        self.lines.as_slice_mut().expect("the rows are consecutive")
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[Line] {
        &self.lines()[row * self.stride()..][..self.stride()]
    }

    #[inline(always)]
    pub fn values(&self, row: usize) -> &[f32] {
        &floats(self.row(row))[..self.factors]
    }

    pub fn values_mut(&mut self, row: usize) -> &mut [f32] {
        let stride = self.stride();
        let factors = self.factors;
        &mut floats_mut(&mut self.lines_mut()[row * stride..])[..factors]
    }

    /// Copies each row of `source` to the row that `positions` names.
    pub fn place(&mut self, source: &Self, positions: impl IntoIterator<Item = u32>) {
        for (from, to) in source.lines.rows().into_iter().zip(positions) {
            self.lines.row_mut(to as usize).assign(&from);
        }
    }

    pub fn expect_shape(&self, rows: usize, factors: usize) -> Result<()> {
        let found = (self.rows(), self.factors);
        ensure!(found == (rows, factors), "expected {rows} rows of {factors} factors, and got {found:?}");
        Ok(())
    }

    /// The dot product of a vector with each of some rows.
    pub fn dots(&self, vector: &[Line], rows: &[u32]) -> Vec<f32> {
        const AHEAD: usize = 8;
        let mut dots = vec![0.0; rows.len()];
        vectorised!(simd => for (nth, &row) in rows.iter().enumerate() {
            self.prefetch_row(*rows.get(nth + AHEAD).unwrap_or(&0) as usize);
            dots[nth] = dot(simd, vector, self.row(row as usize));
        });
        dots
    }

    pub fn row_lengths(&self) -> Vec<f32> {
        (0..self.rows()).map(|row| length(self.row(row))).collect()
    }

    /// The sum of each column.
    pub fn totals(&self) -> Vec<f64> {
        self.sum_blocks(self.factors, |rows, sums| {
            for row in rows {
                sums.iter_mut().zip(self.values(row)).for_each(|(sum, &value)| *sum += f64::from(value));
            }
        })
    }

    /// The sum of what `add` makes of each block of rows. The blocks depend on the row count alone,
    /// so the sum is the same on any thread count.
    pub fn sum_blocks(&self, width: usize, add: impl Fn(Range<usize>, &mut [f64]) + Sync) -> Vec<f64> {
        let blocks = spans(0..self.rows(), self.rows().div_ceil(64).max(256));
        let part = |rows| {
            let mut sums = vec![0.0; width];
            add(rows, &mut sums);
            sums
        };
        sum_in_order(width, &blocks.into_par_iter().map(part).collect_vec())
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        parts.put_with::<f32>(name, self.rows() * self.factors, |out| {
            (0..self.rows()).try_for_each(|row| out.write_all(bytemuck::cast_slice(self.values(row))))
        });
    }

    /// Adds a saved matrix of the same shape.
    pub fn add_saved(&mut self, archive: &Archive, name: &str) -> Result<()> {
        let factors = self.factors;
        archive.each_chunk(name, [self.rows(), factors], f32::is_finite, |first, chunk| {
            for (row, values) in (first..).zip(chunk.chunks(factors)) {
                self.values_mut(row).iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
            }
        })
    }

    pub fn load(archive: &Archive, name: &str, rows: usize, factors: usize) -> Result<Self> {
        crate::archive::sound(name, archive.length::<f32>(name)? == rows * factors)?;
        let mut matrix = Self::zeros(rows, factors)?;
        archive.each_chunk(name, [rows, factors], f32::is_finite, |first, chunk| {
            for (row, values) in (first..).zip(chunk.chunks(factors)) {
                matrix.values_mut(row).copy_from_slice(values);
            }
        })?;
        Ok(matrix)
    }
}

pub fn length(vector: &[Line]) -> f32 {
    floats(vector).iter().map(|value| value * value).sum::<f32>().sqrt()
}

pub fn sum_in_order(width: usize, parts: &[Vec<f64>]) -> Vec<f64> {
    let mut sums = vec![0.0; width];
    for part in parts {
        sums.iter_mut().zip(part).for_each(|(sum, value)| *sum += value);
    }
    sums
}
