//! Adding a newer table of features to an older one.

use std::sync::Arc;

use super::{Amounts, Labels, Reading, TraitTable, Traits};
use crate::data::UNSEEN;

/// Two tables for the same ids, and the positions of those that either describes.
struct Update<'a> {
    old: &'a Traits,
    new: &'a Traits,
    described: Vec<u32>,
}

impl<'a> Update<'a> {
    /// For each described id, its position and the table whose cell of a column holds.
    fn cells(&self, name: &str) -> impl Iterator<Item = (&'a Traits, u32)> {
        let is_given = self.new.table.labels.iter().any(|labels| labels.name == name);
        let source = move |id: u32| if is_given && self.new.row(id).is_some() { self.new } else { self.old };
        self.described.iter().map(move |&id| (source(id), id))
    }

    fn amounts(&self, name: &str) -> Amounts {
        let amount = |(traits, id): (&Traits, u32)| {
            traits.table.amounts(name).map_or(f32::NAN, |amounts| traits.amount(amounts, id))
        };
        Amounts { name: name.to_owned(), values: self.cells(name).map(amount).collect() }
    }

    fn labels(&self, name: &str, reading: Reading) -> Labels {
        if reading == Reading::Bins {
            return Labels::bins(name, &Vec::from_iter(self.amounts(name).values.into_iter().map(f64::from)));
        }
        let keys = |(traits, id): (&Traits, u32)| {
            traits
                .table
                .labels(name, reading)
                .map_or_else(Vec::new, |labels| traits.keys(labels, id).to_vec())
        };
        Labels::new(name, reading, self.cells(name).map(keys))
    }
}

impl Traits {
    /// With the cells of `new`, which is for the same ids. Its rows and columns are added or replace those here.
    pub fn updated(&self, new: &Self) -> Self {
        let is_described = |&id: &u32| self.row(id).or(new.row(id)).is_some();
        let described = Vec::from_iter((0..self.count() as u32).filter(is_described));
        let mut rows = vec![UNSEEN; self.count()];
        (0..).zip(&described).for_each(|(row, &id)| rows[id as usize] = row);
        let mut table = TraitTable { rows: described.len(), ..TraitTable::default() };
        let update = Update { old: self, new, described };
        for Labels { name, reading, .. } in self.table.labels.iter().chain(&new.table.labels) {
            if table.labels(name, *reading).is_none() {
                table.labels.push(update.labels(name, *reading));
            }
        }
        for Amounts { name, .. } in self.table.amounts.iter().chain(&new.table.amounts) {
            if table.amounts(name).is_none() {
                table.amounts.push(update.amounts(name));
            }
        }
        Self { table: Arc::new(table), rows }
    }
}
