//! Numbers many new keys in parallel, in order of first appearance.
//!
//! The keys are split by hash into buckets small enough for the cache. Each bucket finds the first
//! row of each of its keys, and a key's id is the rank of that row among all first rows.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rayon::prelude::*;

use super::index::HashIndex;
use crate::data::Key;
use crate::error::Result;
use crate::hash::scatter;
use crate::memory::zeroed;
use crate::runtime::{Job, Tasks, split_mut};
use crate::simd::{prefetch, prefetch_all, vectorised};

/// As many rows as 16 bits can number.
pub const CHUNK: usize = 1 << 16;
/// The index of so many keys fits the second cache. Smaller buckets would mean more, shorter runs to gather.
const BUCKET_ROWS: usize = 1 << 14;

/// How many rows ahead the rank of a first row is fetched.
const AHEAD: usize = 32;

/// Room for every row to be missed. A few large blocks take far fewer page faults than some for each chunk.
pub struct MissRoom {
    keys: Vec<Key>,
    rows: Vec<u16>,
    first_rows: Vec<AtomicU32>,
}

/// One chunk's part of that.
pub type ChunkRoom<'a> = (&'a mut [Key], &'a mut [u16], &'a [AtomicU32]);

/// One chunk's unknown keys, by bucket and then by row.
pub struct Misses<'a> {
    first_row: u32,
    keys: &'a [Key],
    /// Within the chunk.
    rows: &'a [u16],
    /// Where each key first appears. Atomic only so that buckets can fill in their own parts.
    first_rows: &'a [AtomicU32],
    starts: Vec<u32>,
}

pub fn buckets_for(rows: usize) -> usize {
    (rows / BUCKET_ROWS).next_power_of_two().min(1024)
}

impl MissRoom {
    pub fn new(rows: usize) -> Result<Self> {
        Ok(Self { keys: zeroed(rows)?, rows: zeroed(rows)?, first_rows: zeroed(rows)? })
    }

    pub fn chunks(&mut self) -> impl IndexedParallelIterator<Item = ChunkRoom<'_>> {
        (self.keys.par_chunks_mut(CHUNK), self.rows.par_chunks_mut(CHUNK), self.first_rows.par_chunks(CHUNK))
            .into_par_iter()
    }
}

impl<'a> Misses<'a> {
    /// The keys at some rows of a chunk.
    pub fn new(keys: &[Key], rows: &[u32], first_row: usize, buckets: usize, room: ChunkRoom<'a>) -> Self {
        // The middle bits, which the tables inside the buckets do not use.
        let bucket_of = |&row: &u32| (scatter(keys[row as usize]) >> 32) as u16 & (buckets - 1) as u16;
        let row_buckets = Vec::from_iter(rows.iter().map(bucket_of));
        let mut starts = vec![0; buckets + 1];
        row_buckets.iter().for_each(|&bucket| starts[usize::from(bucket) + 1] += 1);
        (0..buckets).for_each(|bucket| starts[bucket + 1] += starts[bucket]);
        let count = rows.len();
        let (sorted_keys, sorted_rows, first_rows) = room;
        let mut next = starts.clone();
        for (&bucket, &row) in row_buckets.iter().zip(rows) {
            let place = &mut next[usize::from(bucket)];
            sorted_rows[*place as usize] = row as u16;
            *place += 1;
        }
        sorted_keys
            .iter_mut()
            .zip(&sorted_rows[..count])
            .for_each(|(key, &row)| *key = keys[usize::from(row)]);
        Self {
            first_row: first_row as u32,
            keys: &sorted_keys[..count],
            rows: &sorted_rows[..count],
            first_rows: &first_rows[..count],
            starts,
        }
    }

    fn bucket(&self, bucket: usize) -> Range<usize> {
        self.starts[bucket] as usize..self.starts[bucket + 1] as usize
    }

