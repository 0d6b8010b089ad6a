//! What the effects need to know of their settings and their columns.

use crate::data::Key;
use crate::features::{FieldInfo, Numbering};
use crate::hash::combine;
use crate::simd::vectorised;

/// A value in an encoded row: the hash of an id, or the bits of an amount.
pub type Id = u64;

#[derive(Clone)]
pub struct Plan {
    pub fields: Vec<FieldInfo>,
    /// The columns of each cross that the settings name.
    pub crosses: Vec<Vec<usize>>,
    pub searches: bool,
    pub is_open_ended: bool,
    pub id_bits: u32,
    pub negative_rate: f32,
    pub seed: u64,
}

impl Plan {
    pub fn columns(&self) -> usize {
        self.fields.last().map_or(0, |field| field.column + 1)
    }

    /// Whether a field's ids are hashes of all their bits, which differ from every other field's.
    pub fn has_full_hashes(&self, field: usize) -> bool {
        self.id_bits == u64::BITS && !self.fields[field].kind.is_amount()
    }

    /// Part of the saved format.
    #[inline(always)]
    fn hashed(&self, field: usize, key: Key) -> Id {
        combine(field as u64, key) >> (u64::BITS - self.id_bits)
    }

    /// Turns the keys of a field into its ids.
    pub fn number(&self, field: usize, keys: &mut [Key]) {
        if !self.fields[field].kind.is_amount() {
            vectorised!(_ => for key in keys.iter_mut() {
                *key = self.hashed(field, *key);
            });
        }
    }
}

impl Numbering for Plan {
    type Id = Id;

    #[inline]
    fn id(&self, field: usize, key: Key) -> Id {
        if self.fields[field].kind.is_amount() { key } else { self.hashed(field, key) }
    }

    fn ids(&self, field: usize, keys: &[Key]) -> Vec<Id> {
        let mut ids = keys.to_vec();
        self.number(field, &mut ids);
        ids
    }
}
