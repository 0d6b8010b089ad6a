//! Dense ids for keys, in order of first appearance.
//!
//! All threads probe the index once for each key, which finds most. One then goes through the rest in order;
//! but where many keys are new, they are left to [`bulk`].

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;

use super::bulk::{self, MissRoom, Misses};
use super::index::HashIndex;
use crate::archive::{Archive, Parts};
use crate::data::Key;
use crate::error::{Result, ensure};
use crate::memory::ensure_room;
use crate::runtime::{Job, in_order};
use crate::simd::{positions_in, prefetch_far};

/// The id of a key that was never interned.
pub const UNSEEN: u32 = u32::MAX;
const MAX_VALUES: usize = i32::MAX as usize;
/// The rows that one thread probes for at a time. Their keys and ids stay in its cache.
const CHUNK: usize = 1 << 12;
/// The rows whose entries, and then keys, are fetched together. More would leave the cache before they are read.
const STEP: usize = 1 << 9;
/// The most rows that are probed for before new keys are added. With more, a new key is missed more often.
const WINDOW: usize = 1 << 16;
/// The rest go in bulk once one row in `OFTEN` has a new key, if they are `BULK` times as many as the keys.
const OFTEN: usize = 16;
const BULK: usize = 4;
/// Up to so many keys of a call are expected to be new, which spares a new index its first doublings.
const FIRST_ROOM: usize = 256;

#[derive(Clone, Default)]
pub struct Interner {
    keys: Vec<Key>,
    /// Built on first use.
    index: OnceLock<HashIndex>,
}

/// The rows whose ids one probe did not find, and their keys.
struct Unresolved {
    rows: Vec<u32>,
    keys: Vec<Key>,
}

/// Supplies keys, a range of rows at a time.
pub trait KeysOf: Fn(Range<usize>) -> Result<Vec<Key>> + Sync {}

