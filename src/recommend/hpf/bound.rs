//! HPF's log-likelihood and evidence lower bound, from the non-zero entries alone.

use rayon::prelude::*;
use special::Gamma;

use super::gammas::{FLAT_RATE, Gammas};
use crate::data::{Pair, Pairs};
use crate::error::Result;
use crate::linalg::Matrix;
use crate::math::dot;
use crate::recommend::pass::runs;
use crate::runtime::{Job, in_order};
use crate::simd::vectorised;

fn ln_gamma(x: f64) -> f64 {
    Gamma::ln_gamma(x).0
}

/// y·ln μ − ln y!, which is a count's log-likelihood but for its −μ.
pub fn poisson_term(count: f64, rate: f64) -> f64 {
    count * rate.ln() - ln_gamma(count + 1.0)
}

/// The sum of a `term` of each pair's count and its rate, which is the dot product of its two rows.
pub fn sum_over_pairs(
    users: &Matrix,
    items: &Matrix,
    pairs: &Pairs,
    term: fn(f64, f64) -> f64,
    job: &Job,
) -> Result<f64> {
    let of_pair = |Pair { row: user, column: item, value: count }| {
        let rate = vectorised!(simd => dot(simd, users.row(user as usize), items.row(item as usize)));
        term(count.into(), f64::from(rate).max(1e-45))
    };
    let of_run = |rows| job.check().map(|()| pairs.entries(rows).map(of_pair).sum::<f64>());
    Ok(in_order(runs(users, items, pairs)?.into_par_iter().map(of_run))?.iter().sum())
}

/// The sum of the log-likelihoods of some pairs.
pub fn log_likelihood(users: &Gammas, items: &Gammas, pairs: &Pairs, job: &Job) -> Result<f64> {
    sum_over_pairs(
        &users.means()?,
        &items.means()?,
        pairs,
        |count, rate| poisson_term(count, rate) - rate,
        job,
    )
}

/// For a Gamma: its mean, the mean of its logarithm, and its entropy.
fn expectations(shape: f32, rate: f32) -> [f64; 3] {
    let shape = f64::from(shape);
    let rate = f64::from(rate);
    let digamma = shape.digamma();
    [shape / rate, digamma - rate.ln(), shape - rate.ln() + ln_gamma(shape) + (1.0 - shape) * digamma]
}

/// One side's priors and entropies, and what scaling its geometric means took out of the likelihood.
fn side_terms(side: &Gammas, counts: &[f32], job: &Job) -> f64 {
    let prior = side.prior;
    let shape = f64::from(prior.shape);
    let top_shape = f64::from(prior.activity_shape);
    let top_rate = top_shape / f64::from(prior.activity_mean);
    let normaliser = ln_gamma(shape);
    let row_terms = |row: usize| {
        let mut sum = 0.0;
        let mut activity = f64::from(FLAT_RATE);
        let mut log_activity = f64::from(FLAT_RATE).ln();
        if prior.hierarchical {
            [activity, log_activity, sum] =
                expectations(prior.posterior_activity_shape(side.shapes.factors), side.activity_rates[row]);
            sum += top_shape * top_rate.ln() - ln_gamma(top_shape) + (top_shape - 1.0) * log_activity
                - top_rate * activity;
        }
        let mut largest = f64::NEG_INFINITY;
        for [mean, log, entropy] in side.row(row).map(|(shape, rate)| expectations(shape, rate)) {
            sum += shape * log_activity - normaliser + (shape - 1.0) * log - activity * mean + entropy;
            largest = largest.max(log);
        }
        sum + f64::from(counts[row]) * largest
    };
    side.shapes
        .sum_blocks(1, |rows, sum| sum[0] = rows.take_while(|_| job.check().is_ok()).map(row_terms).sum())[0]
}

/// The bound, with each count split over the factors in the best way.
pub fn elbo(users: &Gammas, items: &Gammas, pairs: &Pairs, job: &Job) -> Result<f64> {
    let likelihood = sum_over_pairs(&users.geometric, &items.geometric, pairs, poisson_term, job)?;
    let expected: f64 = users.totals.iter().zip(&items.totals).map(|(a, b)| a * b).sum();
    let sides = side_terms(users, &pairs.row_sums(), job) + side_terms(items, &pairs.column_sums(), job);
    job.check().map(|()| likelihood - expected + sides)
}
