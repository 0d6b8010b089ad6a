//! What a table of features says of the users or of the items.

mod reading;
mod updating;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::archive::{Archive, Parts, sound};
use crate::data::key::MISSING;
use crate::data::{Key, UNSEEN};
use crate::error::{Result, invalid, shortened};
use crate::features::bins;

const BINS: usize = 8;

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reading {
    /// The cell, or the items of a list.
    Values,
    /// The words of a text.
    Words,
    /// The quantile bin of a quantity.
    Bins,
}

/// Some keys for each row of the table.
pub struct Labels {
    pub name: String,
    pub reading: Reading,
    starts: Vec<u64>,
    keys: Vec<Key>,
}

/// A number for each row, NaN where it is missing.
pub struct Amounts {
    pub name: String,
    pub values: Vec<f32>,
}

#[derive(Default)]
pub struct TraitTable {
    pub rows: usize,
    pub labels: Vec<Labels>,
    pub amounts: Vec<Amounts>,
}

/// A table, and the row in it of each user or item; [`UNSEEN`] for none.
#[derive(Clone)]
pub struct Traits {
    pub table: Arc<TraitTable>,
    rows: Vec<u32>,
}

/// The columns as they are listed in a file.
#[derive(Deserialize, PartialEq, Serialize)]
pub struct Layout {
    labels: Vec<(String, Reading)>,
    amounts: Vec<String>,
}

impl Labels {
    fn new(name: &str, reading: Reading, rows: impl Iterator<Item = Vec<Key>>) -> Self {
        let mut labels = Self { name: name.to_owned(), reading, starts: vec![0], keys: Vec::new() };
        for mut keys in rows {
            keys.retain(|&key| key != MISSING);
            keys.sort_unstable();
            keys.dedup();
            labels.keys.extend(keys);
            labels.starts.push(labels.keys.len() as u64);
        }
        labels
    }

    fn bins(name: &str, numbers: &[f64]) -> Self {
        let mut sorted = Vec::from_iter(numbers.iter().copied().filter(|number| number.is_finite()));
        sorted.sort_unstable_by(f64::total_cmp);
        let edges = bins::edges(&sorted, BINS);
        let bin = |number: f64| 1 + edges.partition_point(|&edge| edge < number) as Key;
        let bins = numbers.iter().map(|&number| Vec::from_iter((!number.is_nan()).then(|| bin(number))));
        Self::new(name, Reading::Bins, bins)
    }

    pub fn of_row(&self, row: usize) -> &[Key] {
        &self.keys[self.starts[row] as usize..self.starts[row + 1] as usize]
    }
}

impl TraitTable {
    fn labels(&self, name: &str, reading: Reading) -> Option<&Labels> {
        self.labels.iter().find(|labels| labels.name == name && labels.reading == reading)
    }

    fn amounts(&self, name: &str) -> Option<&Amounts> {
        self.amounts.iter().find(|amounts| amounts.name == name)
    }

    pub fn layout(&self) -> Layout {
        Layout {
            labels: self.labels.iter().map(|labels| (labels.name.clone(), labels.reading)).collect(),
            amounts: self.amounts.iter().map(|amounts| amounts.name.clone()).collect(),
        }
    }
}

impl Traits {
    /// For `count` ids, among which the old ones are at `positions`.
    pub(super) fn moved(&self, positions: &[u32], count: usize) -> Self {
        let mut rows = vec![UNSEEN; count];
        positions.iter().zip(&self.rows).for_each(|(&position, &row)| rows[position as usize] = row);
        Self { table: self.table.clone(), rows }
    }

    pub fn count(&self) -> usize {
        self.rows.len()
    }

    pub fn row(&self, position: u32) -> Option<usize> {
        self.rows.get(position as usize).filter(|&&row| row != UNSEEN).map(|&row| row as usize)
    }

    pub fn keys<'a>(&self, labels: &'a Labels, position: u32) -> &'a [Key] {
        self.row(position).map_or(&[], |row| labels.of_row(row))
    }

    pub fn amount(&self, amounts: &Amounts, position: u32) -> f32 {
        self.row(position).map_or(f32::NAN, |row| amounts.values[row])
    }

    /// A column of ids or lists, by its name.
    pub fn categories(&self, name: &str) -> Result<&Labels> {
        let categories = || self.table.labels.iter().filter(|labels| labels.reading == Reading::Values);
        categories().find(|labels| labels.name == name).ok_or_else(|| {
            let names = shortened(categories().map(|labels| format!("'{}'", labels.name)), 12);
            invalid!("at_most names '{name}', and the categories in item_features are: {names}")
        })
    }

    pub(super) fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        let mut own = Parts::default();
        own.put_json("layout", &self.table.layout());
        own.put("count", vec![self.table.rows as u64]);
        own.put("rows", &self.rows);
        for (place, labels) in self.table.labels.iter().enumerate() {
            own.put(&format!("labels.{place}.starts"), &labels.starts);
            own.put(&format!("labels.{place}.keys"), &labels.keys);
        }
        for (place, amounts) in self.table.amounts.iter().enumerate() {
            own.put(&format!("amounts.{place}"), &amounts.values);
        }
        parts.nest(name, own);
    }

    /// Those of `count` ids, if the file has any.
    pub(super) fn load(archive: &Archive, name: &str, count: usize) -> Result<Option<Self>> {
        if !archive.has(name) {
            return Ok(None);
        }
        let archive = archive.member(name)?;
        let layout: Layout = archive.take_json("layout")?;
        let [length] = archive.take_array("count", |length: u64| length <= count as u64)?;
        let mut table = TraitTable { rows: length as usize, ..TraitTable::default() };
        for (place, (name, reading)) in layout.labels.into_iter().enumerate() {
            let starts =
                archive.take_checked(&format!("labels.{place}.starts"), table.rows + 1, |_: u64| true)?;
            let keys: Vec<Key> = archive.take(&format!("labels.{place}.keys"))?;
            sound("labels", starts.is_sorted() && starts[table.rows] == keys.len() as u64)?;
            table.labels.push(Labels { name, reading, starts, keys });
        }
        for (place, name) in layout.amounts.into_iter().enumerate() {
            let values = archive.take_checked(&format!("amounts.{place}"), table.rows, |_: f32| true)?;
            table.amounts.push(Amounts { name, values });
        }
        let rows =
            archive.take_checked("rows", count, |row: u32| row == UNSEEN || u64::from(row) < length)?;
        Ok(Some(Self { table: Arc::new(table), rows }))
    }
}
