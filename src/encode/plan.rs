//! From the features asked for to the nodes and tallies that they need.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::likelihood::TwoValues;
use super::tally::{COUNTS, MEANS, VARIANCES};
use crate::error::{Result, ensure};
use crate::partition::Grouper;

/// A statistic of a block, which is a list of columns in a design and a node in the plan.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Output<Block> {
    Id(Block),
    Count(Block),
    Mean(Block),
    Unique(Block),
    Hierarchy(Vec<Block>),
}

/// A design whose columns are numbered.
#[derive(Clone)]
pub struct Layout {
    pub columns: usize,
    pub outputs: Vec<Output<Vec<usize>>>,
    pub unique: Vec<usize>,
    /// Estimated for each group when absent.
    pub smoothing: Option<f64>,
    pub midpoint: f64,
    pub two_values: TwoValues,
    pub smooths_by_events: bool,
    /// Whether the last column holds folds, by which the labels are then tallied too. Such
    /// encoders can be merged and still hold labels out.
    pub by_fold: bool,
}

#[derive(Clone)]
pub struct Plan {
    pub outputs: Vec<Output<usize>>,
    /// The tally width of each node that has one.
    pub widths: BTreeMap<usize, usize>,
    /// For a block's node, the node of its pairs with the `unique` columns.
    pub unique: BTreeMap<usize, usize>,
    /// For a block's node, the node of its pairs with the fold.
    pub by_fold: BTreeMap<usize, usize>,
    /// The nodes from this one on serve only `unique`, and are never looked up.
    pub looked_up: usize,
}

impl<Block> Output<Block> {
    /// Its block, or the levels of a hierarchy, from the coarsest.
    pub fn blocks(&self) -> &[Block] {
        match self {
            Self::Id(block) | Self::Count(block) | Self::Mean(block) | Self::Unique(block) => {
                std::slice::from_ref(block)
            }
            Self::Hierarchy(blocks) => blocks,
        }
    }

    pub fn statistic(&self) -> &'static str {
        match self {
            Self::Id(_) => "id",
            Self::Count(_) => "count",
            Self::Mean(_) => "mean",
            Self::Unique(_) => "unique",
            Self::Hierarchy(_) => "hierarchy",
        }
    }

    pub fn uses_labels(&self) -> bool {
        matches!(self, Self::Mean(_) | Self::Hierarchy(_))
    }

    /// The same statistic, of what `change` makes of each block.
    pub fn with_blocks<Other>(
        &self,
        mut change: impl FnMut(&Block) -> Result<Other>,
    ) -> Result<Output<Other>> {
        Ok(match self {
            Self::Id(block) => Output::Id(change(block)?),
            Self::Count(block) => Output::Count(change(block)?),
            Self::Mean(block) => Output::Mean(change(block)?),
            Self::Unique(block) => Output::Unique(change(block)?),
            Self::Hierarchy(blocks) => Output::Hierarchy(blocks.iter().map(change).collect::<Result<_>>()?),
        })
    }
}

impl Plan {
    pub fn new(layout: &Layout, grouper: &mut Grouper) -> Result<Self> {
        let label_width = if layout.smoothing.is_some() { MEANS } else { VARIANCES };
        let mut outputs = Vec::new();
        let mut widths = BTreeMap::new();
        for output in &layout.outputs {
            ensure!(!output.blocks().is_empty(), "a hierarchy needs a level");
            let output = output.with_blocks(|block| grouper.block(block))?;
            let width = match output {
                Output::Id(_) | Output::Unique(_) => 0,
                Output::Count(_) => COUNTS,
                Output::Mean(_) => label_width,
                Output::Hierarchy(_) => MEANS,
            };
            for &node in output.blocks().iter().filter(|_| width > 0) {
                widths.entry(node).and_modify(|known| *known = width.max(*known)).or_insert(width);
            }
            outputs.push(output);
        }
        let mut by_fold = BTreeMap::new();
        if layout.by_fold {
            let fold = grouper.block(&[layout.columns.wrapping_sub(1)])?;
            for (node, width) in widths.clone().into_iter().filter(|&(_, width)| width >= MEANS) {
                by_fold.insert(node, grouper.pair(node, fold));
                widths.insert(by_fold[&node], width);
            }
            widths.insert(fold, VARIANCES);
        }
        let looked_up = grouper.node_count();
        let mut unique = BTreeMap::new();
        for output in &outputs {
            if let Output::Unique(node) = *output {
                let within = grouper.block(&layout.unique)?;
                unique.insert(node, grouper.pair(node, within));
            }
        }
        Ok(Self { outputs, widths, unique, by_fold, looked_up })
    }
}