impl<F: Fn(Range<usize>) -> Result<Vec<Key>> + Sync> KeysOf for F {}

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

    #[inline]
    fn index(&self) -> &HashIndex {
        self.index.get_or_init(|| HashIndex::of(&self.keys))
    }

    /// A function from a key to its id, or [`UNSEEN`].
    #[inline]
    pub fn finder(&self) -> impl Fn(Key) -> u32 + Sync {
        let index = self.index();
        let keys = &self.keys[..];
        #[inline(always)]
        move |key| index.find(keys, key).unwrap_or(UNSEEN)
    }

    /// Sets the id of each of a few keys, or [`UNSEEN`].
    pub fn find_few(&self, keys: &[Key], ids: &mut [u32]) {
        let index = self.index();
        if keys.len() > 1 && !index.is_small() {
            keys.iter().for_each(|&key| index.prefetch(key));
            keys.iter()
                .for_each(|&key| prefetch_far(&self.keys, self.keys.len().min(index.guess(key) as usize)));
        }
        ids.iter_mut().zip(keys).for_each(|(id, &key)| *id = index.find(&self.keys, key).unwrap_or(UNSEEN));
    }

    /// Sets the ids of most of the keys that are known, and the others to [`UNSEEN`].
    fn probe(&self, keys: &[Key], ids: &mut [u32]) -> Unresolved {
        let index = self.index();
        let known = &self.keys[..];
        let confirmed = |guess: u32, key: Key| {
            let id = (guess as usize).min(known.len() - 1);
            select_unpredictable(known[id] == key, id as u32, UNSEEN)
        };
        if known.is_empty() {
            ids.fill(UNSEEN);
        } else if index.is_small() {
            ids.iter_mut().zip(keys).for_each(|(id, &key)| *id = confirmed(index.guess(key), key));
        } else {
            // A few at a time, so that what each step has asked for is there for the next.
            for (ids, keys) in ids.chunks_mut(STEP).zip(keys.chunks(STEP)) {
                keys.iter().for_each(|&key| index.prefetch(key));
                for (id, &key) in ids.iter_mut().zip(keys) {
                    *id = index.guess(key);
                    prefetch_far(known, known.len().min(*id as usize));
                }
                ids.iter_mut().zip(keys).for_each(|(id, &key)| *id = confirmed(*id, key));
            }
        }
        let rows = positions_in(UNSEEN..=UNSEEN, &ids[..keys.len()]);
        Unresolved { keys: rows.iter().map(|&row| keys[row as usize]).collect(), rows }
    }

    /// The id of each key, or [`UNSEEN`].
    pub fn find_each(&self, keys: &[Key]) -> Vec<u32> {
        let mut ids = vec![0; keys.len()];
        let open = self.probe(keys, &mut ids);
        let find = self.finder();
        open.rows.into_iter().zip(open.keys).for_each(|(row, key)| ids[row as usize] = find(key));
        ids
    }

    /// Visits the id of each key, with its place among them. New keys get new ids.
    #[inline(always)]
    fn insert_with(&mut self, keys: &[Key], visit: impl FnMut(usize, u32)) {
        let room = keys.len().min(FIRST_ROOM);
        self.keys.reserve(room);
        let mut index = self.index.take().unwrap_or_else(|| HashIndex::with_room(&self.keys, room));
        index.insert(&mut self.keys, keys, visit);
        self.index = index.into();
    }

    fn intern_window(&mut self, ids: &mut [u32], keys_of: impl KeysOf) -> Result<()> {
        let unresolved =
            in_order(ids.par_chunks_mut(CHUNK).enumerate().map(|(chunk, ids)| {
                Ok(self.probe(&keys_of(chunk * CHUNK..chunk * CHUNK + ids.len())?, ids))
            }))?;
        for (open, ids) in unresolved.iter().zip(ids.chunks_mut(CHUNK)) {
            self.insert_with(&open.keys, |place, id| ids[open.rows[place] as usize] = id);
        }
        Ok(())
    }

    fn intern_in_bulk(&mut self, ids: &mut [u32], job: &Job, keys_of: impl KeysOf) -> Result<()> {
        let buckets = bulk::buckets_for(ids.len());
        let mut room = MissRoom::new(ids.len())?;
        let chunks = ids.par_chunks_mut(bulk::CHUNK).zip(room.chunks()).enumerate();
        let misses = in_order(chunks.map(|(chunk, (ids, room))| {
            job.check()?;
            let first = chunk * bulk::CHUNK;
            let keys = keys_of(first..first + ids.len())?;
            let missed = if self.keys.is_empty() {
                (0..keys.len() as u32).collect()
            } else {
                ids.copy_from_slice(&self.find_each(&keys));
                positions_in(UNSEEN..=UNSEEN, ids)
            };
            Ok(Misses::new(&keys, &missed, first, buckets, room))
        }))?;
        self.index = OnceLock::new();
        bulk::number(misses, ids, &mut self.keys, job)
    }

    /// The id of each of `rows` keys. New keys get new ids.
    pub fn intern(&mut self, rows: usize, job: &Job, keys_of: impl KeysOf) -> Result<Vec<u32>> {
        ensure!(
            self.keys.len() + rows <= MAX_VALUES,
            "a column may have {MAX_VALUES} distinct values and rows in one call; pass fewer rows at a time"
        );
        ensure_room(
            48.0 * rows as f64,
            format_args!("numbering {rows} more values"),
            "pass fewer rows, columns or blocks",
        )?;
        let mut ids = vec![0; rows];
        // The first rows put the common keys in the index, and a few rows need no thread pool.
        let keys = keys_of(0..rows.min(CHUNK))?;
        let was_empty = self.keys.is_empty();
        if was_empty {
            self.insert_each(&keys, &mut ids)
        } else {
            self.insert_mostly_known(&keys, &mut ids)
        }
        let mut first = CHUNK;
        let mut are_often_new = false;
        while first < rows {
            job.check()?;
            let known = self.keys.len();
            let goes_in_bulk = are_often_new && known >= CHUNK && rows - first >= BULK * known;
            if goes_in_bulk && was_empty && 4 * known > 3 * first {
                // The keys so far would spare the rest little, and cost each a probe.
                *self = Self::default();
                first = 0;
            }
            let keys_of = |part: Range<usize>| keys_of(first + part.start..first + part.end);
            if goes_in_bulk {
                self.intern_in_bulk(&mut ids[first..], job, keys_of)?;
                break;
            }
            let end = rows.min(first + first.min(WINDOW));
            self.intern_window(&mut ids[first..end], keys_of)?;
            are_often_new = OFTEN * (self.keys.len() - known) > end - first;
            first = end;
        }
        Ok(ids)
    }

    /// [`Self::intern`] for keys that are already in memory.
    pub fn intern_slice(&mut self, keys: &[Key], job: &Job) -> Result<Vec<u32>> {
        self.intern(keys.len(), job, |rows| Ok(keys[rows].to_vec()))
    }

    /// Like [`Self::intern_slice`], on the calling thread.
    pub fn insert_each(&mut self, keys: &[Key], ids: &mut [u32]) {
        self.insert_with(keys, |place, id| ids[place] = id);
    }

    /// Likewise, and quicker where few are new.
    pub fn insert_mostly_known(&mut self, keys: &[Key], ids: &mut [u32]) {
        for (keys, ids) in keys.chunks(STEP).zip(ids.chunks_mut(STEP)) {
            let open = self.probe(keys, ids);
            self.insert_with(&open.keys, |place, id| ids[open.rows[place] as usize] = id);
        }
    }

    pub fn insert(&mut self, key: Key) -> u32 {
        let mut id = [0];
        self.insert_each(&[key], &mut id);
        id[0]
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        parts.put(&format!("{name}.keys"), &self.keys);
    }

    pub fn load(archive: &Archive, name: &str) -> Result<Self> {
        archive.take(&format!("{name}.keys")).map(Self::from_keys)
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
                let asked = Vec::from_iter(keys.iter().flat_map(|&key| [key, !key]));
                let wanted = Vec::from_iter(asked.iter().map(|key| *plain.get(key).unwrap_or(&UNSEEN)));
                assert_eq!(interner.find_each(&asked), wanted);
                assert_eq!(Vec::from_iter(asked.into_iter().map(interner.finder())), wanted);
            }
        }
    }

    #[test]
    fn of_equal_keys_in_a_damaged_list_the_first_is_found() {
        let mut interner = Interner::from_keys([7, 9].repeat(500_000));
        assert_eq!(interner.find_each(&[9, 7, 8]), [1, 0, UNSEEN]);
        assert_eq!(interner.insert(8), 1_000_000);
    }
}
