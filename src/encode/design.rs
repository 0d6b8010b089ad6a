//! The features that an encoder makes, by the names of their columns.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::engine::OutputName;
use super::likelihood::TwoValues;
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
    pub two_values: TwoValues,
    /// Whether smoothing counts events, and not weights of 1.
    pub smooths_by_events: bool,
    /// The columns that hold lists.
    pub lists: Vec<String>,
}

impl Design {
    pub fn of(outputs: Vec<Output<Vec<String>>>, smoothing: Option<f64>) -> Self {
        Self {
            outputs,
            unique: Vec::new(),
            smoothing,
            midpoint: 0.0,
            two_values: TwoValues::Real,
            smooths_by_events: true,
            lists: Vec::new(),
        }
    }

    /// The columns that are read, in order of first use.
    pub fn columns(&self) -> Vec<String> {
        let blocks = self.outputs.iter().flat_map(Output::blocks).chain([&self.unique]);
        let mut seen = HashSet::new();
        blocks.flatten().filter(|&name| seen.insert(name)).cloned().collect()
    }

    pub fn names(&self) -> Vec<OutputName> {
        let name = |output: &Output<Vec<String>>| OutputName {
            block: output.blocks().last().cloned().unwrap_or_default(),
            words: vec![output.statistic().to_owned()],
        };
        self.outputs.iter().map(name).collect()
    }

    /// The design of just the outputs at these places.
    pub fn with_outputs(&self, places: &[usize]) -> Self {
        let outputs = Vec::from_iter(places.iter().map(|&place| self.outputs[place].clone()));
        let has_unique = outputs.iter().any(|output| matches!(output, Output::Unique(_)));
        let unique = if has_unique { self.unique.clone() } else { Vec::new() };
        Self { outputs, unique, lists: Vec::new(), ..*self }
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
            two_values: self.two_values,
            smooths_by_events: self.smooths_by_events,
            by_fold,
        })
    }
}
