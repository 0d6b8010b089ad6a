//! A dense matrix of factors, each row padded with zeros to whole cache lines.

use rayon::prelude::*;

use crate::error::{Result, ensure};
use crate::memory::ensure_room;
use crate::simd::{LANES, Line, floats, floats_mut};

#[derive(Clone)]
pub struct Matrix {
    pub lines: Vec<Line>,
    pub factors: usize,
    /// Lines in a row.
    pub stride: usize,
}

impl Matrix {
    pub fn zeros(rows: usize, factors: usize) -> Result<Self> {
        ensure!(factors > 0, "a matrix needs at least one factor");
        let stride = factors.div_ceil(LANES);
        let what = format!("{rows} rows of factors={factors}");
        ensure_room(rows as f64 * stride as f64 * size_of::<Line>() as f64, &what, "lower factors")?;
        Ok(Self { lines: rayon::iter::repeat_n(Line::default(), rows * stride).collect(), factors, stride })
    }

    /// A matrix whose rows `fill` writes, in parallel.
    pub fn build(rows: usize, factors: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Result<Self> {
        let mut matrix = Self::zeros(rows, factors)?;
        let lines = matrix.lines.par_chunks_mut(matrix.stride).with_min_len(64).enumerate();
        lines.for_each(|(row, lines)| fill(row, &mut floats_mut(lines)[..factors]));
        Ok(matrix)
    }

    pub fn from_values(values: &[f32], factors: usize) -> Result<Self> {
        ensure!(factors > 0 && values.len().is_multiple_of(factors), "the factors do not fill whole rows");
        ensure!(values.par_iter().all(|value| value.is_finite()), "the factors are not all finite");
        Self::build(values.len() / factors, factors, |row, out| {
            out.copy_from_slice(&values[row * factors..][..factors])
        })
    }

    pub fn rows(&self) -> usize {
        self.lines.len() / self.stride
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[Line] {
        &self.lines[row * self.stride..][..self.stride]
    }

    #[inline(always)]
    pub fn values(&self, row: usize) -> &[f32] {
        &floats(self.row(row))[..self.factors]
    }

    pub fn to_values(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows() * self.factors];
        let rows = values.par_chunks_mut(self.factors).with_min_len(64).enumerate();
        rows.for_each(|(row, out)| out.copy_from_slice(self.values(row)));
        values
    }

    /// Copies each row of `source` to the row that `positions` names.
    pub fn place(&mut self, source: &Self, positions: &[u32]) -> Result<()> {
        source.expect_shape(positions.len(), self.factors)?;
        ensure!(positions.iter().all(|&row| (row as usize) < self.rows()), "a row is out of range");
        for (from, &to) in positions.iter().enumerate() {
            self.lines[to as usize * self.stride..][..self.stride].copy_from_slice(source.row(from));
        }
        Ok(())
    }

    pub fn expect_shape(&self, rows: usize, factors: usize) -> Result<()> {
        let found = (self.rows(), self.factors);
        ensure!(found == (rows, factors), "expected {rows} rows of {factors} factors, and got {found:?}");
        Ok(())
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
    pub fn sum_blocks(
        &self,
        width: usize,
        add: impl Fn(std::ops::Range<usize>, &mut [f64]) + Sync,
    ) -> Vec<f64> {
        let blocks = crate::runtime::spans(0..self.rows(), self.rows().div_ceil(64).max(256));
        let part = |rows| {
            let mut sums = vec![0.0; width];
            add(rows, &mut sums);
            sums
        };
        sum_in_order(width, &blocks.into_par_iter().map(part).collect::<Vec<_>>())
    }
}

pub fn sum_in_order(width: usize, parts: &[Vec<f64>]) -> Vec<f64> {
    let mut sums = vec![0.0; width];
    for part in parts {
        sums.iter_mut().zip(part).for_each(|(sum, value)| *sum += value);
    }
    sums
}
