//! Blocks: the groupings of rows that get effects.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::plan::Id;
use crate::data::Key;
use crate::error::{Result, ensure};
use crate::features::{MAX_QUANTITY, Rows, amount_of};
use crate::hash::mix;

const MAX_ROW_FEATURES: usize = 1 << 20;

/// Encoded rows, whether they lie by row or by field.
pub trait Features: Sync {
    fn rows(&self) -> usize;

    /// Whether the field has exactly one feature in each row, of value 1.
    fn is_plain(&self, field: usize) -> bool;

    /// Where a row's features in a field are.
    fn span(&self, row: usize, field: usize) -> Range<usize>;

    fn id(&self, field: usize, at: usize) -> Id;

    fn value(&self, field: usize, at: usize) -> f32;
}

impl Features for Rows<Id> {
    fn rows(&self) -> usize {
        self.rows
    }

    fn is_plain(&self, _: usize) -> bool {
        self.is_plain()
    }

    #[inline(always)]
    fn span(&self, row: usize, field: usize) -> Range<usize> {
        self.field(row, field)
    }

    #[inline(always)]
    fn id(&self, _: usize, at: usize) -> Id {
        self.ids[at]
    }

    #[inline(always)]
    fn value(&self, _: usize, at: usize) -> f32 {
        self.value(at)
    }
}

/// One way to read a field.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reading {
    /// Each id times its value, and times this.
    Ids(f32),
    /// An amount, by the upper edge of each bin but the last.
    Bins(Vec<f32>),
    /// Likewise, with a bin for each value of a whole quantity, so that any other gets the nearest one's effect.
    Nearest(Vec<f32>),
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Part {
    pub field: usize,
    pub reading: Reading,
}

/// Rows that agree in all the parts share an effect. With no parts, that is the bias.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Block(pub Vec<Part>);

/// Part of the saved format.
#[inline(always)]
pub fn extended(key: Key, id: Id) -> Key {
    mix(key) ^ id
}

impl Part {
    #[inline(always)]
    pub fn id(&self, encoded: Id) -> Id {
        let (Reading::Bins(edges) | Reading::Nearest(edges)) = &self.reading else { return encoded };
        let amount = amount_of(encoded as u32);
        if amount.is_nan() { u32::MAX.into() } else { edges.partition_point(|&edge| edge < amount) as Id }
    }

    fn scale(&self) -> f32 {
        if let Reading::Ids(scale) = self.reading { scale } else { 1.0 }
    }
}

/// Visits every way to take a feature from each of the parts.
fn each_product(
    parts: &[Part],
    rows: &impl Features,
    row: usize,
    key: Key,
    value: f32,
    visit: &mut impl FnMut(Key, f32),
) {
    let Some((part, rest)) = parts.split_first() else { return visit(key, value) };
    for at in rows.span(row, part.field) {
        let value = (value * part.scale() * rows.value(part.field, at)).clamp(-MAX_QUANTITY, MAX_QUANTITY);
        each_product(rest, rows, row, extended(key, part.id(rows.id(part.field, at))), value, visit);
    }
}

/// A block's groups in some rows, numbered in order of first appearance.
pub struct Coded {
    /// The group of each row, padded with zeros to whole vectors; or of each of the entries of `lists`.
    pub codes: Vec<u32>,
    pub keys: Vec<Key>,
    pub lists: Option<Lists>,
}

/// Where a row has any number of groups, each with a value.
pub struct Lists {
    pub starts: Vec<usize>,
    pub values: Vec<f32>,
}

impl Lists {
    /// Empty past the last row.
    #[inline(always)]
    pub fn span(&self, row: usize) -> Range<usize> {
        let start = |row: usize| self.starts[row.min(self.starts.len() - 1)];
        start(row)..start(row + 1)
    }
}

impl Coded {
    /// How many of the codes belong to the first `rows`, which fill whole vectors.
    pub fn entries(&self, rows: usize) -> usize {
        self.lists.as_ref().map_or(rows, |lists| lists.span(rows).start)
    }
}

impl Block {
    /// Whether each row has exactly one group, of value 1.
    pub fn is_plain(&self, rows: &impl Features) -> bool {
        self.0.iter().all(|part| rows.is_plain(part.field) && part.scale() == 1.0)
    }

    /// Refuses rows whose lists cross into too many groups.
    pub fn check(&self, rows: &impl Features, count: usize) -> Result<()> {
        for row in (0..count).take_while(|_| self.0.len() > 1 && !self.is_plain(rows)) {
            let groups: f64 = self.0.iter().map(|part| rows.span(row, part.field).len() as f64).product();
            ensure!(
                groups <= MAX_ROW_FEATURES as f64,
                "a row's lists cross into {groups} features, and the most is {MAX_ROW_FEATURES}; shorten them, or name fewer crosses"
            );
        }
        Ok(())
    }

    /// The key of a row that is plain.
    #[inline(always)]
    pub fn key(&self, rows: &impl Features, row: usize) -> Key {
        self.0.iter().fold(0, |key, part| {
            extended(key, part.id(rows.id(part.field, rows.span(row, part.field).start)))
        })
    }

    /// Visits the key and the value of each of a row's groups.
    #[inline(always)]
    pub fn each_key(&self, rows: &impl Features, row: usize, mut visit: impl FnMut(Key, f32)) {
        each_product(&self.0, rows, row, 0, 1.0, &mut visit);
    }
}
