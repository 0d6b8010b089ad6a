//! Gaussian factorization with confidence weights, by alternating conjugate gradients.
//!
//! Every pair has the target 1 with confidence 1 + alpha·y, and every other cell 0 with confidence 1.

use std::ops::Range;

use rayon::prelude::*;
use serde::Serialize;

use super::alternating::{Alternating, Method};
use super::factors::Factoring;
use super::pass::{Share, add_shares, by_run, runs, with_width};
use super::{Record, Settings};
use crate::archive::damaged;
use crate::data::Pairs;
use crate::error::{Result, ensure};
use crate::linalg::Matrix;
use crate::math::{add_scaled, dot};
use crate::runtime::Job;
use crate::settings::{Arguments, Auto};
use crate::simd::*;

/// Keeps a confidence and its square inside the range of a float.
const MAX_CONFIDENCE: f32 = 1e7;

const MAX_L2: f64 = 1e9;

#[derive(Clone, Serialize)]
struct Als {
    alpha: f64,
    l2: Auto<f64>,
}

pub fn settings(arguments: &Arguments) -> Result<Settings> {
    Settings::read("ALS", arguments, |given| {
        Ok(Alternating {
            factoring: Factoring::read(given, 64, "log")?,
            iterations: given.or("iterations", 15).count()?,
            method: Als {
                alpha: given.or("alpha", 2.0).number(0.0, 1e9)?,
                l2: given.or("l2", "auto").number_or_auto(0.0, MAX_L2)?,
            },
        })
    })
}

impl Als {
    fn solver(&self, record: &Record, steps: usize) -> Result<Solver> {
        Ok(Solver { alpha: self.alpha as f32, l2: record.l2.ok_or_else(|| damaged("l2"))? as f32, steps })
    }
}

impl Method for Als {
    fn resolve(&self, pairs: &Pairs) -> Record {
        // l2 shrinks singular values, and those of noise are near the root of the pairs in a row.
        let count = pairs.count() as f64;
        let confidence = 1.0 + self.alpha * pairs.sum(|value| value) / count;
        let auto = confidence * (count / (pairs.rows() as f64 * pairs.columns as f64).sqrt()).sqrt();
        Record { l2: Some(self.l2.fixed().unwrap_or(auto.min(MAX_L2))), ..Record::default() }
    }

    fn start_range(&self, _: &Pairs, _: usize) -> Range<f32> {
        -0.1..0.1
    }

    fn step(
        &self,
        record: &Record,
        own: &mut Matrix,
        others: &Matrix,
        pairs: &Pairs,
        job: &Job,
    ) -> Result<()> {
        step(own, others, pairs, self.solver(record, 3)?, job)
    }

    fn fold_in(&self, record: &Record, items: &Matrix, histories: &Pairs, job: &Job) -> Result<Matrix> {
        let mut users = Matrix::zeros(histories.rows(), items.factors)?;
        step(&mut users, items, histories, self.solver(record, 2 * items.factors)?, job).map(|()| users)
    }
}

#[derive(Clone, Copy)]
pub struct Solver {
    pub alpha: f32,
    pub l2: f32,
    /// Conjugate-gradient steps for each row.
    pub steps: usize,
}

/// A pair's part of the residual b − A·x when `target` is 1, and of −A·x when it is 0.
#[derive(Clone, Copy)]
struct Confidence {
    alpha: f32,
    target: f32,
}

impl Share for Confidence {
    #[inline(always)]
    fn of(self, value: f32, dot: f32) -> f32 {
        (self.alpha * value).min(MAX_CONFIDENCE) * (self.target - dot) + self.target
    }

    #[inline(always)]
    fn is_repeat(self) -> bool {
        self.target == 0.0
    }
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
fn negated_gram(others: &Matrix, l2: f32) -> Result<Matrix> {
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

#[inline(always)]
fn solve<S: Simd, const WIDTH: usize>(
    simd: S,
    x: &mut [Line],
    row: (&Matrix, &Pairs, usize),
    (gram, solver): (&Matrix, Solver),
    [residual, direction, change]: &mut [Vec<Line>; 3],
) {
    combine_rows::<S, WIDTH>(simd, gram.lines(), floats(x), residual);
    add_shares::<S, WIDTH>(simd, x, row, Confidence { alpha: solver.alpha, target: 1.0 }, residual);
    direction.copy_from_slice(residual);
    let mut error = dot(simd, residual, residual);
    let enough = (error * 1e-12).max(1e-20);
    for _ in 0..solver.steps {
        combine_rows::<S, WIDTH>(simd, gram.lines(), floats(direction), change);
        add_shares::<S, WIDTH>(simd, direction, row, Confidence { alpha: solver.alpha, target: 0.0 }, change);
        let length = error / -dot(simd, direction, change);
        if error <= enough || !length.is_normal() || length < 0.0 {
            break;
        }
        add_scaled(simd, x, length, direction);
        add_scaled(simd, residual, length, change);
        let before = std::mem::replace(&mut error, dot(simd, residual, residual));
        for (direction, residual) in direction.iter_mut().zip(residual.iter()) {
            direction.store(direction.load(simd).mul_add(error / before, residual.load(simd)));
        }
    }
}

/// Updates one side, with the other held fixed.
pub fn step(own: &mut Matrix, others: &Matrix, pairs: &Pairs, solver: Solver, job: &Job) -> Result<()> {
    let runs = runs(own, others, pairs)?;
    let stride = own.stride();
    let gram = negated_gram(others, solver.l2)?;
    (by_run(own.lines_mut(), stride, &runs), runs).into_par_iter().with_max_len(1).try_for_each(
        |(lines, rows)| {
            let mut scratch = [(); 3].map(|()| vec![Line::default(); stride]);
            for (x, row) in lines.chunks_mut(stride).zip(rows) {
                job.check()?;
                if pairs.span(row).is_empty() {
                    x.fill(Line::default());
                    continue;
                }
                with_width!(stride, WIDTH => vectorised!(simd => {
                    solve::<_, WIDTH>(simd, x, (others, pairs, row), (&gram, solver), &mut scratch)
                }));
            }
            let finite = floats(lines).iter().fold(true, |all, value| all & value.is_finite());
            ensure!(finite, "the fit diverged: the factors overflowed; lower alpha or scale, or raise l2");
            Ok(())
        },
    )
}
