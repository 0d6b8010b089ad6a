//! The features that an encoder makes, by the names of their columns.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::encode::{LabelView, Statistic, TwoValues};

/// A `Block` is a list of columns, or the node that numbers their groups.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct BlockOutput<Block = Vec<String>> {
    pub statistic: Statistic,
    /// One block, or those of a hierarchy from the coarsest.
    pub levels: Vec<Block>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct BlockSpec {
    pub outputs: Vec<BlockOutput>,
    /// The columns whose distinct values the statistic `unique` counts.
    pub unique: Vec<String>,
    /// Estimated for each group when absent.
    pub smoothing: Option<f64>,
    pub midpoint: f64,
    pub two_values: TwoValues,
    /// How many classes have a mean each: more than two, or else none.
    pub classes: usize,
    /// Whether smoothing counts events, and not weights of 1.
    pub smooths_by_events: bool,
    /// The columns that hold lists.
    pub lists: Vec<String>,
}

impl BlockSpec {
    /// The columns that are read, in order of first use.
    pub fn columns(&self) -> Vec<String> {
        let blocks = self.outputs.iter().flat_map(|output| &output.levels).chain([&self.unique]);
        let mut seen = HashSet::new();
        blocks.flatten().filter(|&name| seen.insert(name)).cloned().collect()
    }

    pub fn has(&self, statistic: Statistic) -> bool {
        self.outputs.iter().any(|output| output.statistic == statistic)
    }

    /// The views of the labels, of which a statistic that uses them has a feature each.
    pub fn views(&self) -> impl Iterator<Item = LabelView> + use<> {
        LabelView::all(self.classes)
    }

    pub fn views_of(&self, statistic: Statistic) -> impl Iterator<Item = LabelView> + use<> {
        LabelView::all(if statistic.uses_labels() { self.classes } else { 0 })
    }

    /// Labels are then places among the classes, and two of them are no negative and positive.
    pub fn set_classes(&mut self, classes: usize) {
        (self.classes, self.two_values) = (classes, TwoValues::Real);
    }

    /// The spec of just the outputs at these places.
    pub fn with_outputs(&self, places: &[usize]) -> Self {
        let outputs = places.iter().map(|&place| self.outputs[place].clone()).collect();
        let part = Self { outputs, unique: Vec::new(), lists: Vec::new(), ..*self };
        if part.has(Statistic::Unique) { Self { unique: self.unique.clone(), ..part } } else { part }
    }
}
