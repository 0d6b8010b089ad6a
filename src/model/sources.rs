//! The columns of a model that is made of others.

use std::collections::HashMap;

/// Names, each numbered when it is first used.
#[derive(Default)]
pub(super) struct Sources {
    pub names: Vec<String>,
    places: HashMap<String, usize>,
}

impl Sources {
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
