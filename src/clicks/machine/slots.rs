//! One field's vocabulary. A value is counted until it reaches `min_count`, and then gets a slot of
//! its own. Slot 0 is shared by rare and unseen values.

use hashbrown::HashTable;

use crate::archive::{Archive, sound};
use crate::data::{Interner, Key};
use crate::error::Result;
use crate::hash::scatter;
use crate::runtime::Job;

#[derive(Default)]
pub struct Slots {
    /// The key of each slot from 1 on. Its index is small, so most lookups stay in the cache.
    keys: Vec<Key>,
    index: HashTable<(Key, u32)>,
    /// Every value that was ever met without a slot, with its count and its slot since.
    rare: Interner,
    tallies: Vec<Tally>,
    /// Values that were counted and still have no slot.
    waiting: usize,
    settled: usize,
    pub rare_has_weights: bool,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    count: u32,
    slot: u32,
}

impl Slots {
    pub fn count(&self) -> usize {
        self.keys.len() + 1
    }

    pub fn key(&self, slot: usize) -> Key {
        self.keys[slot - 1]
    }

    #[inline(always)]
    pub fn find(&self, key: Key) -> u32 {
        self.index.find(scatter(key), |entry| entry.0 == key).map_or(0, |entry| entry.1)
    }

    fn promote(&mut self, key: Key) -> u32 {
        self.keys.push(key);
        let slot = self.keys.len() as u32;
        self.index.insert_unique(scatter(key), (key, slot), |entry| scatter(entry.0));
        slot
    }

    /// Counts keys that have no slot, and returns a ticket for each.
    pub fn tally(
        &mut self,
        keys: &[Key],
        counts: impl Iterator<Item = u32>,
        min_count: u32,
        job: &Job,
    ) -> Result<Vec<u32>> {
        let tickets = self.rare.intern_slice(keys, job)?;
        self.tallies.resize(self.rare.keys().len(), Tally::default());
        for ((&ticket, &key), count) in tickets.iter().zip(keys).zip(counts) {
            let before = self.tallies[ticket as usize];
            let count = before.count.saturating_add(count);
            self.tallies[ticket as usize].count = count;
            self.waiting += usize::from(before.count == 0 && count > 0);
            if count >= min_count && before.slot == 0 {
                self.tallies[ticket as usize].slot = self.promote(key);
                self.waiting -= 1;
            }
        }
        Ok(tickets)
    }

    /// The slot that a ticket's value has by now.
    #[inline(always)]
    pub fn redeem(&self, ticket: u32) -> u32 {
        self.tallies[ticket as usize].slot
    }

    /// The values that are still rare, and their counts.
    pub fn rare_counts(&self) -> (Vec<Key>, Vec<u32>) {
        let rare = self
            .rare
            .keys()
            .iter()
            .zip(&self.tallies)
            .filter(|(_, tally)| tally.slot == 0 && tally.count > 0);
        rare.map(|(&key, tally)| (key, tally.count)).unzip()
    }

    pub fn any_rare(&self) -> bool {
        self.waiting > 0
    }

    /// Slots that have no weights yet.
    pub fn unsettled(&self) -> usize {
        self.keys.len() - self.settled
    }

    pub fn settle(&mut self) {
        self.settled = self.keys.len();
        self.rare_has_weights |= self.any_rare();
    }

    pub fn save(&self, archive: &mut Archive, name: &str, compact: bool) {
        let (keys, counts) = if compact { Default::default() } else { self.rare_counts() };
        archive.put(&format!("{name}.keys"), self.keys.clone());
        archive.put(&format!("{name}.rare_keys"), keys);
        archive.put(&format!("{name}.rare_counts"), counts);
        archive.put(&format!("{name}.rare_has_weights"), vec![u8::from(self.rare_has_weights)]);
    }

    pub fn load(archive: &mut Archive, name: &str) -> Result<Self> {
        let (keys, rare): (Vec<Key>, Vec<Key>) =
            (archive.take(&format!("{name}.keys"))?, archive.take(&format!("{name}.rare_keys"))?);
        let counts =
            archive.take_checked(&format!("{name}.rare_counts"), rare.len(), |count: u32| count > 0)?;
        let flag = archive.take_checked(&format!("{name}.rare_has_weights"), 1, |flag: u8| flag <= 1)?;
        let mut slots = Self {
            waiting: rare.len(),
            settled: keys.len(),
            rare: Interner::from_keys(rare),
            tallies: counts.into_iter().map(|count| Tally { count, slot: 0 }).collect(),
            rare_has_weights: flag[0] == 1,
            ..Self::default()
        };
        for key in keys {
            sound(name, slots.find(key) == 0)?;
            slots.promote(key);
        }
        Ok(slots)
    }
}
