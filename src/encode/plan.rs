//! From the features asked for to the nodes and tallies that they need.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::tally::{COUNTS, MEANS, VARIANCES};
use crate::error::{Result, ensure};
use crate::partition::Grouper;

/// A statistic of a block, which is a list of columns in the settings and a node in the plan.
#[derive(Clone, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Output<Block> {
    Id(Block),
    Count(Block),
    Mean(Block),
    Unique(Block),
    Hierarchy(Vec<Block>),
}

#[derive(Clone, Deserialize, PartialEq)]
pub struct Settings {
    pub columns: usize,
    pub outputs: Vec<Output<Vec<usize>>>,
    pub unique: Vec<usize>,
    /// Estimated for each group when absent.
    pub smoothing: Option<f64>,
    pub midpoint: f64,
    /// Whether the last column holds folds, by which the labels are then tallied too. Such
    /// encoders can be merged and still hold labels out.
    #[serde(default)]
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

impl Output<usize> {
    pub fn nodes(&self) -> &[usize] {
        match self {
            Self::Id(node) | Self::Count(node) | Self::Mean(node) | Self::Unique(node) => {
                std::slice::from_ref(node)
            }
            Self::Hierarchy(nodes) => nodes,
        }
    }
}

impl Plan {
    pub fn new(settings: &Settings, grouper: &mut Grouper) -> Result<Self> {
        let label_width = if settings.smoothing.is_some() { MEANS } else { VARIANCES };
        let (mut outputs, mut widths) = (Vec::new(), BTreeMap::new());
        for output in &settings.outputs {
            let (output, width) = match output {
                Output::Id(block) => (Output::Id(grouper.block(block)?), 0),
                Output::Unique(block) => (Output::Unique(grouper.block(block)?), 0),
                Output::Count(block) => (Output::Count(grouper.block(block)?), COUNTS),
                Output::Mean(block) => (Output::Mean(grouper.block(block)?), label_width),
                Output::Hierarchy(blocks) => {
                    ensure!(!blocks.is_empty(), "a hierarchy needs a level");
                    let nodes = blocks.iter().map(|block| grouper.block(block));
                    (Output::Hierarchy(nodes.collect::<Result<_>>()?), MEANS)
                }
            };
            for &node in output.nodes().iter().filter(|_| width > 0) {
                widths.entry(node).and_modify(|known| *known = width.max(*known)).or_insert(width);
            }
            outputs.push(output);
        }
        let mut by_fold = BTreeMap::new();
        if settings.by_fold {
            let fold = grouper.block(&[settings.columns.wrapping_sub(1)])?;
            for (node, width) in widths.clone().into_iter().filter(|&(_, width)| width >= MEANS) {
                by_fold.insert(node, grouper.pair(node, fold));
                widths.insert(by_fold[&node], width);
            }
            widths.insert(fold, VARIANCES);
        }
        let (looked_up, mut unique) = (grouper.node_count(), BTreeMap::new());
        for output in &outputs {
            if let Output::Unique(node) = *output {
                let within = grouper.block(&settings.unique)?;
                unique.insert(node, grouper.pair(node, within));
            }
        }
        Ok(Self { outputs, widths, unique, by_fold, looked_up })
    }
}
