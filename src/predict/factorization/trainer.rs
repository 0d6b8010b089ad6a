//! Mini-batch AdaGrad over shards, with one meeting of the threads a batch.
//!
//! The shards are dealt into hands. Each hand scores its shards; all then add up the partial results in
//! shard order and work out the same errors; each then updates its shards in row order. So neither the
//! deal nor the thread that plays a hand changes anything.

use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use super::slab::{Shard, fetch};
use super::{Bias, Machine, Method, ffm, fm};
use crate::error::{Result, ensure};
use crate::features::Rows;
use crate::loss::MeanLoss;
use crate::runtime::{Job, default_threads, in_lockstep, spans};
use crate::simd::*;

/// Below this many cells in an average batch, threads would mostly wait for each other.
const MIN_SHARED_WORK: usize = 512;
const SCORING_BATCH: usize = 256;

type Batch<'a> = (&'a Rows, Range<usize>);

impl Method {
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

    /// The shards that are updated together.
    fn shards_at_once(&self) -> usize {
        if self.field_aware { 1 } else { 4 }
    }

    fn backward(&self, shards: &mut [&mut Shard], (rows, batch): Batch, sums: &[Line], errors: &[f32]) {
        match (self.field_aware, rows.is_plain()) {
            (true, true) => {
                vectorised!(simd => ffm::backward::<_, true>(simd, shards[0], rows, batch, errors, self))
            }
            (true, false) => {
                vectorised!(simd => ffm::backward::<_, false>(simd, shards[0], rows, batch, errors, self))
            }
            (false, true) => {
                vectorised!(simd => fm::backward::<_, true>(simd, shards, rows, batch, sums, errors, self))
            }
            (false, false) => {
                vectorised!(simd => fm::backward::<_, false>(simd, shards, rows, batch, sums, errors, self))
            }
        }
    }

    /// Gives all rows the partial result of the first.
    fn repeat_first(&self, partials: &mut [Line]) {
        if self.field_aware {
            return partials.fill(Line([partials[0].0[0]; LANES]));
        }
        let (first, rest) = partials.split_at_mut(fm::stride(self));
        rest.chunks_exact_mut(first.len()).for_each(|row| row.copy_from_slice(first));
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

/// The shards that one thread works on at a time, with its own copy of all that they share.
#[repr(align(128))]
struct Hand<'a> {
    number: usize,
    shards: Vec<&'a mut Shard>,
    bias: Bias,
    /// Kept only by the last hand, which is usually dealt least.
    loss: MeanLoss,
    sums: Vec<Line>,
    errors: Vec<Line>,
}

/// Where a shard is.
#[derive(Clone, Copy, Default)]
struct Seat {
    hand: usize,
    place: usize,
}

/// What the hands share.
struct Pass<'a> {
    method: Method,
    batches: Vec<Batch<'a>>,
    seats: Vec<Seat>,
    /// For even and odd batches, each hand's partial results. With two sets, a hand may write the next
    /// while others still read the last.
    partials: [Vec<RwLock<Vec<Line>>>; 2],
    job: &'a Job,
}

impl Pass<'_> {
    /// Works out the errors of a batch that all hands have scored, and steps the bias.
    fn find_errors(&self, hand: &mut Hand, number: usize) -> Result<()> {
        let (rows, batch) = &self.batches[number];
        let lines = self.method.partial_lines(batch.len());
        let parts =
            self.partials[number % 2].iter().map(|part| part.read().unwrap_or_else(PoisonError::into_inner));
        let parts = Vec::from_iter(parts);
        hand.sums.clear();
        hand.sums.resize(lines, Line::default());
        for seat in &self.seats {
            add(&mut hand.sums, &parts[seat.hand][seat.place * lines..]);
        }

        let labels = &rows.labels[batch.clone()];
        let weights = &rows.weights[batch.clone()];
        hand.errors.resize(batch.len().div_ceil(LANES), Line::default());
        let logits = &mut floats_mut(&mut hand.errors)[..batch.len()];
        self.method.finish(&hand.sums, hand.bias.weight, logits);
        ensure!(
            logits.iter().fold(true, |all, logit| all & logit.is_finite()),
            "training diverged: a score overflowed; lower learning_rate, or scale or bin the numeric columns"
        );
        if hand.number + 1 == parts.len() {
            self.method.objective.add_loss(&mut hand.loss, logits, labels, weights);
            self.job.advance(batch.len());
        }
        self.method.objective.into_errors(&mut hand.errors, labels, weights);
        let mut bias = hand.bias;
        for &error in floats(&hand.errors)[..batch.len()].iter().filter(|_| self.method.linear) {
            bias.squares += error * error;
            bias.weight -= self.method.learning_rate * error / bias.squares.sqrt();
        }
        hand.bias = bias;
        self.job.check()
    }

    /// Each shard is updated for one batch and scored for the next while it is in the cache.
    fn play(&self, hand: &mut Hand, round: usize) -> Result<()> {
        let last = round.checked_sub(1);
        last.map_or(Ok(()), |last| self.find_errors(hand, last))?;
        let next = self.batches.get(round);
        let lines = next.map_or(0, |(_, batch)| self.method.partial_lines(batch.len()));
        let mut ours = self.partials[round % 2][hand.number].write().unwrap_or_else(PoisonError::into_inner);
        ours.resize(lines * hand.shards.len(), Line::default());
        let at_once = self.method.shards_at_once();
        for (first, shards) in (0..).step_by(at_once).zip(hand.shards.chunks_mut(at_once)) {
            if let Some(last) = last {
                self.method.backward(shards, self.batches[last].clone(), &hand.sums, floats(&hand.errors));
            }
            if let Some(next) = next {
                for (place, shard) in (first..).zip(shards) {
                    self.method.forward(shard, next.clone(), &mut ours[place * lines..][..lines]);
                }
            }
        }
        Ok(())
    }
}

