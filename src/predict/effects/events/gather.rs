//! Copying some rows of a field, in a new order.

use std::ops::Range;

use rayon::prelude::*;

use super::chunk::FieldChunk;
use crate::error::{Result, ensure};
use crate::features::FieldFeatures;
use crate::memory::with_capacity;
use crate::partition::rows_by_group;
use crate::predict::effects::config::FeatureId;
use crate::runtime::Tasks;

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
            rows.par_iter().with_min_len(1 << 14).map(|&row| chunk_of[row as usize]).collect_vec();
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
    pub fn by_chunk<T>(&self, chunks: &[FieldChunk], read: impl Fn(FeatureId) -> T) -> Result<Vec<T>> {
        let mut all = with_capacity(self.rows.len())?;
        for (chunk, ends) in chunks.iter().zip(self.starts.windows(2)) {
            chunk.append_rows(&self.rows[ends[0]..ends[1]], &read, &mut all);
        }
        Ok(all)
    }

    /// Some of the wanted rows in their order, from what [`Self::by_chunk`] gave.
    pub fn in_order<T: Copy>(&self, by_chunk: &[T], rows: Range<usize>) -> Vec<T> {
        self.places[rows].iter().map(|&place| by_chunk[place as usize]).collect()
    }

    /// Unless the result is plain, it has all its values and ends.
    pub fn of(&self, chunks: &[FieldChunk]) -> Result<FieldFeatures> {
        if chunks.iter().all(FieldChunk::is_plain) {
            return Ok(FieldFeatures::of(self.in_order(&self.by_chunk(chunks, |id| id)?, 0..self.rows())));
        }
        let chunks = Vec::from_iter(chunks.iter().map(FieldChunk::unpacked));
        let mut gathered = FieldFeatures::default();
        for place in self.places.iter().map(|&place| place as usize) {
            let row = self.rows[place] as usize;
            gathered.push_as_one_row(
                &chunks[self.starts.partition_point(|&start| start <= place) - 1],
                row..row + 1,
            );
        }
        ensure!(
            u32::try_from(gathered.keys.len()).is_ok(),
            "a column's lists hold over 4 billion values; pass fewer rows"
        );
        gathered.values.resize(gathered.keys.len(), 1.0);
        Ok(gathered)
    }
}
