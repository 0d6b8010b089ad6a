//! The features of a run's own rows, from one pass in time order for each.
//!
//! A group keeps the sums of the rows that have entered its window, and of those that have left. Those are the
//! running sums that a lookup subtracts, so both give the same bits.

use std::cell::Cell;
use std::sync::Arc;

use rayon::prelude::*;

use super::run::{RowSums, RunGroups, SortedRun, divisor_before};
use super::spec::HistoryOutput;
use super::store::HistoryStore;
use crate::data::time::in_units;
use crate::encode::feature::Feature;
use crate::encode::labels::LabelSums;
use crate::encode::shrinkage::LabelPrior;
use crate::error::Result;
use crate::memory::zeroed;
use crate::simd::prefetch;

/// How many rows ahead a group's sums are fetched.
const AHEAD: usize = 24;

/// For each row, how many rows are more than some length earlier.
fn rows_before(times: &[i128], length: i128) -> Vec<u32> {
    /// The rows of one task, which begins with a binary search.
    const PART: usize = 1 << 16;
    let mut counts = vec![0; times.len()];
    counts.par_chunks_mut(PART).zip(times.par_chunks(PART)).for_each(|(counts, own)| {
        let mut count = times.partition_point(|&time| time < own[0] - length);
        for (out, &time) in counts.iter_mut().zip(own) {
            while times[count] < time - length {
                count += 1;
            }
            *out = count as u32;
        }
    });
    counts
}

pub struct WindowSweep<'a> {
    run: &'a SortedRun,
    /// For each row: the rows that are earlier, those whose labels are known, and those before each window.
    earlier: Arc<Vec<u32>>,
    known: Arc<Vec<u32>>,
    expired: Vec<Arc<Vec<u32>>>,
    expired_labels: Vec<Arc<Vec<u32>>>,
    /// Whether the weight of an event may be other than 1.
    has_units: bool,
    prior: LabelPrior,
    smoothing: f64,
}

/// The weight and the labels of a group's rows that have entered its window, and of those that have left.
#[derive(Clone, Copy, bytemuck::Zeroable)]
struct SlidingSums {
    entered: [f64; 2],
    left: [f64; 2],
}

#[inline(always)]
fn plus([weight, labels]: [f64; 2], row: RowSums) -> [f64; 2] {
    [weight + row.weight, labels + row.labels]
}

#[inline(always)]
fn between(before: [f64; 2], after: [f64; 2]) -> LabelSums {
    LabelSums { weight: after[0] - before[0], labels: after[1] - before[1], squares: 0.0 }
}

/// Hands each row to `visit` once, in order, as a bound passes it.
struct RowCursor<'a> {
    ids: &'a [u32],
    row: usize,
}

impl RowCursor<'_> {
    #[inline(always)]
    fn advance<T>(&mut self, end: u32, groups: &mut [T], mut visit: impl FnMut(&mut T, usize)) {
        while self.row < end as usize {
            prefetch(groups, *self.ids.get(self.row + AHEAD).unwrap_or(&0) as usize);
            visit(&mut groups[self.ids[self.row] as usize], self.row);
            self.row += 1;
        }
    }
}

impl<'a> WindowSweep<'a> {
    pub fn new(run: &'a SortedRun, history: &HistoryStore) -> Self {
        let HistoryStore { spec, statistics, lengths, .. } = history;
        let before = |window: &Option<i128>| match window {
            Some(length) => Arc::new(rows_before(&run.times, *length)),
            None => Arc::new(vec![0; run.rows()]),
        };
        let expired = Vec::from_iter(lengths.windows.iter().map(before));
        let of_mean = |(window, length): (usize, &Option<i128>)| {
            if *length == lengths.windows[window] { expired[window].clone() } else { before(length) }
        };
        let earlier = Arc::new(rows_before(&run.times, 0));
        Self {
            known: if lengths.delay == 0 { earlier.clone() } else { before(&Some(lengths.delay)) },
            earlier,
            expired_labels: lengths.of_means.iter().enumerate().map(of_mean).collect(),
            expired,
            has_units: spec.smooths_by_events && !run.weights.is_empty(),
            run,
            prior: history.prior(),
            smoothing: statistics.smoothing,
        }
    }

    /// For each row, what `read` makes of its group, once `enter` and `leave` have seen the rows before their bounds.
    #[inline(always)]
    fn pass<Group: bytemuck::Zeroable, Out: bytemuck::Zeroable>(
        &self,
        grouping: &RunGroups,
        bounds: impl Fn(usize) -> [u32; 2],
        enter: impl Fn(&mut Group, usize),
        leave: impl Fn(&mut Group, usize),
        read: impl Fn(&Group, usize) -> Out,
    ) -> Result<Vec<Out>> {
        let ids = &grouping.ids[..];
        let mut groups: Vec<Group> = zeroed(grouping.groups.keys().len())?;
        let mut values: Vec<Out> = zeroed(ids.len())?;
        let mut entering = RowCursor { ids, row: 0 };
        let mut leaving = RowCursor { ids, row: 0 };
        for (row, value) in values.iter_mut().enumerate() {
            let [start, end] = bounds(row);
            entering.advance(end, &mut groups, &enter);
            leaving.advance(start.min(end), &mut groups, &leave);
            prefetch(&groups, *ids.get(row + AHEAD).unwrap_or(&0) as usize);
            *value = read(&groups[ids[row] as usize], row);
        }
        Ok(values)
    }

    pub fn feature(&self, block: usize, output: HistoryOutput) -> Result<Feature> {
        let run = self.run;
        let grouping = &run.blocks[block];
        Ok(match output {
            HistoryOutput::Count(window) => Feature::Counts(self.pass(
                grouping,
                |row| [self.expired[window][row], self.earlier[row]],
                |count: &mut u32, _| *count += 1,
                |count, _| *count -= 1,
                |&count, _| count.into(),
            )?),
            HistoryOutput::Mean(window) => {
                // The rows of all groups whose labels are known by now.
                let overall = Cell::new([0.0; 2]);
                let divisors = run.divisors()?;
                Feature::Means(self.pass(
                    grouping,
                    |row| [self.expired_labels[window][row], self.known[row]],
                    |sums: &mut SlidingSums, row| {
                        sums.entered = plus(sums.entered, run.tally(row));
                        overall.set(plus(overall.get(), run.tally(row)));
                    },
                    |sums, row| sums.left = plus(sums.left, run.tally(row)),
                    |sums, row| {
                        let all = between([0.0; 2], overall.get());
                        let mut prior = self.prior.after(all);
                        if self.has_units {
                            let known = self.known[row];
                            let divisor = divisor_before(divisors, known as usize);
                            prior = prior.with_unit(divisor.unit(all.weight, known.into()));
                        }
                        prior.mean(between(sums.left, sums.entered), Some(self.smoothing))
                    },
                )?)
            }
            // A group keeps the number of its last row, from 1.
            HistoryOutput::Since => Feature::Means(self.pass(
                grouping,
                |row| [0, self.earlier[row]],
                |last: &mut u32, row| *last = row as u32 + 1,
                |_, _| {},
                |&last, row| {
                    last.checked_sub(1)
                        .map_or(f64::NAN, |last| in_units(run.times[row] - run.times[last as usize]))
                },
            )?),
        })
    }
}
