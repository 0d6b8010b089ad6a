//! The state of each hashed feature, in memory and in a file.
//!
//! A feature's slot has the number that is the low `bits` of its hash. There are two layouts, and no answer depends on
//! which is in use. A small model's slots are packed behind an index, or even a few hundred would take 128 MiB with
//! the default bits. The index costs a lookup for each feature, so in a large model each slot lies at its number.

use std::borrow::Cow;
use std::rc::Rc;

use super::index::SlotIndex;
use crate::archive::{Archive, Parts, sound};
use crate::error::{Result, ensure};
use crate::memory::{ensure_room, prefaulted, zeroed};

/// The paper's z and n, side by side so that a feature costs one cache miss.
pub type Slot = [f32; 2];

/// That is 8 GiB, and a slot's number must fit 32 bits with the bias after it.
const MAX_BITS: u32 = 30;
/// Slots are packed until a feature has been learned for one in so many. Sooner takes more memory, and later more lookups.
const SLOTS_PER_FEATURE: usize = 4;
/// A table of so few bits takes half a megabyte, and is never packed.
const SMALL_BITS: u32 = 16;

#[derive(Clone, Default)]
pub struct SlotTable {
    pub bits: u32,
    /// A power of two of slots, for [`slot_at`].
    pub features: Vec<Slot>,
    pub bias: Slot,
    /// None unless the slots are packed.
    index: Option<SlotIndex>,
    /// The features that went through the index, each as often as it came.
    features_seen: usize,
}

/// The slot at a place that [`SlotTable::find`] gave, of which only the low bits count.
#[inline(always)]
pub fn slot_at(slots: &[Slot], place: u32) -> &Slot {
    let last = slots.len().checked_sub(1).expect("there is a slot");
    // SAFETY: the index has no bit that `last` lacks. The kernel is faster with no check.
    unsafe { slots.get_unchecked(place as usize & last) }
}

#[inline(always)]
pub fn slot_at_mut(slots: &mut [Slot], place: u32) -> &mut Slot {
    let last = slots.len().checked_sub(1).expect("there is a slot");
    // SAFETY: the index has no bit that `last` lacks.
    unsafe { slots.get_unchecked_mut(place as usize & last) }
}

fn is_crowded(bits: u32, features: usize) -> bool {
    SLOTS_PER_FEATURE * features > 1 << bits
}

/// The positions of the set bits.
fn ones(words: &[u64]) -> impl Iterator<Item = u32> + use<'_> {
    (0..).zip(words).flat_map(|(place, &word)| {
        let lower_bits_cleared = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
        lower_bits_cleared.take_while(|&rest| rest != 0).map(move |rest| 64 * place + rest.trailing_zeros())
    })
}

impl SlotTable {
    /// A table that so many slots are about to be set in.
    pub fn new(bits: u32, in_use: usize) -> Result<Self> {
        let bytes = f64::from(bits).exp2() * size_of::<Slot>() as f64;
        ensure_room(bytes, format!("bits={bits}"), "lower bits")?;
        let gibibytes = bytes / f64::from(1 << 30);
        ensure!(bits <= MAX_BITS, "bits={bits} would need {gibibytes} GiB of memory; the most is {MAX_BITS}");
        let mut table = Self { bits, ..Self::default() };
        if bits > SMALL_BITS && !is_crowded(bits, in_use) {
            table.features = zeroed((1 + in_use).next_power_of_two())?;
            table.index = Some(SlotIndex::with_capacity(in_use)?);
        } else {
            table.features = zeroed(1 << bits)?;
        }
        Ok(table)
    }

    /// Unpacks the slots if so many more features would crowd them. It needs the thread pool.
    pub fn make_room_for(&mut self, features: usize) -> Result<()> {
        if self.index.is_some() && is_crowded(self.bits, self.features_seen + features) {
            let mut unpacked = prefaulted(1 << self.bits)?;
            self.each_feature().for_each(|(number, slot)| unpacked[number as usize] = slot);
            self.features = unpacked;
            self.index = None;
        }
        Ok(())
    }

    #[inline]
    fn place(&self, hash: u32) -> u32 {
        let number = hash & ((1 << self.bits) - 1);
        self.index.as_ref().map_or(number, |index| index.find(number))
    }

    /// A slot that was not in use gets a place of its own.
    #[inline]
    fn own_place(&mut self, hash: u32) -> u32 {
        let number = hash & ((1 << self.bits) - 1);
        let Some(index) = &mut self.index else { return number };
        if index.find(number) == 0 {
            let place = index.insert(number);
            self.features.resize(self.features.len().max((place as usize + 1).next_power_of_two()), [0.0; 2]);
        }
        index.find(number)
    }

