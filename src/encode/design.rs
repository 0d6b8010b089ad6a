//! The features that an encoder makes, by the names of their columns.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::plan::{Layout, Output};
use crate::error::Result;

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Design {
    pub outputs: Vec<Output<Vec<String>>>,
    /// The columns whose distinct values the statistic `unique` counts.
    pub unique: Vec<String>,
    /// Estimated for each group when absent.
    pub smoothing: Option<f64>,
    pub midpoint: f64,
}

impl Design {
    /// The columns that are read, in order of first use.
    pub fn columns(&self) -> Vec<String> {
        let blocks = self.outputs.iter().flat_map(Output::blocks).chain([&self.unique]);
        let mut seen = HashSet::new();
        blocks.flatten().filter(|&name| seen.insert(name)).cloned().collect()
    }

    /// The name of each output, like `site+hour:count`, with its columns as `rename` calls them.
    pub fn names(&self, rename: impl Fn(&str) -> String) -> Vec<String> {
        let name = |output: &Output<Vec<String>>| {
            let finest = output.blocks().last().into_iter().flatten();
            format!(
                "{}:{}",
                Vec::from_iter(finest.map(|column| rename(column))).join("+"),
                output.statistic()
            )
        };
        self.outputs.iter().map(name).collect()
    }

    pub fn uses_labels(&self) -> bool {
        self.outputs.iter().any(Output::uses_labels)
    }

    pub(super) fn layout(&self, by_fold: bool) -> Result<Layout> {
        let places: HashMap<String, usize> = self.columns().into_iter().zip(0..).collect();
        let numbered = |block: &Vec<String>| Vec::from_iter(block.iter().map(|name| places[name]));
        let outputs = self.outputs.iter().map(|output| output.with_blocks(|block| Ok(numbered(block))));
        Ok(Layout {
            columns: places.len() + usize::from(by_fold),
            outputs: outputs.collect::<Result<_>>()?,
            unique: numbered(&self.unique),
            smoothing: self.smoothing,
            midpoint: self.midpoint,
            by_fold,
        })
    }
}
