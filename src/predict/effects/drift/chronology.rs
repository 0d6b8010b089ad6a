//! The span of time that a model has learned, without the rows of wrong clocks.

use serde::{Deserialize, Serialize};

use crate::data::time::latest_trusted;

/// They fill a SIMD register, and lie a factor of about seven apart, which is close enough for any between them.
pub const LIFETIMES: usize = 4;
/// As shares of the span. A longer lifetime could not be told from lasting, and a shorter one holds too few rows.
const LONGEST_SHARE: f64 = 0.3;
const SHORTEST_SHARE: f64 = 0.001;
/// Where the first rows all have one time, the span is taken to be so many of the first step after it.
const STEPS_OF_A_SPAN: f64 = 1000.0;
/// A small batch is judged beside so many of the times before it.
const RECENT_TIMES: usize = 600;

/// The log has gone on only as far as so many rows in a run come at least at this share of its usual rate.
const RUN: usize = 8;
const LEAST_RATE: f64 = 1.0 / 30.0;
/// At most one row in so many can be too sparse.
const SPARSE_PART: usize = 20;

/// After a night or a pause the first rows are sparse too. They are trusted if they are most of their batch, at least so
/// many, and ahead by no more than this share of the span.
const ROWS_AFTER_A_PAUSE: usize = 3;
const LONGEST_PAUSE: f64 = 0.02;

/// The last of some times in order that a right clock gave. Wrong ones lie beyond a long gap, or thinly spread.
fn last_trusted(times: &[f64]) -> f64 {
    let before_gap = latest_trusted(times.iter().copied());
    let times = &times[..times.partition_point(|&time| time <= before_gap)];
    let sure = times.len() - times.len().div_ceil(SPARSE_PART);
    if sure < 2 * RUN {
        return before_gap;
    }
    let usual_step = (times[sure] - times[sure / 2]) / (sure - sure / 2) as f64;
    let is_dense = |&row: &usize| LEAST_RATE * (times[row] - times[row - RUN]) <= usual_step * RUN as f64;
    times[(sure..times.len()).rfind(is_dense).unwrap_or(sure)]
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Chronology {
    start: f64,
    /// A row beyond this has a wrong clock.
    pub end: f64,
    /// The latest time that has been learned.
    pub latest: f64,
    /// The shortest lifetime stays as this sets it, and the longest grows with the log. It is 0 until times differ.
    first_span: f64,
    recent: Vec<f64>,
    /// Where the end was before it leapt by more than the whole span.
    before_leap: Option<f64>,
}

impl Chronology {
    /// From the times of a log, in order. If they are a sample, its end lies a few of their steps later.
    pub fn of(times: &[f64], is_sample: bool) -> Self {
        let start = -last_trusted(&Vec::from_iter(times.iter().rev().map(|time| -time)));
        let last = last_trusted(times);
        let first_span = (last - start).max(0.0);
        let end = last + if is_sample { 20.0 * first_span / times.len() as f64 } else { 0.0 };
        let trusted = &times[..times.partition_point(|&time| time <= last)];
        let recent = trusted[trusted.len().saturating_sub(RECENT_TIMES)..].to_vec();
        Self { start, end, latest: last, first_span, recent, before_leap: None }
    }

    /// Before its rows are learned again from the first.
    pub fn rewind(&mut self) {
        self.latest = self.start;
    }

    fn end_after_pause(&self, times: &[f64]) -> Option<f64> {
        let up_to = |limit: f64| times.partition_point(|&time| time <= limit);
        let ahead =
            &times[up_to(self.end)..up_to(self.end + LONGEST_PAUSE * (self.end - self.start).max(0.0))];
        (ahead.len() >= ROWS_AFTER_A_PAUSE && 2 * ahead.len() > times.len()).then(|| last_trusted(ahead))
    }

    /// Moves the end for a batch of times, in order.
    pub fn extend(&mut self, times: &[f64]) {
        let mut all = [&self.recent, times].concat();
        all.sort_by(f64::total_cmp);
        let trusted = last_trusted(&all).max(self.end_after_pause(times).unwrap_or(f64::MIN));
        self.recent.extend(times.iter().step_by(times.len().div_ceil(RECENT_TIMES).max(1)));
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_TIMES));
        if self.first_span == 0.0 && trusted > self.end {
            self.first_span = STEPS_OF_A_SPAN * (trusted - self.end);
        } else if trusted - self.end > self.end - self.start {
            self.before_leap = Some(self.end);
        } else if self.before_leap.is_some_and(|before| trusted < before.midpoint(self.end)) {
            // The log goes on from where it was, so the leap was that of a wrong clock.
            self.end = self.before_leap.take().unwrap_or(trusted);
            self.latest = self.latest.min(self.end);
        }
        self.end = self.end.max(trusted);
    }

    /// The longest first.
    pub fn lifetimes(&self) -> [f64; LIFETIMES] {
        let first_span = if self.first_span > 0.0 { self.first_span } else { 1.0 };
        let longest = LONGEST_SHARE * first_span.max(self.end - self.start);
        let ratio = SHORTEST_SHARE * first_span / longest;
        std::array::from_fn(|place| longest * ratio.powf(place as f64 / (LIFETIMES - 1) as f64))
    }

    pub fn is_sound(&self) -> bool {
        let times = [self.start, self.end, self.latest, self.first_span];
        times.iter().chain(&self.recent).chain(&self.before_leap).all(|time| time.abs() < 1e40)
            && self.first_span >= 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steady(rows: std::ops::Range<u32>) -> Vec<f64> {
        rows.map(f64::from).collect()
    }

    #[test]
    fn a_few_rows_after_a_pause_move_the_end_and_one_does_not() {
        let mut chronology = Chronology::of(&steady(0..100_000), false);
        chronology.extend(&[101_500.0]);
        assert_eq!(chronology.end, 99_999.0);
        chronology.extend(&[101_100.0, 101_140.0, 101_190.0]);
        assert_eq!(chronology.end, 101_190.0);
    }

    #[test]
    fn wrong_clocks_move_the_end_only_while_nothing_speaks_against_them() {
        let mut chronology = Chronology::of(&[vec![-1e9], steady(0..10_000), vec![1e9]].concat(), false);
        assert_eq!((chronology.start, chronology.end), (0.0, 9999.0));
        chronology.extend(&[13_000.0]);
        assert_eq!(chronology.end, 9999.0);
        chronology.extend(&[10_000.0, 10_100.0, 10_200.0, 10_300.0, 10_400.0, 10_500.0]);
        assert!(chronology.end < 10_300.0);
        chronology.extend(&[1e9; 100]);
        assert_eq!(chronology.end, 1e9);
        chronology.extend(&steady(10_000..10_600));
        chronology.extend(&steady(10_600..10_700));
        assert_eq!(chronology.end, 10_699.0);
    }
}