    /// What the kernel takes for these hashes, to score them.
    #[inline]
    pub fn find<'a>(&self, hashes: &'a [u32]) -> Cow<'a, [u32]> {
        let Some(index) = &self.index else { return hashes.into() };
        let early = Vec::from_iter(hashes.iter().map(|hash| index.find_early(hash & ((1 << self.bits) - 1))));
        early
            .into_iter()
            .zip(hashes)
            .map(|(place, &hash)| if place == 0 { self.place(hash) } else { place })
            .collect()
    }

    /// Likewise to learn them.
    pub fn insert<'a>(&mut self, hashes: &'a [u32]) -> Cow<'a, [u32]> {
        let Cow::Owned(known) = self.find(hashes) else { return hashes.into() };
        self.features_seen += hashes.len();
        known
            .into_iter()
            .zip(hashes)
            .map(|(place, &hash)| if place == 0 { self.own_place(hash) } else { place })
            .collect()
    }

    /// The bias has the number after the last feature's.
    pub fn get(&self, number: u32) -> Slot {
        if number == 1 << self.bits { self.bias } else { self.features[self.place(number) as usize] }
    }

    pub fn set(&mut self, number: u32, slot: Slot) {
        self.features_seen += 1;
        if number == 1 << self.bits {
            self.bias = slot;
        } else {
            let place = self.own_place(number);
            self.features[place as usize] = slot;
        }
    }

    fn each_feature(&self) -> impl Iterator<Item = (u32, Slot)> {
        let packed = self
            .index
            .iter()
            .flat_map(SlotIndex::entries)
            .map(|[number, place]| (number, self.features[place as usize]));
        let unpacked = if self.index.is_some() { &[] } else { &self.features[..] };
        packed.chain((0..).zip(unpacked.iter().copied()))
    }

    /// The number and the state of each slot that has learned anything, in no order.
    pub fn in_use(&self) -> impl Iterator<Item = (u32, Slot)> {
        self.each_feature().chain([(1 << self.bits, self.bias)]).filter(|&(_, slot)| slot != [0.0; 2])
    }

    /// Saves the numbers of the slots in use that are `wanted`, and an array of each named part of them.
    pub fn save<'a>(
        &'a self,
        parts: &mut Parts<'a>,
        wanted: impl Fn(Slot) -> bool,
        arrays: impl IntoIterator<Item = (&'static str, impl Fn(Slot) -> f32 + 'a)>,
    ) -> Result<()> {
        let mut is_saved: Vec<u64> = zeroed((1 << self.bits) / 64 + 1)?;
        self.in_use().filter(|&(_, slot)| wanted(slot)).for_each(|(number, _)| {
            is_saved[number as usize / 64] |= 1 << (number % 64);
        });
        let count = ones(&is_saved).count();
        let is_saved = Rc::new(is_saved);
        for (name, part) in arrays {
            let is_saved = is_saved.clone();
            parts.put_with::<f32>(name, count, move |out| {
                ones(&is_saved).try_for_each(|number| out.write_all(&part(self.get(number)).to_le_bytes()))
            });
        }
        parts.put_with::<u32>("slots", count, move |out| {
            ones(&is_saved).try_for_each(|number| out.write_all(&number.to_le_bytes()))
        });
        Ok(())
    }

    /// A compact file has only each weight w, which becomes the slot z = −w, n = 0.
    pub fn load(archive: &Archive, bits: u32, is_compact: bool) -> Result<Self> {
        /// Slots that are read at a time, so that loading takes little more memory than the table.
        const AT_ONCE: usize = 1 << 16;
        sound("bits", bits <= MAX_BITS)?;
        let count = archive.length::<u32>("slots")?;
        for name in if is_compact { &["weights"][..] } else { &["z", "n"] } {
            sound("slots", archive.length::<f32>(name)? == count)?;
        }
        let mut table = Self::new(bits, count)?;
        for first in (0..count).step_by(AT_ONCE) {
            let length = AT_ONCE.min(count - first);
            let slots: Vec<Slot> = if is_compact {
                let weights = archive.take_part("weights", first, length, f32::is_finite)?;
                weights.into_iter().map(|weight| [-weight, 0.0]).collect()
            } else {
                let z = archive.take_part("z", first, length, f32::is_finite)?;
                let n = archive.take_part("n", first, length, |n: f32| n.is_finite() && n >= 0.0)?;
                z.into_iter().zip(n).map(Slot::from).collect()
            };
            let numbers = archive.take_part("slots", first, length, |number: u32| number <= 1 << bits)?;
            numbers.into_iter().zip(slots).for_each(|(number, slot)| table.set(number, slot));
        }
        Ok(table)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::hash::combine;

    #[test]
    fn slots_are_those_of_a_plain_map_whether_packed_or_not() {
        const BITS: u32 = 18;
        let hash = |draw: u64| combine(0, draw % 9000) as u32;
        let mut table = SlotTable::new(BITS, 0).unwrap();
        let mut plain = BTreeMap::new();
        for draw in 0..12_000 {
            let number = if draw == 5 { 1 << BITS } else { hash(draw) % (1 << BITS) };
            table.set(number, [draw as f32, 1.0]);
            plain.insert(number, [draw as f32, 1.0]);
        }
        let asked = Vec::from_iter((0..5000).flat_map(|draw| [hash(draw), !hash(draw)]));
        for is_packed in [true, false] {
            assert_eq!(table.index.is_some(), is_packed);
            assert_eq!(BTreeMap::from_iter(table.in_use()), plain);
            for (hash, place) in asked.iter().zip(&*table.find(&asked)) {
                let wanted = plain.get(&(hash % (1 << BITS))).copied().unwrap_or_default();
                assert_eq!(*slot_at(&table.features, *place), wanted);
                assert_eq!(table.get(hash % (1 << BITS)), wanted);
            }
            table.make_room_for(1 << BITS).unwrap();
        }
    }
}
