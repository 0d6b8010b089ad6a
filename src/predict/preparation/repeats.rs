//! Rows that are not one event each: copies, as a join or oversampling makes them, and rows summed with a count.
//!
//! Only gradient methods need this, so there are two classes at most.
//!
//! Rows with the same values and exposure are a *cell*, and those of a cell with the same label a *group*. Among independent
//! events, a cell's labels agree about as often as chance and the signal make them. Copies agree far more
//! often, and summed rows never.

use std::collections::HashMap;

use rayon::prelude::*;

use super::weights::{WeightSums, class_of};
use crate::data::{Labelled, Table};
use crate::error::Result;
use crate::features::{BLOCK, Schema};
use crate::hash::mix;
use crate::loss::Loss;
use crate::math::{common_unit, greatest_common_divisor};
use crate::runtime::{Job, SharedSorts, in_order, spans};

/// Fewer groups that repeat are a small grid of values, and no copies.
const MIN_GROUPS: usize = 200;
/// So are groups of more rows than this, which few joins make.
const MAX_COPIES: usize = 32;
/// A Poisson count with this mean is 0 one time in 400, so that a 0 is then evidence.
const MIN_EXPECTED: f64 = 6.0;
/// Fewer counts may share a factor because they are round numbers.
const MIN_COUNTS: usize = 16;
/// So few counts are taken to stand for this many events at least. With fewer, gradient steps would not converge.
const MIN_EVENTS: f64 = 32_768.0;
/// The rows that tell how often each column's values meet by chance. More would only be slower.
const COLLISION_ROWS: usize = 4096;
/// Copies leave at most this share of the mixed cells that chance gives. Features rarely explain so much.
const MIXED_AMONG_COPIES: f64 = 0.25;
/// Summed rows leave at most this share of the agreeing pairs that chance gives, and ideally none.
const AGREEING_AMONG_SUMS: f64 = 0.1;

/// What the rows of a fit, or of a batch, are.
pub enum Repeats {
    None,
    /// The first of some copies gets the weight of them all, and the others none.
    Copies {
        /// For each row that is still to be learned.
        weights: std::vec::IntoIter<f32>,
        sums: WeightSums,
    },
    /// The weights are counts, in which one event of each class weighs so much.
    Counts([f64; 2]),
}

impl Repeats {
    /// The sums of the events' weights, where those of the rows are `given`.
    pub fn sums(&self, given: WeightSums) -> WeightSums {
        match self {
            Self::None => given,
            Self::Copies { sums, .. } => sums.clone().exposed_as(&given),
            Self::Counts(units) => given.of_events(*units),
        }
    }
}

#[derive(Clone, Copy)]
struct CensusRow {
    cell: u64,
    label: f32,
    weight: f32,
    row: u32,
}

/// The cells of some rows that have weight.
pub struct Census {
    loss: Loss,
    entries: Vec<CensusRow>,
    pub rows: usize,
    /// The chance that two rows would be of one cell, if the columns were independent.
    collision: f64,
}

/// How the labels within cells compare.
#[derive(Default)]
struct Agreement {
    cells: usize,
    groups: usize,
    /// Cells with more than one label, and how many there would be if labels fell at random.
    mixed: f64,
    mixed_by_chance: f64,
    /// Pairs of rows of one cell, and those of them with the same label.
    pairs: f64,
    agreeing: f64,
    /// The chance that any two rows have the same label.
    label_collision: f64,
}

fn pairs_among(count: usize) -> f64 {
    (count * count.saturating_sub(1) / 2) as f64
}

fn same_cell(a: &CensusRow, b: &CensusRow) -> bool {
    a.cell == b.cell
}

fn same_group(a: &CensusRow, b: &CensusRow) -> bool {
    a.cell == b.cell && a.label == b.label
}

/// The chance that two of a column's values are the same.
fn collision_of(mut hashes: Vec<u64>) -> f64 {
    hashes.sort_unstable();
    hashes.chunk_by(u64::eq).map(|alike| (alike.len() as f64 / hashes.len() as f64).powi(2)).sum()
}

fn exposure_hashes(exposures: &[f32]) -> Vec<u64> {
    exposures.iter().map(|exposure| mix(exposure.to_bits().into())).collect()
}

fn collision_in(schema: &Schema, table: &Table) -> Result<f64> {
    Ok(schema.value_hashes(table, 0..table.rows.min(COLLISION_ROWS))?.into_iter().map(collision_of).product())
}

