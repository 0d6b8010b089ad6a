//! Copying some rows of a field, in a new order.

use std::ops::Range;

use rayon::prelude::*;

use crate::error::Result;
use crate::features::FieldFeatures;
use crate::memory::with_capacity;
use crate::partition::rows_by_group;
use crate::predict::effects::config::FeatureId;
use crate::simd::prefetch_all;

/// One field of one chunk of rows.
#[derive(Clone, Default)]
pub struct FieldRows {
    pub ids: Vec<FeatureId>,
    /// Both are empty if the field is plain: if each row has one id, of value 1.
    pub values: Vec<f32>,
    pub starts: Vec<usize>,
}

impl FieldRows {
    pub fn of(features: FieldFeatures, rows: usize) -> Self {
        let FieldFeatures { keys: ids, mut values, ends } = features;
        let are_single = ends.iter().copied().eq(1..=ends.len() as u32);
        if are_single && values.iter().all(|&value| value == 1.0) {
            return Self { ids, ..Self::default() };
        }
        values.resize(ids.len(), 1.0);
        let end = |row: usize| ends.get(row).map_or(row + 1, |&end| end as usize);
        Self { ids, values, starts: std::iter::once(0).chain((0..rows).map(end)).collect() }
    }

    pub fn is_plain(&self) -> bool {
        self.starts.is_empty()
    }

    pub fn span(&self, rows: Range<usize>) -> Range<usize> {
        if self.is_plain() { rows } else { self.starts[rows.start]..self.starts[rows.end] }
    }
}

/// A plan to fetch the same rows from many fields, which all lie in chunks of the same lengths.
///
/// Fetching each row from anywhere would miss the cache every time. So the rows are first fetched chunk by chunk,
/// and then merged from as many places as there are chunks, each of which is read in order.
pub struct Gather {
    /// The wanted rows sorted by chunk, each as its number within the chunk; and where each chunk's start.
    rows: Vec<u32>,
    starts: Vec<usize>,
    /// For each wanted row in turn, its place among those.
    places: Vec<u32>,
}

impl Gather {
    pub fn new(lengths: &[usize], rows: &[u32]) -> Self {
        let mut firsts = vec![0];
        let mut chunk_of = Vec::new();
        for (chunk, &length) in lengths.iter().enumerate() {
            chunk_of.resize(chunk_of.len() + length, chunk as u32);
            firsts.push(chunk_of.len() as u32);
        }
        let chunks: Vec<u32> =
            rows.par_iter().with_min_len(1 << 14).map(|&row| chunk_of[row as usize]).collect();
        let (by_chunk, starts) = rows_by_group(&chunks, lengths.len());
        let mut gather = Self { rows: vec![0; rows.len()], starts, places: vec![0; rows.len()] };
        for (place, pick) in by_chunk.into_iter().map(|pick| pick as usize).enumerate() {
            gather.rows[place] = rows[pick] - firsts[chunks[pick] as usize];
            gather.places[pick] = place as u32;
        }
        gather
    }

    pub fn rows(&self) -> usize {
        self.places.len()
    }

    /// What `read` makes of each wanted id of a plain field, chunk by chunk.
    pub fn by_chunk<T>(&self, chunks: &[FieldRows], read: impl Fn(FeatureId) -> T) -> Result<Vec<T>> {
        let mut all = with_capacity(self.rows.len())?;
        for (chunk, ends) in chunks.iter().zip(self.starts.windows(2)) {
            // With a row for each cache line, it pays to prefetch the whole chunk: they are read in no order.
            if 8 * (ends[1] - ends[0]) >= chunk.ids.len() {
                prefetch_all(&chunk.ids);
            }
            all.extend(self.rows[ends[0]..ends[1]].iter().map(|&row| read(chunk.ids[row as usize])));
        }
        Ok(all)
    }

    /// Some of the wanted rows in their order, from what [`Self::by_chunk`] gave.
    pub fn in_order<T: Copy>(&self, by_chunk: &[T], rows: Range<usize>) -> Vec<T> {
        self.places[rows].iter().map(|&place| by_chunk[place as usize]).collect()
    }

    pub fn of(&self, chunks: &[FieldRows]) -> Result<FieldRows> {
        let mut picked = FieldRows::default();
        if chunks.iter().all(FieldRows::is_plain) {
            picked.ids = self.in_order(&self.by_chunk(chunks, |id| id)?, 0..self.places.len());
            return Ok(picked);
        }
        picked.starts.push(0);
        for place in self.places.iter().map(|&place| place as usize) {
            let chunk = &chunks[self.starts.partition_point(|&start| start <= place) - 1];
            let row = self.rows[place] as usize;
            let span = chunk.span(row..row + 1);
            picked.ids.extend_from_slice(&chunk.ids[span.clone()]);
            picked.values.extend(span.map(|at| *chunk.values.get(at).unwrap_or(&1.0)));
            picked.starts.push(picked.ids.len());
        }
        Ok(picked)
    }
}
