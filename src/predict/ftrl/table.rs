//! FTRL's slots, in memory that grows with their use.
//!
//! A feature's slot is the low `bits` of its hash. At first the slots in use lie packed, in the order in which they
//! were met. That costs a lookup for each feature, so once many have been learned, each slot moves to its own number.
//! No answer depends on which it is.

use std::borrow::Cow;

use super::kernel::Slot;
use super::packing::Packing;
use crate::error::Result;
use crate::memory::{reserve, touched, zeroed};

/// Slots are packed until a feature has been learned, or loaded, for one in so many.
const SPARSE: usize = 4;
/// A table of so few bits is never packed.
const SMALL_BITS: u32 = 16;

#[derive(Clone)]
pub struct Table {
    bits: u32,
    pub slots: Slots,
    pub packing: Option<Packing>,
}

/// The slots by place.
#[derive(Clone)]
pub struct Slots {
    pub features: Vec<Slot>,
    /// Takes a hash, or a place, to its place.
    pub mask: u32,
    pub bias: Slot,
}

fn is_crowded(bits: u32, features: usize) -> bool {
    SPARSE * features > 1 << bits
}

impl Table {
    /// A table that so many slots are about to be set in.
    pub fn new(bits: u32, in_use: usize) -> Result<Self> {
        if bits <= SMALL_BITS || is_crowded(bits, in_use) {
            let slots = Slots { features: zeroed(1 << bits)?, mask: (1 << bits) - 1, bias: [0.0; 2] };
            return Ok(Self { bits, slots, packing: None });
        }
        let mut slots = Slots { features: vec![[0.0; 2]], mask: u32::MAX, bias: [0.0; 2] };
        reserve(&mut slots.features, 1 + in_use)?;
        Ok(Self { bits, slots, packing: Some(Packing::new(bits, in_use)?) })
    }

    /// The bias has the number after the last feature's.
    pub fn bias_number(&self) -> u32 {
        1 << self.bits
    }

    /// Whether it is packed, and had better not be for so many more features.
    pub fn is_outgrown_by(&self, features: usize) -> bool {
        self.packing.as_ref().is_some_and(|packing| is_crowded(self.bits, packing.placed + features))
    }

    /// Readies it for so many more features. It needs the thread pool.
    pub fn expect(&mut self, features: usize) -> Result<()> {
        if self.is_outgrown_by(features) { self.unpack() } else { Ok(()) }
    }

    fn unpack(&mut self) -> Result<()> {
        let mut features = touched(1 << self.bits)?;
        self.features().for_each(|(number, slot)| features[number as usize] = slot);
        self.slots = Slots { features, mask: self.bias_number() - 1, bias: self.slots.bias };
        self.packing = None;
        Ok(())
    }

    /// Gives a slot to each place that the packing has given out.
    pub fn grow(&mut self) -> Result<()> {
        if let Some(places) = self.packing.as_ref().map(|packing| packing.places) {
            reserve(&mut self.slots.features, places)?;
            self.slots.features.resize(places, [0.0; 2]);
        }
        Ok(())
    }

    /// What the kernels take for these hashes, to score them.
    #[inline]
    pub fn places<'a>(&self, hashes: &'a [u32]) -> Cow<'a, [u32]> {
        self.packing.as_ref().map_or(hashes.into(), |packing| packing.find_each(hashes).into())
    }

    fn features(&self) -> impl Iterator<Item = (u32, Slot)> {
        let packed = self.packing.iter().flat_map(Packing::entries);
        let packed = packed.map(|entry| (entry.number, self.slots.features[entry.place as usize]));
        let unpacked = if self.packing.is_some() { &[] } else { &self.slots.features[..] };
        packed.chain((0..).zip(unpacked.iter().copied()))
    }

    /// The number and the state of each slot that has learned anything, in no order.
    pub fn in_use(&self) -> impl Iterator<Item = (u32, Slot)> {
        let all = self.features().chain([(self.bias_number(), self.slots.bias)]);
        all.filter(|&(_, slot)| slot != [0.0; 2])
    }

    pub fn get(&self, number: u32) -> Slot {
        let place = match &self.packing {
            _ if number == self.bias_number() => return self.slots.bias,
            Some(packing) => packing.find(number),
            None => number,
        };
        self.slots.features[place as usize]
    }

    pub fn set(&mut self, number: u32, slot: Slot) {
        if number == self.bias_number() {
            self.slots.bias = slot;
            return;
        }
        let mut place = number;
        if let Some(packing) = &mut self.packing {
            place = packing.insert(number);
            packing.placed += 1;
            self.slots.features.resize(packing.places, [0.0; 2]);
        }
        self.slots.features[place as usize] = slot;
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
        let mut table = Table::new(BITS, 0).unwrap();
        let mut plain = BTreeMap::new();
        for draw in 0..12_000 {
            let number = if draw == 5 { 1 << BITS } else { hash(draw) % (1 << BITS) };
            table.set(number, [draw as f32, 1.0]);
            plain.insert(number, [draw as f32, 1.0]);
        }
        let asked = Vec::from_iter((0..5000).flat_map(|draw| [hash(draw), !hash(draw)]));
        for is_packed in [true, false] {
            assert_eq!(table.packing.is_some(), is_packed);
            assert_eq!(BTreeMap::from_iter(table.in_use()), plain);
            for (hash, place) in asked.iter().zip(&*table.places(&asked)) {
                let wanted = plain.get(&(hash % (1 << BITS))).copied().unwrap_or_default();
                assert_eq!(table.slots.features[(place & table.slots.mask) as usize], wanted);
                assert_eq!(table.get(hash % (1 << BITS)), wanted);
            }
            table.expect(1 << BITS).unwrap();
        }
    }
}
