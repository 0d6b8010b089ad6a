//! Whether equal rows are separate events, or copies of one, which would give each other's label away.

use std::collections::HashSet;

use super::cells::{CellSample, cells};
use super::holdout::folds_by_cell;
use super::{Folds, LabelSums};
use crate::data::{Interner, Key, Table};
use crate::error::Result;
use crate::hash::combine;
use crate::math::greatest_common_divisor;
use crate::runtime::Job;

/// Fewer repeated rows are no evidence of anything.
const FEW_REPEATS: f64 = 30.0;
/// A table of so few cells, with so many events in each, has no column that could tell its events apart.
const FEW_CELLS: usize = 100;
const MANY_EVENTS: f64 = 10.0;
/// Equal rows are copies if their labels have less than this share of the variance of all. With more, separate events
/// would share a fold and lose their means; with less, copies would leak.
const LEAST_SPREAD: f64 = 0.1;
const LEAST_SPREAD_IN_LARGE_GROUPS: f64 = 2.0 / 3.0;

#[derive(Clone, Copy, PartialEq)]
pub enum EqualRows {
    /// Separate events, each of which is there so many times, by its class.
    Events([u64; 2]),
    /// Copies of one event, or the sums of its two classes.
    Copies,
}

/// How many times every row of each class is there, from the rows of that class in some groups.
pub fn copies_by_class(groups: impl Iterator<Item = [u64; 2]>) -> [u64; 2] {
    /// Data made by a pattern has common divisors too, but few different counts.
    const DIFFERENT_COUNTS: usize = 5;
    /// The odds against finding the divisor by chance.
    const ODDS: f64 = 4000.0;
    let mut copies = [0; 2];
    let mut witnesses = [0; 2];
    let mut different = HashSet::new();
    for counts in groups {
        copies = [0, 1].map(|class| greatest_common_divisor(copies[class], counts[class]));
        witnesses = [0, 1].map(|class| witnesses[class] + i32::from(counts[class] > 0));
        if copies == [1, 1] {
            break;
        } else if different.len() < DIFFERENT_COUNTS {
            different.insert(counts);
        }
    }
    let is_sure = |class: usize| {
        different.len() == DIFFERENT_COUNTS && (copies[class] as f64).powi(witnesses[class]) >= ODDS
    };
    [0, 1].map(|class| if is_sure(class) { copies[class] } else { 1 })
}

fn total<'a>(cells: impl Iterator<Item = &'a LabelSums>) -> LabelSums {
    let mut total = LabelSums::default();
    cells.for_each(|&cell| total += cell);
    total
}

impl CellSample {
    fn repeats(&self) -> f64 {
        self.cells.iter().map(|cell| cell.weight - 1.0).sum()
    }

    fn copies(&self) -> [u64; 2] {
        match self.labels.classes() {
            Some(classes) => copies_by_class(self.cells.iter().map(|cell| cell.by_class(classes))),
            None => copies_by_class(self.cells.iter().map(|cell| [cell.weight as u64; 2])),
        }
    }

    /// `groups` are those of the finest block.
    pub fn equal_rows(&self, groups: usize) -> EqualRows {
        let all = total(self.cells.iter());
        let cells = self.cells.len();
        let copies = self.copies();
        let are_crowded = |copies: u64| all.weight / copies as f64 >= MANY_EVENTS * cells as f64;
        if cells <= FEW_CELLS && are_crowded(1) {
            return EqualRows::Events(if are_crowded(copies[0].min(copies[1])) { copies } else { [1, 1] });
        }
        let repeats = self.repeats();
        if repeats == 0.0 {
            return EqualRows::Events([1, 1]);
        } else if repeats < FEW_REPEATS.min(all.weight / 2.0) {
            return EqualRows::Copies;
        }
        // An analysis of variance, over the cells of several rows.
        let shared = || self.cells.iter().filter(|cell| cell.weight > 1.0);
        let scatter: f64 = shared().map(LabelSums::scatter).sum();
        let freedom = (shared().count() as f64 - 1.0).max(1.0);
        let within = scatter / repeats;
        let between = (total(shared()).scatter() - scatter) / freedom;

        // Where groups have several cells, little is lost by keeping each whole, so less evidence is needed.
        let has_several_cells = self.all_cells() >= 2.0 * groups as f64;
        let least_spread = if has_several_cells { LEAST_SPREAD_IN_LARGE_GROUPS } else { LEAST_SPREAD };
        let rarely_differ = within <= least_spread * all.scatter() / all.weight;
        // Summed rows differ more than chance allows: by four standard errors, or twofold.
        let always_differ = between < within * (1.0 - 4.0 * (2.0 / freedom).sqrt()).max(0.5);
        if rarely_differ || always_differ { EqualRows::Copies } else { EqualRows::Events(copies) }
    }

