//! Some rows of one field, as patterns hold them.

use std::borrow::Cow;
use std::sync::Arc;

use crate::data::Interner;
use crate::features::FieldFeatures;
use crate::hash::combine;
use crate::predict::effects::config::FeatureId;
use crate::simd::vectorised;

#[derive(Clone)]
pub struct FieldChunk {
    features: FieldFeatures,
    /// If it is *packed*, it is plain, its features are its ids, and these are each row's place among them.
    /// The fields of one column may share them.
    places: Arc<[u16]>,
}

/// A row of a chunk, and where it is copied to.
#[derive(Clone, Copy)]
pub struct Pick {
    pub row: u32,
    pub place: u32,
}

/// About how much memory they hold.
pub fn bytes_of(chunks: &[FieldChunk]) -> usize {
    chunks.iter().map(|chunk| size_of_val(chunk.ids()) + size_of_val(&chunk.places[..])).sum()
}

impl From<FieldFeatures> for FieldChunk {
    fn from(features: FieldFeatures) -> Self {
        Self { features, places: Arc::default() }
    }
}

/// Packs the fields of some rows in turn.
#[derive(Default)]
pub struct Packer {
    last: Option<Packing>,
}

struct Packing {
    column: usize,
    places: Arc<[u16]>,
    ids: usize,
}

impl Packing {
    /// The key at each place, if the rows of a place agree in theirs.
    fn keys_by_place(&self, keys: &[FeatureId]) -> Option<Vec<FeatureId>> {
        let rows = || self.places.iter().map(|&place| usize::from(place)).zip(keys);
        let mut by_place = vec![0; self.ids];
        rows().for_each(|(place, &key)| by_place[place] = key);
        rows().all(|(place, &key)| by_place[place] == key).then_some(by_place)
    }
}

impl Packer {
    /// Packed, if that saves memory. A field that follows from the last, as a number's size does from its id, needs
    /// no places of its own.
    pub fn packed(&mut self, column: usize, features: FieldFeatures) -> FieldChunk {
        let rows = features.keys.len();
        if !features.is_plain() || rows > u16::MAX.into() {
            return features.into();
        }
        if let Some(last) = self.last.as_ref().filter(|last| last.column == column)
            && let Some(keys) = last.keys_by_place(&features.keys)
        {
            return FieldChunk { features: FieldFeatures::of(keys), places: last.places.clone() };
        }
        let (mut ids, mut places) = (Interner::default(), vec![0; rows]);
        ids.insert_mostly_known(&features.keys, &mut places);
        if 2 * ids.keys().len() > rows {
            return features.into();
        }
        let places: Arc<[u16]> = places.into_iter().map(|place| place as u16).collect();
        self.last = Some(Packing { column, places: places.clone(), ids: ids.keys().len() });
        FieldChunk { features: FieldFeatures::of(ids.keys().to_vec()), places }
    }
}

impl FieldChunk {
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

    /// Adds one of its rows to some others.
    pub fn push_row(&self, row: usize, out: &mut FieldFeatures) {
        let place = self.places.get(row).map_or(row, |&place| place.into());
        out.push_as_one_row(&self.features, place..place + 1);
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

    /// For a plain one: sets the place of each pick to the `item` of its row, which is told which of the ids that has.
    pub fn copy_rows<T>(&self, picks: &[Pick], item: impl Fn(usize) -> T, out: &mut [T]) {
        let rows = picks.iter().map(|pick| (pick.row as usize, pick.place as usize));
        match &self.places[..] {
            [] => rows.for_each(|(row, place)| out[place] = item(row)),
            ids => rows.for_each(|(row, place)| out[place] = item(ids[row].into())),
        }
    }
}
