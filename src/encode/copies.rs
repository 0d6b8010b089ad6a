//! Whether equal rows are separate events, or copies of one, which would give each other's label away.
//!
//! Rows that agree in every column form a cell. A sample of the cells tells what such rows are.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use rayon::prelude::*;

use super::holdout::folds_by_cell;
use super::{DistinctLabels, FoldPolicy, Folds, LabelSums, TwoValues};
use crate::archive::{Archive, Parts, sound};
use crate::data::lists::Exploded;
use crate::data::{Column, Interner, Key, Table};
use crate::error::{Result, ensure};
use crate::hash::{combine, mix};
use crate::math::greatest_common_divisor;
use crate::memory::zeroed;
use crate::runtime::{Job, Tasks, in_order, spans};

/// The rows of one task.
const CHUNK: usize = 1 << 13;
/// The cells of a sample: enough for every share below to be known within a percent or two.
const SAMPLED: usize = 1 << 15;
/// A hash leaves its top bits clear, so that it is a whole number with a key.
const HASH_BITS: u32 = 61;
/// Fewer repeated rows are no evidence of anything.
const FEW_REPEATS: f64 = 30.0;
/// A table of so few cells, with so many events in each, has no column that could tell its events apart.
const FEW_CELLS: usize = 100;
const MANY_EVENTS: f64 = 10.0;
/// Equal rows are copies if their labels have less than this share of the variance of all. With more, separate events
/// would share a fold and lose their means; with less, copies would leak.
const LEAST_SPREAD: f64 = 0.1;
const LEAST_SPREAD_IN_LARGE_GROUPS: f64 = 2.0 / 3.0;

#[derive(PartialEq)]
pub enum EqualRows {
    /// Separate events, each of which is there so many times, by its class. Real labels are all of one class.
    Events(Vec<u64>),
    /// Copies of one event, or the sums of its classes.
    Copies,
}

impl EqualRows {
    pub fn has_copies(&self) -> bool {
        !matches!(self, Self::Events(copies) if copies.iter().all(|&count| count == 1))
    }
}

/// A list's key is the sum of its items'.
fn keys_of(column: &Column, rows: Range<usize>) -> Result<Vec<Key>> {
    if column.item_type().is_none() {
        return column.keys(rows);
    }
    let mut keys = vec![0u64; rows.len()];
    let Exploded { table, parents, .. } =
        Exploded::of(&Table { rows: rows.len(), columns: vec![column.slice(rows)], first_row: 0 })?;
    for (row, item) in parents.into_iter().zip(table.columns[0].keys(0..table.rows)?) {
        keys[row as usize] = keys[row as usize].wrapping_add(mix(item));
    }
    Ok(keys)
}

/// Each row's cell, as a hash of its values. A column with no keys is left out.
pub fn cells(table: &Table, job: &Job) -> Result<Vec<u64>> {
    let parts = spans(0..table.rows, CHUNK);
    let is_keyed = |(_, column): &(usize, &Column)| {
        let has_keys = |rows: &Range<usize>| job.check().is_ok() && keys_of(column, rows.clone()).is_ok();
        column.always_has_keys() || parts.par_iter().all_hold(has_keys)
    };
    let columns = Vec::from_iter(table.columns.iter().enumerate().filter(is_keyed));
    let mut cells: Vec<u64> = zeroed(table.rows)?;
    in_order(cells.par_chunks_mut(CHUNK).zip(&parts).map(|(cells, rows)| {
        job.check()?;
        for &(place, column) in &columns {
            let salt = combine(0, place as u64);
            let add = |(cell, key): (&mut u64, Key)| *cell = cell.wrapping_add(mix(key ^ salt));
            cells.iter_mut().zip(keys_of(column, rows.clone())?).for_each(add);
        }
        cells.iter_mut().for_each(|cell| *cell >>= u64::BITS - HASH_BITS);
        Ok(())
    }))?;
    Ok(cells)
}

