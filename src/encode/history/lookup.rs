//! The features of any row, from the rows that were learned.

use super::run::{RowSums, SortedRun};
use super::spec::{ALL_THE_PAST, Interval, Intervals};
use super::store::HistoryStore;
use crate::data::Key;
use crate::data::time::in_units;
use crate::encode::{LabelPrior, Statistic};
use crate::error::Result;

/// Keeps its memory from row to row.
pub struct WindowLookup<'a> {
    history: &'a HistoryStore,
    /// The history's, and then perhaps some of rows that were not learned, and so have no labels.
    runs: Vec<&'a SortedRun>,
    /// For each run and each lag, the rows before it.
    bounds: Vec<usize>,
    /// The same for one group in one run.
    before: Vec<usize>,
    /// For each output, the group's rows in its interval.
    sums: Vec<RowSums>,
}

impl<'a> WindowLookup<'a> {
    pub fn new(history: &'a HistoryStore, unlabelled: Option<&'a SortedRun>) -> Self {
        let runs =
            Vec::from_iter(history.runs.iter().chain(&history.awaited).map(|run| &**run).chain(unlabelled));
        Self { history, runs, bounds: Vec::new(), before: Vec::new(), sums: Vec::new() }
    }

    /// Sets the bounds of every run, and returns the prior from all the labels that are known by then.
    fn go_to(&mut self, time: i128) -> Result<LabelPrior> {
        let HistoryStore { runs, intervals: Intervals { lags, delay, .. }, totals, spec, .. } = self.history;
        self.bounds.clear();
        for run in &self.runs {
            self.bounds.extend(lags.iter().map(|lag| run.rows_before(time - lag)));
        }
        let mut overall = totals.overall;
        let mut divisor = totals.divisor;
        for (run, bounds) in runs.iter().zip(self.bounds.chunks(lags.len())) {
            overall += run.tally_of_first(bounds[*delay])?;
            divisor = divisor.join(run.divisor_of_first(bounds[*delay])?);
        }
        let unit = if spec.smooths_by_events { divisor.unit(overall.weight, overall.rows) } else { 1.0 };
        Ok(self.history.prior().after(overall.sums()).with_unit(unit))
    }

    /// Fills the sums for a group, and returns the time of its last row.
    fn gather(&mut self, block: usize, key: Key) -> Result<Option<i128>> {
        let HistoryStore { runs, intervals: Intervals { lags, outputs, .. }, totals, .. } = self.history;
        let old = totals.blocks.get(block).and_then(|groups| groups.find(key));
        let old_in = |output: &Interval| old.filter(|_| lags[output.start] == ALL_THE_PAST);
        self.sums.clear();
        self.sums.extend(outputs.iter().map(|output| old_in(output).unwrap_or_default().0));
        let mut latest = old.map(|(_, time)| time);
        for (place, (run, bounds)) in self.runs.iter().zip(self.bounds.chunks(lags.len())).enumerate() {
            let Some(members) = run.members(block, key)? else { continue };
            self.before.clear();
            self.before.extend(bounds.iter().map(|&rows| members.among(rows)));
            for (sums, output) in self.sums.iter_mut().zip(outputs) {
                let rows = self.before[output.start]..self.before[output.end];
                match output.statistic {
                    Statistic::Count => sums.rows += rows.len() as f64,
                    Statistic::Mean if place < runs.len() => *sums += members.tally(rows),
                    Statistic::Since => latest = latest.max(members.last(rows.end).map(|row| run.times[row])),
                    _ => {}
                }
            }
        }
        Ok(latest)
    }

    /// Appends a row's features, block by block. `keys` are its groups.
    pub fn push_features(
        &mut self,
        time: i128,
        keys: impl Iterator<Item = Key>,
        out: &mut Vec<f64>,
    ) -> Result<()> {
        let HistoryStore { intervals, statistics, .. } = self.history;
        let prior = self.go_to(time)?;
        for (block, key) in keys.enumerate() {
            // The totals may hold rows that are later than a straggler.
            let latest = self.gather(block, key)?.filter(|&latest| latest < time);
            out.extend(intervals.outputs.iter().zip(&self.sums).map(
                |(output, sums)| match output.statistic {
                    Statistic::Count => sums.rows,
                    Statistic::Mean => prior.mean(sums.sums(), Some(statistics.smoothing)),
                    _ => latest.map_or(f64::NAN, |latest| in_units(time - latest)),
                },
            ));
        }
        Ok(())
    }
}
