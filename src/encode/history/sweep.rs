//! The features of a run's own rows, from one pass in time order for each.
//!
//! A group keeps the sums of the rows that have entered its window, and of those that have left. Those are the
//! running sums that a lookup subtracts, so both give the same bits.

use std::cell::Cell;
use std::sync::Arc;

use rayon::prelude::*;

use super::run::{Grouping, Run, grain_before};
use super::settings::{Lengths, Output};
use super::totals::Tally;
use crate::data::time::in_units;
use crate::encode::Feature;
use crate::encode::likelihood::Prior;
use crate::error::Result;
use crate::memory::zeroed;
use crate::simd::prefetch;

/// How many rows ahead a group's sums are fetched.
const AHEAD: usize = 24;

/// For each row, how many rows are more than some length earlier.
fn rows_before(times: &[i128], length: i128) -> Vec<u32> {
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

pub struct Sweep<'a> {
    run: &'a Run,
    /// For each row: the rows that are earlier, those whose labels are known, and those before each window.
    earlier: Arc<Vec<u32>>,
    known: Arc<Vec<u32>>,
    expired: Vec<Arc<Vec<u32>>>,
    expired_labels: Vec<Arc<Vec<u32>>>,
    /// Whether the weight of an event may be other than 1.
    has_units: bool,
    prior: Prior,
    smoothing: f64,
}

#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
struct Known {
    weight: f64,
    labels: f64,
}

impl Known {
    #[inline(always)]
    fn plus(self, tally: Tally) -> Self {
        Self { weight: self.weight + tally.weight, labels: self.labels + tally.labels }
    }

    #[inline(always)]
    fn tally(self) -> Tally {
        Tally { rows: 0.0, weight: self.weight, labels: self.labels }
    }
}

#[derive(Clone, Copy, bytemuck::Zeroable)]
struct Window {
    entered: Known,
    left: Known,
}

/// Hands each row to `visit` once, in order, as a bound passes it.
struct Cursor<'a> {
    ids: &'a [u32],
    row: usize,
}

impl Cursor<'_> {
    #[inline(always)]
    fn advance<T>(&mut self, end: u32, groups: &mut [T], mut visit: impl FnMut(&mut T, usize)) {
        while self.row < end as usize {
            prefetch(groups, *self.ids.get(self.row + AHEAD).unwrap_or(&0) as usize);
            visit(&mut groups[self.ids[self.row] as usize], self.row);
            self.row += 1;
        }
    }
}

impl<'a> Sweep<'a> {
    pub fn new(run: &'a Run, lengths: &Lengths, prior: Prior, smoothing: f64, by_events: bool) -> Self {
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
            known: if lengths.delay == 0 {
                earlier.clone()
            } else {
                rows_before(&run.times, lengths.delay).into()
            },
            earlier,
            expired_labels: lengths.of_means.iter().enumerate().map(of_mean).collect(),
            expired,
            has_units: by_events && !run.weights.is_empty(),
            run,
            prior,
            smoothing,
        }
    }

    /// For each row, what `read` makes of its group, once `enter` and `leave` have seen the rows before their bounds.
    #[inline(always)]
    fn pass<Group: bytemuck::Zeroable, Out: bytemuck::Zeroable>(
        &self,
        grouping: &Grouping,
        bounds: impl Fn(usize) -> [u32; 2],
        enter: impl Fn(&mut Group, usize),
        leave: impl Fn(&mut Group, usize),
        read: impl Fn(&Group, usize) -> Out,
    ) -> Result<Vec<Out>> {
        let ids = &grouping.ids[..];
        let mut groups: Vec<Group> = zeroed(grouping.groups.keys().len())?;
        let mut values: Vec<Out> = zeroed(ids.len())?;
        let mut entering = Cursor { ids, row: 0 };
        let mut leaving = Cursor { ids, row: 0 };
        for (row, value) in values.iter_mut().enumerate() {
            let [start, end] = bounds(row);
            entering.advance(end, &mut groups, &enter);
            leaving.advance(start.min(end), &mut groups, &leave);
            prefetch(&groups, *ids.get(row + AHEAD).unwrap_or(&0) as usize);
            *value = read(&groups[ids[row] as usize], row);
        }
        Ok(values)
    }

    pub fn feature(&self, block: usize, output: Output) -> Result<Feature> {
        let run = self.run;
        let grouping = &run.blocks[block];
        Ok(match output {
            Output::Count(window) => Feature::Counts(self.pass(
                grouping,
                |row| [self.expired[window][row], self.earlier[row]],
                |count: &mut u32, _| *count += 1,
                |count, _| *count -= 1,
                |&count, _| count.into(),
            )?),
            Output::Mean(window) => {
                // The rows of all groups whose labels are known by now.
                let overall = Cell::new(Known::default());
                let grains = run.grains()?;
                Feature::Means(self.pass(
                    grouping,
                    |row| [self.expired_labels[window][row], self.known[row]],
                    |sums: &mut Window, row| {
                        sums.entered = sums.entered.plus(run.tally(row));
                        overall.set(overall.get().plus(run.tally(row)));
                    },
                    |sums, row| sums.left = sums.left.plus(run.tally(row)),
                    |sums, row| {
                        let mut prior = self.prior.after(overall.get().tally().sums());
                        if self.has_units {
                            let known = self.known[row];
                            let grain = grain_before(grains, known as usize);
                            prior = prior.with_unit(grain.unit(overall.get().weight, known.into()));
                        }
                        prior.mean(sums.entered.tally().since(sums.left.tally()).sums(), Some(self.smoothing))
                    },
                )?)
            }
            // A group keeps the number of its last row, from 1.
            Output::Since => Feature::Means(self.pass(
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
