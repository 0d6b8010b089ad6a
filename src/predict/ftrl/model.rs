//! FTRL as a scorer and a learner.

use std::ops::Range;

use super::crosses::Crosses;
use super::kernel::{self, FtrlRates};
use super::table::{Slot, SlotTable, slot_at};
use crate::archive::Parts;
use crate::data::{Key, TableView, WINDOW};
use crate::error::Result;
use crate::features::{BLOCK, Numbering, Rows, Schema, feature_hash, feature_hashes};
use crate::loss::MeanLoss;
use crate::predict::gradient::{Coordinate, Coordinates, Learner, ScaledLoss, encode_block, encode_known};
use crate::predict::{Detail, Objective, Scorer, TrainingRows};
use crate::runtime::{Job, SharedSorts, pipelined, spans};
use crate::simd::vectorised;

/// The pieces of rows that are prepared while the last ones are learned. More would leave the cache before they are.
const PIECES_AHEAD: usize = 16;

#[derive(Clone)]
pub struct Ftrl {
    pub rates: FtrlRates,
    pub loss: ScaledLoss,
    pub crosses: Crosses,
    pub table: SlotTable,
}

impl Ftrl {
    /// Visits the rows, a few at a time, with their crosses as more fields.
    #[inline]
    fn each_expanded(&self, rows: &Rows, job: &Job, mut visit: impl FnMut(&Rows)) -> Result<()> {
        if self.crosses.count() == 0 {
            visit(rows);
            return Ok(());
        }
        for piece in self.crosses.pieces(rows)? {
            job.check()?;
            visit(&self.crosses.expand(rows, piece));
        }
        Ok(())
    }

    /// Returns the raw score of each row just before it was learned.
    fn learn_expanded(&mut self, rows: &Rows, loss: &mut MeanLoss, job: &Job) -> Result<Vec<f32>> {
        let places = self.table.insert(&rows.ids);
        let raw = kernel::learn(&mut self.table, self.rates, self.loss, rows, &places);
        self.loss.add_rows(loss, &raw, &rows.labels, &rows.weights);
        job.advance(rows.rows);
        job.check().map(|()| raw)
    }

    /// Likewise for rows whose crosses are still to be added.
    pub fn learn_blocks(&mut self, blocks: &[&Rows], loss: &mut MeanLoss, job: &Job) -> Result<Vec<f32>> {
        let features = blocks.iter().map(|block| block.ids.len() + block.rows * self.crosses.count()).sum();
        self.table.make_room_for(features)?;
        let crosses = self.crosses.clone();
        let mut all = Vec::new();
        let mut learn = |rows: &Rows| self.learn_expanded(rows, loss, job).map(|raw| all.extend(raw));
        if crosses.count() == 0 {
            return blocks.iter().try_for_each(|rows| learn(rows)).map(|()| all);
        }
        let mut pieces: Vec<(&Rows, Range<usize>)> = Vec::new();
        for &block in blocks {
            pieces.extend(crosses.pieces(block)?.into_iter().map(|piece| (block, piece)));
        }
        let expand = |(block, piece): &(&Rows, Range<usize>)| Ok(crosses.expand(block, piece.clone()));
        pipelined(&pieces, PIECES_AHEAD, expand, |rows| learn(&rows)).map(|()| all)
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

impl Scorer for Ftrl {
    fn score(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        self.score_rows(&schema.encode_view(input, self)?, job)
    }

    fn term_names(&self, schema: &Schema) -> Vec<String> {
        let fields = schema.field_names();
        let name = |cross: &Vec<usize>| Vec::from_iter(cross.iter().map(|&field| &*fields[field])).join("+");
        let crosses = Vec::from_iter(schema.crosses.iter().map(name));
        [fields, crosses].concat()
    }

    fn explain(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        let rows = &schema.encode_view(input, self)?;
        let table = &self.table;
        let mut terms = Vec::new();
        self.each_expanded(rows, job, |rows| {
            let places = table.find(&rows.ids);
            let share = |at: usize| self.rates.weight(*slot_at(&table.features, places[at])) * rows.value(at);
            for row in 0..rows.rows {
                terms.push(self.rates.weight(table.bias));
                terms.extend(
                    (0..rows.fields).map(|term| rows.field(row, term).map(share).fold(0.0, |a, b| a + b)),
                );
            }
        })?;
        Ok(self.loss.terms(terms, 1 + rows.fields + self.crosses.count()))
    }

    /// A compact model keeps only the weights, and not those that are 0.
    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()> {
        if detail == Detail::Compact {
            let weight = |slot| self.rates.weight(slot);
            return self.table.save(parts, |slot| weight(slot) != 0.0, [("weights", weight)]);
        }
        let part = |place: usize| move |slot: Slot| slot[place];
        self.table.save(parts, |_| true, [("z", part(0)), ("n", part(1))])
    }
}

impl Learner for Ftrl {
    const HAS_VOCABULARY: bool = false;

    fn score_rows(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>> {
        let mut raw = Vec::with_capacity(rows.rows);
        let score = |rows: &Rows| {
            let places = self.table.find(&rows.ids);
            vectorised!(simd => kernel::score(simd, &self.table, self.rates, rows, &places, &mut raw))
        };
        self.each_expanded(rows, job, score).map(|()| self.loss.scores(raw))
    }

    fn learn(&mut self, blocks: &[&Rows], loss: &mut MeanLoss, job: &Job) -> Result<()> {
        self.learn_blocks(blocks, loss, job).map(drop)
    }

    fn set_objective(&mut self, objective: Objective) -> Result<()> {
        self.table = SlotTable::new(self.table.bits, 0)?;
        self.loss = ScaledLoss::new(objective);
        Ok(())
    }

    fn check(&self, schema: &Schema, input: &TableView) -> Result<()> {
        self.crosses.pieces(&schema.encode_view(input, self)?).map(drop)
    }

    fn learn_online(&mut self, rows: &TrainingRows, loss: &mut MeanLoss, job: &Job) -> Result<()> {
        self.table.make_room_for(rows.count() * (rows.schema.fields() + self.crosses.count()))?;
        if self.crosses.count() > 0 {
            return spans(0..rows.count(), WINDOW).into_iter().try_for_each(|window| {
                let blocks = encode_known(self, rows, window, job)?;
                self.learn(&Vec::from_iter(blocks.iter().map(|block| &block.training)), loss, job)
            });
        }
        let encode = |block: &Range<usize>| Ok(encode_block(rows, block.clone(), feature_hashes)?.training);
        pipelined(&spans(0..rows.count(), BLOCK), PIECES_AHEAD, encode, |rows| {
            self.learn_expanded(&rows, loss, job).map(drop)
        })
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
        numbers.shared_sort();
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

    fn begin_merge(&mut self, values: usize, _: usize) -> Result<()> {
        self.table.make_room_for(values)
    }
}