    /// Whether the rows of one class have more copies than those of the other, so that a count tells the label.
    fn copies_tell_labels(&self, equal_rows: EqualRows) -> bool {
        /// The ratio of the mean sizes of the classes' cells that matters.
        const UNEVEN: f64 = 1.1;
        let Some(classes) = self.labels.classes() else { return false };
        if let EqualRows::Events([negative, positive]) = equal_rows {
            return negative != positive;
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
    /// Under the other holdouts, copies share their group or time already.
    pub has_plain_folds: bool,
    pub seed: u64,
}

impl CopySearch<'_> {
    /// Whether the rows of a large table that have some of a column's values show no copies, which spares
    /// finding every row's cell. `groups` are those of the finest block.
    pub fn shows_none(&self, column: NumberedColumn, groups: usize, job: &Job) -> Result<bool> {
        /// About so many rows are looked at, in a table of at least eight times as many.
        const ROWS: usize = 1 << 15;
        let share = self.table.rows / ROWS;
        if share < 8 || column.keys.len() < ROWS / 8 {
            return Ok(false);
        }
        let limit = u64::MAX / share as u64;
        let is_chosen = Vec::from_iter(column.keys.iter().map(|&key| combine(0, key) < limit));
        let chosen = (0..).zip(column.ids).filter(|&(_, &id)| is_chosen[id as usize]);
        let rows = Vec::from_iter(chosen.map(|(row, _)| row));
        let Some(table) = self.table.take(&rows).ok().filter(|_| rows.len() >= ROWS / 4) else {
            return Ok(false);
        };
        let labels = Vec::from_iter(rows.iter().map(|&row| self.labels[row as usize]));
        Ok(CellSample::of(&cells(&table, job)?, &labels).equal_rows(groups / share)
            == EqualRows::Events([1, 1]))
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
        let sample = CellSample::of(&cells, self.labels);
        let equal_rows = sample.equal_rows(groups);
        let copies = if let EqualRows::Events(copies) = equal_rows { copies } else { [u64::MAX; 2] };
        let copies_of = |label: f64| copies[usize::from(sample.labels.values.first() != Some(&label))];
        match folds.filter(|_| self.has_plain_folds) {
            Some(folds) if equal_rows == EqualRows::Copies => {
                folds.of = folds_by_cell(&cells, folds.count, self.seed)
            }
            Some(folds) if copies != [1, 1] => *folds = folds.take(&self.firsts(&cells, copies_of, job)?),
            _ => {}
        }
        (has_counts && sample.copies_tell_labels(equal_rows))
            .then(|| self.firsts(&cells, copies_of, job))
            .transpose()
    }

    /// For each row, the first of the rows that are copies of its event. `copies_of` a label is how many those are.
    fn firsts(&self, cells: &[u64], copies_of: impl Fn(f64) -> u64, job: &Job) -> Result<Vec<u32>> {
        let key = |row: usize| combine(cells[row], self.labels[row].to_bits());
        let mut alike = Interner::default();
        let ids =
            alike.intern(cells.len(), job, |rows: std::ops::Range<usize>| Ok(rows.map(key).collect()))?;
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
