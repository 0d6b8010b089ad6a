//! One field's vocabulary. A value is counted until it reaches `min_count`, and then gets a slot of
//! its own. Slot 0 is shared by rare and unseen values.

use crate::archive::{Archive, Parts, sound};
use crate::data::{Interner, Key};
use crate::error::Result;
use crate::memory::with_capacity;
use crate::runtime::Job;

#[derive(Clone, Default)]
pub struct Slots {
    /// The key of each slot from 1 on. Its index is small, so most lookups stay in the cache.
    common: Interner,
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

/// From an id among the common values. That of an unseen one wraps around to 0.
#[inline(always)]
fn slot_of(id: u32) -> u32 {
    id.wrapping_add(1)
}

impl Slots {
    pub fn count(&self) -> usize {
        self.common.keys().len() + 1
    }

    pub fn key(&self, slot: usize) -> Key {
        self.common.keys()[slot - 1]
    }

    #[inline(always)]
    pub fn find(&self, key: Key) -> u32 {
        slot_of(self.common.finder()(key))
    }

    pub fn find_each(&self, keys: &[Key]) -> Vec<u32> {
        self.common.find_each(keys).into_iter().map(slot_of).collect()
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
                self.tallies[ticket as usize].slot = slot_of(self.common.insert(key));
                self.waiting -= 1;
            }
        }
        Ok(tickets)
    }

    /// The slot that a ticket's value has by now.
    #[inline(always)]
    pub fn redeem(&self, ticket: u32) -> u32 {
        self.tallies.get(ticket as usize).map_or(0, |tally| tally.slot)
    }

    /// The values that are still rare, with their counts.
    fn rare_counts(&self) -> impl Iterator<Item = (Key, u32)> {
        let tallied = self.rare.keys().iter().zip(&self.tallies);
        tallied
            .filter(|(_, tally)| tally.slot == 0 && tally.count > 0)
            .map(|(&key, tally)| (key, tally.count))
    }

    pub fn any_rare(&self) -> bool {
        self.waiting > 0
    }

    /// Slots that have no weights yet.
    pub fn unsettled(&self) -> usize {
        self.common.keys().len() - self.settled
    }

    pub fn is_settled(&self) -> bool {
        self.unsettled() == 0 && (self.rare_has_weights || !self.any_rare())
    }

    pub fn settle(&mut self) {
        self.settled = self.common.keys().len();
        self.rare_has_weights |= self.any_rare();
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str, with_rare: bool) {
        let rare = if with_rare { self.rare_counts().count() } else { 0 };
        self.common.save(parts, name);
        parts.stream(&format!("{name}.rare_keys"), rare, move || {
            self.rare_counts().take(rare).map(|(key, _)| key)
        });
        parts.stream(&format!("{name}.rare_counts"), rare, move || {
            self.rare_counts().take(rare).map(|(_, count)| count)
        });
        parts.put(&format!("{name}.rare_has_weights"), vec![u8::from(self.rare_has_weights)]);
    }

    /// The keys and the counts of the rare values.
    pub fn load_rare(archive: &Archive, name: &str) -> Result<(Vec<Key>, Vec<u32>)> {
        let keys: Vec<Key> = archive.take(&format!("{name}.rare_keys"))?;
        let counts =
            archive.take_checked(&format!("{name}.rare_counts"), keys.len(), |count: u32| count > 0)?;
        Ok((keys, counts))
    }

    pub fn load(archive: &Archive, name: &str) -> Result<Self> {
        let common = Interner::load_indexed(archive, name)?;
        sound(name, common.keys().iter().copied().map(common.finder()).eq(0..common.keys().len() as u32))?;
        let (rare, counts) = Self::load_rare(archive, name)?;
        let [rare_has_weights] =
            archive.take_array(&format!("{name}.rare_has_weights"), |flag: u8| flag <= 1)?;
        let mut tallies = with_capacity(counts.len())?;
        tallies.extend(counts.into_iter().map(|count| Tally { count, slot: 0 }));
        Ok(Self {
            waiting: rare.len(),
            settled: common.keys().len(),
            common,
            rare: Interner::from_keys(rare),
            tallies,
            rare_has_weights: rare_has_weights == 1,
        })
    }
}
