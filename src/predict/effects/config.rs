//! What the effects need to know of their settings and their columns.

use crate::data::Key;
use crate::error::{Result, ensure};
use crate::features::{FieldInfo, FieldKind, Numbering};
use crate::hash::combine;
use crate::loss::{Loss, outputs};
use crate::math::Direction;
use crate::simd::{LANES, vectorised};

/// A value in an encoded row: the hash of an id, or the bits of an amount or of a time.
pub type FeatureId = u64;

/// A fit keeps the messages of at most so many rows, and of so many rows times outputs. The trees learn from those
/// rows, so this bounds their time and their memory. Their features come from all.
const KEPT_ROWS: usize = 1 << 20;
const KEPT_ROW_OUTPUTS: usize = 3 << 20;

#[derive(Clone)]
pub struct EffectsConfig {
    pub loss: Loss,
    /// 0 for numbers.
    pub classes: usize,
    pub fields: Vec<FieldInfo>,
    /// For each column.
    pub directions: Vec<Direction>,
    /// The columns of each cross that the user named.
    pub crosses: Vec<Vec<usize>>,
    pub searches_crosses: bool,
    /// Whether the first rows may be only a small part of those to come.
    pub is_open_ended: bool,
    /// How many bits of an id's hash are kept.
    pub id_bits: u32,
    pub negative_rate: f32,
    pub seed: u64,
}

impl EffectsConfig {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.outputs() == 1 || !self.has_monotone_columns(),
            "monotone needs two classes or a number, and the labels have {} classes, which have no order; leave it out",
            self.classes
        );
        Ok(())
    }

    pub fn outputs(&self) -> usize {
        outputs(self.classes)
    }

    /// The classes that each have their own unit of weight. All numbers are one.
    pub fn weight_classes(&self) -> usize {
        self.classes.max(1)
    }

    /// A multiple of the rows of a tile.
    pub fn most_kept_rows(&self) -> usize {
        KEPT_ROWS.min(KEPT_ROW_OUTPUTS / self.outputs()).next_multiple_of(LANES)
    }

    pub fn time_field(&self) -> Option<usize> {
        self.fields.iter().position(|field| field.kind == FieldKind::Moment)
    }

    pub fn has_monotone_columns(&self) -> bool {
        self.directions.iter().any(|&direction| direction != Direction::Any)
    }

    pub fn direction(&self, field: usize) -> Direction {
        self.directions[self.fields[field].column]
    }

    pub fn first_field(&self, column: usize) -> usize {
        self.fields.partition_point(|field| field.column < column)
    }

    pub fn columns(&self) -> usize {
        self.fields.last().map_or(0, |field| field.column + 1)
    }

    /// Whether a field's ids are 64-bit hashes, which differ from every other field's.
    pub fn has_full_hashes(&self, field: usize) -> bool {
        self.id_bits == u64::BITS && !self.fields[field].kind.holds_numbers()
    }

    /// Part of the saved format.
    #[inline(always)]
    fn hashed(&self, field: usize, key: Key) -> FeatureId {
        combine(field as u64, key) >> (u64::BITS - self.id_bits)
    }

    /// Turns the keys of a field into its ids.
    pub fn hash_in_place(&self, field: usize, keys: &mut [Key]) {
        if !self.fields[field].kind.holds_numbers() {
            vectorised!(_ => for key in keys.iter_mut() {
                *key = self.hashed(field, *key);
            });
        }
    }
}

impl Numbering for EffectsConfig {
    type Id = FeatureId;

    #[inline]
    fn id(&self, field: usize, key: Key) -> FeatureId {
        if self.fields[field].kind.holds_numbers() { key } else { self.hashed(field, key) }
    }

    fn ids(&self, field: usize, keys: &[Key]) -> Vec<FeatureId> {
        let mut ids = keys.to_vec();
        self.hash_in_place(field, &mut ids);
        ids
    }
}
