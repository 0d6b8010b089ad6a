//! Where a packed table's slots lie: a hash table from a slot's number to its place, with linear probing.
//!
//! Numbers are hashes already, and fit beside their places, so a lookup is one access. `predict_one` is bound by that.

use crate::error::Result;
use crate::memory::zeroed;

/// A number and its place. It is empty at place 0, which stands for all the slots that are not in use.
type IndexEntry = [u32; 2];

#[derive(Clone)]
pub struct SlotIndex {
    /// A power of two of them, at most half in use.
    entries: Vec<IndexEntry>,
    in_use: u32,
}

impl SlotIndex {
    pub fn with_capacity(slots: usize) -> Result<Self> {
        Ok(Self { entries: zeroed((2 * slots + 2).next_power_of_two())?, in_use: 0 })
    }

    /// A number's place, or 0 if its first two entries lack it. With no branch, the cache misses of many overlap.
    #[inline(always)]
    pub fn find_early(&self, number: u32) -> u32 {
        let place_in = |[found, place]: IndexEntry| place * u32::from(found == number);
        let mask = self.entries.len() - 1;
        place_in(self.entries[number as usize & mask]) | place_in(self.entries[(number as usize + 1) & mask])
    }

    /// Where a number's entry is, or belongs.
    #[inline]
    fn position(&self, number: u32) -> usize {
        let mut positions = (number as usize..).map(|position| position & (self.entries.len() - 1));
        positions
            .find(|&at| self.entries[at][1] == 0 || self.entries[at][0] == number)
            .expect("half are empty")
    }

    #[inline]
    pub fn find(&self, number: u32) -> u32 {
        self.entries[self.position(number)][1]
    }

    /// Gives a new number the next place, from 1 on.
    pub fn insert(&mut self, number: u32) -> u32 {
        self.in_use += 1;
        if 2 * self.in_use as usize > self.entries.len() {
            let larger = Self { entries: vec![[0; 2]; 2 * self.entries.len()], ..*self };
            std::mem::replace(self, larger).entries().for_each(|entry| self.enter(entry));
        }
        self.enter([number, self.in_use]);
        self.in_use
    }

    fn enter(&mut self, entry: IndexEntry) {
        let position = self.position(entry[0]);
        self.entries[position] = entry;
    }

    pub fn entries(&self) -> impl Iterator<Item = IndexEntry> {
        self.entries.iter().copied().filter(|&[_, place]| place != 0)
    }
}
