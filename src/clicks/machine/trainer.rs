//! Mini-batch AdaGrad over shards, with one meeting of the threads a batch.
//!
//! Each thread scores its shards; all then add up the partial results in shard order and work out
//! the same errors; each then updates its shards in row order. So the thread count changes nothing.

use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use super::slab::Shard;
use super::{Machine, Settings, ffm, fm};
use crate::error::{Error, Result, ensure};
use crate::features::Rows;
use crate::math::{MAX_LOGIT, exp};
use crate::metrics::Loss;
use crate::runtime::{Barrier, Job, Member, spans};
use crate::simd::*;

/// Below this many cells in an average batch, threads would mostly wait for each other.
const MIN_SHARED_WORK: usize = 512;
const SCORING_BATCH: usize = 256;

type Batch<'a> = (&'a Rows, Range<usize>);

impl Settings {
    /// The lines of one shard's partial result for some rows.
    fn partial_lines(&self, rows: usize) -> usize {
        if self.field_aware { rows.div_ceil(LANES) } else { rows * fm::stride(self) }
    }

    fn forward(&self, shard: &Shard, (rows, batch): Batch, out: &mut [Line]) {
        match (self.field_aware, rows.is_plain()) {
            (true, true) => {
                vectorised!(simd => ffm::forward::<_, true>(simd, shard, rows, batch, floats_mut(out)))
            }
            (true, false) => {
                vectorised!(simd => ffm::forward::<_, false>(simd, shard, rows, batch, floats_mut(out)))
            }
            (false, true) => vectorised!(simd => fm::forward::<_, true>(simd, shard, rows, batch, out, self)),
            (false, false) => {
                vectorised!(simd => fm::forward::<_, false>(simd, shard, rows, batch, out, self))
            }
        }
    }

    fn backward(&self, shard: &mut Shard, (rows, batch): Batch, sums: &[Line], errors: &[f32]) {
        match (self.field_aware, rows.is_plain()) {
            (true, true) => {
                vectorised!(simd => ffm::backward::<_, true>(simd, shard, rows, batch, errors, self))
            }
            (true, false) => {
                vectorised!(simd => ffm::backward::<_, false>(simd, shard, rows, batch, errors, self))
            }
            (false, true) => {
                vectorised!(simd => fm::backward::<_, true>(simd, shard, rows, batch, (sums, errors), self))
            }
            (false, false) => {
                vectorised!(simd => fm::backward::<_, false>(simd, shard, rows, batch, (sums, errors), self))
            }
        }
    }

    fn finish(&self, sums: &[Line], bias: f32, logits: &mut [f32]) {
        if self.field_aware {
            logits.copy_from_slice(&floats(sums)[..logits.len()]);
        } else {
            vectorised!(simd => fm::finish(simd, sums, logits, self));
        }
        logits.iter_mut().for_each(|logit| *logit += bias);
    }

    /// Batches grow with the rows learned. Within one, the errors are stale while the weights that
    /// most rows share keep moving, so the size is also held to what AdaGrad's steps by then allow.
    fn batch_size(&self, steps: u64, features_per_row: f64) -> usize {
        let stable =
            2.0 * (steps as f64).sqrt() / (f64::from(self.learning_rate) * (1.0 + features_per_row / 2.0));
        self.batch_size.min(1 + steps as usize / 256).min(stable as usize).max(1)
    }
}

fn add(sums: &mut [Line], part: &[Line]) {
    vectorised!(simd => for (sum, line) in sums.iter_mut().zip(part) {
        sum.store(sum.load(simd) + line.load(simd));
    })
}

/// Turns logits into the slopes of their rows' weighted log loss.
fn into_errors(logits: &mut [Line], labels: &[f32], weights: &[f32]) {
    vectorised!(simd => for line in logits.iter_mut() {
        line.store(f32x16::splat(simd, 1.0) / (exp(-line.load(simd).max(-MAX_LOGIT).min(MAX_LOGIT)) + 1.0));
    });
    for ((error, label), weight) in floats_mut(logits).iter_mut().zip(labels).zip(weights) {
        *error = weight * (*error - label);
    }
}

/// What the threads share.
struct Team<'a> {
    settings: Settings,
    batches: Vec<Batch<'a>>,
    /// For each shard: its thread, and its place among that thread's shards.
    owners: Vec<(usize, usize)>,
    /// For even and odd batches, each thread's partial results. With two sets, a thread may write
    /// the next while others still read the last.
    partials: [Vec<RwLock<Vec<Line>>>; 2],
    job: &'a Job,
}

