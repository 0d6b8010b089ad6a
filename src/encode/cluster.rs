//! Leak-free features for rows that are spread over workers.
//!
//! Each worker tallies its rows by group and fold. Those tallies add up, and their sum holds labels out
//! exactly as one machine would.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::UInt32Array;

use super::blocks::Blocks;
use super::cells::{Sample, cells};
use super::copies::EqualRows;
use super::counts::Counts;
use super::features::HeldCells;
use super::holdout::Holdout;
use super::tally::Labels;
use super::{Encoder, Feature};
use crate::archive::{Archive, Parts};
use crate::data::{Batch, Column, Periods, Table};
use crate::error::{Result, invalid};
use crate::runtime::{Cached, Job};

pub struct FoldCounts {
    encoder: Arc<Encoder>,
    holdout: Holdout,
    periods: Periods,
    counts: Counts,
    held: Cached<HeldCells>,
}

impl Encoder {
    fn blocks(&self) -> Option<&Blocks> {
        (&*self.engine as &dyn Any).downcast_ref()
    }

    /// Each row's cell, which sets its fold where equal rows are copies. The columns are those of `fit_transform`.
    pub fn cells(table: &Table, job: &Job) -> Result<Vec<u64>> {
        cells(table, &HashMap::new(), job)
    }

    /// A worker's part of what [`Self::has_copies`] needs.
    pub fn sample_cells(&self, batch: &Batch, job: &Job) -> Result<Vec<u8>> {
        let mut sample = Sample::default();
        sample.add(&Self::cells(&batch.table, job)?, &self.labelled(&self.used(batch))?.labels);
        sample.to_bytes()
    }

    /// Whether some of the rows that it has counted are copies. Workers then keep each cell in one fold.
    pub fn has_copies<'a>(&self, samples: impl IntoIterator<Item = &'a [u8]>) -> Result<bool> {
        let mut all = Sample::default();
        samples.into_iter().try_for_each(|sample| all.absorb(sample))?;
        Ok(all.equal_rows(self.blocks().map_or(0, Blocks::most_groups)) != EqualRows::Events([1, 1]))
    }
}

impl FoldCounts {
    /// `periods` are those of all the rows, if the holdout is by time.
    pub fn new(encoder: Arc<Encoder>, periods: Periods) -> Result<Self> {
        let holdout = encoder.holdout().ok_or_else(|| invalid!("this encoder holds no labels out"))?.clone();
        let design = encoder.blocks().map(|blocks| &blocks.design);
        let design = design.filter(|design| design.lists.is_empty() && !holdout.reach().holds_counts).ok_or_else(|| {
            invalid!("list columns and Earlier(counts=True) need all the rows in one place; use the encoder's own fit_transform")
        })?;
        let counts = Counts::new(design.layout(true)?)?;
        Ok(Self { encoder, holdout, periods, counts, held: Cached::default() })
    }

    fn with_folds(&self, table: &Table, column: Option<&Column>) -> Result<Table> {
        let folds = self.holdout.assign(table, column, &self.periods, self.encoder.settings.shared.seed)?;
        let mut table = table.clone();
        table.columns.push(Column::of("fold", Arc::new(UInt32Array::from(folds))));
        Ok(table)
    }

    /// `column` is the one that sets the holdout.
    pub fn learn(&mut self, batch: &Batch, column: Option<&Column>, job: &Job) -> Result<()> {
        let rows = self.encoder.labelled(batch)?;
        self.counts.learn(&self.with_folds(&rows.table, column)?, Labels::of(&rows), job).map(drop)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut parts = Parts::default();
        self.counts.save(&mut parts);
        parts.to_bytes()
    }

    pub fn absorb(&mut self, bytes: &[u8]) -> Result<()> {
        self.counts.absorb(&Counts::load(self.counts.layout.clone(), &Archive::open(&bytes)?)?)
    }

    /// Refuses a holdout that the rows cannot fill.
    pub fn check(&self) -> Result<()> {
        self.holdout.check(self.counts.rows, self.counts.grouper.groups(self.counts.layout.columns - 1) > 1)
    }

    /// Encodes rows that were counted, as `fit_transform` on all of them would have.
    pub fn transform(&self, table: &Table, column: Option<&Column>, job: &Job) -> Result<Vec<Feature>> {
        let held = self
            .held
            .get(|| self.counts.hold_out(self.holdout.folds(&self.periods), self.holdout.reach()))?;
        self.counts.transform_held(&self.with_folds(table, column)?, held, job)
    }
}
