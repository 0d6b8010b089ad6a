//! The settings of `HistoryEncoder`.

use serde::Serialize;

use super::spec::{HistorySpec, WindowStatistics};
use super::store::HistoryStore;
use crate::archive::{Archive, damaged, sound};
use crate::data::{ColumnFormats, Header};
use crate::encode::aggregator::{Aggregator, AggregatorSettings};
use crate::encode::feature::Statistic::{Count, Mean, Since};
use crate::encode::settings::{BlockList, DEFAULT_SMOOTHING, EncoderSettings, read};
use crate::encode::shrinkage::TwoValues;
use crate::error::{Result, ensure};
use crate::settings::{Argument, Arguments, Clock, Name, NamedArgument, Span};

/// A sweep keeps two numbers a row for each.
const MAX_WINDOWS: usize = 100;

#[derive(Serialize)]
struct HistorySettings {
    blocks: BlockList,
    time: Name,
    #[serde(flatten)]
    statistics: WindowStatistics,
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
    read("HistoryEncoder", arguments, |given| {
        let time = given.or("time", ());
        ensure!(time.as_name().is_some(), "time must name the column of times, not {}", time.value);
        let stats = given.or("stats", ["count", "mean", "since"]);
        let stats = stats.each("a statistic", |statistic| statistic.choice(&[Count, Mean, Since]))?;
        ensure!(!stats.is_empty(), "stats must name one or more of 'count', 'mean', 'since'");
        let statistics = WindowStatistics {
            windows: read_windows(given.or("windows", ()))?,
            stats,
            delay: given.or("delay", 0).span()?,
            smoothing: given.or("smoothing", DEFAULT_SMOOTHING).number(0.0, 1e15)?,
        };
        Ok(HistorySettings { blocks: BlockList::read(given)?, time: time.names()?.remove(0), statistics })
    })
}

impl AggregatorSettings for HistorySettings {
    fn start(&self, header: &Header, two_values: TwoValues) -> Result<Box<dyn Aggregator>> {
        let time = header.resolve(&self.time)?;
        let others = header.features.iter().filter(|name| **name != time).cloned().collect();
        let blocks = self.blocks.resolve_or(header, others)?;
        ensure!(!blocks.is_empty(), "the table has no column but the time, and so no groups");
        let spec = HistorySpec {
            blocks,
            time,
            clock: Clock::Numbers,
            readings: ColumnFormats::default(),
            two_values,
            smooths_by_events: true,
            shifts_short_windows: true,
        };
        Ok(Box::new(HistoryStore::new(spec, self.statistics.clone())))
    }

    fn load(&self, spec: serde_json::Value, archive: &Archive) -> Result<Box<dyn Aggregator>> {
        let spec: HistorySpec = serde_json::from_value(spec).map_err(|_| damaged("design"))?;
        sound("design", spec.blocks.iter().all(|block| !block.is_empty()))?;
        Ok(Box::new(HistoryStore::new(spec, self.statistics.clone()).loaded(archive)?))
    }
}