impl Team<'_> {
    fn work(
        &self,
        thread: usize,
        mut shards: Vec<&mut Shard>,
        mut bias: [f32; 2],
        mut member: Member,
    ) -> Result<([f32; 2], Loss)> {
        let (settings, mut loss) = (&self.settings, Loss::default());
        let (mut sums, mut errors, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        // Each shard is updated for one batch and scored for the next while it is in the cache.
        for step in 0..=self.batches.len() {
            let (partials, next) = (&self.partials[step % 2], self.batches.get(step));
            let lines = next.map_or(0, |(_, batch)| settings.partial_lines(batch.len()));
            let mut ours = partials[thread].write().unwrap_or_else(PoisonError::into_inner);
            ours.resize(lines * shards.len(), Line::default());
            for (place, shard) in shards.iter_mut().enumerate() {
                if step > 0 {
                    settings.backward(shard, self.batches[step - 1].clone(), &sums, floats(&errors));
                }
                if let Some(next) = next {
                    settings.forward(shard, next.clone(), &mut ours[place * lines..][..lines]);
                }
            }
            drop(ours);
            let Some((rows, batch)) = next else { break };
            self.job.check()?;
            member.wait()?;

            parts.extend(partials.iter().map(|part| part.read().unwrap_or_else(PoisonError::into_inner)));
            sums.clear();
            sums.resize(lines, Line::default());
            self.owners.iter().for_each(|&(owner, place)| add(&mut sums, &parts[owner][place * lines..]));
            parts.clear();

            errors.resize(batch.len().div_ceil(LANES), Line::default());
            let (logits, labels, weights) = (
                &mut floats_mut(&mut errors)[..batch.len()],
                &rows.labels[batch.clone()],
                &rows.weights[batch.clone()],
            );
            settings.finish(&sums, bias[0], logits);
            ensure!(
                logits.iter().fold(true, |all, logit| all & logit.is_finite()),
                "training diverged: a score overflowed; lower learning_rate, or scale or bin the numeric columns"
            );
            if thread == 0 {
                loss.add(logits, labels, weights);
                self.job.advance(batch.len());
            }
            into_errors(&mut errors, labels, weights);
            for &error in floats(&errors)[..batch.len()].iter().filter(|_| settings.linear) {
                bias[1] += error * error;
                bias[0] -= settings.learning_rate * error / bias[1].sqrt();
            }
        }
        Ok((bias, loss))
    }
}

/// Deals the shards to threads, the largest first and each to the least loaded.
fn deal(shards: &mut [Shard], threads: usize) -> (Vec<Vec<&mut Shard>>, Vec<(usize, usize)>) {
    let mut owners = vec![(0, 0); shards.len()];
    let mut largest_first: Vec<_> = shards.iter_mut().enumerate().collect();
    largest_first.sort_by_key(|(_, shard)| std::cmp::Reverse(shard.slabs.len()));
    let (mut hands, mut loads): (Vec<Vec<_>>, _) =
        ((0..threads).map(|_| Vec::new()).collect(), vec![0; threads]);
    for (index, shard) in largest_first {
        let thread = (0..threads).min_by_key(|&thread| loads[thread]).expect("there is a thread");
        loads[thread] += shard.slabs.len();
        owners[index] = (thread, hands[thread].len());
        hands[thread].push(shard);
    }
    (hands, owners)
}

impl Machine {
    pub fn learn(&mut self, blocks: &[&Rows], loss: &mut Loss, job: &Job) -> Result<()> {
        let (settings, weights) = (self.settings, &mut self.weights);
        let (mut batches, first_step) = (Vec::new(), weights.steps);
        for &rows in blocks.iter().filter(|rows| rows.rows > 0) {
            let (features_per_row, mut start) = (rows.ids.len() as f64 / rows.rows as f64, 0);
            while start < rows.rows {
                let size = settings.batch_size(weights.steps, features_per_row).min(rows.rows - start);
                batches.push((rows, start..start + size));
                (start, weights.steps) = (start + size, weights.steps + size as u64);
            }
        }
        let cells = (weights.steps - first_step) as usize
            * weights.shards.iter().map(|shard| shard.slabs.len()).sum::<usize>();
        let worth_sharing = cells >= MIN_SHARED_WORK * batches.len();
        let threads = if worth_sharing { rayon::current_num_threads().min(weights.shards.len()) } else { 1 };
        let (hands, owners) = deal(&mut weights.shards, threads);
        let partials = [(); 2].map(|()| (0..threads).map(|_| RwLock::default()).collect());
        let (team, barrier, bias) =
            (&Team { settings, batches, owners, partials, job }, Barrier::new(threads), weights.bias);

        // Threads of its own: a pool cannot promise to run all members at once, as a barrier needs.
        let (bias, pass) = std::thread::scope(|scope| {
            let mut places: Vec<_> =
                hands.into_iter().enumerate().map(|(thread, hand)| (thread, hand, barrier.join())).collect();
            for (thread, hand, member) in places.split_off(1) {
                std::thread::Builder::new()
                    .spawn_scoped(scope, move || team.work(thread, hand, bias, member))
                    .map_err(Error::Io)?;
            }
            let (thread, hand, member) = places.remove(0);
            team.work(thread, hand, bias, member)
        })?;
        weights.bias = bias;
        *loss += pass;
        Ok(())
    }

    pub fn score(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>> {
        let (settings, mut logits) = (&self.settings, vec![0.0; rows.rows]);
        let mut scratch = vec![Line::default(); 2 * settings.partial_lines(rows.rows.min(SCORING_BATCH))];
        for batch in spans(0..rows.rows, SCORING_BATCH) {
            job.check()?;
            let lines = settings.partial_lines(batch.len());
            let (sums, part) = scratch[..2 * lines].split_at_mut(lines);
            sums.fill(Line::default());
            for shard in &self.weights.shards {
                settings.forward(shard, (rows, batch.clone()), part);
                add(sums, part);
            }
            settings.finish(sums, self.weights.bias[0], &mut logits[batch]);
        }
        Ok(logits)
    }
}
