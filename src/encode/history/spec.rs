//! The features that a history makes.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::data::ColumnFormats;
use crate::data::time::{MAX_TICKS, TICKS};
use crate::encode::{OutputName, Statistic, TwoValues};
use crate::error::Result;
use crate::settings::{Clock, Span};

/// The features of each block.
#[derive(Clone, PartialEq, Serialize)]
pub struct WindowStatistics {
    /// None is all the past.
    pub windows: Vec<Option<Span>>,
    pub stats: Vec<Statistic>,
    pub delay: Span,
    pub smoothing: f64,
}

/// What the first rows settled.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct HistorySpec {
    pub blocks: Vec<Vec<String>>,
    pub time: String,
    pub clock: Clock,
    pub readings: ColumnFormats,
    pub two_values: TwoValues,
    /// Whether smoothing counts events, and not weights of 1.
    pub smooths_by_events: bool,
    /// Whether the mean of a window that lies within the delay is that of the window which ends at the delay.
    pub shifts_short_windows: bool,
}

/// The lag that is before every row.
pub const ALL_THE_PAST: i128 = 2 * MAX_TICKS;

/// The rows that one output of a block reads: those between two lags, which are known by their places.
#[derive(Clone, Copy, PartialEq)]
pub struct Interval {
    pub statistic: Statistic,
    pub start: usize,
    pub end: usize,
}

#[derive(Clone, Default, PartialEq)]
pub struct Intervals {
    /// Distinct lengths of time before a row, in ticks.
    pub lags: Vec<i128>,
    pub outputs: Vec<Interval>,
    /// The place of the lag before which labels are known.
    pub delay: usize,
    /// How far back single rows are needed.
    pub longest: i128,
}

impl WindowStatistics {
    fn outputs(&self) -> impl Iterator<Item = (Statistic, &Option<Span>)> {
        self.stats.iter().flat_map(|&statistic| {
            let windows = if statistic == Statistic::Since { &[None] } else { &self.windows[..] };
            windows.iter().map(move |window| (statistic, window))
        })
    }

    pub fn names(&self, block: &[String]) -> impl Iterator<Item = OutputName> {
        self.outputs().map(|(statistic, window)| {
            let length = window.as_ref().map_or("all".to_owned(), Span::to_string);
            let window = (statistic != Statistic::Since).then_some(length);
            OutputName { block: block.to_vec(), statistic, window, class: None }
        })
    }

    pub fn intervals(&self, spec: &HistorySpec) -> Result<Intervals> {
        let ticks = |span: &Span| -> Result<i128> {
            let length = if span.is_zero() { 0.0 } else { span.on(spec.clock)? };
            Ok(length as i128 * TICKS + (length.fract() * TICKS as f64).round() as i128)
        };
        let windows: Vec<_> = self.windows.iter().flatten().map(ticks).collect::<Result<_>>()?;
        let delay = ticks(&self.delay)?;
        let shifts = spec.shifts_short_windows && self.stats.contains(&Statistic::Mean);
        let of_mean =
            |length: i128| if shifts && length <= delay { length + delay } else { length.max(delay) };
        let mut lags = Vec::new();
        let mut place = |lag: i128| {
            lags.extend((!lags.contains(&lag)).then_some(lag));
            lags.iter().take_while(|&&other| other != lag).count()
        };
        let mut outputs = Vec::new();
        for (statistic, window) in self.outputs() {
            let length = window.as_ref().map_or(Ok(ALL_THE_PAST), ticks)?;
            outputs.push(match statistic {
                Statistic::Count => Interval { statistic, start: place(length), end: place(0) },
                Statistic::Mean => Interval { statistic, start: place(of_mean(length)), end: place(delay) },
                _ => Interval { statistic, start: place(0), end: place(0) },
            });
        }
        let longest = windows.into_iter().map(of_mean).fold(delay, i128::max);
        Ok(Intervals { delay: place(delay), lags, outputs, longest })
    }

    /// Whether every group's totals are needed, however old its rows are.
    pub fn needs_totals(&self) -> bool {
        self.stats.contains(&Statistic::Since) || self.windows.contains(&None)
    }
}

impl HistorySpec {
    pub fn new(blocks: Vec<Vec<String>>, time: String, two_values: TwoValues) -> Self {
        let (clock, readings) = (Clock::Numbers, ColumnFormats::default());
        Self {
            blocks,
            time,
            clock,
            readings,
            two_values,
            smooths_by_events: true,
            shifts_short_windows: true,
        }
    }

    /// The columns of the blocks, in order of first use, and the time.
    pub fn columns(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        self.blocks.iter().flatten().chain([&self.time]).filter(|&name| seen.insert(name)).cloned().collect()
    }
}
