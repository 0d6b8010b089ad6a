//! Dense ids for keys, in order of first appearance.

use std::ops::Range;
use std::sync::OnceLock;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rayon::prelude::*;

use super::Key;
use super::bulk::{self, Misses};
use crate::archive::{Archive, Parts};
use crate::error::{Result, ensure};
use crate::hash::scatter;
use crate::memory::ensure_room;
use crate::runtime::{Job, in_order};

/// The id of a key that was never interned.
pub const UNSEEN: u32 = u32::MAX;
const MAX_VALUES: usize = i32::MAX as usize;
/// Rows interned one by one before the rest go in parallel; they put the common keys in the index.
const HEAD: usize = 1 << 14;
pub(super) const CHUNK: usize = 1 << 15;

#[derive(Clone, Default)]
pub struct Interner {
    keys: Vec<Key>,
    /// Built on first use: a large first fit numbers its keys without one.
    index: OnceLock<HashTable<u32>>,
}

impl Interner {
    pub fn from_keys(keys: Vec<Key>) -> Self {
        Self { keys, index: OnceLock::new() }
    }

    /// The key of each id.
    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub fn into_keys(self) -> Vec<Key> {
        self.keys
    }

    fn index(&self) -> &HashTable<u32> {
        self.index.get_or_init(|| {
            let mut index = HashTable::with_capacity(self.keys.len());
            enter(&mut index, &self.keys, 0);
            index
        })
    }

    /// A function from a key to its id, or [`UNSEEN`].
    #[inline]
    pub fn finder(&self) -> impl Fn(Key) -> u32 + Sync {
        let index = self.index();
        let keys = &self.keys[..];
        #[inline(always)]
        move |key| index.find(scatter(key), |&id| keys[id as usize] == key).copied().unwrap_or(UNSEEN)
    }

    /// The id of each of `rows` keys, which `keys_of` supplies a range at a time. New keys get new ids.
    pub fn intern(
        &mut self,
        rows: usize,
        job: &Job,
        keys_of: impl Fn(Range<usize>) -> Result<Vec<Key>> + Sync,
    ) -> Result<Vec<u32>> {
        ensure!(
            self.keys.len() + rows <= MAX_VALUES,
            "a column may have {MAX_VALUES} distinct values and rows in one call; pass fewer rows at a time"
        );
        let mut ids = vec![0; rows];
        let is_first_call = self.keys.is_empty();
        self.insert_each(&keys_of(0..rows.min(HEAD))?, &mut ids);
        if rows <= HEAD {
            return Ok(ids);
        }

        let working = (48 * rows).max(64 << 20) as f64;
        ensure_room(working, &format!("numbering {rows} more values"), "pass fewer rows, columns or blocks")?;
        // An index that would answer few rows costs more than it saves, so the head is numbered again.
        let mostly_new = is_first_call && self.keys.len() > HEAD * 3 / 4;
        if mostly_new {
            *self = Self::default();
        }
        let head = if mostly_new { 0 } else { HEAD };
        let rest = &mut ids[head..];
        let find = self.finder();
        let buckets = bulk::buckets_for(rest.len());
        let misses = in_order(rest.par_chunks_mut(CHUNK).enumerate().map(|(chunk, ids)| {
            job.check()?;
            let start = head + chunk * CHUNK;
            let keys = keys_of(start..start + ids.len())?;
            if mostly_new {
                return Ok(Misses::new(&keys, 0..keys.len() as u32, chunk * CHUNK, buckets));
            }
            let mut missed = vec![0; keys.len()];
            let mut count = 0;
            for (row, (id, &key)) in (0..).zip(ids.iter_mut().zip(&keys)) {
                *id = find(key);
                missed[count] = row;
                count += usize::from(*id == UNSEEN);
            }
            Ok(Misses::new(&keys, missed[..count].iter().copied(), chunk * CHUNK, buckets))
        }))?;
        drop(find);

        let known = self.keys.len();
        bulk::number(misses, rest, &mut self.keys, job)?;
        match self.index.get_mut() {
            Some(index) if self.keys.len() <= 2 * known => enter(index, &self.keys, known),
            _ => self.index = OnceLock::new(),
        }
        Ok(ids)
    }

    /// [`Self::intern`] for keys that are already in memory.
    pub fn intern_slice(&mut self, keys: &[Key], job: &Job) -> Result<Vec<u32>> {
        self.intern(keys.len(), job, |rows| Ok(keys[rows].to_vec()))
    }

    /// Like [`Self::intern_slice`], on the calling thread.
    pub fn insert_each(&mut self, keys: &[Key], ids: &mut [u32]) {
        self.index();
        let index = self.index.get_mut().expect("just built");
        let known = &mut self.keys;
        for (id, &key) in ids.iter_mut().zip(keys) {
            *id = match index.entry(
                scatter(key),
                |&id| known[id as usize] == key,
                |&id| scatter(known[id as usize]),
            ) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => {
                    known.push(key);
                    *entry.insert(known.len() as u32 - 1).get()
                }
            };
        }
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        parts.put(&format!("{name}.keys"), &self.keys);
    }

    pub fn load(archive: &Archive, name: &str) -> Result<Self> {
        archive.take(&format!("{name}.keys")).map(Self::from_keys)
    }
}

fn enter(index: &mut HashTable<u32>, keys: &[Key], from: usize) {
    for id in from..keys.len() {
        index.insert_unique(scatter(keys[id]), id as u32, |&id| scatter(keys[id as usize]));
    }
}

/// The row at which each id from `known` on first appears.
pub fn first_rows(ids: &[u32], known: usize) -> Vec<u32> {
    let mut rows = Vec::new();
    for (row, &id) in ids.iter().enumerate() {
        if id as usize == known + rows.len() {
            rows.push(row as u32);
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::hash::combine;

    #[test]
    fn ids_follow_first_appearance_across_calls() {
        for distinct in [1, 50, 40_000, u64::MAX] {
            let mut interner = Interner::default();
            let mut plain = HashMap::new();
            for (call, rows) in [150_000, 10, 60_000].into_iter().enumerate() {
                let keys: Vec<Key> = (0..rows).map(|row| combine(call as u64, row) % distinct).collect();
                let number = |&key| {
                    let next = plain.len() as u32;
                    *plain.entry(key).or_insert(next)
                };
                let wanted: Vec<u32> = keys.iter().map(number).collect();
                assert_eq!(interner.intern_slice(&keys, &Job::default()).unwrap(), wanted);
                assert_eq!(keys.into_iter().map(interner.finder()).collect::<Vec<_>>(), wanted);
            }
        }
    }
}
