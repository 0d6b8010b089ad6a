//! The features of a run's own rows, from one pass in time order for each.
//!
//! A group keeps the sums of the rows that have entered its window, and of those that have left. Those are the
//! running sums that a lookup subtracts, so both give the same bits.

use std::cell::Cell;

use rayon::prelude::*;

use super::run::{RowSums, RunGroups, SortedRun, divisor_before};
use super::spec::Interval;
use super::store::HistoryStore;
use crate::data::time::in_units;
use crate::encode::{Feature, LabelSums, Statistic};
use crate::error::Result;
use crate::memory::zeroed;
use crate::runtime::Tasks;
use crate::simd::prefetch;

/// How many rows ahead a group's sums are fetched.
const AHEAD: usize = 24;

/// For each row, how many rows are more than some length earlier.
fn rows_before(times: &[i128], length: i128) -> Vec<u32> {
    let mut count = 0;
    let before = |&time: &i128| {
        while times[count] < time - length {
            count += 1;
        }
        count as u32
    };
    times.iter().map(before).collect()
}

pub struct WindowSweep<'a> {
    run: &'a SortedRun,
    history: &'a HistoryStore,
    /// For each lag and each row, the rows before it.
    bounds: Vec<Vec<u32>>,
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
    pub fn new(run: &'a SortedRun, history: &'a HistoryStore) -> Self {
        let bounds = history.intervals.lags.par_iter().map(|&lag| rows_before(&run.times, lag)).collect_vec();
        Self { run, history, bounds }
    }

    /// For each row, what `read` makes of its group, once `enter` and `leave` have seen the rows before their bounds.
    #[inline(always)]
    fn pass<Group: bytemuck::Zeroable, Out: bytemuck::Zeroable>(
        &self,
        grouping: &RunGroups,
        interval: Interval,
        enter: impl Fn(&mut Group, usize),
        leave: impl Fn(&mut Group, usize),
        read: impl Fn(&Group, usize) -> Out,
    ) -> Result<Vec<Out>> {
        let ids = &grouping.ids[..];
        let mut groups: Vec<Group> = zeroed(grouping.groups.keys().len())?;
        let mut values: Vec<Out> = zeroed(ids.len())?;
        let mut entering = RowCursor { ids, row: 0 };
        let mut leaving = RowCursor { ids, row: 0 };
        let bounds = self.bounds[interval.start].iter().zip(&self.bounds[interval.end]);
        for (row, (value, (&start, &end))) in values.iter_mut().zip(bounds).enumerate() {
            entering.advance(end, &mut groups, &enter);
            leaving.advance(start, &mut groups, &leave);
            prefetch(&groups, *ids.get(row + AHEAD).unwrap_or(&0) as usize);
            *value = read(&groups[ids[row] as usize], row);
        }
        Ok(values)
    }

    pub fn feature(&self, block: usize, interval: Interval) -> Result<Feature> {
        let run = self.run;
        let grouping = &run.blocks[block];
        match interval.statistic {
            Statistic::Count => {
                let enter = |count: &mut u32, _| *count += 1;
                let leave = |count: &mut u32, _| *count -= 1;
                self.pass(grouping, interval, enter, leave, |&count, _| count.into()).map(Feature::Counts)
            }
            Statistic::Mean => self.means(grouping, interval).map(Feature::Means),
            _ => {
                // A group keeps the number of its last row, from 1.
                let enter = |last: &mut u32, row| *last = row as u32 + 1;
                let since = |&last: &u32, row: usize| match last {
                    0 => f64::NAN,
                    _ => in_units(run.times[row] - run.times[last as usize - 1]),
                };
                self.pass(grouping, interval, enter, |_, _| {}, since).map(Feature::Means)
            }
        }
    }

    fn means(&self, grouping: &RunGroups, interval: Interval) -> Result<Vec<f64>> {
        let Self { run, history, .. } = *self;
        let first_prior = history.prior();
        let smoothing = Some(history.statistics.smoothing);
        // Without weights, that of an event is 1.
        let has_units = history.spec.smooths_by_events && !run.weights.is_empty();
        let divisors = run.divisors()?;
        // The rows of all groups whose labels are known by now.
        let overall = Cell::new([0.0; 2]);
        let enter = |sums: &mut SlidingSums, row| {
            sums.entered = plus(sums.entered, run.tally(row));
            overall.set(plus(overall.get(), run.tally(row)));
        };
        let leave = |sums: &mut SlidingSums, row| sums.left = plus(sums.left, run.tally(row));
        self.pass(grouping, interval, enter, leave, |sums, row| {
            let all = between([0.0; 2], overall.get());
            let mut prior = first_prior.after(all);
            if has_units {
                let known = self.bounds[interval.end][row];
                prior =
                    prior.with_unit(divisor_before(divisors, known as usize).unit(all.weight, known.into()));
            }
            prior.mean(between(sums.left, sums.entered), smoothing)
        })
    }
}
