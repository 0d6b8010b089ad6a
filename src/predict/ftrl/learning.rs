//! One thread learns the rows in order, while the others hash, cross and place the rows ahead of it.

use std::ops::Range;

use rayon::prelude::*;

use super::kernel::Rates;
use super::table::Slots;
use super::{Ftrl, kernel};
use crate::error::Result;
use crate::features::Rows;
use crate::loss::MeanLoss;
use crate::predict::Objective;
use crate::runtime::{Job, in_order};
use crate::simd::vectorised;

/// The pieces that are prepared while the last ones are learned.
const AHEAD: usize = 16;

/// Begins to turn hashes into places, in whatever order they lie.
pub(super) type Glance<'a> = &'a (dyn Fn(&mut [u32]) + Sync);

/// What is noted of each row before it is learned.
pub(super) struct Progress<'a> {
    pub loss: &'a mut MeanLoss,
    pub scores: Option<&'a mut Vec<f32>>,
    pub job: &'a Job,
}

impl Progress<'_> {
    fn learn(&mut self, slots: &mut Slots, rates: Rates, objective: Objective, rows: &Rows) -> Result<()> {
        let logits = vectorised!(simd => kernel::learn(simd, slots, rates, objective, rows));
        objective.add_loss(self.loss, &logits, &rows.labels, &rows.weights);
        if let Some(scores) = &mut self.scores {
            scores.extend(objective.scores(logits));
        }
        self.job.advance(rows.rows);
        self.job.check()
    }
}

impl Ftrl {
    /// Learns some rows, and meanwhile prepares those of the `next` pieces.
    fn learn_beside<P: Sync>(
        &mut self,
        ready: Vec<Rows>,
        next: &[P],
        rows_of: &(impl Fn(&P, Glance) -> Result<Rows> + Sync),
        progress: &mut Progress,
    ) -> Result<Vec<Rows>> {
        let Self { rates, objective, table, .. } = self;
        let learn = |rows: Rows| progress.learn(&mut table.slots, *rates, *objective, &rows);
        let prepare = || {
            let glance = |ids: &mut [u32]| table.packing.iter().for_each(|packing| packing.glance(ids));
            let mut prepared =
                in_order(next.par_iter().with_max_len(1).map(|piece| rows_of(piece, &glance)))?;
            if let Some(packing) = &mut table.packing {
                prepared.iter_mut().for_each(|rows| packing.settle(&mut rows.ids));
            }
            Ok(prepared)
        };
        let (learned, prepared) = rayon::join(|| ready.into_iter().try_for_each(learn), prepare);
        self.table.grow()?;
        learned.and(prepared)
    }

    /// Learns the rows of each piece, which have their crosses, and whose ids have been glanced at.
    pub(super) fn learn_pieces<P: Sync>(
        &mut self,
        pieces: &[P],
        rows_of: impl Fn(&P, Glance) -> Result<Rows> + Sync,
        progress: &mut Progress,
    ) -> Result<()> {
        let mut ready = Vec::new();
        for next in pieces.chunks(AHEAD) {
            if self.table.is_outgrown_by(0) {
                // The rows that are ready have places, which are about to change.
                ready = self.learn_beside(ready, &[], &rows_of, progress)?;
                self.table.expect(0)?;
            }
            ready = self.learn_beside(ready, next, &rows_of, progress)?;
        }
        self.learn_beside(ready, &[], &rows_of, progress).map(drop)
    }

    pub(super) fn learn_blocks(&mut self, blocks: &[&Rows], progress: &mut Progress) -> Result<()> {
        self.table
            .expect(blocks.iter().map(|block| block.ids.len() + block.rows * self.crosses.count()).sum())?;
        let glanced = |mut rows: Rows, glance: Glance| {
            glance(&mut rows.ids);
            Ok(rows)
        };
        if !self.has_crosses() && self.table.packing.is_none() {
            return blocks.iter().try_for_each(|rows| {
                progress.learn(&mut self.table.slots, self.rates, self.objective, rows)
            });
        } else if !self.has_crosses() {
            return self.learn_pieces(blocks, |&block, glance| glanced(block.clone(), glance), progress);
        }
        let crosses = self.crosses.clone();
        let mut pieces: Vec<(&Rows, Range<usize>)> = Vec::new();
        for &block in blocks {
            pieces.extend(crosses.pieces(block)?.into_iter().map(|piece| (block, piece)));
        }
        self.learn_pieces(
            &pieces,
            |(block, piece), glance| glanced(crosses.expand(block, piece.clone()), glance),
            progress,
        )
    }
}
