//! What the effects need to know of their settings and their columns.

use crate::data::Key;
use crate::features::{FieldInfo, Numbering};
use crate::hash::combine;
use crate::loss::Loss;
use crate::simd::vectorised;

/// A value in an encoded row: the hash of an id, or the bits of an amount.
pub type FeatureId = u64;

#[derive(Clone)]
pub struct EffectsConfig {
    pub loss: Loss,
    pub fields: Vec<FieldInfo>,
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
    pub fn columns(&self) -> usize {
        self.fields.last().map_or(0, |field| field.column + 1)
    }

    /// Whether a field's ids are 64-bit hashes, which differ from every other field's.
    pub fn has_full_hashes(&self, field: usize) -> bool {
        self.id_bits == u64::BITS && !self.fields[field].kind.is_amount()
    }

    /// Part of the saved format.
    #[inline(always)]
    fn hashed(&self, field: usize, key: Key) -> FeatureId {
        combine(field as u64, key) >> (u64::BITS - self.id_bits)
    }

    /// Turns the keys of a field into its ids.
    pub fn hash_in_place(&self, field: usize, keys: &mut [Key]) {
        if !self.fields[field].kind.is_amount() {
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
        if self.fields[field].kind.is_amount() { key } else { self.hashed(field, key) }
    }

    fn ids(&self, field: usize, keys: &[Key]) -> Vec<FeatureId> {
        let mut ids = keys.to_vec();
        self.hash_in_place(field, &mut ids);
        ids
    }
}
