//! The count and the mean label of each group of a block, as features for trees.

use std::ops::{AddAssign, SubAssign};
use std::sync::Arc;

use super::blocks::{Block, Coded, Features};
use super::columns::Columns;
use crate::archive::{Archive, Parts};
use crate::data::Interner;
use crate::error::Result;
use crate::memory::zeroed;

/// Sums of weights over some observations.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
pub struct Tally {
    weight: f64,
    positives: f64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.positives += other.positives;
    }
}

impl SubAssign for Tally {
    fn sub_assign(&mut self, other: Self) {
        self.weight -= other.weight;
        self.positives -= other.positives;
    }
}

impl Tally {
    pub fn of(columns: &Columns, row: usize) -> Self {
        let [negative, positive] = [0, 1].map(|class| f64::from(columns.weights[class][row]));
        Self { weight: negative + positive, positives: positive }
    }

    pub fn of_all(columns: &Columns) -> Self {
        let mut all = Self::default();
        (0..columns.rows()).for_each(|row| all += Self::of(columns, row));
        all
    }

    /// As the trees take an observation: its share of positive weight, and all its weight.
    pub fn label_and_weight(self) -> (f32, f32) {
        ((self.positives / self.weight) as f32, self.weight as f32)
    }

    /// The mean label, which is never quite 0 or 1.
    pub fn rate(self) -> f32 {
        (self.positives / self.weight).clamp(1e-6, 1.0 - 1e-6) as f32
    }

    /// The mean label, shrunk toward `rate` by one row, in steps that are finer near 0 and 1. Without the
    /// rounding, trees could tell the folds apart by it, and so recover their labels.
    #[inline]
    pub fn rounded_mean(self, rate: f32) -> f32 {
        const STEPS: f32 = 16.0;
        let mean = ((self.positives as f32 + rate) / (self.weight as f32 + 1.0)).clamp(0.0, 1.0);
        (STEPS / 2.0 * (mean.sqrt() - (1.0 - mean).sqrt())).round()
    }
}

/// The groups of a block in the training rows, and their sums.
pub struct Grouping {
    pub block: Block,
    pub coded: Arc<Coded>,
    pub tallies: Vec<Tally>,
    /// Weights would not do as counts: without an observation's own, they would tell its class.
    pub events: Vec<f64>,
}

impl Grouping {
    pub fn new(block: Block, coded: Arc<Coded>, columns: &Columns) -> Result<Self> {
        let mut tallies: Vec<Tally> = zeroed(coded.keys.len())?;
        let mut events: Vec<f64> = zeroed(coded.keys.len())?;
        for (row, &code) in coded.codes[..columns.rows()].iter().enumerate() {
            tallies[code as usize] += Tally::of(columns, row);
            events[code as usize] += f64::from(columns.events[row]);
        }
        Ok(Self { block, coded, tallies, events })
    }
}

/// What a group tells a new row.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Statistics {
    pub count: f32,
    pub mean: f32,
}

#[derive(Clone)]
pub struct Tallied {
    pub block: Block,
    groups: Interner,
    statistics: Vec<Statistics>,
}

impl Statistics {
    fn of(tally: Tally, events: f64, rate: f32) -> Self {
        Self { count: events as f32, mean: tally.rounded_mean(rate) }
    }
}

impl Tallied {
    pub fn new(grouping: &Grouping, rate: f32) -> Self {
        Self {
            block: grouping.block.clone(),
            groups: Interner::from_keys(grouping.coded.keys.clone()),
            statistics: grouping
                .tallies
                .iter()
                .zip(&grouping.events)
                .map(|(&tally, &events)| Statistics::of(tally, events, rate))
                .collect(),
        }
    }

    /// Visits each row's statistics. A row with a list here has those of its first group.
    pub fn each_row(&self, rows: &impl Features, rate: f32, mut visit: impl FnMut(usize, Statistics)) {
        let unseen = Statistics::of(Tally::default(), 0.0, rate);
        let is_plain = self.block.is_plain(rows);
        let find = self.groups.finder();
        for row in 0..rows.rows() {
            let has_group =
                is_plain || self.block.0.iter().all(|part| !rows.span(row, part.field).is_empty());
            let known =
                has_group.then(|| self.statistics.get(find(self.block.key(rows, row)) as usize)).flatten();
            visit(row, known.copied().unwrap_or(unseen));
        }
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        self.groups.save(parts, name);
        parts.put::<f32>(&format!("{name}.statistics"), bytemuck::cast_slice(&self.statistics));
    }

    pub fn load(block: Block, archive: &Archive, name: &str) -> Result<Self> {
        let groups = Interner::load(archive, name)?;
        let mut statistics: Vec<Statistics> = zeroed(groups.keys().len())?;
        archive.read_into::<f32>(
            &format!("{name}.statistics"),
            0,
            bytemuck::cast_slice_mut(&mut statistics),
        )?;
        Ok(Self { block, groups, statistics })
    }
}
