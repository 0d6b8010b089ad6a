//! One field's vocabulary. A value is counted until it reaches `min_count`, and then gets a slot of
//! its own. Slot 0 is shared by rare and unseen values.

use crate::archive::{Archive, Parts, sound};
use crate::data::{Interner, Key};
use crate::error::Result;
use crate::memory::with_capacity;
use crate::runtime::Job;

#[derive(Clone, Default)]
pub struct FieldVocabulary {
    /// The key of each slot from 1 on. Its index is small, so most lookups stay in the cache.
    common: Interner,
    /// Every value that was ever seen without a slot, with its count and its slot since.
    rare: Interner,
    counts: Vec<RareCount>,
    /// Values that were counted and still have no slot.
    rare_values: usize,
    pub rare_has_weights: bool,
}

#[derive(Clone, Copy, Default)]
struct RareCount {
    count: u32,
    slot: u32,
}

/// From an id among the common values. That of an unseen one wraps around to 0.
#[inline(always)]
fn slot_of(id: u32) -> u32 {
    id.wrapping_add(1)
}

impl FieldVocabulary {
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

    /// Counts keys that have no slot, and returns the provisional id of each.
    pub fn add_counts(
        &mut self,
        keys: &[Key],
        counts: impl Iterator<Item = u32>,
        min_count: u32,
        job: &Job,
    ) -> Result<Vec<u32>> {
        let ids = self.rare.intern_slice(keys, job)?;
        self.counts.resize(self.rare.keys().len(), RareCount::default());
        for ((&id, &key), count) in ids.iter().zip(keys).zip(counts) {
            let before = self.counts[id as usize];
            let count = before.count.saturating_add(count);
            self.counts[id as usize].count = count;
            self.rare_values += usize::from(before.count == 0 && count > 0);
            if count >= min_count && before.slot == 0 {
                self.counts[id as usize].slot = slot_of(self.common.insert(key));
                self.rare_values -= 1;
            }
        }
        Ok(ids)
    }

    /// The slot that the value of a provisional id has by now.
    #[inline(always)]
    pub fn resolve(&self, id: u32) -> u32 {
        self.counts.get(id as usize).map_or(0, |rare| rare.slot)
    }

    /// The values that are still rare, with their counts.
    fn rare_counts(&self) -> impl Iterator<Item = (Key, u32)> {
        let counted = self.rare.keys().iter().zip(&self.counts);
        counted.filter(|(_, rare)| rare.slot == 0 && rare.count > 0).map(|(&key, rare)| (key, rare.count))
    }

    pub fn any_rare(&self) -> bool {
        self.rare_values > 0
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
        let common = Interner::load(archive, name)?;
        sound(name, common.keys().iter().copied().map(common.finder()).eq(0..common.keys().len() as u32))?;
        let (rare, rare_counts) = Self::load_rare(archive, name)?;
        let [rare_has_weights] =
            archive.take_array(&format!("{name}.rare_has_weights"), |flag: u8| flag <= 1)?;
        let mut counts = with_capacity(rare_counts.len())?;
        counts.extend(rare_counts.into_iter().map(|count| RareCount { count, slot: 0 }));
        Ok(Self {
            rare_values: rare.len(),
            common,
            rare: Interner::from_keys(rare),
            counts,
            rare_has_weights: rare_has_weights == 1,
        })
    }
}