/// How many times every row of each class is there, from the rows of that class in some groups.
pub fn copies_by_class(classes: usize, groups: impl Iterator<Item = impl AsRef<[u64]>>) -> Vec<u64> {
    /// Data made by a pattern has common divisors too, but few different counts.
    const DIFFERENT_COUNTS: usize = 5;
    /// The odds against finding the divisor by chance.
    const ODDS: f64 = 4000.0;
    let mut copies = vec![0; classes];
    let mut witnesses = vec![0; classes];
    let mut different = HashSet::new();
    for counts in groups {
        for (class, &count) in counts.as_ref().iter().enumerate() {
            copies[class] = greatest_common_divisor(copies[class], count);
            witnesses[class] += i32::from(count > 0);
        }
        if copies.iter().all(|&count| count == 1) {
            break;
        } else if different.len() < DIFFERENT_COUNTS {
            different.insert(counts.as_ref().to_vec());
        }
    }
    let if_sure = |copies: u64, witnesses: i32| {
        (different.len() == DIFFERENT_COUNTS && (copies as f64).powi(witnesses) >= ODDS).then_some(copies)
    };
    // Among many classes some are too rare to tell, and go by what all have in common.
    let common = copies.iter().copied().fold(0, greatest_common_divisor);
    let usual = if_sure(common, witnesses.iter().sum()).filter(|_| classes > 2).unwrap_or(1);
    copies
        .into_iter()
        .zip(witnesses)
        .map(|(copies, witnesses)| if_sure(copies, witnesses).unwrap_or(usual))
        .collect()
}

/// All the rows of the cells with the lowest hashes. It is the same however the rows are ordered or shared out.
pub struct CellSample {
    /// It holds one cell in two to this power.
    halvings: u32,
    hashes: Interner,
    /// The rows have no weights here, so a cell's `weight` is its rows.
    cells: Vec<LabelSums>,
    labels: DistinctLabels,
    /// How many classes the labels are the places of, if more than two; else 0.
    classes: usize,
    /// The rows of each of those, by the hash of a cell and the class.
    by_class: BTreeMap<[u64; 2], u64>,
}

impl CellSample {
    pub fn of(hashes: &[u64], labels: &[f64], classes: usize) -> Self {
        let rule = if classes == 0 { TwoValues::Classes } else { TwoValues::Real };
        let (cells, by_class) = Default::default();
        let mut sample = Self {
            halvings: 0,
            hashes: Interner::default(),
            cells,
            labels: DistinctLabels::new(rule),
            classes,
            by_class,
        };
        sample.labels.note(labels);
        let sums = |&label: &f64| LabelSums { weight: 1.0, labels: label, squares: label * label };
        for (hashes, labels) in hashes.chunks(CHUNK).zip(labels.chunks(CHUNK)) {
            sample.insert(hashes.iter().copied().zip(labels.iter().map(sums)));
            if classes > 0 {
                sample
                    .insert_classes(hashes.iter().zip(labels).map(|(&hash, &class)| [hash, class as u64, 1]));
            }
        }
        sample
    }

    /// The cells of the sample have hashes below this.
    fn limit(&self) -> u64 {
        1 << (HASH_BITS - self.halvings)
    }

    /// Each entry is the hash of a cell, a class, and its rows there.
    fn insert_classes(&mut self, entries: impl Iterator<Item = [u64; 3]>) {
        let limit = self.limit();
        for [hash, class, rows] in entries.filter(|entry| entry[0] < limit) {
            *self.by_class.entry([hash, class]).or_default() += rows;
        }
    }

    fn insert(&mut self, cells: impl Iterator<Item = (u64, LabelSums)>) {
        let limit = self.limit();
        let (hashes, cells): (Vec<u64>, Vec<LabelSums>) = cells.filter(|&(hash, _)| hash < limit).unzip();
        let mut ids = vec![0; hashes.len()];
        self.hashes.insert_each(&hashes, &mut ids);
        self.cells.resize(self.hashes.keys().len(), LabelSums::default());
        ids.into_iter().zip(cells).for_each(|(id, cell)| self.cells[id as usize] += cell);
        if self.cells.len() > SAMPLED {
            self.thin(self.halvings + 1);
        }
    }

