//! The settings of `HistoryEncoder`.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::History;
use crate::archive::{Archive, damaged, sound};
use crate::data::time::TICKS;
use crate::data::{ColumnFormats, Header};
use crate::encode::EncoderSettings;
use crate::encode::engine::{Engine, OutputName};
use crate::encode::holdout::Holdout;
use crate::encode::likelihood::TwoValues;
use crate::encode::settings::{Blocks, Recipe, read};
use crate::error::{Result, ensure};
use crate::settings::{Argument, Arguments, Clock, Name, NamedArgument, Span};

const MAX_WINDOWS: usize = 100;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Statistic {
    Count,
    Mean,
    Since,
}

/// The features of each block.
#[derive(Clone, PartialEq, Serialize)]
pub struct Wanted {
    /// None is all the past.
    pub windows: Vec<Option<Span>>,
    pub stats: Vec<Statistic>,
    pub delay: Span,
    pub smoothing: f64,
}

#[derive(Serialize)]
struct HistoryRecipe {
    blocks: Blocks,
    time: Name,
    #[serde(flatten)]
    wanted: Wanted,
}

/// What the first rows settled.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Design {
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
pub struct Lengths {
    pub windows: Vec<Option<i128>>,
    /// How far back the mean of each window reaches.
    pub of_means: Vec<Option<i128>>,
    pub delay: i128,
}

/// One output of a block. A window is known by its place.
#[derive(Clone, Copy)]
pub enum Output {
    Count(usize),
    Mean(usize),
    Since,
}

fn read_windows(given: NamedArgument) -> Result<Vec<Option<Span>>> {
    let window =
        |given: NamedArgument| (*given.value != Argument::None).then(|| given.positive_span()).transpose();
    let windows = match *given.value {
        Argument::List(_) => given.each("a window", window)?,
        _ => vec![window(given)?],
    };
    ensure!((1..=MAX_WINDOWS).contains(&windows.len()), "windows must have from 1 to {MAX_WINDOWS} items");
    Ok(windows)
}

pub fn settings(arguments: &Arguments) -> Result<EncoderSettings> {
    use Statistic::{Count, Mean, Since};
    read("HistoryEncoder", arguments, |given| {
        let time = given.or("time", ());
        ensure!(time.as_name().is_some(), "time must name the column of times, not {}", time.value);
        let stats = given.or("stats", ["count", "mean", "since"]);
        let stats = stats.each("a statistic", |statistic| statistic.choice(&[Count, Mean, Since]))?;
        ensure!(!stats.is_empty(), "stats must name one or more of 'count', 'mean', 'since'");
        let wanted = Wanted {
            windows: read_windows(given.or("windows", ()))?,
            stats,
            delay: given.or("delay", 0).span()?,
            smoothing: given.or("smoothing", 10.0).number(0.0, 1e15)?,
        };
        Ok(HistoryRecipe { blocks: Blocks::read(given)?, time: time.names()?.remove(0), wanted })
    })
}

impl Wanted {
    pub fn outputs(&self) -> Vec<Output> {
        let windows = 0..self.windows.len();
        let outputs_of = |statistic: &Statistic| match statistic {
            Statistic::Count => Vec::from_iter(windows.clone().map(Output::Count)),
            Statistic::Mean => Vec::from_iter(windows.clone().map(Output::Mean)),
            Statistic::Since => vec![Output::Since],
        };
        self.stats.iter().flat_map(outputs_of).collect()
    }

    pub fn name(&self, block: &[String], output: Output) -> OutputName {
        let length = |window: usize| self.windows[window].as_ref().map_or("all".to_owned(), Span::to_string);
        let words = match output {
            Output::Count(window) => vec!["count".to_owned(), length(window)],
            Output::Mean(window) => vec!["mean".to_owned(), length(window)],
            Output::Since => vec!["since".to_owned()],
        };
        OutputName { block: block.to_vec(), words }
    }

    pub fn lengths(&self, design: &Design) -> Result<Lengths> {
        let ticks = |span: &Span| {
            let length = if span.is_zero() { 0.0 } else { span.on(design.clock)? };
            Ok(length as i128 * TICKS + (length.fract() * TICKS as f64).round() as i128)
        };
        let windows = self.windows.iter().map(|window| window.as_ref().map(ticks).transpose());
        let windows: Vec<_> = windows.collect::<Result<_>>()?;
        let delay = ticks(&self.delay)?;
        let shifts = design.shifts_short_windows && self.stats.contains(&Statistic::Mean);
        let reach = |length: i128| if shifts && length <= delay { length + delay } else { length };
        Ok(Lengths { of_means: windows.iter().map(|window| window.map(reach)).collect(), windows, delay })
    }

    /// Whether every group's totals are needed, however old its rows are.
    pub fn needs_totals(&self) -> bool {
        self.stats.contains(&Statistic::Since) || self.windows.contains(&None)
    }
}

impl Lengths {
    /// How far back single rows are needed.
    pub fn longest(&self) -> i128 {
        self.of_means.iter().flatten().fold(self.delay, |longest, &window| longest.max(window))
    }
}

impl Design {
    /// The columns of the blocks, in order of first use, and the time.
    pub fn columns(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        self.blocks.iter().flatten().chain([&self.time]).filter(|&name| seen.insert(name)).cloned().collect()
    }
}

impl Recipe for HistoryRecipe {
    fn start(&self, header: &Header, two_values: TwoValues) -> Result<Box<dyn Engine>> {
        let time = header.resolve(&self.time)?;
        let others = header.features.iter().filter(|name| **name != time).cloned().collect();
        let blocks = self.blocks.resolve_or(header, others)?;
        ensure!(!blocks.is_empty(), "the table has no column but the time, and so no groups");
        let design = Design {
            blocks,
            time,
            clock: Clock::Numbers,
            readings: ColumnFormats::default(),
            two_values,
            smooths_by_events: true,
            shifts_short_windows: true,
        };
        Ok(Box::new(History::new(design, self.wanted.clone())))
    }

    fn load(&self, design: serde_json::Value, archive: &Archive) -> Result<Box<dyn Engine>> {
        let design: Design = serde_json::from_value(design).map_err(|_| damaged("design"))?;
        sound("design", design.blocks.iter().all(|block| !block.is_empty()))?;
        Ok(Box::new(History::new(design, self.wanted.clone()).loaded(archive)?))
    }

    fn holdout(&self) -> Option<&Holdout> {
        None
    }
}
