//! FTRL's table in a file, and the small table of a compact model.

use hashbrown::HashTable;

use super::kernel::{Rates, Slot};
use super::{Crosses, Ftrl, MAX_BITS};
use crate::archive::{Archive, Parts, sound};
use crate::clicks::Objective;
use crate::error::Result;
use crate::features::Rows;
use crate::hash::scatter;
use crate::memory::{with_capacity, zeroed};

/// Under these rates a slot with n = 0 has the weight -z, which is how a compact model is kept.
const FROZEN: Rates = Rates { alpha: 1.0, beta: 1.0, l1: 0.0, l2: 0.0 };
/// A compact model that uses more than one slot in so many is no smaller when it is packed.
const SPARSE: usize = 8;

/// Where a compact model keeps the few slots that it uses. Place 0 stands for all the others.
#[derive(Clone)]
pub(super) struct Packing {
    mask: u32,
    /// The slot at each place from 1 on, ascending.
    slots: Vec<u32>,
    places: HashTable<u32>,
}

impl Packing {
    fn new(slots: Vec<u32>, bits: u32) -> Self {
        let hash = |&place: &u32| scatter(slots[place as usize - 1].into());
        let mut places = HashTable::with_capacity(slots.len());
        for place in 1..=slots.len() as u32 {
            places.insert_unique(hash(&place), place, hash);
        }
        Self { mask: (1 << bits) - 1, slots, places }
    }

    /// The same rows, with places for their ids.
    pub fn place(&self, rows: &Rows) -> Rows {
        let mut placed = rows.clone();
        for id in &mut placed.ids {
            let slot = *id & self.mask;
            let found =
                self.places.find(scatter(slot.into()), |&place| self.slots[place as usize - 1] == slot);
            *id = found.copied().unwrap_or(0);
        }
        placed
    }
}

/// The positions of the set bits.
fn ones(words: &[u64]) -> impl Iterator<Item = usize> + use<'_> {
    words.iter().enumerate().flat_map(|(place, &word)| {
        let lower_bits_cleared = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
        lower_bits_cleared
            .take_while(|&rest| rest != 0)
            .map(move |rest| 64 * place + rest.trailing_zeros() as usize)
    })
}

impl Ftrl {
    /// The number that a place in `slots` has in a file.
    fn saved_number(&self, place: usize) -> u32 {
        match &self.packing {
            None => place as u32,
            Some(packing) if place + 1 == self.slots.len() => packing.mask + 1,
            Some(packing) => packing.slots[place - 1],
        }
    }

    /// Saves the slots in use. A compact model keeps only their weights, and not those that are 0.
    pub(super) fn save_slots<'a>(&'a self, parts: &mut Parts<'a>, compact: bool) -> Result<()> {
        let in_use = |slot: Slot| slot != [0.0; 2] && !(compact && self.rates.weight(slot) == 0.0);
        let mut used: Vec<u64> = with_capacity(self.slots.len().div_ceil(64))?;
        let word =
            |slots: &[Slot]| slots.iter().rev().fold(0, |word, &slot| word << 1 | u64::from(in_use(slot)));
        used.extend(self.slots.chunks(64).map(word));
        let count = ones(&used).count();
        let used = std::rc::Rc::new(used);
        let mut put = |name, part: fn(&Self, Slot) -> f32| {
            let used = used.clone();
            parts.put_with::<f32>(name, count, move |out| {
                ones(&used).try_for_each(|place| out.write_all(&part(self, self.slots[place]).to_le_bytes()))
            });
        };
        if compact {
            put("weights", |ftrl, slot| ftrl.rates.weight(slot));
        } else {
            put("z", |_, [z, _]| z);
            put("n", |_, [_, n]| n);
        }
        parts.put_with::<u32>("slots", count, move |out| {
            ones(&used).try_for_each(|place| out.write_all(&self.saved_number(place).to_le_bytes()))
        });
        Ok(())
    }

    pub(super) fn load(&mut self, archive: &Archive) -> Result<()> {
        const AT_ONCE: usize = 1 << 16;
        let count = archive.length::<u32>("slots")?;
        sound("slots", archive.length::<f32>("z")? == count && archive.length::<f32>("n")? == count)?;
        for first in (0..count).step_by(AT_ONCE) {
            let length = AT_ONCE.min(count - first);
            let places =
                archive.take_part("slots", first, length, |slot: u32| (slot as usize) < self.slots.len())?;
            let z = archive.take_part("z", first, length, f32::is_finite)?;
            let n = archive.take_part("n", first, length, |n: f32| n.is_finite() && n >= 0.0)?;
            for ((place, z), n) in places.into_iter().zip(z).zip(n) {
                self.slots[place as usize] = [z, n];
            }
        }
        Ok(())
    }

    pub(super) fn load_compact(
        archive: &Archive,
        objective: Objective,
        bits: u32,
        crosses: Crosses,
    ) -> Result<Self> {
        sound("bits", bits <= MAX_BITS)?;
        let bias_slot = 1 << bits;
        let mut used: Vec<u32> = archive.take("slots")?;
        sound("slots", used.is_sorted_by(|a, b| a < b) && used.last().is_none_or(|&last| last <= bias_slot))?;
        let is_packed = SPARSE * used.len() < bias_slot as usize;
        let table = if is_packed { (used.len() + 1).next_power_of_two() } else { bias_slot as usize };
        let mut slots: Vec<Slot> = zeroed(table + 1)?;
        archive.each_chunk("weights", [used.len(), 1], f32::is_finite, |first, weights| {
            for (nth, weight) in (first..).zip(weights) {
                let place = match used[nth] {
                    slot if slot == bias_slot => table,
                    _ if is_packed => nth + 1,
                    slot => slot as usize,
                };
                slots[place] = [-weight, 0.0];
            }
        })?;
        used.retain(|&slot| slot != bias_slot);
        Ok(Self {
            rates: FROZEN,
            objective,
            crosses,
            slots,
            packing: is_packed.then(|| Packing::new(used, bits)),
        })
    }
}
