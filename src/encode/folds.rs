//! Sums that leave out an item's own fold.
//!
//! Sums are only ever added. Subtracting a fold from a total would leave its rounding error, and
//! with it a trace of its labels, in the feature.

use std::ops::AddAssign;
use std::sync::OnceLock;

use super::labels::{LabelSums, Summand};
use crate::error::{Result, ensure};
use crate::partition::rows_by_group;
use crate::simd::prefetch_far;

/// How many items ahead their groups' sums are fetched, where there are more groups than stay in the cache.
const AHEAD: usize = 48;
const CACHED_GROUPS: usize = 1 << 12;

/// Which folds count for an item, and in what.
#[derive(Clone, Copy, Default)]
pub struct FoldPolicy {
    /// Whether only earlier folds count, and not all the others.
    pub is_ordered: bool,
    /// Whether counts are held out as labels are.
    pub holds_counts: bool,
    /// The mean label where no row counts.
    pub prior: Option<f64>,
}

/// The fold of each item. An item is a row, or all the rows of a group within one fold.
pub struct Folds {
    pub of: Vec<u32>,
    pub count: usize,
    pub policy: FoldPolicy,
    /// The items by fold, and where each fold starts.
    members: OnceLock<(Vec<u32>, Vec<usize>)>,
}

/// For each item, the sums of its group over the folds that count for it.
pub enum OutOfFold<T> {
    ByGroupAndFold(Vec<T>, usize),
    ByItem(Vec<T>),
}

impl<T: Summand> OutOfFold<T> {
    #[inline(always)]
    pub fn get(&self, item: usize, group: u32, fold: u32) -> LabelSums {
        match self {
            Self::ByGroupAndFold(sums, folds) => sums[group as usize * folds + fold as usize].into(),
            Self::ByItem(sums) => sums[item].into(),
        }
    }
}

impl Folds {
    pub fn new(of: Vec<u32>, count: usize, policy: FoldPolicy) -> Result<Self> {
        let highest = of.iter().fold(0, |highest, &fold| fold.max(highest));
        ensure!((highest as usize) < count, "a fold is out of range");
        Ok(Self { of, count, policy, members: OnceLock::new() })
    }

    /// The folds of other items, each of which stands for one of these.
    pub fn take(&self, items: &[u32]) -> Self {
        Self {
            of: items.iter().map(|&item| self.of[item as usize]).collect(),
            members: OnceLock::new(),
            ..*self
        }
    }

    /// For each fold, the sum of what the folds that count for it `own`.
    #[inline(always)]
    fn gather<T: Copy + Default + AddAssign>(&self, own: &[T], others: &mut [T]) {
        let [mut before, mut after] = [T::default(); 2];
        for (others, &own) in others.iter_mut().zip(own) {
            *others = before;
            before += own;
        }
        for (others, &own) in others.iter_mut().zip(own).rev().filter(|_| !self.policy.is_ordered) {
            *others += after;
            after += own;
        }
    }

    /// For each fold, the sum over all the items that count for it.
    pub fn totals<T: Copy + Default + AddAssign>(&self, of_item: impl Fn(usize) -> T) -> Vec<T> {
        let mut own = vec![T::default(); self.count];
        self.of.iter().enumerate().for_each(|(item, &fold)| own[fold as usize] += of_item(item));
        let mut others = own.clone();
        self.gather(&own, &mut others);
        others
    }

    /// `ids` has the group of each item.
    pub fn out_of_fold<T: Summand>(
        &self,
        groups: usize,
        ids: &[u32],
        sums_of: impl Fn(usize) -> T,
    ) -> OutOfFold<T> {
        match groups * self.count <= self.of.len() {
            true => OutOfFold::ByGroupAndFold(self.by_table(groups, ids, sums_of), self.count),
            false => OutOfFold::ByItem(self.by_sweeps(groups, ids, sums_of)),
        }
    }

    fn by_table<T: Summand>(&self, groups: usize, ids: &[u32], sums_of: impl Fn(usize) -> T) -> Vec<T> {
        let folds = self.count;
        let mut table = vec![T::default(); groups * folds];
        for (first, (ids, of)) in (0..).step_by(AHEAD).zip(ids.chunks(AHEAD).zip(self.of.chunks(AHEAD))) {
            let cells = ids.iter().zip(of).map(|(&id, &fold)| id as usize * folds + fold as usize);
            if groups > CACHED_GROUPS {
                cells.clone().for_each(|cell| prefetch_far(&table, cell));
            }
            cells.zip(first..).for_each(|(cell, item)| table[cell] += sums_of(item));
        }
        let mut own = vec![T::default(); self.count];
        for cells in table.chunks_mut(self.count) {
            own.copy_from_slice(cells);
            self.gather(&own, cells);
        }
        table
    }

    /// Goes through the folds forwards and then backwards, so memory does not grow with their count.
    fn by_sweeps<T: Summand>(&self, groups: usize, ids: &[u32], sums_of: impl Fn(usize) -> T) -> Vec<T> {
        let (members, starts) = self.members.get_or_init(|| rows_by_group(&self.of, self.count));
        let group = |item: u32| ids[item as usize] as usize;
        let mut others = vec![T::default(); self.of.len()];
        let mut passed = vec![T::default(); groups];
        for backwards in [false, true].into_iter().take(if self.policy.is_ordered { 1 } else { 2 }) {
            passed.fill(T::default());
            for step in 0..self.count {
                let fold = if backwards { self.count - 1 - step } else { step };
                let items = &members[starts[fold]..starts[fold + 1]];
                // A few at a time, so that what was prefetched is still in the cache.
                for items in items.chunks(AHEAD).filter(|_| step > 0) {
                    items.iter().for_each(|&item| prefetch_far(&passed, group(item)));
                    items.iter().for_each(|&item| others[item as usize] += passed[group(item)]);
                }
                for items in items.chunks(AHEAD).filter(|_| step + 1 < self.count) {
                    items.iter().for_each(|&item| prefetch_far(&passed, group(item)));
                    items.iter().for_each(|&item| passed[group(item)] += sums_of(item as usize));
                }
            }
        }
        others
    }
}
