//! Label sums that leave out an item's own fold.
//!
//! Sums are only ever added. Subtracting a fold from a total would leave its rounding error, and
//! with it a trace of its labels, in the feature.

use std::sync::OnceLock;

use super::tally::{Summand, Sums};
use crate::error::{Result, ensure};
use crate::partition::rows_by_group;
use crate::simd::prefetch_far;

/// How many items ahead their groups' sums are fetched, where there are more groups than stay in the cache.
const AHEAD: usize = 48;
const CACHED_GROUPS: usize = 1 << 12;

/// Which folds count for an item, and in what.
#[derive(Clone, Copy, Default)]
pub struct Reach {
    /// Whether only earlier folds count, and not all the others.
    pub is_ordered: bool,
    /// Whether counts are held out as labels are.
    pub holds_counts: bool,
    /// The mean label where no row counts.
    pub prior: Option<f64>,
}

impl Reach {
    /// For each fold, the sum of what the folds that count for it `own`.
    #[inline(always)]
    pub(super) fn gather<T: Copy + Default + std::ops::AddAssign>(&self, own: &[T], others: &mut [T]) {
        let [mut before, mut after] = [T::default(); 2];
        for (others, &own) in others.iter_mut().zip(own) {
            *others = before;
            before += own;
        }
        for (others, &own) in others.iter_mut().zip(own).rev().filter(|_| !self.is_ordered) {
            *others += after;
            after += own;
        }
    }
}

/// The fold of each item. An item is a row, or all the rows of a group within one fold.
pub struct Folds<'a> {
    pub(super) of: &'a [u32],
    pub(super) count: usize,
    pub(super) reach: Reach,
    members: OnceLock<(Vec<u32>, Vec<usize>)>,
}

/// For each item, the sums of its group over the folds that count for it.
pub enum Others<T> {
    ByGroupAndFold(Vec<T>, usize),
    ByItem(Vec<T>),
}

impl<T: Summand> Others<T> {
    #[inline(always)]
    pub fn get(&self, item: usize, group: u32, fold: u32) -> Sums {
        match self {
            Self::ByGroupAndFold(sums, folds) => sums[group as usize * folds + fold as usize].into(),
            Self::ByItem(sums) => sums[item].into(),
        }
    }
}

impl<'a> Folds<'a> {
    pub fn new(of: &'a [u32], count: usize, reach: Reach) -> Result<Self> {
        ensure!(
            count > 0 && of.iter().fold(0, |most, &fold| fold.max(most)) < count as u32,
            "a fold is out of range"
        );
        Ok(Self { of, count, reach, members: OnceLock::new() })
    }

    pub(super) fn others<T: Summand>(
        &self,
        groups: usize,
        group_of: impl Fn(usize) -> usize,
        sums_of: impl Fn(usize) -> T,
    ) -> Others<T> {
        if groups == 1 || groups * self.count <= self.of.len() {
            self.by_table(groups, group_of, sums_of)
        } else {
            self.by_sweeps(groups, group_of, sums_of)
        }
    }

    fn by_table<T: Summand>(
        &self,
        groups: usize,
        group_of: impl Fn(usize) -> usize,
        sums_of: impl Fn(usize) -> T,
    ) -> Others<T> {
        let mut table = vec![T::default(); groups * self.count];
        for (item, &fold) in self.of.iter().enumerate() {
            if let Some(&fold) = self.of.get(item + AHEAD).filter(|_| groups > CACHED_GROUPS) {
                prefetch_far(&table, group_of(item + AHEAD) * self.count + fold as usize);
            }
            table[group_of(item) * self.count + fold as usize] += sums_of(item);
        }
        let mut own = vec![T::default(); self.count];
        for cells in table.chunks_mut(self.count) {
            own.copy_from_slice(cells);
            self.reach.gather(&own, cells);
        }
        Others::ByGroupAndFold(table, self.count)
    }

    /// Goes through the folds forwards and then backwards, so memory does not grow with their count.
    fn by_sweeps<T: Summand>(
        &self,
        groups: usize,
        group_of: impl Fn(usize) -> usize,
        sums_of: impl Fn(usize) -> T,
    ) -> Others<T> {
        let (members, starts) = self.members.get_or_init(|| rows_by_group(self.of, self.count));
        let mut others = vec![T::default(); self.of.len()];
        let mut passed = vec![T::default(); groups];
        for backwards in [false, true].into_iter().take(if self.reach.is_ordered { 1 } else { 2 }) {
            passed.fill(T::default());
            for step in 0..self.count {
                let fold = if backwards { self.count - 1 - step } else { step };
                let items = &members[starts[fold]..starts[fold + 1]];
                // A few at a time, so that what has been asked for is still there.
                for items in items.chunks(AHEAD).filter(|_| step > 0) {
                    items.iter().for_each(|&item| prefetch_far(&passed, group_of(item as usize)));
                    items.iter().for_each(|&item| others[item as usize] += passed[group_of(item as usize)]);
                }
                for items in items.chunks(AHEAD).filter(|_| step + 1 < self.count) {
                    items.iter().for_each(|&item| prefetch_far(&passed, group_of(item as usize)));
                    items.iter().for_each(|&item| passed[group_of(item as usize)] += sums_of(item as usize));
                }
            }
        }
        Others::ByItem(others)
    }
}
