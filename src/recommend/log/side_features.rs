//! Side features: what a table beside the events says of the users or of the items.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::archive::{Archive, Parts, sound};
use crate::data::key::MISSING;
use crate::data::{Key, UNSEEN};
use crate::error::Result;
use crate::features::bins;

/// The quantile bins of a quantity. More would be finer, and each be shared by fewer users or items.
const BINS: usize = 8;

/// How a cell becomes tokens. One column may be read in two ways.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tokenization {
    /// The cell, or the items of a list.
    Values,
    /// The words of a text.
    Words,
    /// The quantile bin of a quantity.
    Bins,
}

/// Some distinct tokens for each row.
pub struct TokenColumn {
    pub name: String,
    tokenization: Tokenization,
    starts: Vec<u64>,
    keys: Vec<Key>,
    /// If the tokens are bins, the number that each row's stands for; NaN where it is missing.
    numbers: Vec<f32>,
}

#[derive(Default)]
pub struct SideTable {
    pub rows: usize,
    pub columns: Vec<TokenColumn>,
}

/// The columns of a table, as a file lists them.
#[derive(Deserialize, PartialEq, Serialize)]
pub struct SideSchema {
    #[serde(rename = "labels")]
    columns: Vec<(String, Tokenization)>,
}

#[derive(Clone)]
pub struct SideFeatures {
    pub table: Arc<SideTable>,
    /// The row in the table of each user or item; [`UNSEEN`] for none.
    rows: Arc<[u32]>,
}

impl SideTable {
    pub(super) fn add_tokens(
        &mut self,
        name: &str,
        tokenization: Tokenization,
        rows: impl IntoIterator<Item = Vec<Key>>,
    ) {
        let mut starts = vec![0];
        let mut keys = Vec::new();
        for mut row in rows {
            row.sort_unstable();
            row.dedup();
            keys.extend(row.into_iter().filter(|&key| key != MISSING));
            starts.push(keys.len() as u64);
        }
        self.columns.push(TokenColumn {
            name: name.to_owned(),
            tokenization,
            starts,
            keys,
            numbers: Vec::new(),
        });
    }

    pub(super) fn add_quantity(&mut self, name: &str, numbers: Vec<f64>) {
        let mut sorted = Vec::from_iter(numbers.iter().copied().filter(|number| number.is_finite()));
        sorted.sort_unstable_by(f64::total_cmp);
        let edges = bins::edges(&sorted, BINS);
        let bin = |number: f64| 1 + edges.partition_point(|&edge| edge < number) as Key;
        let bins = numbers.iter().map(|&number| Vec::from_iter((!number.is_nan()).then(|| bin(number))));
        self.add_tokens(name, Tokenization::Bins, bins);
        let column = self.columns.last_mut().expect("one was added");
        column.numbers = numbers.iter().map(|number| number.clamp(-1e30, 1e30) as f32).collect();
    }

    pub(super) fn column(&self, name: &str, tokenization: Tokenization) -> Option<&TokenColumn> {
        self.columns.iter().find(|column| column.name == name && column.tokenization == tokenization)
    }

    /// The columns of ids or lists.
    pub fn categories(&self) -> impl Iterator<Item = &TokenColumn> {
        self.columns.iter().filter(|column| column.tokenization == Tokenization::Values)
    }

    /// The columns that have numbers.
    pub fn quantities(&self) -> impl Iterator<Item = &TokenColumn> {
        self.columns.iter().filter(|column| column.tokenization == Tokenization::Bins)
    }

    pub fn schema(&self) -> SideSchema {
        SideSchema {
            columns: self.columns.iter().map(|column| (column.name.clone(), column.tokenization)).collect(),
        }
    }
}

impl SideFeatures {
    /// For `count` ids, among which those of the table's rows are at `positions`.
    pub(super) fn new(table: SideTable, positions: &[u32], count: usize) -> Self {
        Self { rows: (0..table.rows as u32).collect(), table: Arc::new(table) }.renumbered(positions, count)
    }

    /// For `count` ids, among which the old ones are at `positions`.
    pub(super) fn renumbered(&self, positions: &[u32], count: usize) -> Self {
        let mut rows = vec![UNSEEN; count];
        positions.iter().zip(&*self.rows).for_each(|(&position, &row)| rows[position as usize] = row);
        Self { table: self.table.clone(), rows: rows.into() }
    }

