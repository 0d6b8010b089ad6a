//! Some rows of one field, as patterns hold them.

use std::borrow::Cow;

use crate::data::Interner;
use crate::features::FieldFeatures;
use crate::predict::effects::config::FeatureId;
use crate::simd::prefetch_all;

#[derive(Clone)]
pub struct FieldChunk {
    features: FieldFeatures,
    /// If it is *packed*, it is plain, its features are its distinct ids, and these are each row's place among them.
    places: Vec<u16>,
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
