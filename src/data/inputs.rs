//! The columns that a model is fitted on.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::Table;
use crate::archive::sound;
use crate::error::{Result, ensure, invalid, shortened};
use crate::settings::Name;

/// What is known of training data before its rows are read.
#[derive(Clone, Default, Deserialize)]
pub struct Header {
    /// Every column that is no label, weight or exposure.
    pub features: Vec<String>,
    pub label: Option<String>,
    pub weight: Option<String>,
    pub exposure: Option<String>,
    /// Whether the rows have exposures, in that column or as an array.
    pub is_exposed: bool,
    /// Whether the columns have only positions, as in an array.
    pub unnamed: bool,
    /// Whether the cells were text in a file, so that numbers among them have yet to be cast.
    pub textual: bool,
    /// The width of a sparse matrix.
    pub width: Option<usize>,
    /// Whether the first batch may be all that is known of the rows to come, as in `partial_fit`.
    pub is_open_ended: bool,
    /// The column that each name in the settings stands for, where the two are not spelled alike.
    pub spellings: HashMap<Name, String>,
}

impl Header {
    pub fn of(table: &Table) -> Self {
        Self { features: table.columns.iter().map(|column| column.name.clone()).collect(), ..Self::default() }
    }

    pub fn resolve(&self, name: &Name) -> Result<String> {
        let among_features = || match name {
            Name::Text(text) => self.features.iter().find(|feature| *feature == text),
            Name::Position(position) => self.features.get(*position as usize),
        };
        let found = self.spellings.get(name).or_else(among_features);
        let features = || shortened(self.features.iter().map(|feature| format!("'{feature}'")), 12);
        found
            .cloned()
            .ok_or_else(|| invalid!("the table has no column '{name}'; its features are {}", features()))
    }

    pub fn resolve_all(&self, names: &[Name]) -> Result<Vec<String>> {
        names.iter().map(|name| self.resolve(name)).collect()
    }

    pub fn inputs(&self, used: Vec<String>) -> Inputs {
        Inputs {
            names: self.features.clone(),
            used,
            named: !self.unnamed,
            label: self.label.clone(),
            weight: self.weight.clone(),
            exposure: self.exposure.clone(),
            is_exposed: self.is_exposed,
            width: self.width,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Inputs {
    /// Every column that was no label, weight or exposure.
    pub names: Vec<String>,
    /// Those of them that the model reads, in the order in which it takes them.
    pub used: Vec<String>,
    pub named: bool,
    pub label: Option<String>,
    /// The column of row weights, if they were given by name.
    pub weight: Option<String>,
    /// The column of exposures, if they were given by name.
    pub exposure: Option<String>,
    /// Whether there were any. Later labelled rows must then have theirs.
    pub is_exposed: bool,
    /// That of the sparse matrix that it was fitted on.
    pub width: Option<usize>,
}

impl Inputs {
    /// Refuses saved inputs that are not the columns of the rest of the model.
    pub fn check(&self, used: &[String]) -> Result<()> {
        let names = HashSet::<&String>::from_iter(&self.names);
        sound("inputs", self.used == used && used.iter().all(|name| names.contains(name)))
    }

    /// Guards the indexing of a row that must have a value for each column used.
    pub fn expect(&self, values: usize) -> Result<()> {
        ensure!(values == self.used.len(), "expected a value for each of {} columns", self.used.len());
        Ok(())
    }
}
