//! The settings that all encoders share, and those of the four that lead to a [`Design`].

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::blocks;
use super::design::Design;
use super::engine::Engine;
use super::holdout::Holdout;
use super::likelihood::TwoValues;
use super::plan::Output;
use crate::archive::{Archive, damaged};
use crate::data::Header;
use crate::error::{Result, ensure};
use crate::settings::{Arguments, Auto, Description, Name, NamedArgument, Reader};

pub const MAX_BLOCKS: usize = 100_000;
const MAX_LEVELS: usize = 1000;

/// The settings of one kind of encoder.
pub(super) trait Recipe: Send + Sync {
    /// An engine that has counted nothing.
    fn start(&self, header: &Header, two_values: TwoValues) -> Result<Box<dyn Engine>>;

    /// `design` is what [`Engine::save`] returned.
    fn load(&self, design: Value, archive: &Archive) -> Result<Box<dyn Engine>>;

    fn holdout(&self) -> Option<&Holdout>;
}

/// The settings of a kind that counts blocks over all its rows.
trait Designer: Send + Sync {
    fn design(&self, header: &Header) -> Result<Design>;

    fn holdout(&self) -> Option<&Holdout>;
}

impl<D: Designer> Recipe for D {
    fn start(&self, header: &Header, two_values: TwoValues) -> Result<Box<dyn Engine>> {
        Ok(Box::new(blocks::Blocks::new(Design { two_values, ..self.design(header)? })?))
    }

    fn load(&self, design: Value, archive: &Archive) -> Result<Box<dyn Engine>> {
        let design = serde_json::from_value(design).map_err(|_| damaged("design"))?;
        Ok(Box::new(blocks::Blocks::load(design, archive)?))
    }

    fn holdout(&self) -> Option<&Holdout> {
        Designer::holdout(self)
    }
}

/// What the labels are.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Target {
    Auto,
    Classes,
    Real,
}

#[derive(Clone, Serialize)]
pub(super) struct Shared {
    pub seed: u64,
    pub target: Target,
    pub name_separator: String,
}

#[derive(Clone)]
pub struct EncoderSettings {
    pub description: Description,
    pub(super) shared: Shared,
    pub(super) recipe: Arc<dyn Recipe>,
}

pub(super) fn read<R: Recipe + Serialize + 'static>(
    kind: &'static str,
    arguments: &Arguments,
    read_recipe: impl for<'a> FnOnce(&'a Reader<'a>) -> Result<R>,
) -> Result<EncoderSettings> {
    let given = Reader::new(kind, arguments);
    let recipe = read_recipe(&given)?;
    let shared = Shared {
        seed: given.seed()?,
        target: given.or("target", "auto").choice(&[Target::Auto, Target::Classes, Target::Real])?,
        name_separator: given.or("name_separator", ":").text()?,
    };
    Ok(EncoderSettings {
        description: given.describe_both(&shared, &recipe)?,
        shared,
        recipe: Arc::new(recipe),
    })
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Statistic {
    Id,
    Count,
    Mean,
    Unique,
}

/// As it was written: a column, or a list of them.
#[derive(Serialize)]
#[serde(untagged)]
enum Block {
    One(Name),
    Several(Vec<Name>),
}

/// None is a block for each column.
#[derive(Serialize)]
pub(super) struct Blocks(Option<Vec<Block>>);

impl Blocks {
    pub fn read<'a>(given: &'a Reader<'a>) -> Result<Self> {
        let block = |block: NamedArgument| {
            let names = block.names()?;
            Ok(block.as_name().map_or(Block::Several(names), Block::One))
        };
        let blocks = given.optional("blocks").map(|blocks| blocks.each("a block", block)).transpose()?;
        let count = blocks.as_ref().map_or(1, Vec::len);
        ensure!(
            (1..=MAX_BLOCKS).contains(&count),
            "blocks must have from 1 to {MAX_BLOCKS} items, not {count}"
        );
        Ok(Self(blocks))
    }

    /// Where none are named, each of `columns` is one.
    pub fn resolve_or(&self, header: &Header, columns: Vec<String>) -> Result<Vec<Vec<String>>> {
        let Some(blocks) = &self.0 else {
            return Ok(columns.into_iter().map(|name| vec![name]).collect());
        };
        let columns = |block: &Block| match block {
            Block::One(name) => Ok(vec![header.resolve(name)?]),
            Block::Several(names) => header.resolve_all(names),
        };
        blocks.iter().map(columns).collect()
    }

    fn design(&self, header: &Header, statistics: &[Statistic], smoothing: Auto<f64>) -> Result<Design> {
        let mut outputs = Vec::new();
        for block in self.resolve_or(header, header.features.clone())? {
            outputs.extend(statistics.iter().map(|statistic| match statistic {
                Statistic::Id => Output::Id(block.clone()),
                Statistic::Count => Output::Count(block.clone()),
                Statistic::Mean => Output::Mean(block.clone()),
                Statistic::Unique => Output::Unique(block.clone()),
            }));
        }
        Ok(Design::of(outputs, smoothing.fixed()))
    }
}

