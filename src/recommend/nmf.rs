//! Non-negative matrix factorization under the KL loss, by multiplicative updates.

use rayon::prelude::*;

use super::pass::{Ratio, add_shares, by_run, padded_row, runs, with_width};
use crate::data::{Matrix, Pairs};
use crate::error::Result;
use crate::runtime::Job;
use crate::simd::*;

/// A factor at exactly 0 could never grow again.
const FLOOR: f32 = 1e-9;

/// Updates one side, with the other held fixed.
pub fn step(own: &mut Matrix, others: &Matrix, pairs: &Pairs, job: &Job) -> Result<()> {
    let (runs, stride) = (runs(own, others, pairs)?, own.stride);
    let per_total =
        padded_row(own.factors, others.totals().into_iter().map(|total| (total as f32).max(FLOOR).recip()));
    let floor = padded_row(own.factors, std::iter::repeat(FLOOR));
    (by_run(&mut own.lines, stride, &runs), runs).into_par_iter().with_max_len(1).try_for_each(|(lines, rows)| {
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
