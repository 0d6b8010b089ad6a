//! Blocks, the terms of the model, and the key of each row's group in one.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::config::{EffectsConfig, FeatureId};
use super::encoded::EncodedRows;
use crate::data::{Interner, Key};
use crate::error::{Result, ensure};
use crate::features::{MAX_QUANTITY, amount_of};
use crate::hash::mix;
use crate::math::Direction;

/// Crossed lists multiply, so one row could otherwise take all the memory.
const MAX_GROUPS_OF_A_ROW: usize = 1 << 20;

/// More lookups together would hide no more of the wait for memory.
const ROWS_AT_ONCE: usize = 32;

/// That of a missing amount.
const MISSING_LEVEL: FeatureId = u32::MAX as FeatureId;

/// How a field's entries are put in groups.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reading {
    /// Each id is a group. Its effect is multiplied by the entry's value, and by this scale.
    Ids(f32),
    /// Amounts in bins, by the upper edge of each but the last.
    Bins(Vec<f32>),
    /// Bins that each hold one whole number, so that a number never seen gets the nearest one's effect.
    Nearest(Vec<f32>),
    /// One group, whose effect is multiplied by the amount.
    Trend(Trend),
}

/// An amount within some limits, and then standardised. A missing one is 0.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub struct Trend {
    pub low: f32,
    pub high: f32,
    pub centre: f32,
    pub unit: f32,
}

impl Trend {
    pub fn is_sound(self) -> bool {
        self.unit > 0.0 && ((self.high - self.low) / self.unit).is_finite()
    }

    #[inline(always)]
    fn value(self, amount: f32) -> f32 {
        if amount.is_nan() { 0.0 } else { (amount.max(self.low).min(self.high) - self.centre) / self.unit }
    }
}

/// A field, read in one way.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Variable {
    pub field: usize,
    pub reading: Reading,
}

/// Rows that agree in all of a block's variables are a group, and share an effect.
/// With no variables it is the bias, and with several a cross.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Block {
    pub variables: Vec<Variable>,
}

/// A group's key with one more variable's level. Part of the saved format.
#[inline(always)]
pub fn extended_key(key: Key, level: FeatureId) -> Key {
    mix(key) ^ level
}

/// The bin of a group in a block of one variable in bins. None for the missing values.
pub fn bin_of_key(key: Key) -> Option<usize> {
    Some(key ^ extended_key(0, 0)).filter(|&level| level < MISSING_LEVEL).map(|level| level as usize)
}

/// The level of a bin that `each_bin` gives.
#[inline(always)]
pub fn level_of_bin(bin: u32) -> FeatureId {
    bin.checked_sub(1).map_or(MISSING_LEVEL, FeatureId::from)
}

impl Variable {
    /// Those of its bins, if it has any.
    pub fn edges(&self) -> &[f32] {
        if let Reading::Bins(edges) | Reading::Nearest(edges) = &self.reading { edges } else { &[] }
    }

    /// An entry's id, or the number of its bin.
    #[inline(always)]
    pub fn level(&self, id: FeatureId) -> FeatureId {
        let edges = match &self.reading {
            Reading::Ids(_) => return id,
            Reading::Trend(_) => return 0,
            Reading::Bins(edges) | Reading::Nearest(edges) => edges,
        };
        let amount = amount_of(id as u32);
        if amount.is_nan() {
            MISSING_LEVEL
        } else {
            edges.partition_point(|&edge| edge < amount) as FeatureId
        }
    }

    pub fn is_binned(&self) -> bool {
        matches!(self.reading, Reading::Bins(_))
    }

    pub fn bin_count(&self) -> Option<usize> {
        if let Reading::Bins(edges) = &self.reading { Some(edges.len() + 1) } else { None }
    }

    pub fn is_trend(&self) -> bool {
        matches!(self.reading, Reading::Trend(_))
    }

    /// What an entry's effect is multiplied by, beside its own value.
    #[inline(always)]
    fn factor(&self, id: FeatureId) -> f32 {
        match self.reading {
            Reading::Ids(scale) => scale,
            Reading::Trend(trend) => trend.value(amount_of(id as u32)),
            Reading::Bins(_) | Reading::Nearest(_) => 1.0,
        }
    }

    fn has_factor(&self) -> bool {
        self.is_trend() || self.factor(0) != 1.0
    }
}