    fn thin(&mut self, halvings: u32) {
        self.halvings = halvings;
        self.by_class.split_off(&[self.limit(), 0]);
        let hashes = std::mem::take(&mut self.hashes).into_keys();
        let cells = std::mem::take(&mut self.cells);
        self.insert(hashes.into_iter().zip(cells));
    }

    /// For a cluster to move.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut parts = Parts::default();
        parts.put("halvings", vec![self.halvings]);
        parts.put("hashes", self.hashes.keys());
        parts.put::<f64>("cells", bytemuck::cast_slice(&self.cells));
        let entries = self.by_class.iter().flat_map(|(&[hash, class], &rows)| [hash, class, rows]);
        parts.put("by_class", Vec::from_iter(entries));
        self.labels.save(&mut parts);
        parts.to_bytes()
    }

    pub fn absorb(&mut self, bytes: &[u8]) -> Result<()> {
        let archive = Archive::open(&bytes)?;
        let [halvings] = archive.take_array("halvings", |halvings: u32| halvings < HASH_BITS)?;
        let hashes: Vec<u64> = archive.take("hashes")?;
        let sums: Vec<f64> = archive.take("cells")?;
        sound("cells", sums.len() == 3 * hashes.len())?;
        self.labels.note(&archive.take::<f64>("labels")?);
        self.thin(halvings.max(self.halvings));
        self.insert(hashes.into_iter().zip(bytemuck::cast_slice(&sums).iter().copied()));
        let entries: Vec<u64> = archive.take("by_class")?;
        let entries = entries.as_chunks::<3>().0;
        sound("by_class", entries.iter().all(|entry| entry[1] < self.classes as u64))?;
        self.insert_classes(entries.iter().copied());
        Ok(())
    }

    fn repeats(&self) -> f64 {
        self.cells.iter().map(|cell| cell.weight - 1.0).sum()
    }

    /// How many classes [`Self::rows_by_class`] tells apart.
    fn class_count(&self) -> usize {
        if self.labels.classes().is_some() { 2 } else { self.classes.max(1) }
    }

    fn class_of(&self, label: f64) -> usize {
        match self.labels.classes() {
            Some(_) => usize::from(self.labels.values.first() != Some(&label)),
            None if self.classes > 0 => label as usize,
            None => 0,
        }
    }

    fn total(&self, cells: &[usize]) -> LabelSums {
        let mut total = LabelSums::default();
        cells.iter().for_each(|&cell| total += self.cells[cell]);
        total
    }

    /// The rows of each class in some cells together.
    fn rows_by_class(&self, cells: &[usize]) -> Vec<u64> {
        if self.classes == 0 {
            let total = self.total(cells);
            return self
                .labels
                .classes()
                .map_or(vec![total.weight as u64], |both| total.by_class(both).into());
        }
        let mut counts = vec![0; self.classes];
        for hash in cells.iter().map(|&cell| self.hashes.keys()[cell]) {
            for (&[_, class], rows) in self.by_class.range([hash, 0]..=[hash, u64::MAX]) {
                counts[class as usize] += rows;
            }
        }
        counts
    }

    /// The sum of the squared distances of the labels of some cells from their mean. Many classes have no order, so
    /// it is then summed over their flags.
    fn scatter(&self, cells: &[usize]) -> f64 {
        let total = self.total(cells);
        if self.classes == 0 {
            return total.scatter();
        }
        let of_class = |rows: u64| LabelSums::of_flags(total.weight, rows as f64).scatter();
        self.rows_by_class(cells).into_iter().map(of_class).sum()
    }

    /// `groups` are those of the finest block.
    pub fn equal_rows(&self, groups: usize) -> EqualRows {
        let cells = self.cells.len();
        let all = Vec::from_iter(0..cells);
        let rows = self.total(&all).weight;
        let copies = copies_by_class(self.class_count(), (0..cells).map(|cell| self.rows_by_class(&[cell])));
        let single_events = EqualRows::Events(vec![1; copies.len()]);
        // A summed log has more rows in a cell the more classes there are.
        let many_events = MANY_EVENTS * (self.classes as f64 / 2.0).max(1.0);
        let are_crowded = |copies: u64| rows / copies as f64 >= many_events * cells as f64;
        if cells <= FEW_CELLS && are_crowded(1) {
            let fewest = copies.iter().copied().min().unwrap_or(1);
            return if are_crowded(fewest) { EqualRows::Events(copies) } else { single_events };
        }
        let repeats = self.repeats();
        if repeats == 0.0 {
            return single_events;
        } else if repeats < FEW_REPEATS.min(rows / 2.0) {
            return EqualRows::Copies;
        }
        // An analysis of variance, over the cells of several rows.
        let shared = Vec::from_iter((0..cells).filter(|&cell| self.cells[cell].weight > 1.0));
        let scatter: f64 = shared.iter().map(|&cell| self.scatter(&[cell])).sum();
        let freedom = (shared.len() as f64 - 1.0).max(1.0);
        let variance = self.scatter(&all) / rows;
        let within = scatter / repeats;
        let between = (self.scatter(&shared) - scatter) / freedom;
        // The flags of so many equally common classes, less one, would have this variance.
        let free_flags = if self.classes == 0 { 1.0 } else { (variance / (1.0 - variance)).max(1.0) };

        // Where groups have several cells, little is lost by keeping each whole, so less evidence is needed.
        let all_cells = cells as f64 * f64::from(self.halvings).exp2();
        let has_several_cells = all_cells >= 2.0 * groups as f64;
        let least_spread = if has_several_cells { LEAST_SPREAD_IN_LARGE_GROUPS } else { LEAST_SPREAD };
        let rarely_differ = within <= least_spread * variance;
        // Summed rows differ more than chance allows: by four standard errors, or twofold.
        let always_differ = between < within * (1.0 - 4.0 * (2.0 / (freedom * free_flags)).sqrt()).max(0.5);
        if rarely_differ || always_differ { EqualRows::Copies } else { EqualRows::Events(copies) }
    }

    /// Whether the rows of one class have more copies than those of the other, so that a count tells the label.
    fn copies_tell_labels(&self, equal_rows: &EqualRows) -> bool {
        /// The ratio of the mean sizes of the classes' cells that matters.
        const UNEVEN: f64 = 1.1;
        let Some(classes) = self.labels.classes() else { return false };
        if let EqualRows::Events(copies) = equal_rows {
            return copies[0] != copies[1];
        }
        let [negative, positive] = [0, 1].map(|class| {
            let rows = |cell: &LabelSums| cell.by_class(classes)[class] as f64;
            let sizes: f64 = self.cells.iter().map(|cell| rows(cell) * cell.weight).sum();
            sizes / self.cells.iter().map(rows).sum::<f64>()
        });
        self.repeats() >= FEW_REPEATS && negative.max(positive) > UNEVEN * negative.min(positive)
    }
}

