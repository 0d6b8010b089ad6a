//! The settings of the encoders.

use serde::Serialize;
use serde_json::json;

use super::Statistic::{self, Count, Id, Mean, Since, Unique};
use super::history::WindowStatistics;
use super::holdout::Holdout;
use crate::error::{Result, ensure};
use crate::settings::{Argument, Arguments, Auto, Description, Name, NamedArgument, Reader};

/// More are surely a mistake, such as all the triples of a wide table.
const MAX_BLOCKS: usize = 100_000;
/// A sweep keeps two numbers a row for each.
const MAX_WINDOWS: usize = 100;
/// In events. It was simply chosen: more hides what rare groups know, and less lets their noise through.
const DEFAULT_SMOOTHING: f64 = 10.0;

/// What the labels are.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TargetType {
    Auto,
    Classes,
    Real,
}

/// A block as it was written: a column, or a list of them.
#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum BlockNames {
    One(Name),
    Several(Vec<Name>),
}

/// None is a block for each column.
pub type BlockList = Option<Vec<BlockNames>>;

/// The settings that decide an encoder's outputs.
#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum OutputSettings {
    Blocks {
        blocks: BlockList,
        stats: Vec<Statistic>,
        unique: Option<Vec<Name>>,
        smoothing: Auto<f64>,
    },
    Hierarchy {
        columns: Option<Vec<Name>>,
        jumps: Option<Vec<usize>>,
        midpoint: f64,
    },
    History {
        blocks: BlockList,
        time: Name,
        #[serde(flatten)]
        statistics: WindowStatistics,
    },
}

#[derive(Clone)]
pub struct EncoderSettings {
    pub description: Description,
    pub holdout: Option<Holdout>,
    pub(super) outputs: OutputSettings,
    pub(super) seed: u64,
    pub(super) target: TargetType,
    pub(super) name_separator: String,
}

impl EncoderSettings {
    pub fn read(kind: &'static str, arguments: &Arguments) -> Result<Self> {
        // What a kind has no parameter for. The first two are a `BlockEncoder` under another name.
        let fixed = match kind {
            "CountEncoder" => {
                json!({ "stats": "count", "unique": null, "smoothing": 0, "holdout": null, "target": "auto" })
            }
            "TargetEncoder" => json!({ "stats": "mean", "unique": null }),
            "HistoryEncoder" => json!({ "holdout": null }),
            _ => json!({}),
        };
        let mut all = arguments.clone();
        for (name, value) in fixed.as_object().into_iter().flatten() {
            ensure!(!arguments.0.contains_key(name), "{kind} has no parameter '{name}'");
            all = all.with(name, value.clone());
        }
        let given = &Reader::new(kind, &all);
        let holdout = Holdout::read(given)?;
        let outputs = match kind {
            "HistoryEncoder" => read_history(given)?,
            "HierarchicalEncoder" => read_hierarchy(given)?,
            _ => read_block_outputs(given, holdout.as_ref())?,
        };
        let seed = given.seed()?;
        let targets = [TargetType::Auto, TargetType::Classes, TargetType::Real];
        let target = given.or("target", "auto").choice(&targets)?;
        let name_separator = given.or("name_separator", ":").text()?;
        let shared =
            json!({ "holdout": holdout, "seed": seed, "target": target, "name_separator": name_separator });
        let mut description = given.describe_both(&shared, &outputs)?;
        description.values.retain(|name, _| fixed.get(name).is_none());
        Ok(Self { description, holdout, outputs, seed, target, name_separator })
    }
}

fn read_blocks<'a>(given: &'a Reader<'a>) -> Result<BlockList> {
    let block = |block: NamedArgument| {
        let names = block.names()?;
        Ok(block.as_name().map_or(BlockNames::Several(names), BlockNames::One))
    };
    let blocks = given.optional("blocks").map(|blocks| blocks.each("a block", block)).transpose()?;
    let count = blocks.as_ref().map_or(1, Vec::len);
    ensure!((1..=MAX_BLOCKS).contains(&count), "blocks must have from 1 to {MAX_BLOCKS} items, not {count}");
    Ok(blocks)
}

fn read_block_outputs<'a>(given: &'a Reader<'a>, holdout: Option<&Holdout>) -> Result<OutputSettings> {
    let stats = given.or("stats", ["count", "mean"]);
    let stats = stats.each("a statistic", |statistic| statistic.choice(&[Id, Count, Mean, Unique]))?;
    let unique = given.optional_names("unique")?;
    let smoothing = given.or("smoothing", DEFAULT_SMOOTHING).number_or_auto(0.0, 1e15)?;
    if unique.is_none() {
        ensure!(!stats.is_empty(), "stats must name one or more of 'id', 'count', 'mean', 'unique'");
        ensure!(
            !stats.contains(&Unique),
            "the statistic 'unique' needs unique=, the columns whose distinct values it counts"
        );
    }
    ensure!(
        unique.is_none() || !holdout.is_some_and(|holdout| holdout.policy().holds_counts),
        "the statistic 'unique' counts all the rows, so it cannot go with Earlier(counts=True); drop one"
    );
    Ok(OutputSettings::Blocks { blocks: read_blocks(given)?, stats, unique, smoothing })
}

fn read_hierarchy<'a>(given: &'a Reader<'a>) -> Result<OutputSettings> {
    let read_jumps = |given: NamedArgument| {
        let jumps = given.each("a jump", |jump| jump.count())?;
        let increase = !jumps.is_empty() && jumps.is_sorted_by(|a, b| a < b);
        ensure!(increase, "jumps must be one or more increasing numbers, not {}", given.value);
        Ok(jumps)
    };
    Ok(OutputSettings::Hierarchy {
        columns: given.optional("columns").map(|columns| columns.names()).transpose()?,
        jumps: given.optional("jumps").map(read_jumps).transpose()?,
        midpoint: given.or("midpoint", DEFAULT_SMOOTHING).number(-1e15, 1e15)?,
    })
}

fn read_history<'a>(given: &'a Reader<'a>) -> Result<OutputSettings> {
    let time = given.or("time", ());
    ensure!(time.as_name().is_some(), "time must name the column of times, not {}", time.value);
    let stats = given.or("stats", ["count", "mean", "since"]);
    let stats = stats.each("a statistic", |statistic| statistic.choice(&[Count, Mean, Since]))?;
    ensure!(!stats.is_empty(), "stats must name one or more of 'count', 'mean', 'since'");
    let window =
        |given: NamedArgument| (*given.value != Argument::None).then(|| given.positive_span()).transpose();
    let windows = given.or("windows", ());
    let windows = match *windows.value {
        Argument::List(_) => windows.each("a window", window)?,
        _ => vec![window(windows)?],
    };
    ensure!((1..=MAX_WINDOWS).contains(&windows.len()), "windows must have from 1 to {MAX_WINDOWS} items");
    let delay = given.or("delay", 0).span()?;
    let smoothing = given.or("smoothing", DEFAULT_SMOOTHING).number(0.0, 1e15)?;
    let statistics = WindowStatistics { windows, stats, delay, smoothing };
    Ok(OutputSettings::History { blocks: read_blocks(given)?, time: time.names()?.remove(0), statistics })
}