impl Agreement {
    fn suggests_copies(&self) -> bool {
        self.mixed_by_chance >= MIN_EXPECTED && self.mixed <= MIXED_AMONG_COPIES * self.mixed_by_chance
    }

    fn suggests_counts(&self, loss: Loss) -> bool {
        let by_chance = self.pairs * self.label_collision;
        let are_all_mixed = self.mixed == self.cells as f64 && self.label_collision > 0.25;
        let never_agree =
            (by_chance >= MIN_EXPECTED || are_all_mixed) && self.agreeing <= AGREEING_AMONG_SUMS * by_chance;
        // Two classes agree in at least half of all pairs of events. Sums for each day of a cell do so less.
        never_agree || loss.has_classes() && self.pairs - 2.0 * self.agreeing > 4.0 * self.pairs.sqrt()
    }
}

impl Census {
    /// At 24 bytes a row, more would take over 1.5 GiB.
    pub const MAX_ROWS: usize = 1 << 26;

    pub fn new(loss: Loss) -> Self {
        Self { loss, entries: Vec::new(), rows: 0, collision: 1.0 }
    }

    pub fn add(&mut self, schema: &Schema, rows: &Labelled<f32>, job: &Job) -> Result<()> {
        let first = self.rows;
        if first == 0 && !rows.exposures.is_empty() {
            self.collision =
                collision_of(exposure_hashes(&rows.exposures[..rows.table.rows.min(COLLISION_ROWS)]));
        }
        let blocks = in_order(spans(0..rows.table.rows, BLOCK).into_par_iter().map(|block| {
            job.check()?;
            let mut cells = vec![0; block.len()];
            let exposures = rows.exposures.get(block.clone()).map(exposure_hashes);
            for hashes in schema.value_hashes(&rows.table, block.clone())?.into_iter().chain(exposures) {
                cells
                    .iter_mut()
                    .zip(hashes)
                    .for_each(|(cell, hash)| *cell = mix(*cell ^ hash).wrapping_add(1));
            }
            let entry = |(row, cell): (usize, u64)| {
                let weight = *rows.weights.get(row).unwrap_or(&1.0);
                let label = rows.labels[row];
                (weight > 0.0).then_some(CensusRow { cell, label, weight, row: (first + row) as u32 })
            };
            Ok(Vec::from_iter(block.zip(cells).filter_map(entry)))
        }))?;
        self.entries.extend(blocks.into_iter().flatten());
        self.rows += rows.table.rows;
        Ok(())
    }

    fn agreement(&mut self) -> Agreement {
        self.entries.shared_sort_by_key(|entry| (entry.cell, entry.label.to_bits(), entry.row));
        let mut labels = Vec::from_iter(self.entries.iter().map(|entry| entry.label.to_bits()));
        labels.shared_sort();
        let share = |alike: &[u32]| alike.len() as f64 / labels.len() as f64;
        let shares: HashMap<u32, f64> =
            labels.chunk_by(u32::eq).map(|alike| (alike[0], share(alike))).collect();
        let label_collision = labels.chunk_by(u32::eq).map(|alike| share(alike).powi(2)).sum();
        let mut found = Agreement { label_collision, ..Agreement::default() };
        for cell in self.entries.chunk_by(same_cell) {
            let groups = cell.chunk_by(same_group);
            found.cells += 1;
            found.groups += groups.clone().count();
            if cell.len() > 1 {
                found.mixed += f64::from(cell[0].label != cell[cell.len() - 1].label);
                found.mixed_by_chance += 1.0 - shares[&cell[0].label.to_bits()].powf(cell.len() as f64 - 1.0);
                found.pairs += pairs_among(cell.len());
                found.agreeing += groups.map(|group| pairs_among(group.len())).sum::<f64>();
            }
        }
        found
    }

    /// The ascending weights of a class.
    fn weights_of(&self, class: usize) -> Vec<f64> {
        let entries = self.entries.iter().filter(|entry| class_of(self.loss, entry.label) == class);
        let mut weights = Vec::from_iter(entries.map(|entry| f64::from(entry.weight)));
        weights.shared_sort_by(f64::total_cmp);
        weights
    }

    fn do_weights_vary(&self) -> bool {
        let mut firsts = [None; 2];
        self.entries.iter().any(|entry| {
            *firsts[class_of(self.loss, entry.label)].get_or_insert(entry.weight) != entry.weight
        })
    }