/// Deals the shards, the largest first and each to the least loaded hand.
fn deal(shards: &mut [Shard], count: usize, bias: Bias) -> (Vec<Hand<'_>>, Vec<Seat>) {
    let hand = |number| Hand {
        number,
        shards: Vec::new(),
        bias,
        loss: MeanLoss::default(),
        sums: Vec::new(),
        errors: Vec::new(),
    };
    let mut hands: Vec<Hand> = (0..count).map(hand).collect();
    let mut loads = vec![0; count];
    let mut seats = vec![Seat::default(); shards.len()];
    let mut largest_first: Vec<_> = shards.iter_mut().enumerate().collect();
    largest_first.sort_by_key(|(_, shard)| std::cmp::Reverse(shard.slabs.len()));
    for (index, shard) in largest_first {
        let hand = (0..count).min_by_key(|&hand| loads[hand]).expect("there is a hand");
        loads[hand] += shard.slabs.len();
        seats[index] = Seat { hand, place: hands[hand].shards.len() };
        hands[hand].shards.push(shard);
    }
    (hands, seats)
}

impl Machine {
    fn cut_into_batches<'a>(&mut self, blocks: &[&'a Rows]) -> Vec<Batch<'a>> {
        let mut batches = Vec::new();
        for &rows in blocks.iter().filter(|rows| rows.rows > 0) {
            let features_per_row = rows.ids.len() as f64 / rows.rows as f64;
            let mut start = 0;
            while start < rows.rows {
                let size = self.method.batch_size(self.steps, features_per_row).min(rows.rows - start);
                batches.push((rows, start..start + size));
                start += size;
                self.steps += size as u64;
            }
        }
        batches
    }

    pub(super) fn learn_blocks(&mut self, blocks: &[&Rows], loss: &mut MeanLoss, job: &Job) -> Result<()> {
        let batches = self.cut_into_batches(blocks);
        let rows: usize = blocks.iter().map(|block| block.rows).sum();
        let slabs: usize = self.shards.iter().map(|shard| shard.slabs.len()).sum();
        let count = match rayon::current_num_threads().min(self.shards.len()) {
            // More hands than cores would only take turns.
            threads if threads > 1 && rows * slabs >= MIN_SHARED_WORK * batches.len() => {
                threads.min(default_threads())
            }
            _ => 1,
        };
        let (mut hands, seats) = deal(&mut self.shards, count, self.bias);
        let partials = [(); 2].map(|()| (0..count).map(|_| RwLock::default()).collect());
        let pass = Pass { method: self.method, batches, seats, partials, job };
        in_lockstep(&mut hands, pass.batches.len() + 1, |hand, round| pass.play(hand, round))?;
        self.bias = hands[0].bias;
        *loss += hands[count - 1].loss;
        Ok(())
    }

    /// A shard in whose fields the rows do not vary is scored once for a batch.
    pub(super) fn score_where(
        &self,
        rows: &Rows,
        varies: impl Fn(usize) -> bool,
        job: &Job,
    ) -> Result<Vec<f32>> {
        let method = &self.method;
        if rows.is_plain() {
            // The kernels fetch only for later rows, and a request may have no other.
            for slab in self.shards.iter().flat_map(|shard| &shard.slabs) {
                fetch(&slab.cells, *rows.ids.get(slab.field).unwrap_or(&0) as usize * slab.stride, false);
            }
        }
        let mut logits = vec![0.0; rows.rows];
        let mut scratch = vec![Line::default(); 2 * method.partial_lines(rows.rows.min(SCORING_BATCH))];
        for batch in spans(0..rows.rows, SCORING_BATCH) {
            job.check()?;
            let lines = method.partial_lines(batch.len());
            let (sums, part) = scratch[..2 * lines].split_at_mut(lines);
            sums.fill(Line::default());
            for shard in &self.shards {
                let (left, right) = shard.slabs.split_at(shard.side);
                match [left, right].map(|side| side.iter().any(|slab| varies(slab.field))) {
                    [false, false] => {
                        method.forward(shard, (rows, 0..1), part);
                        method.repeat_first(part);
                    }
                    [left_varies, right_varies]
                        if left_varies != right_varies
                            && rows.is_plain()
                            && !left.is_empty()
                            && !right.is_empty() =>
                    {
                        let out = floats_mut(part);
                        vectorised!(simd => ffm::forward_one_side(simd, shard, left_varies, rows, batch.clone(), out));
                    }
                    _ => method.forward(shard, (rows, batch.clone()), part),
                }
                add(sums, part);
            }
            method.finish(sums, self.bias.weight, &mut logits[batch]);
        }
        Ok(method.objective.scores(logits))
    }
}
