//! Where the slots that are in use lie: a hash table from a slot's number to its place.
//!
//! Numbers are already well mixed, and fit an entry beside their places, so a lookup is one access.

use crate::error::Result;
use crate::memory::zeroed;
use crate::simd::{positions_in, prefetch_far};

/// Marks a number whose place a glance has not found.
const OPEN: u32 = 1 << 31;
/// How many features ahead entries are fetched.
const AHEAD: usize = 64;

/// Empty at place 0, which stands for all the slots that are not in use.
#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
pub struct Entry {
    pub number: u32,
    pub place: u32,
}

#[derive(Clone)]
pub struct Packing {
    /// Takes a feature's hash to its slot's number.
    mask: u32,
    /// A power of two of them, at most half in use, probed linearly.
    entries: Vec<Entry>,
    /// Counting place 0.
    pub places: usize,
    /// The features that were given places, each as often as it came.
    pub placed: usize,
}

impl Packing {
    /// It takes so many slots without growing.
    pub fn new(bits: u32, slots: usize) -> Result<Self> {
        let entries = zeroed((2 * (slots + 1)).next_power_of_two().max(1 << 10))?;
        Ok(Self { mask: (1 << bits) - 1, entries, places: 1, placed: 0 })
    }

    #[inline(always)]
    fn wrapped(&self, position: usize) -> usize {
        position & (self.entries.len() - 1)
    }

    #[inline(always)]
    fn prefetch(&self, hash: Option<&u32>) {
        prefetch_far(&self.entries, self.wrapped(*hash.unwrap_or(&0) as usize));
    }

    /// Where a number's entry is, or belongs.
    #[inline(always)]
    fn position(&self, number: u32) -> usize {
        let mut position = self.wrapped(number as usize);
        while (self.entries[position].place != 0) & (self.entries[position].number != number) {
            position = self.wrapped(position + 1);
        }
        position
    }

    #[inline(always)]
    pub fn find(&self, hash: u32) -> u32 {
        self.entries[self.position(hash & self.mask)].place
    }

    pub fn find_each(&self, hashes: &[u32]) -> Vec<u32> {
        let mut ids = hashes.to_vec();
        self.glance(&mut ids);
        ids.iter_mut().filter(|id| **id >= OPEN).for_each(|id| *id = self.find(*id));
        ids
    }

    /// The place of a hash's slot. One that was not in use gets the next.
    #[inline(always)]
    pub fn insert(&mut self, hash: u32) -> u32 {
        if 2 * self.places > self.entries.len() {
            self.grow();
        }
        let number = hash & self.mask;
        let position = self.position(number);
        let is_new = self.entries[position].place == 0;
        let place = if is_new { self.places as u32 } else { self.entries[position].place };
        self.entries[position] = Entry { number, place };
        self.places += usize::from(is_new);
        place
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![Entry::default(); 2 * self.entries.len()];
        for entry in std::mem::replace(&mut self.entries, larger).into_iter().filter(|entry| entry.place != 0)
        {
            let position = self.position(entry.number);
            self.entries[position] = entry;
        }
    }

    /// Replaces most hashes with their places, with no branch. Any number of threads may.
    pub fn glance(&self, ids: &mut [u32]) {
        for at in 0..ids.len() {
            self.prefetch(ids.get(at + AHEAD));
            let number = ids[at] & self.mask;
            let place_in = |position: usize| {
                let entry = self.entries[self.wrapped(position)];
                entry.place * u32::from(entry.number == number)
            };
            let place = place_in(number as usize) | place_in(number as usize + 1);
            ids[at] = std::hint::select_unpredictable(place == 0, OPEN | number, place);
        }
    }

    /// Gives places to the ids that a glance left open.
    pub fn settle(&mut self, ids: &mut [u32]) {
        self.placed += ids.len();
        let open = positions_in(OPEN..=u32::MAX, ids);
        for (nth, &at) in open.iter().enumerate() {
            self.prefetch(open.get(nth + AHEAD).map(|&coming| &ids[coming as usize]));
            ids[at as usize] = self.insert(ids[at as usize]);
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.entries.iter().copied().filter(|entry| entry.place != 0)
    }
}