fn read_smoothing<'a>(given: &'a Reader<'a>) -> Result<Auto<f64>> {
    given.or("smoothing", 10.0).number_or_auto(0.0, 1e15)
}

#[derive(Serialize)]
struct BlockRecipe {
    blocks: Blocks,
    stats: Vec<Statistic>,
    unique: Option<Vec<Name>>,
    smoothing: Auto<f64>,
    holdout: Option<Holdout>,
}

pub fn block(arguments: &Arguments) -> Result<EncoderSettings> {
    use Statistic::{Count, Id, Mean, Unique};
    read("BlockEncoder", arguments, |given| {
        let stats = given.or("stats", ["count", "mean"]);
        let stats = stats.each("a statistic", |statistic| statistic.choice(&[Id, Count, Mean, Unique]))?;
        let unique = given.optional_names("unique")?;
        ensure!(
            unique.is_some() || !stats.contains(&Unique),
            "the statistic 'unique' needs unique=, the columns whose distinct values it counts"
        );
        ensure!(
            unique.is_some() || !stats.is_empty(),
            "stats must name one or more of 'id', 'count', 'mean', 'unique'"
        );
        let smoothing = read_smoothing(given)?;
        let holdout = Holdout::read(given)?;
        ensure!(
            unique.is_none() || !holdout.as_ref().is_some_and(|holdout| holdout.reach().holds_counts),
            "the statistic 'unique' counts all the rows, so it cannot go with Earlier(counts=True); drop one"
        );
        Ok(BlockRecipe { blocks: Blocks::read(given)?, stats, unique, smoothing, holdout })
    })
}

impl Designer for BlockRecipe {
    fn design(&self, header: &Header) -> Result<Design> {
        let mut statistics = self.stats.clone();
        if self.unique.is_some() && !statistics.contains(&Statistic::Unique) {
            statistics.push(Statistic::Unique);
        }
        let unique = header.resolve_all(self.unique.as_deref().unwrap_or_default())?;
        Ok(Design { unique, ..self.blocks.design(header, &statistics, self.smoothing)? })
    }

    fn holdout(&self) -> Option<&Holdout> {
        self.holdout.as_ref()
    }
}

#[derive(Serialize)]
struct CountRecipe {
    blocks: Blocks,
}

pub fn count(arguments: &Arguments) -> Result<EncoderSettings> {
    let mut settings =
        read("CountEncoder", arguments, |given| Ok(CountRecipe { blocks: Blocks::read(given)? }))?;
    // It reads no labels.
    settings.description.values.remove("target");
    Ok(settings)
}

impl Designer for CountRecipe {
    fn design(&self, header: &Header) -> Result<Design> {
        self.blocks.design(header, &[Statistic::Count], Auto::Fixed(0.0))
    }

    fn holdout(&self) -> Option<&Holdout> {
        None
    }
}

#[derive(Serialize)]
struct TargetRecipe {
    blocks: Blocks,
    smoothing: Auto<f64>,
    holdout: Option<Holdout>,
}

pub fn target(arguments: &Arguments) -> Result<EncoderSettings> {
    read("TargetEncoder", arguments, |given| {
        Ok(TargetRecipe {
            blocks: Blocks::read(given)?,
            smoothing: read_smoothing(given)?,
            holdout: Holdout::read(given)?,
        })
    })
}

impl Designer for TargetRecipe {
    fn design(&self, header: &Header) -> Result<Design> {
        self.blocks.design(header, &[Statistic::Mean], self.smoothing)
    }

    fn holdout(&self) -> Option<&Holdout> {
        self.holdout.as_ref()
    }
}

#[derive(Serialize)]
struct HierarchicalRecipe {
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

pub fn hierarchical(arguments: &Arguments) -> Result<EncoderSettings> {
    read("HierarchicalEncoder", arguments, |given| {
        Ok(HierarchicalRecipe {
            columns: given.optional("columns").map(|columns| columns.names()).transpose()?,
            jumps: given.optional("jumps").map(read_jumps).transpose()?,
            midpoint: given.or("midpoint", 10.0).number(-1e15, 1e15)?,
            holdout: Holdout::read(given)?,
        })
    })
}

impl Designer for HierarchicalRecipe {
    fn design(&self, header: &Header) -> Result<Design> {
        let columns = match &self.columns {
            Some(columns) => header.resolve_all(columns)?,
            None => header.features.clone(),
        };
        let jumps = self.jumps.clone().unwrap_or_else(|| (1..=columns.len()).collect());
        let reach = jumps.last().copied().unwrap_or(0);
        ensure!(
            reach <= columns.len() && columns.len() <= MAX_LEVELS,
            "jumps reach {reach}, and there are {} columns, of {MAX_LEVELS} at most",
            columns.len()
        );
        let levels = jumps.into_iter().map(|jump| columns[..jump].to_vec()).collect();
        let outputs = vec![Output::Hierarchy(levels)];
        Ok(Design { midpoint: self.midpoint, ..Design::of(outputs, Some(0.0)) })
    }

    fn holdout(&self) -> Option<&Holdout> {
        self.holdout.as_ref()
    }
}
