//! Mini-batch AdaGrad over shards, with one barrier among the threads for each batch.
//!
//! The shards are divided among workers. Each worker scores its shards; all then add up the partial results in shard
//! order and work out the same gradients; each then updates its shards in row order. So the result depends neither on
//! that division nor on the thread that runs a worker.

use std::sync::{PoisonError, RwLock};

use super::kernels::add_partial;
use super::{FactorizationMachine, FmConfig, MiniBatch, WeightShard};
use crate::error::{Result, ensure};
use crate::features::Rows;
use crate::loss::MeanLoss;
use crate::predict::gradient::{Coordinate, ScaledLoss};
use crate::runtime::{Job, default_threads, in_lockstep, thread_count};
use crate::simd::*;

/// Below this many cells in an average batch, threads would mostly wait for each other.
const MIN_SHARED_WORK: usize = 512;
/// A batch grows by one row for every so many rows learned. Faster growth would take early steps on stale gradients.
const ROWS_PER_GROWTH: usize = 256;

/// The shards that one thread works on at a time, with its own copy of all that they share.
#[derive(Default)]
#[repr(align(128))]
struct ShardWorker<'a> {
    number: usize,
    shards: Vec<&'a mut WeightShard>,
    bias: Coordinate,
    /// Kept only by the last worker, which usually has the least load.
    loss: MeanLoss,
    sums: Vec<Line>,
    gradients: Vec<Line>,
}

/// The worker that has a shard, and the shard's place among those of that worker.
#[derive(Clone, Copy, Default)]
struct Placement {
    worker: usize,
    place: usize,
}

/// What the workers share.
struct MiniBatchPass<'a> {
    config: FmConfig,
    loss: ScaledLoss,
    rate: f32,
    batches: Vec<MiniBatch<'a>>,
    placements: Vec<Placement>,
    /// For even and odd batches, each worker's partial results. With two sets, a worker may write the next
    /// while others still read the last.
    partials: [Vec<RwLock<Vec<Line>>>; 2],
    job: &'a Job,
}

impl MiniBatchPass<'_> {
    /// Works out the gradients of a batch that all workers have scored, and steps the bias.
    fn find_gradients(&self, worker: &mut ShardWorker, number: usize) -> Result<()> {
        let (rows, batch) = &self.batches[number];
        let lines = self.config.partial_lines(batch.len());
        let parts =
            self.partials[number % 2].iter().map(|part| part.read().unwrap_or_else(PoisonError::into_inner));
        let parts = Vec::from_iter(parts);
        worker.sums.clear();
        worker.sums.resize(lines, Line::default());
        for placement in &self.placements {
            add_partial(&mut worker.sums, &parts[placement.worker][placement.place * lines..]);
        }

        let labels = &rows.labels[batch.clone()];
        let weights = &rows.weights[batch.clone()];
        worker.gradients.resize(batch.len().div_ceil(LANES), Line::default());
        let scores = &mut floats_mut(&mut worker.gradients)[..batch.len()];
        self.config.finish(&worker.sums, worker.bias.weight, scores);
        ensure!(
            scores.iter().fold(true, |all, score| all & score.is_finite()),
            "training diverged: a score overflowed; lower learning_rate, or scale or bin the numeric columns"
        );
        if worker.number + 1 == parts.len() {
            self.loss.add_rows(&mut worker.loss, scores, labels, weights);
            self.job.advance(batch.len());
        }
        self.loss.into_gradients(&mut worker.gradients, labels, weights);
        let mut bias = worker.bias;
        for &gradient in floats(&worker.gradients)[..batch.len()].iter().filter(|_| self.config.linear) {
            bias.squares += gradient * gradient;
            bias.weight -= self.rate * gradient / bias.squares.sqrt();
        }
        worker.bias = bias;
        self.job.check()
    }

    /// Each shard is updated for one batch and scored for the next while it is in the cache.
    fn run_round(&self, worker: &mut ShardWorker, round: usize) -> Result<()> {
        let last = round.checked_sub(1);
        last.map_or(Ok(()), |last| self.find_gradients(worker, last))?;
        let next = self.batches.get(round);
        let lines = next.map_or(0, |(_, batch)| self.config.partial_lines(batch.len()));
        let mut ours =
            self.partials[round % 2][worker.number].write().unwrap_or_else(PoisonError::into_inner);
        ours.resize(lines * worker.shards.len(), Line::default());
        let gradients = floats(&worker.gradients);
        let at_once = self.config.shards_at_once();
        for (first, shards) in (0..).step_by(at_once).zip(worker.shards.chunks_mut(at_once)) {
            if let Some(last) = last {
                self.config.backward(shards, self.batches[last].clone(), &worker.sums, gradients, self.rate);
            }
            if let Some(next) = next {
                for (place, shard) in (first..).zip(shards) {
                    self.config.forward(shard, next.clone(), &mut ours[place * lines..][..lines]);
                }
            }
        }
        Ok(())
    }
}

