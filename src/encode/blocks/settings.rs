//! The settings of the four encoders that count blocks.

use serde::Serialize;
use serde_json::{Value, json};

use super::aggregator::BlockAggregator;
use super::spec::{BlockOutput, BlockSpec};
use crate::archive::Archive;
use crate::data::Header;
use crate::encode::aggregator::{Aggregator, AggregatorSettings};
use crate::encode::feature::Statistic::{self, Count, Hierarchy, Id, Mean, Unique};
use crate::encode::holdout::Holdout;
use crate::encode::settings::{BlockList, DEFAULT_SMOOTHING, EncoderSettings, read};
use crate::encode::shrinkage::TwoValues;
use crate::error::{Result, ensure};
use crate::settings::{Arguments, Auto, Name, NamedArgument, Reader};

/// Each level lists the columns of those before it, so a spec grows with the square of their number.
const MAX_LEVELS: usize = 1000;

#[derive(Serialize)]
struct BlockSettings {
    blocks: BlockList,
    stats: Vec<Statistic>,
    unique: Option<Vec<Name>>,
    smoothing: Auto<f64>,
    holdout: Option<Holdout>,
}

fn read_blocks<'a>(given: &'a Reader<'a>) -> Result<BlockSettings> {
    let stats = given.or("stats", ["count", "mean"]);
    let stats = stats.each("a statistic", |statistic| statistic.choice(&[Id, Count, Mean, Unique]))?;
    let unique = given.optional_names("unique")?;
    let smoothing = given.or("smoothing", DEFAULT_SMOOTHING).number_or_auto(0.0, 1e15)?;
    let holdout = Holdout::read(given)?;
    if unique.is_none() {
        ensure!(!stats.is_empty(), "stats must name one or more of 'id', 'count', 'mean', 'unique'");
        ensure!(
            !stats.contains(&Unique),
            "the statistic 'unique' needs unique=, the columns whose distinct values it counts"
        );
    }
    ensure!(
        unique.is_none() || !holdout.as_ref().is_some_and(|holdout| holdout.policy().holds_counts),
        "the statistic 'unique' counts all the rows, so it cannot go with Earlier(counts=True); drop one"
    );
    Ok(BlockSettings { blocks: BlockList::read(given)?, stats, unique, smoothing, holdout })
}

pub fn block_settings(arguments: &Arguments) -> Result<EncoderSettings> {
    read("BlockEncoder", arguments, read_blocks)
}

/// A `BlockEncoder` under another name, with some arguments fixed.
fn preset(kind: &'static str, arguments: &Arguments, fixed: Value) -> Result<EncoderSettings> {
    let mut all = arguments.clone();
    for (name, value) in fixed.as_object().into_iter().flatten() {
        ensure!(!arguments.0.contains_key(name), "{kind} has no parameter '{name}'");
        all = all.with(name, value.clone());
    }
    let mut settings = read(kind, &all, read_blocks)?;
    settings.description.values.retain(|name, _| fixed.get(name).is_none());
    Ok(settings)
}

pub fn count_settings(arguments: &Arguments) -> Result<EncoderSettings> {
    let fixed =
        json!({ "stats": "count", "unique": null, "smoothing": 0, "holdout": null, "target": "auto" });
    preset("CountEncoder", arguments, fixed)
}

pub fn target_settings(arguments: &Arguments) -> Result<EncoderSettings> {
    preset("TargetEncoder", arguments, json!({ "stats": "mean", "unique": null }))
}

impl AggregatorSettings for BlockSettings {
    fn start(&self, header: &Header, two_values: TwoValues) -> Result<Box<dyn Aggregator>> {
        let mut stats = self.stats.clone();
        if self.unique.is_some() && !stats.contains(&Unique) {
            stats.push(Unique);
        }
        let mut spec = BlockSpec::new(self.smoothing.fixed(), two_values);
        spec.unique = header.resolve_all(self.unique.as_deref().unwrap_or_default())?;
        for block in self.blocks.resolve_or(header, header.features.clone())? {
            let output = |&statistic| BlockOutput { statistic, levels: vec![block.clone()] };
            spec.outputs.extend(stats.iter().map(output));
        }
        Ok(Box::new(BlockAggregator::new(spec)?))
    }

    fn load(&self, spec: Value, archive: &Archive) -> Result<Box<dyn Aggregator>> {
        Ok(Box::new(BlockAggregator::load(spec, archive)?))
    }

    fn holdout(&self) -> Option<&Holdout> {
        self.holdout.as_ref()
    }
}

#[derive(Serialize)]
struct HierarchySettings {
    columns: Option<Vec<Name>>,
    jumps: Option<Vec<usize>>,
    midpoint: f64,
    holdout: Option<Holdout>,
}

fn read_jumps(given: NamedArgument) -> Result<Vec<usize>> {
    let jumps = given.each("a jump", |jump| jump.count())?;
    let increase = !jumps.is_empty() && jumps.is_sorted_by(|a, b| a < b);
    ensure!(increase, "jumps must be one or more increasing numbers, not {}", given.value);
    Ok(jumps)
}

pub fn hierarchical_settings(arguments: &Arguments) -> Result<EncoderSettings> {
    read("HierarchicalEncoder", arguments, |given| {
        Ok(HierarchySettings {
            columns: given.optional("columns").map(|columns| columns.names()).transpose()?,
            jumps: given.optional("jumps").map(read_jumps).transpose()?,
            midpoint: given.or("midpoint", DEFAULT_SMOOTHING).number(-1e15, 1e15)?,
            holdout: Holdout::read(given)?,
        })
    })
}

impl AggregatorSettings for HierarchySettings {
    fn start(&self, header: &Header, two_values: TwoValues) -> Result<Box<dyn Aggregator>> {
        let columns = match &self.columns {
            Some(columns) => header.resolve_all(columns)?,
            None => header.features.clone(),
        };
        let count = columns.len();
        let jumps = self.jumps.clone().unwrap_or_else(|| (1..=count).collect());
        let last = jumps.last().copied().unwrap_or(0);
        let fit = last <= count && count <= MAX_LEVELS;
        ensure!(fit, "jumps reach {last}, and there are {count} columns, of {MAX_LEVELS} at most");
        let levels = jumps.into_iter().map(|jump| columns[..jump].to_vec()).collect();
        let outputs = vec![BlockOutput { statistic: Hierarchy, levels }];
        let spec = BlockSpec { outputs, midpoint: self.midpoint, ..BlockSpec::new(Some(0.0), two_values) };
        Ok(Box::new(BlockAggregator::new(spec)?))
    }

    fn load(&self, spec: Value, archive: &Archive) -> Result<Box<dyn Aggregator>> {
        Ok(Box::new(BlockAggregator::load(spec, archive)?))
    }

    fn holdout(&self) -> Option<&Holdout> {
        self.holdout.as_ref()
    }
}
