//! The batches of a sweep, on all threads.
//!
//! The blocks are dealt into *shards*, and those to workers, so no two threads write one site. For each batch, every
//! shard sums its blocks' cavities; every worker adds up all shards' sums for a part of the rows, and finds their slopes;
//! and every shard sends. The shards and their order are fixed, so the number of workers changes no bit.

use std::sync::{PoisonError, RwLock};

use super::block_fit::{BlockFit, EntryCavities, TilePairs};
use super::rows::{Likelihood, PaddedLabels, RowCavities};
use super::site_changes::add_to_sites;
use crate::error::Result;
use crate::runtime::{Job, default_threads, in_lockstep, thread_count};
use crate::simd::*;

/// A larger batch's sites would leave the cache before it sends.
pub const MOST_TILES: usize = 32;
/// More would serve more threads, and each costs every row a sum.
const MOST_SHARDS: usize = 16;
/// With fewer tiles times blocks than this in a batch, a worker would mostly wait for the others.
const LEAST_WORK: usize = 96;

type BlockShard<'a> = Vec<(&'a mut BlockFit, EntryCavities)>;

struct SweepWorker<'a> {
    number: usize,
    shards: Vec<BlockShard<'a>>,
    /// The slopes and curvatures of a whole batch.
    derivatives: Vec<TilePairs>,
    /// The last worker keeps them up to date.
    cavities: Option<&'a mut RowCavities>,
}

/// What a worker found for its part of a batch.
#[derive(Default)]
struct FoundRows {
    cavities: Vec<TilePairs>,
    derivatives: Vec<TilePairs>,
}

/// What one worker shows the others. The rounds keep its readers from its writer, so no lock is waited for.
#[derive(Default)]
#[repr(align(128))]
struct SharedResults {
    /// Shard after shard.
    sums: RwLock<Vec<TilePairs>>,
    rows: RwLock<FoundRows>,
}

struct BatchedSweep<'a> {
    batches: &'a [&'a [usize]],
    likelihood: Likelihood,
    labels: &'a PaddedLabels,
    shards: usize,
    results: Vec<SharedResults>,
}

/// Which of some holders gets an item. They take turns forth and back, so that falling costs add up evenly.
fn holder_of(item: usize, holders: usize) -> usize {
    let turn = item % (2 * holders);
    turn.min(2 * holders - 1 - turn)
}

fn dealt<T>(items: impl IntoIterator<Item = T>, holders: usize) -> Vec<Vec<T>> {
    let mut all = Vec::from_iter((0..holders).map(|_| Vec::new()));
    items.into_iter().enumerate().for_each(|(place, item)| all[holder_of(place, holders)].push(item));
    all
}

