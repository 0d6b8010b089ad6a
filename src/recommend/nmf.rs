//! Non-negative matrix factorization under the KL loss, by multiplicative updates.

use std::ops::Range;

use rayon::prelude::*;
use serde::Serialize;

use super::alternating::{Alternating, Method};
use super::factors::Factoring;
use super::pass::{Ratio, add_shares, by_run, padded_row, runs, with_width};
use super::{Record, Settings};
use crate::data::Pairs;
use crate::error::Result;
use crate::linalg::Matrix;
use crate::runtime::Job;
use crate::settings::Arguments;
use crate::simd::*;

/// A factor at exactly 0 could never grow again.
const FLOOR: f32 = 1e-9;
const FOLD_IN_ITERATIONS: usize = 100;

#[derive(Clone, Serialize)]
struct Nmf {}

pub fn settings(arguments: &Arguments) -> Result<Settings> {
    Settings::read("NMF", arguments, |given| {
        let factoring = Factoring::read(given, 100, "auto")?;
        Ok(Alternating { factoring, iterations: given.or("iterations", 100).count()?, method: Nmf {} })
    })
}

impl Method for Nmf {
    fn start_range(&self, pairs: &Pairs, factors: usize) -> Range<f32> {
        let cells = pairs.rows() as f64 * pairs.columns as f64;
        let typical = (pairs.sum(|value| value) / cells / factors as f64).sqrt();
        (0.5 * typical) as f32..(1.5 * typical) as f32
    }

    fn step(&self, _: &Record, own: &mut Matrix, others: &Matrix, pairs: &Pairs, job: &Job) -> Result<()> {
        step(own, others, pairs, job)
    }

    fn fold_in(&self, _: &Record, items: &Matrix, histories: &Pairs, job: &Job) -> Result<Matrix> {
        let mut users = Matrix::filled(histories.rows(), items.factors, 1.0)?;
        (0..FOLD_IN_ITERATIONS).try_for_each(|_| step(&mut users, items, histories, job)).map(|()| users)
    }
}

fn step(own: &mut Matrix, others: &Matrix, pairs: &Pairs, job: &Job) -> Result<()> {
    let runs = runs(own, others, pairs)?;
    let stride = own.stride();
    let per_total =
        padded_row(own.factors, others.totals().into_iter().map(|total| (total as f32).max(FLOOR).recip()));
    let floor = padded_row(own.factors, std::iter::repeat(FLOOR));
    (by_run(own.lines_mut(), stride, &runs), runs).into_par_iter().with_max_len(1).try_for_each(|(lines, rows)| {
        let mut sums = vec![Line::default(); stride];
        with_width!(stride, WIDTH => vectorised!(simd => for (own, row) in lines.chunks_mut(stride).zip(rows) {
            sums.fill(Line::default());
            add_shares::<_, WIDTH>(simd, own, (others, pairs, row), Ratio, &mut sums);
            for line in 0..stride {
                let updated = own[line].load(simd) * sums[line].load(simd) * per_total[line].load(simd);
                own[line].store(updated.max(floor[line].load(simd)));
            }
        }));
        job.check()
    })
}
