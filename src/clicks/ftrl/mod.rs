//! FTRL-Proximal over hashed features and their crosses.

mod crosses;
mod kernel;
mod saving;
mod settings;
mod sorted;

use std::ops::Range;

use rayon::prelude::*;
pub use settings::settings;
pub use sorted::{Predicted, fit_predict};

use self::crosses::Crosses;
use self::kernel::{Rates, Slot};
use self::saving::Packing;
use super::coordinates::{self, Coordinate, Coordinates};
use super::learner::Online;
use super::merging::{Mergeable, as_kind};
use super::sampling::Sampled;
use super::{Detail, Learner, Objective};
use crate::archive::{Archive, Parts};
use crate::data::{Key, WINDOW};
use crate::error::{Result, ensure};
use crate::features::{BLOCK, Rows, Schema, feature_hash, feature_hashes};
use crate::memory::{ensure_room, zeroed};
use crate::metrics::Loss;
use crate::runtime::{Job, in_order, pipeline, spans};
use crate::simd::vectorised;

const MAX_BITS: u32 = 30;
/// A feature costs about as much as this many of a factorization machine's weights.
const FEATURE_WORK: usize = 16;

#[derive(Clone)]
struct Ftrl {
    rates: Rates,
    objective: Objective,
    crosses: Crosses,
    /// A power of two of slots, and then the bias.
    slots: Vec<Slot>,
    packing: Option<Packing>,
}

impl Ftrl {
    fn new(rates: Rates, objective: Objective, bits: u32, crosses: Crosses) -> Result<Self> {
        let bytes = f64::from(bits).exp2() * size_of::<Slot>() as f64;
        ensure_room(bytes, &format!("bits={bits}"), "lower bits")?;
        let gibibytes = bytes / f64::from(1 << 30);
        ensure!(bits <= MAX_BITS, "bits={bits} would need {gibibytes} GiB of memory; the most is {MAX_BITS}");
        Ok(Self { rates, objective, crosses, slots: zeroed((1 << bits) + 1)?, packing: None })
    }

    /// Has all threads bring in a new table's pages, if so many features are coming that they will
    /// touch every page anyway. Left alone, the learning thread would wait for each in turn.
    fn prepare_for(&mut self, features: usize) {
        const PAGE: usize = 4096 / size_of::<Slot>();
        if features * PAGE > 4 * self.slots.len() {
            let pages = self.slots.par_chunks_mut(PAGE).with_min_len(512);
            pages.for_each(|page| page[0] = std::hint::black_box([0.0; 2]));
        }
    }

    fn has_crosses(&self) -> bool {
        self.crosses.count() > 0
    }

    /// Learns blocks in order on one thread, while the others work out the crosses. Can append each
    /// row's score before its update.
    fn learn_scoring(
        &mut self,
        blocks: &[&Rows],
        loss: &mut Loss,
        mut scores: Option<&mut Vec<f32>>,
        job: &Job,
    ) -> Result<()> {
        let Self { rates, objective, crosses, slots, .. } = self;
        let mut step = |rows: &Rows| {
            let logits = vectorised!(simd => kernel::learn(simd, slots, *rates, *objective, rows));
            objective.add_loss(loss, &logits, &rows.labels, &rows.weights);
            if let Some(scores) = &mut scores {
                scores.extend(objective.scores(logits));
            }
            job.advance(rows.rows);
            job.check()
        };
        if crosses.count() == 0 {
            return blocks.iter().copied().try_for_each(step);
        }
        let mut pieces: Vec<(&Rows, Range<usize>)> = Vec::new();
        for &block in blocks {
            pieces.extend(crosses.pieces(block)?.into_iter().map(|piece| (block, piece)));
        }
        pipeline(&pieces, |(block, piece)| Ok(crosses.expand(block, piece.clone())), |rows| step(&rows))
    }

    /// Visits the rows, a few at a time, with their crosses as more fields.
    #[inline]
    fn each_expanded(&self, rows: &Rows, job: &Job, mut visit: impl FnMut(&Rows)) -> Result<()> {
        let mut visit = |rows: &Rows| match &self.packing {
            Some(packing) => visit(&packing.place(rows)),
            None => visit(rows),
        };
        if !self.has_crosses() {
            visit(rows);
            return Ok(());
        }
        for piece in self.crosses.pieces(rows)? {
            job.check()?;
            visit(&self.crosses.expand(rows, piece));
        }
        Ok(())
    }
}

impl Learner for Ftrl {
    fn id(&self, field: usize, key: Key) -> u32 {
        feature_hash(field, key)
    }

