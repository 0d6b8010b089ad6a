//! Copying some rows of a field, in a new order.

use rayon::prelude::*;

use super::chunk::FieldChunk;
use crate::data::{Interner, UNSEEN};
use crate::error::{Result, ensure};
use crate::features::FieldFeatures;
use crate::memory::with_capacity;
use crate::partition::rows_by_group;
use crate::predict::effects::config::FeatureId;
use crate::runtime::{Job, Tasks};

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

    /// For a plain field: what the wanted rows have of `by_id`, which gives an item for each id of a chunk in turn.
    pub fn plain<T: Copy, Items: AsRef<[T]>>(
        &self,
        chunks: &[FieldChunk],
        by_id: impl Iterator<Item = Items>,
    ) -> Result<Vec<T>> {
        let mut by_chunk = with_capacity(self.rows())?;
        for ((chunk, by_id), ends) in chunks.iter().zip(by_id).zip(self.starts.windows(2)) {
            chunk.append_rows(&self.rows[ends[0]..ends[1]], by_id.as_ref(), &mut by_chunk);
        }
        Ok(self.places.iter().map(|&place| by_chunk[place as usize]).collect())
    }

    /// For a plain field: a number for each wanted row's id, in order of first appearance; and those ids.
    /// Only each chunk's distinct ids are hashed.
    pub fn numbered(&self, chunks: &[FieldChunk], job: &Job) -> Result<(Vec<u32>, Vec<FeatureId>)> {
        let chunks = if self.rows() == 0 { &[] } else { chunks };
        let mut all = Interner::default();
        let numbers = all.intern_slice(&Vec::from_iter(chunks.iter().map(FieldChunk::ids)).concat(), job)?;
        let mut rest = &numbers[..];
        let by_id = chunks.iter().map(|chunk| rest.split_off(..chunk.ids().len()).unwrap_or_default());
        let mut codes = self.plain(chunks, by_id)?;
        let all = all.into_keys();
        let (mut new_codes, mut firsts, mut count) = (vec![UNSEEN; all.len()], vec![0; all.len() + 1], 0);
        for code in &mut codes {
            let new = &mut new_codes[*code as usize];
            firsts[count as usize] = *code;
            *new = count.min(*new);
            count += u32::from(*new == count);
            *code = *new;
        }
        Ok((codes, firsts[..count as usize].iter().map(|&number| all[number as usize]).collect()))
    }

    /// Unless the result is plain, it has all its values and ends.
    pub fn of(&self, chunks: &[FieldChunk]) -> Result<FieldFeatures> {
        if chunks.iter().all(FieldChunk::is_plain) {
            return Ok(FieldFeatures::of(self.plain(chunks, chunks.iter().map(FieldChunk::ids))?));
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
