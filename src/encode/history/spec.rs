//! The features that a history makes.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::data::ColumnFormats;
use crate::data::time::TICKS;
use crate::encode::feature::{OutputName, Statistic};
use crate::encode::shrinkage::TwoValues;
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

/// The windows and the delay in ticks.
#[derive(Clone, Default)]
pub struct WindowLengths {
    pub windows: Vec<Option<i128>>,
    /// How far back the mean of each window reaches.
    pub of_means: Vec<Option<i128>>,
    pub delay: i128,
}

/// One output of a block. A window is known by its place.
#[derive(Clone, Copy)]
pub enum HistoryOutput {
    Count(usize),
    Mean(usize),
    Since,
}

impl WindowStatistics {
    pub fn outputs(&self) -> Vec<HistoryOutput> {
        let windows = 0..self.windows.len();
        let outputs_of = |statistic: &Statistic| match statistic {
            Statistic::Count => Vec::from_iter(windows.clone().map(HistoryOutput::Count)),
            Statistic::Mean => Vec::from_iter(windows.clone().map(HistoryOutput::Mean)),
            _ => vec![HistoryOutput::Since],
        };
        self.stats.iter().flat_map(outputs_of).collect()
    }

    pub fn name(&self, block: &[String], output: HistoryOutput) -> OutputName {
        let length = |window: usize| self.windows[window].as_ref().map_or("all".to_owned(), Span::to_string);
        let (statistic, window) = match output {
            HistoryOutput::Count(window) => (Statistic::Count, Some(length(window))),
            HistoryOutput::Mean(window) => (Statistic::Mean, Some(length(window))),
            HistoryOutput::Since => (Statistic::Since, None),
        };
        OutputName { block: block.to_vec(), statistic, window }
    }

    pub fn lengths(&self, spec: &HistorySpec) -> Result<WindowLengths> {
        let ticks = |span: &Span| {
            let length = if span.is_zero() { 0.0 } else { span.on(spec.clock)? };
            Ok(length as i128 * TICKS + (length.fract() * TICKS as f64).round() as i128)
        };
        let windows = self.windows.iter().map(|window| window.as_ref().map(ticks).transpose());
        let windows: Vec<_> = windows.collect::<Result<_>>()?;
        let delay = ticks(&self.delay)?;
        let shifts = spec.shifts_short_windows && self.stats.contains(&Statistic::Mean);
        let reach = |length: i128| if shifts && length <= delay { length + delay } else { length };
        Ok(WindowLengths {
            of_means: windows.iter().map(|window| window.map(reach)).collect(),
            windows,
            delay,
        })
    }

    /// Whether every group's totals are needed, however old its rows are.
    pub fn needs_totals(&self) -> bool {
        self.stats.contains(&Statistic::Since) || self.windows.contains(&None)
    }
}

impl WindowLengths {
    /// How far back single rows are needed.
    pub fn longest(&self) -> i128 {
        self.of_means.iter().flatten().fold(self.delay, |longest, &window| longest.max(window))
    }
}

impl HistorySpec {
    /// The columns of the blocks, in order of first use, and the time.
    pub fn columns(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        self.blocks.iter().flatten().chain([&self.time]).filter(|&name| seen.insert(name)).cloned().collect()
    }
}
