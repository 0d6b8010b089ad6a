//! Copying some rows of a field, in a new order.

use rayon::prelude::*;

use super::chunk::FieldChunk;
use crate::data::{Interner, TASK_ROWS, UNSEEN, picked, picked_in_parallel};
use crate::error::{Result, ensure};
use crate::features::FieldFeatures;
use crate::memory::with_capacity;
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
        lengths.iter().for_each(|&length| firsts.push(firsts[firsts.len() - 1] + length as u32));
        // Each is its row's chunk at first.
        let chunk_of = |&row: &u32| firsts.partition_point(|&first| first <= row) as u32 - 1;
        let mut places = rows.par_iter().with_min_len(TASK_ROWS).map(chunk_of).collect_vec();
        let mut sizes = vec![0; lengths.len()];
        places.iter().for_each(|&chunk| sizes[chunk as usize] += 1);
        let mut starts = vec![0];
        sizes.into_iter().for_each(|size: usize| starts.push(starts[starts.len() - 1] + size));
        let mut next = starts.clone();
        let mut by_chunk = vec![0; rows.len()];
        for (place, &row) in places.iter_mut().zip(rows) {
            let chunk = *place as usize;
            by_chunk[next[chunk]] = row - firsts[chunk];
            *place = next[chunk] as u32;
            next[chunk] += 1;
        }
        Self { rows: by_chunk, starts, places }
    }

    pub fn rows(&self) -> usize {
        self.places.len()
    }

    /// For a plain field: what the wanted rows have of `by_id`, which gives an item for each id of a chunk in turn.
    pub fn plain<T: Copy + Send + Sync, Items: AsRef<[T]>>(
        &self,
        chunks: &[FieldChunk],
        by_id: impl Iterator<Item = Items>,
    ) -> Result<Vec<T>> {
        let mut by_chunk = with_capacity(self.rows())?;
        for ((chunk, by_id), ends) in chunks.iter().zip(by_id).zip(self.starts.windows(2)) {
            chunk.append_rows(&self.rows[ends[0]..ends[1]], by_id.as_ref(), &mut by_chunk);
        }
        Ok(picked_in_parallel(&by_chunk, &self.places))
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
        let (mut new_codes, mut firsts) = (vec![UNSEEN; all.len()], Vec::with_capacity(all.len()));
        for code in &mut codes {
            let new = &mut new_codes[*code as usize];
            if *new == UNSEEN {
                *new = firsts.len() as u32;
                firsts.push(*code);
            }
            *code = *new;
        }
        Ok((codes, picked(&all, &firsts)))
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