/// A column whose keys are known: each row's group, and each group's key.
pub struct NumberedColumn<'a> {
    pub ids: &'a [u32],
    pub keys: &'a [Key],
}

/// What it takes to find the copies among training rows.
pub struct CopySearch<'a> {
    /// The columns that are used, and then any others.
    pub table: Table,
    pub labels: &'a [f64],
    /// How many classes the labels are the places of, if more than two; else 0.
    pub classes: usize,
    /// Under the other holdouts, copies share their group or time already.
    pub has_plain_folds: bool,
    pub seed: u64,
}

impl CopySearch<'_> {
    /// Whether the rows of a large table that have some of a column's values show no copies, which spares
    /// finding every row's cell. `groups` are those of the finest block.
    pub fn shows_none(&self, column: Option<NumberedColumn>, groups: usize, job: &Job) -> Result<bool> {
        /// About so many rows are looked at, in a table of at least eight times as many.
        const ROWS: usize = 1 << 15;
        let share = self.table.rows / ROWS;
        let Some(column) = column.filter(|column| share >= 8 && column.keys.len() >= ROWS / 8) else {
            return Ok(false);
        };
        let limit = u64::MAX / share as u64;
        let is_chosen = Vec::from_iter(column.keys.iter().map(|&key| combine(0, key) < limit));
        let chosen = (0..).zip(column.ids).filter(|&(_, &id)| is_chosen[id as usize]);
        let rows = Vec::from_iter(chosen.map(|(row, _)| row));
        let Some(table) = self.table.take(&rows).ok().filter(|_| rows.len() >= ROWS / 4) else {
            return Ok(false);
        };
        let labels = Vec::from_iter(rows.iter().map(|&row| self.labels[row as usize]));
        Ok(!CellSample::of(&cells(&table, job)?, &labels, self.classes)
            .equal_rows(groups / share)
            .has_copies())
    }

    /// Moves the copies of a row into one fold. If their number tells its label, and the encoder `has_counts`,
    /// returns for each row the first of its copies.
    pub fn keep_together(
        &self,
        folds: Option<&mut Folds>,
        groups: usize,
        has_counts: bool,
        job: &Job,
    ) -> Result<Option<Vec<u32>>> {
        let cells = cells(&self.table, job)?;
        let sample = CellSample::of(&cells, self.labels, self.classes);
        let equal_rows = sample.equal_rows(groups);
        let copies_of = |label: f64| match &equal_rows {
            EqualRows::Events(copies) => copies[sample.class_of(label)],
            EqualRows::Copies => u64::MAX,
        };
        match folds.filter(|_| self.has_plain_folds) {
            Some(folds) if equal_rows == EqualRows::Copies => {
                folds.of = folds_by_cell(&cells, folds.count, self.seed)
            }
            Some(folds) if equal_rows.has_copies() => {
                *folds = folds.take(&self.firsts(&cells, copies_of, job)?)
            }
            _ => {}
        }
        (has_counts && sample.copies_tell_labels(&equal_rows))
            .then(|| self.firsts(&cells, copies_of, job))
            .transpose()
    }

    /// For each row, the first of the rows that are copies of its event. `copies_of` a label is how many those are.
    fn firsts(&self, cells: &[u64], copies_of: impl Fn(f64) -> u64, job: &Job) -> Result<Vec<u32>> {
        let key = |row: usize| combine(cells[row], self.labels[row].to_bits());
        let mut alike = Interner::default();
        let ids = alike.intern(cells.len(), job, |rows: Range<usize>| Ok(rows.map(key).collect()))?;
        // For each set of alike rows: the copies that are still to come, and the first of them.
        let mut open = vec![(0, 0); alike.keys().len()];
        let first_of = |(row, id): (usize, u32)| {
            let (awaited, first) = &mut open[id as usize];
            if *awaited == 0 {
                (*awaited, *first) = (copies_of(self.labels[row]), row as u32);
            }
            *awaited -= 1;
            *first
        };
        Ok(ids.into_iter().enumerate().map(first_of).collect())
    }
}

/// Leave-one-out folds for some rows, but that the rows which would give each other's label away share one.
pub fn finest_folds(table: Table, labels: &[f64], job: &Job) -> Result<Vec<u32>> {
    ensure!(labels.len() == table.rows, "expected a label for each row");
    let mut folds = Folds::new(Vec::from_iter(0..table.rows as u32), table.rows, FoldPolicy::default())?;
    // A model may learn any set of the columns, so no block is coarser than the cells.
    let groups = table.rows;
    CopySearch { table, labels, classes: 0, has_plain_folds: true, seed: 0 }.keep_together(
        Some(&mut folds),
        groups,
        false,
        job,
    )?;
    Ok(folds.of)
}
