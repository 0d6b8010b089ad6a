//! Label sums that leave out an item's own fold.
//!
//! Sums are only ever added. Subtracting a fold from a total would leave its rounding error, and
//! with it a trace of its labels, in the feature.

use std::sync::OnceLock;

use rayon::prelude::*;

use super::tally::Sums;
use crate::data::{Column, Keys};
use crate::error::{Result, ensure};
use crate::hash::{Purpose, combine};
use crate::partition::rows_by_group;
use crate::runtime::{in_order, spans};

pub fn fold_by_row(rows: std::ops::Range<usize>, folds: u32, seed: u64) -> Vec<u32> {
    let seed = Purpose::Folds.seed(seed);
    rows.into_par_iter().with_min_len(1 << 14).map(|row| fold_of(seed, row as u64, folds)).collect()
}

pub fn fold_by_key(column: &Column, folds: u32, seed: u64) -> Result<Vec<u32>> {
    let seed = Purpose::Folds.seed(seed);
    let parts = in_order(spans(0..column.rows(), 1 << 15).into_par_iter().map(|rows| {
        let mut keys = Keys::default();
        column.push_keys(rows, &mut keys)?;
        Ok(keys.keys.into_iter().map(|key| fold_of(seed, key, folds)).collect::<Vec<_>>())
    }));
    Ok(parts?.concat())
}

fn fold_of(seed: u64, value: u64, folds: u32) -> u32 {
    (((combine(seed, value) >> 32) * u64::from(folds)) >> 32) as u32
}

/// The fold of each item. An item is a row, or all the rows of a group within one fold.
pub struct Folds<'a> {
    pub(super) of: &'a [u32],
    pub(super) count: usize,
    /// Whether only earlier folds count, and not all the others.
    pub(super) ordered: bool,
    members: OnceLock<(Vec<u32>, Vec<usize>)>,
}

/// For each item, the sums of its group over the folds that count for it.
pub enum Others {
    ByGroupAndFold(Vec<Sums>, usize),
    ByItem(Vec<Sums>),
}

impl Others {
    #[inline(always)]
    pub fn get(&self, item: usize, group: u32, fold: u32) -> Sums {
        match self {
            Self::ByGroupAndFold(sums, folds) => sums[group as usize * folds + fold as usize],
            Self::ByItem(sums) => sums[item],
        }
    }
}

impl<'a> Folds<'a> {
    pub fn new(of: &'a [u32], count: usize, ordered: bool) -> Result<Self> {
        ensure!(
            count > 0 && of.iter().fold(0, |most, &fold| fold.max(most)) < count as u32,
            "a fold is out of range"
        );
        Ok(Self { of, count, ordered, members: OnceLock::new() })
    }

    pub(super) fn others(
        &self,
        groups: usize,
        group_of: impl Fn(usize) -> usize,
        sums_of: impl Fn(usize) -> Sums,
    ) -> Others {
        if groups == 1 || groups * self.count <= self.of.len() {
            self.by_table(groups, group_of, sums_of)
        } else {
            self.by_sweeps(groups, group_of, sums_of)
        }
    }

    fn by_table(
        &self,
        groups: usize,
        group_of: impl Fn(usize) -> usize,
        sums_of: impl Fn(usize) -> Sums,
    ) -> Others {
        let mut table = vec![Sums::default(); groups * self.count];
        for (item, &fold) in self.of.iter().enumerate() {
            table[group_of(item) * self.count + fold as usize] += sums_of(item);
        }
        let mut own = vec![Sums::default(); self.count];
        for cells in table.chunks_mut(self.count) {
            own.copy_from_slice(cells);
            let [mut before, mut after] = [Sums::default(); 2];
            for fold in 0..self.count {
                cells[fold] = before;
                before += own[fold];
            }
            for fold in (0..self.count).rev().filter(|_| !self.ordered) {
                cells[fold] += after;
                after += own[fold];
            }
        }
        Others::ByGroupAndFold(table, self.count)
    }

    /// Goes through the folds forwards and then backwards, so memory does not grow with their count.
    fn by_sweeps(
        &self,
        groups: usize,
        group_of: impl Fn(usize) -> usize,
        sums_of: impl Fn(usize) -> Sums,
    ) -> Others {
        let (members, starts) = self.members.get_or_init(|| rows_by_group(self.of, self.count));
        let mut others = vec![Sums::default(); self.of.len()];
        let mut passed = vec![Sums::default(); groups];
        for backwards in [false, true].into_iter().take(if self.ordered { 1 } else { 2 }) {
            passed.fill(Sums::default());
            for step in 0..self.count {
                let fold = if backwards { self.count - 1 - step } else { step };
                let items = members[starts[fold]..starts[fold + 1]].iter().map(|&item| item as usize);
                if step > 0 {
                    items.clone().for_each(|item| others[item] += passed[group_of(item)]);
                }
                if step + 1 < self.count {
                    items.for_each(|item| passed[group_of(item)] += sums_of(item));
                }
            }
        }
        Others::ByItem(others)
    }
}
