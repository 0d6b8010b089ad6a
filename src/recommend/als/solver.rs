//! A few steps of conjugate gradients for each row of one side, whose system is A·x = b.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::data::Pairs;
use crate::error::{Result, ensure};
use crate::linalg::Matrix;
use crate::math::{add_scaled, dot};
use crate::recommend::pass::{AHEAD, add_paired_rows, for_each_run, with_width};
use crate::runtime::Job;
use crate::simd::*;

/// Keeps a confidence and its square inside the range of a float.
const MAX_CONFIDENCE: f32 = 1e7;
/// A row starts at its last solution, so a few steps are enough. Each is one more pass over the pairs.
pub const STEPS: usize = 3;
/// The range of the noise that factors start as.
pub const START: Range<f32> = -0.1..0.1;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct ConjugateGradient {
    pub alpha: f32,
    pub l2: f32,
    /// For each row.
    pub steps: usize,
}

/// Sets `out` to the sum of some rows, each times its weight.
#[inline(always)]
fn combine_rows<S: Simd, const WIDTH: usize>(simd: S, rows: &[Line], weights: &[f32], out: &mut [Line]) {
    out.fill(Line::default());
    if WIDTH == 0 {
        for (row, &weight) in rows.chunks_exact(out.len()).zip(weights) {
            add_scaled(simd, out, weight, row);
        }
        return;
    }
    // The even and the odd rows are summed apart, so that each addition need not wait for the last.
    let mut halves = [[Line::default(); WIDTH]; 2];
    let pairs = rows.chunks_exact(2 * WIDTH);
    add_scaled(simd, &mut halves[0], weights[rows.len() / WIDTH - 1], pairs.remainder());
    for (pair, weights) in pairs.zip(weights.as_chunks::<2>().0) {
        add_scaled(simd, &mut halves[0], weights[0], &pair[..WIDTH]);
        add_scaled(simd, &mut halves[1], weights[1], &pair[WIDTH..]);
    }
    for line in 0..WIDTH {
        out[line].store(halves[0][line].load(simd) + halves[1][line].load(simd));
    }
}

/// −(YᵀY + l2·I)
pub fn negated_gram(others: &Matrix, l2: f32) -> Result<Matrix> {
    const ROWS: usize = 64;
    let factors = others.factors;
    let stride = others.stride();
    let sums = others.sum_blocks(factors * factors, |rows, sums| {
        let mut product = vec![Line::default(); stride];
        for block in others.lines()[rows.start * stride..rows.end * stride].chunks(ROWS * stride) {
            with_width!(stride, WIDTH => vectorised!(simd => for (factor, sums) in sums.chunks_mut(factors).enumerate() {
                let mut column = [0.0; ROWS];
                column.iter_mut().zip(block.chunks_exact(stride)).for_each(|(entry, row)| *entry = floats(row)[factor]);
                combine_rows::<_, WIDTH>(simd, block, &column, &mut product);
                for (sum, &part) in sums.iter_mut().zip(floats(&product)) {
                    *sum += f64::from(part);
                }
            }));
        }
    });
    Matrix::build(factors, factors, |row, values| {
        values.iter_mut().zip(&sums[row * factors..]).for_each(|(value, &sum)| *value = -sum as f32);
        values[row] -= l2;
    })
}

/// The squared length of a row's residual, and that at which it is solved.
#[derive(Clone, Copy)]
pub struct RowError {
    error: f32,
    enough: f32,
}

impl RowError {
    #[inline(always)]
    pub fn of<S: Simd>(simd: S, residual: &[Line]) -> Self {
        let error = dot(simd, residual, residual);
        Self { error, enough: (error * 1e-12).max(1e-20) }
    }