    /// For just these ids, in a table that has no other rows.
    pub(super) fn subset(&self, ids: &[u32]) -> Self {
        let rows = ids.iter().map(|&id| self.rows[id as usize]).collect();
        let some = Self { table: self.table.clone(), rows };
        some.updated(&some)
    }

    /// The users or items, with a row or not.
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    fn row(&self, id: u32) -> Option<usize> {
        self.rows.get(id as usize).filter(|&&row| row != UNSEEN).map(|&row| row as usize)
    }

    pub fn has(&self, id: u32) -> bool {
        self.row(id).is_some()
    }

    pub fn tokens<'a>(&self, column: &'a TokenColumn, id: u32) -> &'a [Key] {
        self.row(id)
            .map_or(&[], |row| &column.keys[column.starts[row] as usize..column.starts[row + 1] as usize])
    }

    pub fn number(&self, quantity: &TokenColumn, id: u32) -> f32 {
        self.row(id).map_or(f32::NAN, |row| quantity.numbers[row])
    }

    /// With the cells of `new`, which is for the same ids. Its rows and columns are added or replace those here.
    pub(super) fn updated(&self, new: &Self) -> Self {
        let ids = Vec::from_iter((0..self.count() as u32).filter(|&id| self.has(id) || new.has(id)));
        let mut table = SideTable { rows: ids.len(), ..SideTable::default() };
        for &TokenColumn { ref name, tokenization, .. } in self.table.columns.iter().chain(&new.table.columns)
        {
            if table.column(name, tokenization).is_some() {
                continue;
            }
            let is_in_new = new.table.columns.iter().any(|column| column.name == *name);
            // The features that an id's cell comes from, and their column.
            let source = |id: u32| {
                let features = if is_in_new && new.has(id) { new } else { self };
                Some((features, features.table.column(name, tokenization)?))
            };
            let number = |&id: &u32| source(id).map_or(f32::NAN, |(from, column)| from.number(column, id));
            let tokens = |&id: &u32| source(id).map_or(&[][..], |(from, column)| from.tokens(column, id));
            match tokenization {
                Tokenization::Bins => {
                    table.add_quantity(name, ids.iter().map(number).map(f64::from).collect())
                }
                _ => table.add_tokens(name, tokenization, ids.iter().map(tokens).map(Vec::from)),
            }
        }
        Self::new(table, &ids, self.count())
    }

    pub(super) fn to_parts(&self) -> Parts<'_> {
        let mut parts = Parts::default();
        parts.put_json("layout", &self.table.schema());
        parts.put("count", vec![self.table.rows as u64]);
        parts.put("rows", &*self.rows);
        for (place, column) in self.table.columns.iter().enumerate() {
            parts.put(&format!("labels.{place}.starts"), &column.starts);
            parts.put(&format!("labels.{place}.keys"), &column.keys);
        }
        for (place, column) in self.table.quantities().enumerate() {
            parts.put(&format!("amounts.{place}"), &column.numbers);
        }
        parts
    }

    /// Those of `count` ids.
    pub(super) fn load(archive: &Archive, count: usize) -> Result<Self> {
        let schema: SideSchema = archive.take_json("layout")?;
        let [length] = archive.take_array("count", |length: u64| length <= count as u64)?;
        let mut table = SideTable { rows: length as usize, ..SideTable::default() };
        for (place, (name, tokenization)) in schema.columns.into_iter().enumerate() {
            let starts =
                archive.take_checked(&format!("labels.{place}.starts"), table.rows + 1, |_: u64| true)?;
            let keys: Vec<Key> = archive.take(&format!("labels.{place}.keys"))?;
            sound("labels", starts.is_sorted() && starts[table.rows] == keys.len() as u64)?;
            let amounts = format!("amounts.{}", table.quantities().count());
            let numbers = match tokenization {
                Tokenization::Bins => archive.take_checked(&amounts, table.rows, |_: f32| true)?,
                _ => Vec::new(),
            };
            table.columns.push(TokenColumn { name, tokenization, starts, keys, numbers });
        }
        let rows =
            archive.take_checked("rows", count, |row: u32| row == UNSEEN || u64::from(row) < length)?;
        Ok(Self { table: Arc::new(table), rows: rows.into() })
    }
}
