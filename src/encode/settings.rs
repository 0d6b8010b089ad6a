//! The settings that all encoders share.

use std::sync::Arc;

use serde::Serialize;

use super::aggregator::AggregatorSettings;
use super::holdout::Holdout;
use crate::data::Header;
use crate::error::{Result, ensure};
use crate::settings::{Arguments, Description, Name, NamedArgument, Reader};

/// More are surely a mistake, such as all the triples of a wide table.
const MAX_BLOCKS: usize = 100_000;
/// In events. It was simply chosen: more hides what rare groups know, and less lets their noise through.
pub const DEFAULT_SMOOTHING: f64 = 10.0;

/// What the labels are.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TargetType {
    Auto,
    Classes,
    Real,
}

#[derive(Clone, Serialize)]
pub struct EncoderOptions {
    pub seed: u64,
    pub target: TargetType,
    pub name_separator: String,
}

#[derive(Clone)]
pub struct EncoderSettings {
    pub description: Description,
    pub(super) options: EncoderOptions,
    pub(super) aggregator: Arc<dyn AggregatorSettings>,
}

impl EncoderSettings {
    pub fn holdout(&self) -> Option<&Holdout> {
        self.aggregator.holdout()
    }
}

pub fn read<S: AggregatorSettings + Serialize + 'static>(
    kind: &'static str,
    arguments: &Arguments,
    read_own: impl for<'a> FnOnce(&'a Reader<'a>) -> Result<S>,
) -> Result<EncoderSettings> {
    use TargetType::{Auto, Classes, Real};
    let given = Reader::new(kind, arguments);
    let own = read_own(&given)?;
    let options = EncoderOptions {
        seed: given.seed()?,
        target: given.or("target", "auto").choice(&[Auto, Classes, Real])?,
        name_separator: given.or("name_separator", ":").text()?,
    };
    let description = given.describe_both(&options, &own)?;
    Ok(EncoderSettings { description, options, aggregator: Arc::new(own) })
}

/// A block as it was written: a column, or a list of them.
#[derive(Serialize)]
#[serde(untagged)]
enum BlockNames {
    One(Name),
    Several(Vec<Name>),
}

/// None is a block for each column.
#[derive(Serialize)]
pub struct BlockList(Option<Vec<BlockNames>>);

impl BlockList {
    pub fn read<'a>(given: &'a Reader<'a>) -> Result<Self> {
        let block = |block: NamedArgument| {
            let names = block.names()?;
            Ok(block.as_name().map_or(BlockNames::Several(names), BlockNames::One))
        };
        let blocks = given.optional("blocks").map(|blocks| blocks.each("a block", block)).transpose()?;
        let count = blocks.as_ref().map_or(1, Vec::len);
        let is_within = (1..=MAX_BLOCKS).contains(&count);
        ensure!(is_within, "blocks must have from 1 to {MAX_BLOCKS} items, not {count}");
        Ok(Self(blocks))
    }

    /// Where none are named, each of `columns` is one.
    pub fn resolve_or(&self, header: &Header, columns: Vec<String>) -> Result<Vec<Vec<String>>> {
        let Some(blocks) = &self.0 else {
            return Ok(columns.into_iter().map(|name| vec![name]).collect());
        };
        let columns = |block: &BlockNames| match block {
            BlockNames::One(name) => Ok(vec![header.resolve(name)?]),
            BlockNames::Several(names) => header.resolve_all(names),
        };
        blocks.iter().map(columns).collect()
    }
}