    /// One step along `direction`, whose product with −A is `change`. Tells whether it was worth taking.
    #[inline(always)]
    pub fn step<S: Simd>(
        &mut self,
        simd: S,
        [x, residual, direction]: [&mut [Line]; 3],
        change: &[Line],
    ) -> bool {
        let length = self.error / -dot(simd, direction, change);
        if self.error <= self.enough || !length.is_normal() || length < 0.0 {
            return false;
        }
        add_scaled(simd, x, length, direction);
        add_scaled(simd, residual, length, change);
        let before = std::mem::replace(&mut self.error, dot(simd, residual, residual));
        for (direction, residual) in direction.iter_mut().zip(residual.iter()) {
            direction.store(direction.load(simd).mul_add(self.error / before, residual.load(simd)));
        }
        true
    }
}

/// Sets `out` to `target`·b − A·x for one row.
#[inline(always)]
fn residual_of<S: Simd, const WIDTH: usize>(
    simd: S,
    (x, target): (&[Line], f32),
    row: (&Matrix, &Pairs, usize),
    (gram, solver): (&Matrix, ConjugateGradient),
    ahead: usize,
    out: &mut [Line],
) {
    let weight = |value: f32, dot: f32| (solver.alpha * value).min(MAX_CONFIDENCE) * (target - dot) + target;
    combine_rows::<S, WIDTH>(simd, gram.lines(), floats(x), out);
    add_paired_rows::<S, WIDTH>(simd, x, row, weight, ahead, out);
}

#[inline(always)]
fn solve<S: Simd, const WIDTH: usize>(
    simd: S,
    x: &mut [Line],
    row: (&Matrix, &Pairs, usize),
    system: (&Matrix, ConjugateGradient),
    [residual, direction, change]: &mut [Vec<Line>; 3],
) {
    residual_of::<S, WIDTH>(simd, (x, 1.0), row, system, AHEAD, residual);
    direction.copy_from_slice(residual);
    let mut error = RowError::of(simd, residual);
    for _ in 0..system.1.steps {
        residual_of::<S, WIDTH>(simd, (direction, 0.0), row, system, 0, change);
        if !error.step(simd, [x, residual, direction], change) {
            break;
        }
    }
}

pub fn check_finite(lines: &[Line]) -> Result<()> {
    let finite = floats(lines).iter().fold(true, |all, value| all & value.is_finite());
    ensure!(finite, "the fit diverged: the factors overflowed; lower alpha or scale, or raise l2");
    Ok(())
}

impl ConjugateGradient {
    /// Updates one side, with the other held fixed.
    pub fn step(self, own: &mut Matrix, others: &Matrix, pairs: &Pairs, job: &Job) -> Result<()> {
        self.solve_rows(own, others, pairs, &negated_gram(others, self.l2)?, job)
    }

    pub(super) fn solve_rows(
        self,
        own: &mut Matrix,
        others: &Matrix,
        pairs: &Pairs,
        gram: &Matrix,
        job: &Job,
    ) -> Result<()> {
        let stride = own.stride();
        for_each_run(own, others, pairs, |lines, rows| {
            let mut scratch = [(); 3].map(|()| vec![Line::default(); stride]);
            for (x, row) in lines.chunks_mut(stride).zip(rows) {
                job.check()?;
                if pairs.span(row).is_empty() {
                    x.fill(Line::default());
                    continue;
                }
                with_width!(stride, WIDTH => vectorised!(simd => {
                    solve::<_, WIDTH>(simd, x, (others, pairs, row), (gram, self), &mut scratch)
                }));
            }
            check_finite(lines)
        })
    }

    /// Replaces each row x of `own` with `target`·b − A·x, where A and b are those of these `others` alone.
    pub(super) fn residuals(
        self,
        (own, target): (&mut Matrix, f32),
        others: &Matrix,
        pairs: &Pairs,
        gram: &Matrix,
        job: &Job,
    ) -> Result<()> {
        let stride = own.stride();
        for_each_run(own, others, pairs, |lines, rows| {
            let mut out = vec![Line::default(); stride];
            vectorised!(simd => for (x, row) in lines.chunks_mut(stride).zip(rows) {
                residual_of::<_, 0>(simd, (x, target), (others, pairs, row), (gram, self), AHEAD, &mut out);
                x.copy_from_slice(&out);
            });
            job.check().and_then(|()| check_finite(lines))
        })
    }
}