impl BatchedSweep<'_> {
    #[inline(always)]
    fn sum_cavities<S: Simd>(&self, simd: S, worker: &mut SweepWorker, tiles: &[usize]) {
        let mut sums = self.results[worker.number].sums.write().unwrap_or_else(PoisonError::into_inner);
        sums.clear();
        sums.resize(worker.shards.len() * tiles.len(), TilePairs::default());
        for (shard, sums) in worker.shards.iter_mut().zip(sums.chunks_mut(tiles.len())) {
            for (fit, cavities) in shard {
                fit.add_cavities(simd, tiles, cavities, sums);
            }
        }
    }

    #[inline(always)]
    fn find_derivatives<S: Simd>(&self, simd: S, worker: usize, tiles: &[usize]) {
        let workers = self.results.len();
        let part = worker * tiles.len() / workers..(worker + 1) * tiles.len() / workers;
        let mut found = self.results[worker].rows.write().unwrap_or_else(PoisonError::into_inner);
        let FoundRows { cavities, derivatives } = &mut *found;
        cavities.clear();
        cavities.resize(part.len(), TilePairs::default());
        let by_worker =
            self.results.iter().map(|other| other.sums.read().unwrap_or_else(PoisonError::into_inner));
        let by_worker = Vec::from_iter(by_worker);
        for shard in 0..self.shards {
            let sums = &by_worker[holder_of(shard, workers)][shard / workers * tiles.len()..][part.clone()];
            for (total, sum) in cavities.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
                total.store(total.load(simd) + sum.load(simd));
            }
        }
        derivatives.resize(part.len(), TilePairs::default());
        for ((&tile, [means, variances]), [slopes, curvatures]) in
            tiles[part].iter().zip(cavities).zip(derivatives)
        {
            let rows = self.labels.of_tile(tile, means.load(simd), variances.load(simd));
            let found = self.likelihood.loss.marginal_derivatives(self.likelihood.learned(rows));
            slopes.store(-found.gradient);
            curvatures.store(found.hessian);
        }
    }

    #[inline(always)]
    fn send<S: Simd>(&self, simd: S, worker: &mut SweepWorker, tiles: &[usize]) {
        worker.derivatives.clear();
        for results in &self.results {
            let found = results.rows.read().unwrap_or_else(PoisonError::into_inner);
            if let Some(all) = &mut worker.cavities {
                let rows = found.cavities.iter().zip(&found.derivatives);
                for (&tile, (cavities, derivatives)) in tiles[worker.derivatives.len()..].iter().zip(rows) {
                    all.set_tile(tile, cavities, derivatives);
                }
            }
            worker.derivatives.extend_from_slice(&found.derivatives);
        }
        let mut changes = Vec::with_capacity(worker.shards.iter().map(Vec::len).sum());
        for (fit, cavities) in worker.shards.iter_mut().flatten() {
            changes.extend(fit.send(simd, tiles, cavities, &worker.derivatives));
        }
        add_to_sites(&mut changes, tiles);
    }

    /// A batch takes two rounds, and sends at the start of the next one's first.
    fn run_round(&self, worker: &mut SweepWorker, round: usize) {
        let batch = round / 2;
        if round % 2 == 1 {
            return vectorised!(simd => self.find_derivatives(simd, worker.number, self.batches[batch]));
        }
        if let Some(last) = self.batches[..batch].last() {
            vectorised!(simd => self.send(simd, worker, last));
        }
        if let Some(tiles) = self.batches.get(batch) {
            vectorised!(simd => self.sum_cavities(simd, worker, tiles));
        }
    }
}

/// Replaces the messages of each batch of tiles in turn.
pub fn send(
    fits: &mut [BlockFit],
    likelihood: Likelihood,
    labels: &PaddedLabels,
    cavities: &mut RowCavities,
    batches: &[&[usize]],
    job: &Job,
) -> Result<()> {
    let Some(tiles) = batches.iter().map(|batch| batch.len()).sum::<usize>().checked_div(batches.len())
    else {
        return Ok(());
    };
    let shards = fits.len().min(MOST_SHARDS);
    let count = match thread_count().min(shards).min(tiles * fits.len() / LEAST_WORK) {
        0 | 1 => 1,
        // More workers than cores would only take turns.
        threads => threads.min(default_threads()),
    };
    let mut by_cost = Vec::from_iter(fits.iter_mut().map(|fit| (fit, EntryCavities::default())));
    by_cost.sort_by_key(|(fit, _)| (fit.grouping.is_plain(), std::cmp::Reverse(fit.sites.len())));
    let worker = |(number, shards)| SweepWorker { number, shards, derivatives: Vec::new(), cavities: None };
    let mut workers =
        Vec::from_iter(dealt(dealt(by_cost, shards), count).into_iter().enumerate().map(worker));
    workers[count - 1].cavities = Some(cavities);
    let results = (0..count).map(|_| SharedResults::default()).collect();
    let sweep = BatchedSweep { batches, likelihood, labels, shards, results };
    in_lockstep(&mut workers, 2 * batches.len() + 1, |worker, round| {
        job.check().map(|()| sweep.run_round(worker, round))
    })
}