/// Greedy load balancing: the largest shard first, and each to the least loaded worker.
fn assign_shards(
    shards: &mut [WeightShard],
    count: usize,
    bias: Coordinate,
) -> (Vec<ShardWorker<'_>>, Vec<Placement>) {
    let worker = |number| ShardWorker { number, bias, ..ShardWorker::default() };
    let mut workers: Vec<ShardWorker> = (0..count).map(worker).collect();
    let mut loads = vec![0; count];
    let mut placements = vec![Placement::default(); shards.len()];
    let mut largest_first: Vec<_> = shards.iter_mut().enumerate().collect();
    largest_first.sort_by_key(|(_, shard)| std::cmp::Reverse(shard.tables.len()));
    for (index, shard) in largest_first {
        let worker = (0..count).min_by_key(|&worker| loads[worker]).expect("there is a worker");
        loads[worker] += shard.tables.len();
        placements[index] = Placement { worker, place: workers[worker].shards.len() };
        workers[worker].shards.push(shard);
    }
    (workers, placements)
}

impl FactorizationMachine {
    /// Within a batch the gradients are stale while the weights that most rows share keep moving, so its size is
    /// also held to what AdaGrad's steps allow by now.
    fn batch_size(&self, features_per_row: f64) -> usize {
        let stable =
            2.0 * (self.steps as f64).sqrt() / (f64::from(self.rate) * (1.0 + features_per_row / 2.0));
        self.config.batch_size.min(1 + self.steps as usize / ROWS_PER_GROWTH).min(stable as usize).max(1)
    }

    fn cut_into_batches<'a>(&mut self, blocks: &[&'a Rows]) -> Vec<MiniBatch<'a>> {
        let mut batches = Vec::new();
        for &rows in blocks.iter().filter(|rows| rows.rows > 0) {
            let features_per_row = rows.ids.len() as f64 / rows.rows as f64;
            let mut start = 0;
            while start < rows.rows {
                let size = self.batch_size(features_per_row).min(rows.rows - start);
                batches.push((rows, start..start + size));
                start += size;
                self.steps += size as u64;
            }
        }
        batches
    }

    pub fn learn_blocks(&mut self, blocks: &[&Rows], loss: &mut MeanLoss, job: &Job) -> Result<()> {
        let batches = self.cut_into_batches(blocks);
        let rows: usize = blocks.iter().map(|block| block.rows).sum();
        let tables: usize = self.tables().count();
        let count = match thread_count().min(self.shards.len()) {
            // More workers than cores would only take turns.
            threads if threads > 1 && rows * tables >= MIN_SHARED_WORK * batches.len() => {
                threads.min(default_threads())
            }
            _ => 1,
        };
        let Self { config, rate, .. } = *self;
        let (mut workers, placements) = assign_shards(&mut self.shards, count, self.bias);
        let partials = [(); 2].map(|()| (0..count).map(|_| RwLock::default()).collect());
        let pass = MiniBatchPass { config, loss: self.loss, rate, batches, placements, partials, job };
        in_lockstep(&mut workers, pass.batches.len() + 1, |worker, round| pass.run_round(worker, round))?;
        self.bias = workers[0].bias;
        *loss += workers[count - 1].loss;
        Ok(())
    }
}
