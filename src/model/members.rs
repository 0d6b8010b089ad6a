//! What the predictors that are made of other models share.

use std::collections::HashMap;

use crate::error::Result;
use crate::predict::Predictor;

/// The type of a member. It is `Model`, which in turn holds averages and chains.
pub trait AsPredictor: Send + Sync {
    fn as_predictor(&self) -> Result<&dyn Predictor>;
}

/// The names of all the members' columns, each numbered when it is first used.
#[derive(Default)]
pub(super) struct ColumnUnion {
    pub names: Vec<String>,
    places: HashMap<String, usize>,
}

impl ColumnUnion {
    pub fn place(&mut self, name: &str) -> usize {
        *self.places.entry(name.to_owned()).or_insert_with(|| {
            self.names.push(name.to_owned());
            self.names.len() - 1
        })
    }

    pub fn places(&mut self, names: &[String]) -> Vec<usize> {
        names.iter().map(|name| self.place(name)).collect()
    }
}
