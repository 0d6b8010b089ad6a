//! Some rows in time order, and the sums of a group's rows up to any time.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use crate::archive::{Archive, Parts, sound};
use crate::data::time::MAX_TICKS;
use crate::data::{Interner, Key, UNSEEN};
use crate::encode::{LabelSums, WeightDivisor};
use crate::error::Result;
use crate::hash::combine;
use crate::partition::rows_by_group;
use crate::runtime::{Cached, Job, SharedSorts, Tasks, in_order};

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct RowSums {
    pub rows: f64,
    pub weight: f64,
    pub labels: f64,
}

impl std::ops::AddAssign for RowSums {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.weight += other.weight;
        self.labels += other.labels;
    }
}

impl RowSums {
    #[inline(always)]
    pub fn sums(self) -> LabelSums {
        LabelSums { weight: self.weight, labels: self.labels, squares: 0.0 }
    }
}

/// The rows' groups in one block.
#[derive(Clone)]
pub struct RunGroups {
    pub groups: Interner,
    pub ids: Vec<u32>,
    index: Cached<GroupIndex>,
}

/// The rows group by group, each with its group's sums up to and including it.
#[derive(Clone)]
struct GroupIndex {
    starts: Vec<usize>,
    rows: Vec<u32>,
    labels: PrefixSums,
    weights: PrefixSums,
}

/// The running sums of a column, which are empty if it is. Huge values have sums of their own, since the others
/// would be lost in their rounding error, long after they have left a window.
#[derive(Clone)]
struct PrefixSums {
    usual: Vec<f64>,
    huge: Vec<f64>,
}

/// The size above which values are huge, if any is.
fn huge_above(values: &[f64]) -> Option<f64> {
    /// This leaves the sums of the others ten of their sixteen digits.
    const HUGE: f64 = 1e6;
    /// The first values that are not 0, whose lower quartile is the usual size.
    const SAMPLE: usize = 1000;
    let sizes = || values.iter().map(|value| value.abs());
    let mut first = Vec::from_iter(sizes().filter(|&size| size > 0.0).take(SAMPLE));
    first.sort_unstable_by(f64::total_cmp);
    let limit = HUGE * first.get(first.len() / 4)?;
    sizes().fold(false, |any, size| any | (size > limit)).then_some(limit)
}

impl PrefixSums {
    /// The sum of some places of a group that begins at `start`.
    #[inline(always)]
    fn sum(&self, start: usize, places: Range<usize>) -> f64 {
        let of = |sums: &[f64]| {
            let before =
                |place: usize| if place > start { *sums.get(place - 1).unwrap_or(&0.0) } else { 0.0 };
            before(places.end) - before(places.start)
        };
        of(&self.usual) + of(&self.huge)
    }
}

#[derive(Clone, Default)]
pub struct SortedRun {
    pub times: Vec<i128>,
    /// Each label times its weight; empty where no mean is wanted.
    pub labels: Vec<f64>,
    /// Empty where all are 1.
    pub weights: Vec<f64>,
    pub blocks: Vec<RunGroups>,
    /// The sums of all the rows, as if they were one group.
    overall: Cached<GroupIndex>,
    /// The rows at which the common divisor of the weights so far changes, and what it becomes.
    divisors: Cached<Vec<(usize, WeightDivisor)>>,
}

/// One group's rows in a run.
pub struct GroupRows<'a> {
    index: &'a GroupIndex,
    span: Range<usize>,
}

impl GroupRows<'_> {
    /// How many of them are among the run's first `rows`.
    #[inline]
    pub fn among(&self, rows: usize) -> usize {
        self.index.rows[self.span.clone()].partition_point(|&row| (row as usize) < rows)
    }

    /// The row of the last of the first `count`.
    #[inline]
    pub fn last(&self, count: usize) -> Option<usize> {
        count.checked_sub(1).map(|place| self.index.rows[self.span.start + place] as usize)
    }

    #[inline]
    pub fn tally(&self, members: Range<usize>) -> RowSums {
        let GroupIndex { labels, weights, .. } = self.index;
        let start = self.span.start;
        let places = start + members.start..start + members.end;
        let rows = members.len() as f64;
        let weight = if weights.usual.is_empty() { rows } else { weights.sum(start, places.clone()) };
        RowSums { rows, weight, labels: labels.sum(start, places) }
    }
}

