//! A data set drawn from Poisson factors, without ever forming the dense matrix.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rand::{Rng, RngExt};
use rand_distr::{Distribution, Poisson};
use rayon::prelude::*;

use crate::error::Result;
use crate::hash::Purpose;
use crate::linalg::Matrix;
use crate::math::dot;
use crate::runtime::{Job, in_order};
use crate::simd::vectorised;

fn running_sums(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let add = |sum: &mut f64, value| {
        *sum += value;
        Some(*sum)
    };
    values.scan(0.0, add).collect()
}

fn total(running: &[f64]) -> f64 {
    running.last().copied().unwrap_or(0.0)
}

fn pick(running: &[f64], random: &mut impl Rng) -> usize {
    let point = random.random::<f64>() * total(running);
    running.partition_point(|&sum| sum <= point).min(running.len() - 1)
}

pub struct Replicate {
    /// How many distinct items each user has.
    pub activity: Vec<u32>,
    /// How many users each item has.
    pub popularity: Vec<u32>,
}

pub fn replicate(users: &Matrix, items: &Matrix, seed: u64, job: &Job) -> Result<Replicate> {
    items.expect_shape(items.rows(), users.factors)?;
    let column =
        |factor: usize| running_sums((0..items.rows()).map(|item| items.values(item)[factor].into()));
    let by_factor: Vec<Vec<f64>> = (0..items.factors).into_par_iter().map(column).collect();
    let popularity: Vec<AtomicU32> = (0..items.rows()).map(|_| 0.into()).collect();
    let activity = in_order((0..users.rows()).into_par_iter().map(|user| {
        job.check()?;
        let mut random = Purpose::Replicate.generator(seed, user as u64);
        let factors = running_sums(
            users.values(user).iter().zip(&by_factor).map(|(&taste, items)| f64::from(taste) * total(items)),
        );
        let mut had: Vec<usize> = if total(&factors) < items.rows() as f64 {
            let events = Poisson::new(total(&factors)).map_or(0.0, |poisson| poisson.sample(&mut random));
            (0..events as usize).map(|_| pick(&by_factor[pick(&factors, &mut random)], &mut random)).collect()
        } else {
            // With more events than items, it is quicker to ask of each item whether it has any.
            let rate = |item| f64::from(vectorised!(simd => dot(simd, users.row(user), items.row(item))));
            (0..items.rows()).filter(|&item| random.random::<f64>() >= (-rate(item)).exp()).collect()
        };
        had.sort_unstable();
        had.dedup();
        for &item in &had {
            popularity[item].fetch_add(1, Relaxed);
        }
        Ok(had.len() as u32)
    }))?;
    Ok(Replicate { activity, popularity: popularity.into_iter().map(AtomicU32::into_inner).collect() })
}