    fn ids(&self, field: usize, keys: &[Key]) -> Vec<u32> {
        feature_hashes(field, keys)
    }

    fn score(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>> {
        let mut logits = Vec::with_capacity(rows.rows);
        let score = |rows: &Rows| vectorised!(simd => kernel::score(simd, &self.slots, self.rates, rows, &mut logits));
        self.each_expanded(rows, job, score).map(|()| self.objective.scores(logits))
    }

    fn term_names(&self, schema: &Schema) -> Vec<String> {
        let fields = schema.field_names();
        let name = |cross: &Vec<usize>| Vec::from_iter(cross.iter().map(|&field| &*fields[field])).join("+");
        let crosses = Vec::from_iter(schema.crosses.iter().map(name));
        [fields, crosses].concat()
    }

    fn explain(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>> {
        let bias = self.slots.len() - 1;
        let weight = |slot: usize| self.rates.weight(self.slots[slot]);
        let mut shares = Vec::new();
        self.each_expanded(rows, job, |rows| {
            let share = |at: usize| weight(rows.ids[at] as usize & (bias - 1)) * rows.value(at);
            for row in 0..rows.rows {
                shares.push(weight(bias));
                shares.extend(
                    (0..rows.fields).map(|term| rows.field(row, term).map(share).fold(0.0, |a, b| a + b)),
                );
            }
        })?;
        Ok(self.objective.shares(shares, 1 + rows.fields + self.crosses.count()))
    }

    fn check(&self, rows: &Rows) -> Result<()> {
        self.crosses.pieces(rows).map(drop)
    }

    fn work_per_row(&self, schema: &Schema) -> usize {
        FEATURE_WORK * (schema.fields() + self.crosses.count())
    }

    fn learn(&mut self, blocks: &[&Rows], loss: &mut Loss, job: &Job) -> Result<()> {
        self.learn_scoring(blocks, loss, None, job)
    }

    fn online(&mut self) -> Option<&mut dyn Online> {
        Some(self)
    }

    fn mergeable(&mut self) -> Option<&mut dyn Mergeable> {
        Some(self)
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()> {
        self.save_slots(parts, detail == Detail::Compact)
    }
}

impl Online for Ftrl {
    /// One thread learns, while the others hash the rows ahead of it.
    fn sweep(&mut self, schema: &Schema, input: &Sampled, loss: &mut Loss, job: &Job) -> Result<()> {
        let table = input.table();
        if input.sampling.first_row == 0 {
            self.prepare_for(table.rows * schema.fields());
        }
        let encoded = |block: &Range<usize>| {
            let rows = schema.encode(table, block.clone(), feature_hashes)?;
            Ok(input.roles(block.clone()).split(rows).training)
        };
        let blocks = spans(0..table.rows, BLOCK);
        if !self.has_crosses() {
            return pipeline(&blocks, encoded, |rows| self.learn(&[&rows], loss, job));
        }
        for blocks in blocks.chunks(WINDOW / BLOCK) {
            let blocks = in_order(blocks.par_iter().map(encoded))?;
            self.learn(&Vec::from_iter(&blocks), loss, job)?;
        }
        Ok(())
    }
}

impl Mergeable for Ftrl {
    fn changes_since(&self, before: &dyn Learner) -> Result<Parts<'static>> {
        Ok(coordinates::changes(as_kind(before), self))
    }

    fn merge(&mut self, changes: &[Archive], _: usize, _: &Job) -> Result<()> {
        coordinates::merge(self, changes)
    }
}

/// A slot's coordinate is its weight before l1 takes its share, so that evidence below l1 is kept.
impl Coordinates for Ftrl {
    fn rate(&self) -> f64 {
        self.rates.alpha.into()
    }

    fn width(&self) -> usize {
        1
    }

    fn changed_values(&self, before: &Self) -> Vec<u64> {
        let slots = (0..).zip(self.slots.iter().zip(&before.slots));
        slots.filter(|(_, (now, then))| now != then).map(|(place, _)| place).collect()
    }

    fn read(&self, value: u64, out: &mut [Coordinate]) {
        let [z, n] = self.slots[value as usize];
        out[0] = Coordinate { weight: -z / self.rates.divisor(n), squares: n };
    }

    fn write(&mut self, value: u64, coordinates: &[Coordinate]) {
        let Coordinate { weight, squares } = coordinates[0];
        self.slots[value as usize] = [-weight * self.rates.divisor(squares), squares];
    }
}
