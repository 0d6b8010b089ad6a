//! Some rows of one field, as patterns hold them.

use std::borrow::Cow;

use crate::data::Interner;
use crate::features::FieldFeatures;
use crate::hash::combine;
use crate::predict::effects::config::FeatureId;
use crate::simd::{prefetch_all, vectorised};

#[derive(Clone)]
pub struct FieldChunk {
    features: FieldFeatures,
    /// If it is *packed*, it is plain, its features are its distinct ids, and these are each row's place among them.
    places: Vec<u16>,
}

/// About how much memory they hold.
pub fn bytes_of(chunks: &[FieldChunk]) -> usize {
    chunks.iter().map(|chunk| size_of_val(chunk.ids()) + size_of_val(&chunk.places[..])).sum()
}

impl From<FieldFeatures> for FieldChunk {
    fn from(features: FieldFeatures) -> Self {
        Self { features, places: Vec::new() }
    }
}

impl FieldChunk {
    /// Packed, if that saves memory.
    pub fn packed(features: FieldFeatures) -> Self {
        let rows = features.keys.len();
        if !features.is_plain() || rows > u16::MAX.into() {
            return features.into();
        }
        let (mut ids, mut places) = (Interner::default(), vec![0; rows]);
        ids.insert_mostly_known(&features.keys, &mut places);
        if 2 * ids.keys().len() > rows {
            return features.into();
        }
        let places = places.into_iter().map(|place| place as u16).collect();
        Self { features: FieldFeatures::of(ids.keys().to_vec()), places }
    }

    pub fn is_plain(&self) -> bool {
        self.features.is_plain()
    }

    pub fn entries(&self) -> usize {
        self.features.keys.len().max(self.places.len())
    }

    pub fn unpacked(&self) -> Cow<'_, FieldFeatures> {
        match self.places.is_empty() {
            true => Cow::Borrowed(&self.features),
            false => Cow::Owned(FieldFeatures::of(
                self.places.iter().map(|&place| self.features.keys[usize::from(place)]).collect(),
            )),
        }
    }

    /// For a plain one: its ids, of which each row has one. They may repeat.
    pub fn ids(&self) -> &[FeatureId] {
        &self.features.keys
    }

    /// All its keys, which may repeat.
    pub fn keys_mut(&mut self) -> &mut [FeatureId] {
        &mut self.features.keys
    }

    /// Adds each row's features to its hash. They are summed, so that their order does not matter.
    pub fn add_to_hashes(&self, hash_of: impl Fn(FeatureId) -> u64, hashes: &mut [u64]) {
        let rows = &self.features;
        let add = |(hash, term): (&mut u64, u64)| *hash = hash.wrapping_add(term);
        if !self.places.is_empty() {
            let terms = Vec::from_iter(rows.keys.iter().copied().map(hash_of));
            let by_row = self.places.iter().map(|&place| terms[usize::from(place)]);
            return hashes.iter_mut().zip(by_row).for_each(add);
        } else if rows.is_plain() {
            return vectorised!(_ => for (hash, &id) in hashes.iter_mut().zip(&rows.keys) {
                add((hash, hash_of(id)));
            });
        }
        for (row, hash) in hashes.iter_mut().enumerate() {
            for entry in rows.span(row) {
                let (id, value) = (hash_of(rows.keys[entry]), *rows.values.get(entry).unwrap_or(&1.0));
                add((hash, if value == 1.0 { id } else { combine(id, value.to_bits().into()) }));
            }
        }
    }

    /// Appends what some rows have of `by_id`, which has an item for each of those.
    pub fn append_rows<T: Copy>(&self, rows: &[u32], by_id: &[T], out: &mut Vec<T>) {
        // With a row for each cache line, it pays to prefetch the whole chunk: they are read in no order.
        if 8 * rows.len() >= self.entries() {
            prefetch_all(by_id);
            prefetch_all(&self.places);
        }
        match self.places.is_empty() {
            true => out.extend(rows.iter().map(|&row| by_id[row as usize])),
            false => out.extend(rows.iter().map(|&row| by_id[usize::from(self.places[row as usize])])),
        }
    }
}