impl RunGroups {
    pub fn of(
        rows: usize,
        job: &Job,
        keys_of: impl Fn(Range<usize>) -> Result<Vec<Key>> + Sync,
    ) -> Result<Self> {
        let mut groups = Interner::default();
        Ok(Self { ids: groups.intern(rows, job, keys_of)?, groups, index: Cached::default() })
    }

    pub fn key(&self, row: usize) -> Key {
        self.groups.keys()[self.ids[row] as usize]
    }
}

/// The common divisor of the weights before a row, from where it changes.
#[inline]
pub fn divisor_before(changes: &[(usize, WeightDivisor)], row: usize) -> WeightDivisor {
    let passed = &changes[..changes.partition_point(|&(first, _)| first < row)];
    passed.last().map(|&(_, divisor)| divisor).unwrap_or_default()
}

pub fn is_time(ticks: i128) -> bool {
    (-MAX_TICKS..MAX_TICKS).contains(&ticks)
}

/// The time of the last row up to some time. Rows that are later still may be from a wrong clock.
pub fn latest_until(runs: &[Arc<SortedRun>], time: i128) -> i128 {
    let ends = runs.iter().filter_map(|run| run.times[..run.rows_before(time + 1)].last());
    ends.copied().max().unwrap_or(-MAX_TICKS)
}

/// `values` in an order; they may be empty.
pub fn reordered<T: Copy + Send + Sync>(values: Vec<T>, order: Option<&[u32]>) -> Vec<T> {
    match order {
        Some(order) if !values.is_empty() => order.par_iter().map(|&row| values[row as usize]).collect_vec(),
        _ => values,
    }
}

impl SortedRun {
    /// Sorts some rows by time, stably. Returns their order too, unless they were in it.
    pub fn of(
        times: Vec<i128>,
        labels: Vec<f64>,
        weights: Vec<f64>,
        mut blocks: Vec<RunGroups>,
    ) -> (Self, Option<Vec<u32>>) {
        let order = (!times.is_sorted()).then(|| {
            let mut timed: Vec<(i128, u32)> =
                times.par_iter().copied().zip(0..times.len() as u32).collect_vec();
            timed.shared_stable_sort_by_key(|&(time, _)| time);
            timed.into_par_iter().map(|(_, row)| row).collect_vec()
        });
        let times = reordered(times, order.as_deref());
        let [labels, weights] = [labels, weights].map(|values| reordered(values, order.as_deref()));
        blocks.iter_mut().for_each(|RunGroups { ids, .. }| *ids = reordered(take(ids), order.as_deref()));
        (Self { times, labels, weights, blocks, ..Self::default() }, order)
    }

    pub fn rows(&self) -> usize {
        self.times.len()
    }

    pub fn rows_before(&self, time: i128) -> usize {
        self.times.partition_point(|&known| known < time)
    }

    #[inline(always)]
    pub fn tally(&self, row: usize) -> RowSums {
        RowSums {
            rows: 1.0,
            weight: *self.weights.get(row).unwrap_or(&1.0),
            labels: *self.labels.get(row).unwrap_or(&0.0),
        }
    }

    /// A hash of all that is kept of a row but its time.
    pub fn fingerprint(&self, row: usize) -> u64 {
        let RowSums { weight, labels, .. } = self.tally(row);
        let keys = self.blocks.iter().map(|grouping| grouping.key(row));
        keys.fold(combine(weight.to_bits(), labels.to_bits()), combine)
    }

    pub fn has_huge_values(&self) -> bool {
        huge_above(&self.labels).or_else(|| huge_above(&self.weights)).is_some()
    }

    pub fn divisors(&self) -> Result<&[(usize, WeightDivisor)]> {
        let changes = || {
            let mut changes = vec![(0, WeightDivisor::of(*self.weights.first().unwrap_or(&1.0)))];
            for (row, &weight) in self.weights.iter().enumerate() {
                let (_, before) = changes[changes.len() - 1];
                let divisor = before.join(WeightDivisor::of(weight));
                changes.extend((divisor != before).then_some((row, divisor)));
            }
            Ok(changes)
        };
        Ok(self.divisors.get(changes)?)
    }

    pub fn divisor_of_first(&self, rows: usize) -> Result<WeightDivisor> {
        Ok(divisor_before(self.divisors()?, rows))
    }

