//! The features of any row, from the rows that were learned.

use super::History;
use super::settings::Output;
use super::totals::Tally;
use crate::data::Key;
use crate::data::times::in_units;
use crate::error::Result;

/// A group's rows in one window.
#[derive(Clone, Copy, Default)]
struct InWindow {
    rows: f64,
    /// Those whose labels are known.
    known: Tally,
}

/// How many of a run's rows are earlier than a time, have a known label, and are before each window.
#[derive(Default)]
struct Bounds {
    earlier: usize,
    known: usize,
    expired: Vec<usize>,
}

/// Keeps its memory from row to row.
pub struct Lookup<'a> {
    history: &'a History,
    outputs: Vec<Output>,
    bounds: Vec<Bounds>,
    windows: Vec<InWindow>,
}

impl<'a> Lookup<'a> {
    pub fn new(history: &'a History) -> Self {
        Self {
            outputs: history.wanted.outputs(),
            bounds: history.runs.iter().map(|_| Bounds::default()).collect(),
            windows: vec![InWindow::default(); history.lengths.windows.len()],
            history,
        }
    }

    /// Sets the bounds of every run, and returns the tally of all the labels that are known by then.
    fn go_to(&mut self, time: i128) -> Result<Tally> {
        let History { runs, lengths, totals, .. } = self.history;
        let mut overall = totals.overall;
        for (run, bounds) in runs.iter().zip(&mut self.bounds) {
            bounds.earlier = run.rows_before(time);
            bounds.known = run.rows_before(time - lengths.delay);
            bounds.expired.clear();
            bounds.expired.extend(
                lengths
                    .windows
                    .iter()
                    .map(|window| window.map_or(0, |length| run.rows_before(time - length))),
            );
            overall += run.tally_of_first(bounds.known)?;
        }
        Ok(overall)
    }

    /// Fills the windows for a group, and returns the time of its last row.
    fn gather(&mut self, block: usize, key: Key) -> Result<Option<i128>> {
        let History { runs, lengths, totals, .. } = self.history;
        let old = totals.blocks.get(block).and_then(|groups| groups.find(key));
        for (window, length) in self.windows.iter_mut().zip(&lengths.windows) {
            let tally = old.filter(|_| length.is_none()).unwrap_or_default().0;
            *window = InWindow { rows: tally.rows, known: tally };
        }
        let mut latest = old.map(|(_, time)| time);
        for (run, bounds) in runs.iter().zip(&self.bounds) {
            let Some(members) = run.members(block, key)? else { continue };
            let (earlier, last) = members.among(bounds.earlier);
            let (known, _) = members.among(bounds.known);
            latest = latest.max(last.map(|row| run.times[row]));
            for (window, &expired) in self.windows.iter_mut().zip(&bounds.expired) {
                let (before, _) = members.among(expired);
                window.rows += earlier.rows - before.rows;
                if expired < bounds.known {
                    window.known += known.since(before);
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
        let prior = self.history.prior().after(self.go_to(time)?.sums());
        for block in 0..self.history.design.blocks.len() {
            let latest = self.gather(block, key_in(block))?;
            out.extend(self.outputs.iter().map(|output| match *output {
                Output::Count(window) => self.windows[window].rows,
                Output::Mean(window) => {
                    prior.mean(self.windows[window].known.sums(), Some(self.history.wanted.smoothing))
                }
                Output::Since => latest.map_or(f64::NAN, |latest| in_units(time - latest)),
            }));
        }
        Ok(())
    }
}
