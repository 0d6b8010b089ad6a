//! The features of any row, from the rows that were learned.

use super::run::{RowSums, SortedRun};
use super::spec::HistoryOutput;
use super::store::HistoryStore;
use crate::data::Key;
use crate::data::time::in_units;
use crate::encode::shrinkage::LabelPrior;
use crate::error::Result;

/// A group's rows in one window.
#[derive(Clone, Copy, Default)]
struct WindowSums {
    rows: f64,
    /// Those whose labels are known.
    known: RowSums,
}

/// How many of a run's rows are earlier than a time, have a known label, and are before each window and its mean.
#[derive(Default)]
struct RunBounds {
    earlier: usize,
    known: usize,
    expired: Vec<[usize; 2]>,
}

/// Keeps its memory from row to row.
pub struct WindowLookup<'a> {
    history: &'a HistoryStore,
    /// Rows that were not learned, and so have no labels.
    unlabelled: Option<&'a SortedRun>,
    outputs: Vec<HistoryOutput>,
    bounds: Vec<RunBounds>,
    windows: Vec<WindowSums>,
}

impl<'a> WindowLookup<'a> {
    pub fn new(history: &'a HistoryStore, unlabelled: Option<&'a SortedRun>) -> Self {
        Self {
            outputs: history.statistics.outputs(),
            bounds: (0..=history.runs.len()).map(|_| RunBounds::default()).collect(),
            unlabelled,
            windows: vec![WindowSums::default(); history.lengths.windows.len()],
            history,
        }
    }

    fn runs(&self) -> impl Iterator<Item = &'a SortedRun> + use<'a> {
        self.history.runs.iter().map(|run| &**run).chain(self.unlabelled)
    }

    /// Sets the bounds of every run, and returns the prior from all the labels that are known by then.
    fn go_to(&mut self, time: i128) -> Result<LabelPrior> {
        let HistoryStore { runs, lengths, totals, spec, .. } = self.history;
        let mut overall = totals.overall;
        let mut divisor = totals.divisor;
        for (place, (run, bounds)) in self.runs().zip(&mut self.bounds).enumerate() {
            let before = |length: Option<i128>| length.map_or(0, |length| run.rows_before(time - length));
            bounds.earlier = run.rows_before(time);
            bounds.known = if place < runs.len() { before(Some(lengths.delay)) } else { 0 };
            bounds.expired.clear();
            bounds.expired.extend(lengths.windows.iter().zip(&lengths.of_means).map(
                |(&window, &of_mean)| {
                    let expired = before(window);
                    [expired, if of_mean == window { expired } else { before(of_mean) }]
                },
            ));
            overall += run.tally_of_first(bounds.known)?;
            divisor = divisor.join(run.divisor_of_first(bounds.known)?);
        }
        let unit = if spec.smooths_by_events { divisor.unit(overall.weight, overall.rows) } else { 1.0 };
        Ok(self.history.prior().after(overall.sums()).with_unit(unit))
    }

    /// Fills the windows for a group, and returns the time of its last row.
    fn gather(&mut self, block: usize, key: Key) -> Result<Option<i128>> {
        let HistoryStore { lengths, totals, .. } = self.history;
        let old = totals.blocks.get(block).and_then(|groups| groups.find(key));
        for (window, length) in self.windows.iter_mut().zip(&lengths.windows) {
            let tally = old.filter(|_| length.is_none()).unwrap_or_default().0;
            *window = WindowSums { rows: tally.rows, known: tally };
        }
        let mut latest = old.map(|(_, time)| time);
        for (run, bounds) in self.runs().zip(&self.bounds) {
            let Some(members) = run.members(block, key)? else { continue };
            let earlier = members.among(bounds.earlier);
            let known = members.among(bounds.known);
            latest = latest.max(members.last(earlier).map(|row| run.times[row]));
            for (window, &[expired, of_mean]) in self.windows.iter_mut().zip(&bounds.expired) {
                let before = members.among(expired);
                window.rows += (earlier - before) as f64;
                if of_mean < bounds.known {
                    let before = if of_mean == expired { before } else { members.among(of_mean) };
                    window.known += members.tally(before..known);
                }
            }
        }
        Ok(latest)
    }

    /// Appends a row's features, block by block. `key_in` gives its group in each.
    pub fn push_features(
        &mut self,
        time: i128,
        key_in: impl Fn(usize) -> Key,
        out: &mut Vec<f64>,
    ) -> Result<()> {
        let prior = self.go_to(time)?;
        for block in 0..self.history.spec.blocks.len() {
            // The totals may hold rows that are later than a straggler.
            let latest = self.gather(block, key_in(block))?.filter(|&latest| latest < time);
            out.extend(self.outputs.iter().map(|output| match *output {
                HistoryOutput::Count(window) => self.windows[window].rows,
                HistoryOutput::Mean(window) => {
                    prior.mean(self.windows[window].known.sums(), Some(self.history.statistics.smoothing))
                }
                HistoryOutput::Since => latest.map_or(f64::NAN, |latest| in_units(time - latest)),
            }));
        }
        Ok(())
    }
}
