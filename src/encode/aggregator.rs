//! The two ways to keep statistics of groups of rows, and which of them some settings ask for.

use super::blocks::{BlockAggregator, BlockOutput, BlockSpec};
use super::history::{HistorySpec, HistoryStore};
use super::settings::{BlockList, BlockNames, EncoderSettings, OutputSettings, TargetType};
use super::{Statistic, TwoValues};
use crate::archive::{Archive, damaged};
use crate::data::Header;
use crate::error::{Result, ensure};

/// Each level lists the columns of those before it, so a spec grows with the square of their number.
const MAX_LEVELS: usize = 1000;

/// The rows that it is given hold the columns of its spec, in that order.
#[derive(Clone)]
pub enum Aggregator {
    Blocks(BlockAggregator),
    History(Box<HistoryStore>),
}

/// An expression that is written alike for both aggregators.
macro_rules! for_both {
    ($aggregator:expr, $own:ident => $expression:expr) => {
        match $aggregator {
            Aggregator::Blocks($own) => $expression,
            Aggregator::History($own) => $expression,
        }
    };
}
pub(super) use for_both;

/// Where no blocks are named, each feature but the `time` is one.
fn resolve(blocks: &BlockList, header: &Header, time: Option<&String>) -> Result<Vec<Vec<String>>> {
    let columns = |block: &BlockNames| match block {
        BlockNames::One(name) => Ok(vec![header.resolve(name)?]),
        BlockNames::Several(names) => header.resolve_all(names),
    };
    let features = header.features.iter().filter(|&name| Some(name) != time);
    match blocks {
        Some(blocks) => blocks.iter().map(columns).collect(),
        None => Ok(features.map(|name| vec![name.clone()]).collect()),
    }
}

impl Aggregator {
    /// One that has learned nothing.
    pub fn new(settings: &EncoderSettings, header: &Header) -> Result<Self> {
        let is_real = settings.target == TargetType::Real;
        let two_values = if is_real { TwoValues::Real } else { TwoValues::ClassesIfWhole };
        let mut spec = BlockSpec { two_values, smooths_by_events: true, ..BlockSpec::default() };
        match &settings.outputs {
            OutputSettings::Blocks { blocks, stats, unique, smoothing } => {
                let mut stats = stats.clone();
                if unique.is_some() && !stats.contains(&Statistic::Unique) {
                    stats.push(Statistic::Unique);
                }
                spec.smoothing = smoothing.fixed();
                spec.unique = header.resolve_all(unique.as_deref().unwrap_or_default())?;
                for block in resolve(blocks, header, None)? {
                    let output = |&statistic| BlockOutput { statistic, levels: vec![block.clone()] };
                    spec.outputs.extend(stats.iter().map(output));
                }
            }
            OutputSettings::Hierarchy { columns, jumps, midpoint } => {
                let columns = columns.as_ref().map(|columns| header.resolve_all(columns)).transpose()?;
                let columns = columns.as_ref().unwrap_or(&header.features);
                let count = columns.len();
                let jumps = jumps.clone().unwrap_or_else(|| (1..=count).collect());
                let last = jumps.last().copied().unwrap_or(0);
                let fit = last <= count && count <= MAX_LEVELS;
                ensure!(fit, "jumps reach {last}, and there are {count} columns, of {MAX_LEVELS} at most");
                let levels = jumps.into_iter().map(|jump| columns[..jump].to_vec()).collect();
                let outputs = vec![BlockOutput { statistic: Statistic::Hierarchy, levels }];
                spec = BlockSpec { outputs, midpoint: *midpoint, smoothing: Some(0.0), ..spec };
            }
            OutputSettings::History { blocks, time, statistics } => {
                let time = header.resolve(time)?;
                let blocks = resolve(blocks, header, Some(&time))?;
                ensure!(!blocks.is_empty(), "the table has no column but the time, and so no groups");
                let spec = HistorySpec::new(blocks, time, two_values);
                return Ok(Self::History(HistoryStore::new(spec, statistics.clone()).into()));
            }
        }
        BlockAggregator::new(spec).map(Self::Blocks)
    }

    pub fn load(settings: &EncoderSettings, spec: serde_json::Value, archive: &Archive) -> Result<Self> {
        let unsound = |_| damaged("design");
        Ok(if let OutputSettings::History { statistics, .. } = &settings.outputs {
            let spec = serde_json::from_value(spec).map_err(unsound)?;
            Self::History(HistoryStore::load(spec, statistics.clone(), archive)?.into())
        } else {
            Self::Blocks(BlockAggregator::load(serde_json::from_value(spec).map_err(unsound)?, archive)?)
        })
    }
}
