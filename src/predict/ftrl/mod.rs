//! FTRL-Proximal over hashed features and their crosses.

mod crosses;
mod kernel;
mod learning;
mod packing;
mod saving;
mod settings;
mod sorted;
mod table;

use std::ops::Range;

use rayon::prelude::*;
pub use settings::settings;
pub use sorted::{Predicted, fit_predict};

use self::crosses::Crosses;
use self::kernel::{Rates, Slot};
use self::learning::{Glance, Progress};
use self::table::Table;
use super::coordinates::{self, Coordinate, Coordinates};
use super::merging::{Mergeable, as_kind};
use super::sampling::Sampled;
use super::scorer::Online;
use super::{Detail, Learner, Objective, Scorer};
use crate::archive::{Archive, Parts};
use crate::data::{Key, TableView, WINDOW};
use crate::error::{Result, ensure};
use crate::features::{BLOCK, Numbering, Rows, Schema, feature_hash, feature_hashes};
use crate::loss::MeanLoss;
use crate::memory::ensure_room;
use crate::runtime::{Job, in_order, spans};
use crate::simd::vectorised;

const MAX_BITS: u32 = 30;
/// A feature costs about as much as this many of a factorization machine's weights.
const FEATURE_WORK: usize = 16;

#[derive(Clone)]
struct Ftrl {
    rates: Rates,
    objective: Objective,
    crosses: Crosses,
    table: Table,
}

impl Ftrl {
    fn new(rates: Rates, objective: Objective, bits: u32, crosses: Crosses) -> Result<Self> {
        let bytes = f64::from(bits).exp2() * size_of::<Slot>() as f64;
        ensure_room(bytes, &format!("bits={bits}"), "lower bits")?;
        let gibibytes = bytes / f64::from(1 << 30);
        ensure!(bits <= MAX_BITS, "bits={bits} would need {gibibytes} GiB of memory; the most is {MAX_BITS}");
        Ok(Self { rates, objective, crosses, table: Table::new(bits, 0)? })
    }

    fn has_crosses(&self) -> bool {
        self.crosses.count() > 0
    }

    /// Visits the rows, a few at a time, with their crosses as more fields.
    #[inline]
    fn each_expanded(&self, rows: &Rows, job: &Job, mut visit: impl FnMut(&Rows)) -> Result<()> {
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

impl Numbering for Ftrl {
    type Id = u32;

    fn id(&self, field: usize, key: Key) -> u32 {
        feature_hash(field, key)
    }

    fn ids(&self, field: usize, keys: &[Key]) -> Vec<u32> {
        feature_hashes(field, keys)
    }
}

impl Learner for Ftrl {
    fn score_rows(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>> {
        let mut logits = Vec::with_capacity(rows.rows);
        let score = |rows: &Rows| {
            let places = self.table.places(&rows.ids);
            vectorised!(simd => kernel::score(simd, &self.table.slots, self.rates, rows, &places, &mut logits))
        };
        self.each_expanded(rows, job, score).map(|()| self.objective.scores(logits))
    }

    fn set_objective(&mut self, objective: Objective) {
        self.objective = objective;
    }

    fn learn(&mut self, blocks: &[&Rows], loss: &mut MeanLoss, job: &Job) -> Result<()> {
        self.learn_blocks(blocks, &mut Progress { loss, scores: None, job })
    }
}

impl Scorer for Ftrl {
    fn score(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        self.score_rows(&schema.encode_view(input, self)?.rows, job)
    }

    fn term_names(&self, schema: &Schema) -> Vec<String> {
        let fields = schema.field_names();
        let name = |cross: &Vec<usize>| Vec::from_iter(cross.iter().map(|&field| &*fields[field])).join("+");
        let crosses = Vec::from_iter(schema.crosses.iter().map(name));
        [fields, crosses].concat()
    }

    fn explain(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        let rows = &schema.encode_view(input, self)?.rows;
        let slots = &self.table.slots;
        let mut shares = Vec::new();
        self.each_expanded(rows, job, |rows| {
            let places = self.table.places(&rows.ids);
            let share = |at: usize| {
                self.rates.weight(slots.features[(places[at] & slots.mask) as usize]) * rows.value(at)
            };
            for row in 0..rows.rows {
                shares.push(self.rates.weight(slots.bias));
                shares.extend(
                    (0..rows.fields).map(|term| rows.field(row, term).map(share).fold(0.0, |a, b| a + b)),
                );
            }
        })?;
        Ok(self.objective.shares(shares, 1 + rows.fields + self.crosses.count()))
    }

    fn check(&self, schema: &Schema, input: &TableView) -> Result<()> {
        self.crosses.pieces(&schema.encode_view(input, self)?.rows).map(drop)
    }

    fn work_per_row(&self, schema: &Schema) -> usize {
        FEATURE_WORK * (schema.fields() + self.crosses.count())
    }

    fn learner(&self) -> Option<&dyn Learner> {
        Some(self)
    }

    fn learner_mut(&mut self) -> Option<&mut dyn Learner> {
        Some(self)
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
    fn sweep(&mut self, schema: &Schema, input: &Sampled, loss: &mut MeanLoss, job: &Job) -> Result<()> {
        let table = input.table();
        self.table.expect(table.rows * schema.fields())?;
        let encoded = |block: &Range<usize>, glance: Glance| {
            // A field at a time, since few values then serve most lookups.
            let ids_of = |field, keys: &[Key]| {
                let mut ids = feature_hashes(field, keys);
                glance(&mut ids);
                ids
            };
            let rows = schema.encode(table, block.clone(), ids_of)?;
            Ok(input.roles(block.clone()).split(rows).training)
        };
        let blocks = spans(0..table.rows, BLOCK);
        if !self.has_crosses() {
            return self.learn_pieces(&blocks, encoded, &mut Progress { loss, scores: None, job });
        }
        for blocks in blocks.chunks(WINDOW / BLOCK) {
            let blocks = in_order(blocks.par_iter().map(|block| encoded(block, &|_| ())))?;
            self.learn(&Vec::from_iter(&blocks), loss, job)?;
        }
        Ok(())
    }
}

impl Mergeable for Ftrl {
    fn changes_since(&self, before: &dyn Scorer) -> Result<Parts<'static>> {
        Ok(coordinates::changes(as_kind(before), self))
    }

    fn merge(&mut self, changes: &[Archive], _: usize, _: &Job) -> Result<()> {
        self.table.expect(coordinates::count_changed(changes)?)?;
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
        let changed = self.table.in_use().filter(|&(number, slot)| slot != before.table.get(number));
        let mut numbers = Vec::from_iter(changed.map(|(number, _)| u64::from(number)));
        numbers.par_sort_unstable();
        numbers
    }

    fn read(&self, value: u64, out: &mut [Coordinate]) {
        let [z, n] = self.table.get(value as u32);
        out[0] = Coordinate { weight: -z / self.rates.divisor(n), squares: n };
    }

    fn write(&mut self, value: u64, coordinates: &[Coordinate]) {
        let Coordinate { weight, squares } = coordinates[0];
        self.table.set(value as u32, [-weight * self.rates.divisor(squares), squares]);
    }
}
