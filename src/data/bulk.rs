//! Numbers many new keys in parallel, in order of first appearance.
//!
//! The keys are split by hash into buckets small enough for the cache. Each bucket finds the first
//! row of each of its keys, and a key's id is the rank of that row among all first rows.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use hashbrown::HashTable;
use rayon::prelude::*;

use super::Key;
use super::interner::CHUNK;
use crate::error::Result;
use crate::hash::scatter;
use crate::runtime::{Job, split_mut};

const BUCKET_ROWS: usize = 1 << 15;

#[derive(Default)]
struct Miss {
    key: Key,
    row: u32,
    /// Atomic only so that buckets can fill in their own parts of a shared chunk.
    first_row: AtomicU32,
}

/// One chunk's unknown keys, by bucket and then by row.
pub struct Misses {
    misses: Vec<Miss>,
    starts: Vec<u32>,
}

pub fn buckets_for(rows: usize) -> usize {
    (rows / BUCKET_ROWS).next_power_of_two().min(1024)
}

impl Misses {
    /// The keys at some rows of a chunk.
    pub fn new(
        keys: &[Key],
        rows: impl ExactSizeIterator<Item = u32> + Clone,
        first_row: usize,
        buckets: usize,
    ) -> Self {
        // The middle bits, which the tables inside the buckets do not use.
        let bucket_of = |key| (scatter(key) >> 40) as usize & (buckets - 1);
        let mut starts = vec![0u32; buckets + 2];
        for row in rows.clone() {
            starts[bucket_of(keys[row as usize]) + 2] += 1;
        }
        for bucket in 2..starts.len() {
            starts[bucket] += starts[bucket - 1];
        }
        let mut misses: Vec<Miss> = (0..rows.len()).map(|_| Miss::default()).collect();
        for row in rows {
            let key = keys[row as usize];
            let next = &mut starts[bucket_of(key) + 1];
            misses[*next as usize] = Miss { key, row: first_row as u32 + row, first_row: 0.into() };
            *next += 1;
        }
        Self { misses, starts }
    }

    fn bucket(&self, bucket: usize) -> &[Miss] {
        &self.misses[self.starts[bucket] as usize..self.starts[bucket + 1] as usize]
    }
}

fn find_first_rows(chunks: &[Misses], buckets: usize, job: &Job) -> Result<()> {
    (0..buckets).into_par_iter().try_for_each_init(HashTable::<(Key, u32)>::new, |seen, bucket| {
        let hash = |entry: &(Key, u32)| scatter(entry.0);
        seen.clear();
        seen.reserve(
            chunks.iter().map(|chunk| chunk.bucket(bucket).len()).sum::<usize>().min(BUCKET_ROWS),
            hash,
        );
        for chunk in chunks {
            for miss in chunk.bucket(bucket) {
                let entry = seen.entry(scatter(miss.key), |entry| entry.0 == miss.key, hash);
                miss.first_row.store(entry.or_insert((miss.key, miss.row)).get().1, Relaxed);
            }
        }
        job.check()
    })
}

/// Fills in the ids of the missed rows, and appends their distinct keys to `keys`.
pub fn number(chunks: Vec<Misses>, ids: &mut [u32], keys: &mut Vec<Key>, job: &Job) -> Result<()> {
    if chunks.iter().all(|chunk| chunk.misses.is_empty()) {
        return Ok(());
    }
    find_first_rows(&chunks, buckets_for(ids.len()), job)?;

    // For every 32 rows: which are first rows, and the id of the earliest of those.
    const WORDS: usize = CHUNK / 32;
    let mut firsts = vec![[0u32; 2]; chunks.len() * WORDS];
    firsts.par_chunks_mut(WORDS).zip(&chunks).for_each(|(words, chunk)| {
        for miss in &chunk.misses {
            let is_first = u32::from(miss.first_row.load(Relaxed) == miss.row);
            words[miss.row as usize % CHUNK / 32][0] |= is_first << (miss.row % 32);
        }
    });
    let known = keys.len();
    let mut next = keys.len() as u32;
    for [bits, id] in &mut firsts {
        *id = next;
        next += bits.count_ones();
    }
    let bases: Vec<u32> = firsts.iter().step_by(WORDS).map(|word| word[1]).chain([next]).collect();

    keys.par_extend(rayon::iter::repeat_n(0, next as usize - known));
    let new_keys = split_mut(&mut keys[known..], bases.windows(2).map(|ends| (ends[1] - ends[0]) as usize));
    let parts = ids.par_chunks_mut(CHUNK).zip(chunks).zip(new_keys).zip(&bases);
    parts.for_each(|(((ids, chunk), new_keys), &base)| {
        let mut unused = 0;
        for miss in &chunk.misses {
            let first_row = miss.first_row.load(Relaxed);
            let [bits, earliest] = firsts[first_row as usize / 32];
            let id = earliest + (bits & !(u32::MAX << (first_row % 32))).count_ones();
            ids[miss.row as usize % CHUNK] = id;
            *new_keys.get_mut(id.wrapping_sub(base) as usize).unwrap_or(&mut unused) = miss.key;
        }
    });
    Ok(())
}
