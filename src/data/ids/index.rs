//! A hash table of the places of keys that lie in a list of their own.
//!
//! It probes linearly, and an entry is four bytes: the place, under as many bits of the key's hash as fit. So
//! an entry can be fetched ahead, and most keys are found with no branch.

use std::hint::select_unpredictable;

use crate::data::Key;
use crate::hash::scatter;
use crate::simd::prefetch_far;

const EMPTY: u32 = u32::MAX;
/// How many keys ahead entries are fetched. Fewer leave the wait for memory exposed.
const AHEAD: usize = 32;
/// Up to so many keys a table is kept emptier, which costs little memory and spares most probing.
const FEW_KEYS: usize = 1 << 14;

#[derive(Clone)]
pub struct HashIndex {
    /// A power of two of them, at most five eighths in use.
    entries: Vec<u32>,
    /// The keys that it can take.
    room: usize,
}

/// Where a key's probing starts, and the bits above the place in its entry.
#[derive(Clone, Copy)]
struct Home {
    position: usize,
    tag: u32,
}

impl HashIndex {
    /// An index of `keys`, with room for one more at least. Of equal keys it holds the first.
    pub fn of(keys: &[Key]) -> Self {
        Self::with_room(keys, 0)
    }

    /// Likewise, with room for so many `more`.
    pub fn with_room(keys: &[Key], more: usize) -> Self {
        // The share of the entries that may be in use.
        let eighths = if keys.len() < FEW_KEYS { 1 } else { 5 };
        let size = (8 * (keys.len() + more) / eighths + 8).next_power_of_two();
        let mut index = Self { entries: vec![EMPTY; size], room: size / 8 * eighths };
        for (place, &key) in keys.iter().enumerate() {
            index.prefetch(*keys.get(place + AHEAD).unwrap_or(&key));
            index.enter(&keys[..=place]);
        }
        index
    }

    #[inline(always)]
    fn mask(&self) -> usize {
        self.entries.len() - 1
    }

    #[inline(always)]
    fn home(&self, key: Key) -> Home {
        let hash = scatter(key);
        Home { position: hash as usize & self.mask(), tag: (hash >> 32) as u32 & !(self.mask() as u32) }
    }

    #[inline(always)]
    pub fn prefetch(&self, key: Key) {
        prefetch_far(&self.entries, self.home(key).position);
    }

    /// Whether the entries are likely to be in the cache already.
    pub fn is_small(&self) -> bool {
        self.room <= FEW_KEYS
    }

    pub fn clear(&mut self) {
        self.entries.fill(EMPTY);
    }

    #[inline(always)]
    pub fn find(&self, keys: &[Key], key: Key) -> Option<u32> {
        let Home { mut position, tag } = self.home(key);
        while self.entries[position] != EMPTY {
            // Under another tag, the place is out of range.
            let place = self.entries[position] ^ tag;
            if keys.get(place as usize) == Some(&key) {
                return Some(place);
            }
            position = (position + 1) & self.mask();
        }
        None
    }

    /// Appends those of `keys` that are new to `known`, the indexed list. Visits each one's place in both.
    #[inline(always)]
    pub fn insert(&mut self, known: &mut Vec<Key>, keys: &[Key], mut visit: impl FnMut(usize, u32)) {
        keys.iter().take(AHEAD).for_each(|&key| self.prefetch(key));
        for (place, &key) in keys.iter().enumerate() {
            self.prefetch(*keys.get(place + AHEAD).unwrap_or(&key));
            let count = known.len();
            known.push(key);
            let id = self.enter(known);
            known.truncate(count.max(id as usize + 1));
            visit(place, id);
            if known.len() >= self.room {
                // Freed first, so that there are never two.
                self.entries = Vec::new();
                *self = Self::of(known);
            }
        }
    }

    /// The first place that the last of the keys has. No branch depends on whether it is new.
    #[inline(always)]
    fn enter(&mut self, keys: &[Key]) -> u32 {
        let last = keys.len() - 1;
        let Home { mut position, tag } = self.home(keys[last]);
        loop {
            let entry = self.entries[position];
            let place = select_unpredictable(entry == EMPTY, last as u32, entry ^ tag);
            if keys.get(place as usize) == Some(&keys[last]) {
                self.entries[position] = tag | place;
                return place;
            }
            position = (position + 1) & self.mask();
        }
    }

    /// The key's place if that is in one of its first two entries, as most are; else any number.
    #[inline(always)]
    pub fn guess(&self, key: Key) -> u32 {
        let Home { position, tag } = self.home(key);
        let first = self.entries[position] ^ tag;
        let second = self.entries[(position + 1) & self.mask()] ^ tag;
        first.min(second)
    }
}