    fn index(&self, ids: &[u32], groups: usize) -> GroupIndex {
        let (rows, starts) = rows_by_group(ids, groups);
        let sums = |values: &[f64], limit: f64, are_huge: bool| {
            let mut sums = Vec::with_capacity(values.len());
            for ends in starts.windows(2).take_while(|_| !values.is_empty()) {
                let mut sum = 0.0;
                for &row in &rows[ends[0]..ends[1]] {
                    let value = values[row as usize];
                    sum += if (value.abs() > limit) == are_huge { value } else { 0.0 };
                    sums.push(sum);
                }
            }
            sums
        };
        let running = |values: &[f64]| {
            let limit = huge_above(values);
            PrefixSums {
                usual: sums(values, limit.unwrap_or(f64::INFINITY), false),
                huge: limit.map(|limit| sums(values, limit, true)).unwrap_or_default(),
            }
        };
        GroupIndex { labels: running(&self.labels), weights: running(&self.weights), starts, rows }
    }

    #[inline]
    pub fn members(&self, block: usize, key: Key) -> Result<Option<GroupRows<'_>>> {
        let RunGroups { groups, ids, index } = &self.blocks[block];
        let group = groups.finder()(key);
        if group == UNSEEN {
            return Ok(None);
        }
        let index = index.get(|| Ok(self.index(ids, groups.keys().len())))?;
        Ok(Some(GroupRows { span: index.starts[group as usize]..index.starts[group as usize + 1], index }))
    }

    /// The sums of the first `rows`.
    pub fn tally_of_first(&self, rows: usize) -> Result<RowSums> {
        let index = self.overall.get(|| Ok(self.index(&vec![0; self.rows()], 1)))?;
        Ok(GroupRows { index, span: 0..rows }.tally(0..rows))
    }

    /// The rows of some runs from a time on, as one run.
    pub fn joined(runs: &[&Self], from: i128, job: &Job) -> Result<Self> {
        let kept =
            || runs.iter().flat_map(|&run| (run.rows_before(from)..run.rows()).map(move |row| (run, row)));
        let times = Vec::from_iter(kept().map(|(run, row)| run.times[row]));
        let column = |is_there: fn(&Self) -> bool, part: fn(RowSums) -> f64| {
            let is_needed = runs.iter().any(|run| is_there(run));
            kept().take_while(|_| is_needed).map(|(run, row)| part(run.tally(row))).collect()
        };
        let blocks = (0..runs[0].blocks.len()).into_par_iter().map(|block| {
            let keys = Vec::from_iter(kept().map(|(run, row)| run.blocks[block].key(row)));
            RunGroups::of(keys.len(), job, |rows| Ok(keys[rows].to_vec()))
        });
        let labels = column(|run| !run.labels.is_empty(), |tally| tally.labels);
        let weights = column(|run| !run.weights.is_empty(), |tally| tally.weight);
        Ok(Self::of(times, labels, weights, in_order(blocks)?).0)
    }

    /// Saves the rows from the number `first` on.
    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, first: usize) {
        parts.put("times", &self.times[first..]);
        parts.put("labels", self.labels.get(first..).unwrap_or_default());
        parts.put("weights", self.weights.get(first..).unwrap_or_default());
        for (block, grouping) in self.blocks.iter().enumerate() {
            let keys = move || (first..self.rows()).map(|row| grouping.key(row));
            parts.stream(&format!("keys.{block}"), self.rows() - first, keys);
        }
    }

    pub fn load(archive: &Archive, blocks: usize) -> Result<Self> {
        let times: Vec<i128> = archive.take("times")?;
        sound("times", times.is_sorted() && times.iter().copied().all(is_time))?;
        let column = |name| {
            let values: Vec<f64> = archive.take(name)?;
            let fits = values.is_empty() || values.len() == times.len();
            sound(name, fits && values.iter().all(|value| value.abs() < 1e150)).map(|()| values)
        };
        let grouping = |block| {
            let keys = archive.take_checked(&format!("keys.{block}"), times.len(), |_: Key| true)?;
            RunGroups::of(keys.len(), &Job::default(), |rows| Ok(keys[rows].to_vec()))
        };
        let blocks = (0..blocks).map(grouping).collect::<Result<_>>()?;
        Ok(Self { labels: column("labels")?, weights: column("weights")?, times, blocks, ..Self::default() })
    }
}
