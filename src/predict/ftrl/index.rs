//! Where a packed table's slots lie: a hash table from a slot's number to its place, with linear probing.
//!
//! Numbers are hashes already, and fit beside their places, so a lookup is one access. `predict_one` is bound by that.

use crate::error::Result;
use crate::memory::zeroed;

/// A number and its place. It is empty at place 0, which stands for all the slots that are not in use.
type IndexEntry = [u32; 2];

/// A power of two of entries, at most half of them in use.
#[derive(Clone)]
pub struct SlotIndex(Vec<IndexEntry>);

impl SlotIndex {
    pub fn with_capacity(slots: usize) -> Result<Self> {
        zeroed((2 * slots + 2).next_power_of_two()).map(Self)
    }

    /// A number's place, or 0 if its first two entries lack it. With no branch, the cache misses of many overlap.
    #[inline(always)]
    pub fn find_early(&self, number: u32) -> u32 {
        let place_in = |[found, place]: IndexEntry| place * u32::from(found == number);
        let mask = self.0.len() - 1;
        place_in(self.0[number as usize & mask]) | place_in(self.0[(number as usize + 1) & mask])
    }

    /// Where a number's entry is, or belongs.
    #[inline]
    fn position(&self, number: u32) -> usize {
        let mut positions = (number as usize..).map(|position| position & (self.0.len() - 1));
        positions.find(|&at| self.0[at][1] == 0 || self.0[at][0] == number).expect("half are empty")
    }

    #[inline]
    pub fn find(&self, number: u32) -> u32 {
        self.0[self.position(number)][1]
    }

    /// For a new number. Places are given in order from 1, so this one tells how many are in use.
    pub fn insert(&mut self, number: u32, place: u32) {
        if 2 * place as usize > self.0.len() {
            let larger = Self(vec![[0; 2]; 2 * self.0.len()]);
            let smaller = std::mem::replace(self, larger);
            smaller.entries().for_each(|[number, place]| self.insert(number, place));
        }
        let position = self.position(number);
        self.0[position] = [number, place];
    }

    pub fn entries(&self) -> impl Iterator<Item = IndexEntry> {
        self.0.iter().copied().filter(|&[_, place]| place != 0)
    }
}