/// Visits every way to take one of a row's entries from each of the variables.
fn each_combination(
    variables: &[Variable],
    rows: &impl EncodedRows,
    row: usize,
    key: Key,
    value: f32,
    visit: &mut impl FnMut(Key, f32),
) {
    let Some((first, rest)) = variables.split_first() else { return visit(key, value) };
    for entry in rows.entries(row, first.field) {
        let id = rows.id(first.field, entry);
        let key = extended_key(key, first.level(id));
        let value = value * first.factor(id) * rows.value(first.field, entry);
        each_combination(rest, rows, row, key, value.clamp(-MAX_QUANTITY, MAX_QUANTITY), visit);
    }
}

impl FromIterator<Variable> for Block {
    fn from_iter<I: IntoIterator<Item = Variable>>(variables: I) -> Self {
        Self { variables: Vec::from_iter(variables) }
    }
}

impl Block {
    pub fn of(variable: Variable) -> Self {
        Self { variables: vec![variable] }
    }

    /// The variable of a main effect, which is a block of just one.
    pub fn only_variable(&self) -> Option<&Variable> {
        self.variables.first().filter(|_| !self.is_cross())
    }

    /// A monotone column is in no cross.
    pub fn direction(&self, config: &EffectsConfig) -> Direction {
        self.only_variable().map_or(Direction::Any, |variable| config.direction(variable.field))
    }

    pub fn is_cross(&self) -> bool {
        self.variables.len() > 1
    }

    pub fn fields(&self) -> impl Iterator<Item = usize> {
        self.variables.iter().map(|variable| variable.field)
    }

    /// Whether each row has exactly one group, of value 1.
    pub fn is_plain(&self, rows: &impl EncodedRows) -> bool {
        self.variables.iter().all(|variable| rows.is_plain(variable.field) && !variable.has_factor())
    }

    /// Refuses any of the first `count` rows whose lists cross into too many groups.
    pub fn check(&self, rows: &impl EncodedRows, count: usize) -> Result<()> {
        if !self.is_cross() || self.is_plain(rows) {
            return Ok(());
        }
        for row in 0..count {
            let groups: f64 = self.fields().map(|field| rows.entries(row, field).len() as f64).product();
            ensure!(
                groups <= MAX_GROUPS_OF_A_ROW as f64,
                "a row's lists cross into {groups} features, and the most is {MAX_GROUPS_OF_A_ROW}; shorten them, or name fewer crosses"
            );
        }
        Ok(())
    }

    #[inline(always)]
    pub fn has_group(&self, rows: &impl EncodedRows, row: usize) -> bool {
        self.fields().all(|field| !rows.entries(row, field).is_empty())
    }

    /// The key of a row's first group, which must exist.
    #[inline(always)]
    pub fn key(&self, rows: &impl EncodedRows, row: usize) -> Key {
        self.variables.iter().fold(0, |key, variable| {
            let entry = rows.entries(row, variable.field).start;
            extended_key(key, variable.level(rows.id(variable.field, entry)))
        })
    }

    /// For a plain block: visits each row with its key, and with that key's place among some `groups`. Several rows are
    /// looked up together, so that their cache misses overlap. `fetch` is told of a place some time before it is visited.
    #[inline(always)]
    pub fn each_group(
        &self,
        groups: &Interner,
        rows: &impl EncodedRows,
        range: Range<usize>,
        fetch: impl Fn(u32),
        mut visit: impl FnMut(usize, Key, u32),
    ) {
        for first in range.clone().step_by(ROWS_AT_ONCE) {
            let count = ROWS_AT_ONCE.min(range.end - first);
            let (keys, places) = (&mut [0; ROWS_AT_ONCE][..count], &mut [0; ROWS_AT_ONCE][..count]);
            for variable in &self.variables {
                for (row, key) in (first..).zip(&mut *keys) {
                    *key = extended_key(*key, variable.level(rows.only_id(row, variable.field)));
                }
            }
            groups.find_few(keys, places);
            places.iter().for_each(|&place| fetch(place));
            (0..count).for_each(|nth| visit(first + nth, keys[nth], places[nth]));
        }
    }

    /// Visits the key and the value of each of a row's groups.
    #[inline(always)]
    pub fn each_key(&self, rows: &impl EncodedRows, row: usize, mut visit: impl FnMut(Key, f32)) {
        each_combination(&self.variables, rows, row, 0, 1.0, &mut visit);
    }
}
