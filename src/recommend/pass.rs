//! The sparse pass that HPF, NMF and ALS weight: one dot product and one scaled add for each pair.

use std::ops::Range;

use rayon::prelude::*;

use crate::data::Pairs;
use crate::error::Result;
use crate::linalg::Matrix;
use crate::math::{add_scaled, dot};
use crate::runtime::{Tasks, split_mut};
use crate::simd::*;

/// How many lines of rows are fetched ahead: enough to hide a read from memory, and a quarter of the first cache.
pub const AHEAD: usize = 128;

/// The weight of the Poisson models, which split each count over the factors.
#[inline(always)]
pub fn poisson_ratio(value: f32, dot: f32) -> f32 {
    value / dot.max(1e-18)
}

/// Calls a kernel with its row width in lines as a constant, or with 0 for any other width.
macro_rules! with_width {
    ($stride:expr, $width:ident => $call:expr) => {
        $crate::simd::with_constant!($stride, [1, 2, 4, 7, 8], $width => $call)
    };
}
pub(super) use with_width;

/// Adds to `sums` each row of `others` that `row` has a pair with, times the `weight` of the pair's value and
/// the two rows' dot product. Rows are fetched so many lines `ahead`; 0 is for rows that have just been read.
#[inline(always)]
pub fn add_paired_rows<S: Simd, const WIDTH: usize>(
    simd: S,
    own: &[Line],
    (others, pairs, row): (&Matrix, &Pairs, usize),
    weight: impl Fn(f32, f32) -> f32,
    ahead: usize,
    sums: &mut [Line],
) {
    let stride = if WIDTH > 0 { WIDTH } else { others.stride() };
    let ahead = ahead.div_ceil(stride);
    let own = &own[..stride];
    let sums = &mut sums[..stride];
    let others = others.lines();
    // A copy of fixed size stays in registers.
    let mut held = [Line::default(); WIDTH];
    held.copy_from_slice(&sums[..WIDTH]);
    for (at, (&column, &value)) in pairs.span(row).zip(pairs.row(row).iter().zip(pairs.values_of(row))) {
        if ahead > 0 {
            let coming = *pairs.indices.get(at + ahead).unwrap_or(&0) as usize * stride;
            for line in 0..stride {
                prefetch_far(others, coming + line);
            }
        }
        let other = &others[column as usize * stride..][..stride];
        let weight = weight(value, dot(simd, own, other));
        if WIDTH > 0 {
            add_scaled(simd, &mut held, weight, other)
        } else {
            add_scaled(simd, sums, weight, other)
        }
    }
    sums[..WIDTH].copy_from_slice(&held);
}

/// Checks that `pairs` joins the rows of two matrices, and cuts its rows into runs of equal work.
pub fn runs(own: &Matrix, others: &Matrix, pairs: &Pairs) -> Result<Vec<Range<usize>>> {
    own.expect_shape(pairs.rows(), others.factors)?;
    others.expect_shape(pairs.columns, own.factors)?;
    Ok(pairs.balanced_runs())
}

/// The part of `items`, which has `width` of them a row, that belongs to each run.
pub fn by_run<'a, T>(items: &'a mut [T], width: usize, runs: &[Range<usize>]) -> Vec<&'a mut [T]> {
    split_mut(items, runs.iter().map(|run| run.len() * width))
}

/// Calls `work` on each run of the rows of `own`, in parallel, with their lines and their numbers.
pub fn for_each_run(
    own: &mut Matrix,
    others: &Matrix,
    pairs: &Pairs,
    work: impl Fn(&mut [Line], Range<usize>) -> Result<()> + Sync,
) -> Result<()> {
    let runs = runs(own, others, pairs)?;
    let stride = own.stride();
    let runs = (by_run(own.lines_mut(), stride, &runs), runs).into_par_iter();
    runs.with_max_len(1).try_run_each(|(lines, rows)| work(lines, rows))
}

/// A row that holds `values`, with zeros in its padding.
pub fn padded_row(factors: usize, values: impl IntoIterator<Item = f32>) -> Vec<Line> {
    let mut row = vec![Line::default(); factors.div_ceil(LANES)];
    floats_mut(&mut row)[..factors].iter_mut().zip(values).for_each(|(lane, value)| *lane = value);
    row
}