    fn prefetch(&self, bucket: usize) {
        prefetch_all(&self.keys[self.bucket(bucket)]);
        prefetch_all(&self.rows[self.bucket(bucket)]);
        prefetch_all(&self.first_rows[self.bucket(bucket)]);
    }

    /// Each key's row within the chunk, and its first row among all.
    fn appearances(&self) -> impl Iterator<Item = (usize, u32)> {
        self.rows.iter().zip(self.first_rows).map(|(&row, first)| (row.into(), first.load(Relaxed)))
    }
}

fn find_first_rows(chunks: &[Misses], buckets: usize, job: &Job) -> Result<()> {
    (0..buckets).into_par_iter().try_run_each_in(
        || (HashIndex::of(&[]), Vec::new(), Vec::new()),
        |(index, seen, firsts), bucket| {
            index.clear();
            seen.clear();
            for (place, chunk) in chunks.iter().enumerate() {
                chunks.get(place + 1).into_iter().for_each(|next| next.prefetch(bucket));
                let part = chunk.bucket(bucket);
                let rows = &chunk.rows[part.clone()];
                let first_rows = &chunk.first_rows[part.clone()];
                let mut count = seen.len();
                firsts.resize(firsts.len().max(count + part.len()), 0);
                index.insert(seen, &chunk.keys[part], |miss, id| {
                    firsts[count] = chunk.first_row + u32::from(rows[miss]);
                    count = count.max(id as usize + 1);
                    first_rows[miss].store(firsts[id as usize], Relaxed);
                });
            }
            job.check()
        },
    )
}

/// Fills in the ids of the missed rows, and appends their distinct keys to `keys`.
pub fn number(chunks: Vec<Misses>, ids: &mut [u32], keys: &mut Vec<Key>, job: &Job) -> Result<()> {
    if chunks.iter().all(|chunk| chunk.keys.is_empty()) {
        return Ok(());
    }
    find_first_rows(&chunks, buckets_for(ids.len()), job)?;

    // For every 32 rows: which are first rows, and the id of the earliest of those.
    const WORDS: usize = CHUNK / 32;
    let mut firsts = vec![[0u32; 2]; chunks.len() * WORDS];
    firsts.par_chunks_mut(WORDS).zip(&chunks).run_each(|(words, chunk)| {
        for (row, first_row) in chunk.appearances() {
            words[row / 32][0] |= u32::from(first_row == chunk.first_row + row as u32) << (row % 32);
        }
    });
    let known = keys.len();
    let mut next = keys.len() as u32;
    for [bits, id] in &mut firsts {
        *id = next;
        next += bits.count_ones();
    }
    let bases: Vec<u32> = firsts.iter().step_by(WORDS).map(|word| word[1]).chain([next]).collect();

    rayon::iter::repeat_n(0, next as usize - known).append_to(keys);
    let new_keys = split_mut(&mut keys[known..], bases.windows(2).map(|ends| (ends[1] - ends[0]) as usize));
    let parts = ids.par_chunks_mut(CHUNK).zip(chunks).zip(new_keys).zip(&bases);
    parts.run_each(|(((ids, chunk), new_keys), &base)| {
        // Two passes, since the ids and the keys together outgrow the second cache.
        prefetch_all(ids);
        vectorised!(_ => for (place, (row, first_row)) in chunk.appearances().enumerate() {
            let later = chunk.first_rows.get(place + AHEAD).map_or(0, |first| first.load(Relaxed));
            prefetch(&firsts, later as usize / 32);
            let [bits, earliest] = firsts[first_row as usize / 32];
            ids[row] = earliest + (bits & !(u32::MAX << (first_row % 32))).count_ones();
        });
        prefetch_all(new_keys);
        let mut unused = 0;
        for (&row, &key) in chunk.rows.iter().zip(chunk.keys) {
            *new_keys.get_mut(ids[usize::from(row)].wrapping_sub(base) as usize).unwrap_or(&mut unused) = key;
        }
    });
    Ok(())
}