    /// For a sample of the rows: whether a census of them all may find any repeats.
    pub fn finds_suspects(mut self) -> bool {
        let agreement = self.agreement();
        // Where a sample has few pairs, one that differs is all the sign there is.
        let may_be_counts =
            agreement.mixed > 0.0 && agreement.agreeing == 0.0 && agreement.label_collision > 0.05;
        agreement.suggests_copies()
            || (may_be_counts || agreement.suggests_counts(self.loss)) && self.do_weights_vary()
    }

    fn pairs_by_chance(&self) -> f64 {
        pairs_among(self.entries.len()) * self.collision
    }

    /// What one event of each class weighs, if the weights are counts.
    fn units(&self, agreement: &Agreement) -> Option<[f64; 2]> {
        self.do_weights_vary().then_some(())?;
        // A regressor's summed rows hold means. Then each cell is there once, though chance would repeat some.
        let may_be_means =
            !self.loss.has_classes() && agreement.pairs == 0.0 && self.pairs_by_chance() >= MIN_EXPECTED;
        if !agreement.suggests_counts(self.loss) {
            return may_be_means.then(|| common_unit(self.weights_of(0).into_iter()))?.map(|unit| [unit; 2]);
        }
        let weights = [0, 1].map(|class| self.weights_of(class));
        let total: f64 = weights.iter().flatten().sum();
        // Counts that have faded with age have no common unit.
        let unit = |weights: &[f64]| {
            common_unit(weights.iter().copied()).or(weights.get(weights.len() / 4).copied()).unwrap_or(1.0)
        };
        let units = [0, 1].map(|class| unit(&weights[class]));
        let are_few = self.entries.len() < 2 * MIN_COUNTS;
        Some(if are_few { [units[0].min(units[1]).min(total / MIN_EVENTS); 2] } else { units })
    }

    /// For each class, how many rows of a group are copies of one event.
    fn copies(&self, agreement: &Agreement) -> [usize; 2] {
        // Mixed cells show that labels are noisy, and so that no rule makes the others agree.
        let is_noisy = agreement.mixed >= MIN_EXPECTED;
        let excess = if is_noisy { 1.5 } else { 4.0 };
        let are_copied = agreement.suggests_copies() && agreement.pairs > excess * self.pairs_by_chance();
        let of_class = |class: usize| {
            let groups = self
                .entries
                .chunk_by(same_group)
                .filter(|group| class_of(self.loss, group[0].label) == class);
            let mut sizes = Vec::from_iter(groups.map(<[CensusRow]>::len));
            sizes.sort_unstable();
            match sizes.iter().map(|&size| size as u64).fold(0, greatest_common_divisor) as usize {
                each @ 2.. if sizes.len() >= MIN_COUNTS && (is_noisy || are_copied) => each,
                // Uneven copies. Groups larger than nine in ten are taken to hold several events.
                _ if are_copied => sizes.get(sizes.len() * 9 / 10).copied().unwrap_or(1),
                _ => 1,
            }
        };
        let is_plausible = |&copies: &usize| copies <= MAX_COPIES && agreement.groups >= MIN_GROUPS;
        [0, 1].map(|class| Some(of_class(class)).filter(is_plausible).unwrap_or(1))
    }

    /// `sample` is some of the rows, from all over.
    pub fn repeats(mut self, schema: &Schema, sample: &Table) -> Result<Repeats> {
        let agreement = self.agreement();
        if agreement.suggests_copies() || !self.loss.has_classes() && agreement.pairs == 0.0 {
            self.collision *= collision_in(schema, sample)?;
        }
        if let Some(units) = self.units(&agreement) {
            return Ok(Repeats::Counts(units));
        }
        let copies = self.copies(&agreement);
        if copies == [1; 2] {
            return Ok(Repeats::None);
        }
        let mut weights = vec![0.0; self.rows];
        let mut labels = vec![0.0; self.rows];
        for group in self.entries.chunk_by(same_group) {
            let each = copies[class_of(self.loss, group[0].label)];
            let events = group.len().div_ceil(each);
            // Copies follow their event, or else the whole table was appended to itself.
            let shifts = group.iter().zip(&group[events..]).map(|(entry, copy)| copy.row - entry.row);
            let shifts = Vec::from_iter(shifts.take(events));
            let is_tiled = shifts.iter().all(|&shift| shift == shifts[0] && shift as usize > group.len());
            for (place, entry) in group.iter().enumerate() {
                let kept = group[if is_tiled { place % events } else { place - place % each }].row as usize;
                weights[kept] += entry.weight;
                labels[kept] = entry.label;
            }
        }
        let sums = WeightSums::by_class(self.loss, &labels, &weights);
        Ok(Repeats::Copies { sums, weights: weights.into_iter() })
    }
}
