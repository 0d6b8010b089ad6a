//! The state of each hashed feature, in memory and in a file.

use std::rc::Rc;

use crate::archive::{Archive, Parts, sound};
use crate::error::{Result, ensure};
use crate::memory::{ensure_room, touched, zeroed};

/// The paper's z and n, side by side so that a feature costs one cache miss.
pub type Slot = [f32; 2];

/// That is 8 GiB, and a slot's number must fit 32 bits with the bias after it.
const MAX_BITS: u32 = 30;
/// A batch with a feature for every so many slots is taken to reach most pages. With more, smaller logs would map
/// pages that they never use.
const SLOTS_PER_FEATURE_TO_MAP: usize = 4;

/// A feature's slot is the low bits of its hash. The system supplies a page only once it is used.
#[derive(Clone)]
pub struct SlotTable {
    pub features: Vec<Slot>,
    pub mask: u32,
    pub bias: Slot,
    is_blank: bool,
}

/// The positions of the set bits.
fn ones(words: &[u64]) -> impl Iterator<Item = u32> + use<'_> {
    (0..).zip(words).flat_map(|(place, &word)| {
        let lower_bits_cleared = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
        lower_bits_cleared.take_while(|&rest| rest != 0).map(move |rest| 64 * place + rest.trailing_zeros())
    })
}

impl SlotTable {
    pub fn new(bits: u32) -> Result<Self> {
        let bytes = f64::from(bits).exp2() * size_of::<Slot>() as f64;
        ensure_room(bytes, &format!("bits={bits}"), "lower bits")?;
        let gibibytes = bytes / f64::from(1 << 30);
        ensure!(bits <= MAX_BITS, "bits={bits} would need {gibibytes} GiB of memory; the most is {MAX_BITS}");
        Ok(Self { features: zeroed(1 << bits)?, mask: (1 << bits) - 1, bias: [0.0; 2], is_blank: true })
    }

    /// Before a large first batch, all threads ask for the pages. The one that learns would else wait for each in turn.
    pub fn map_pages_for(&mut self, features: usize) -> Result<()> {
        if std::mem::take(&mut self.is_blank) && SLOTS_PER_FEATURE_TO_MAP * features > self.features.len() {
            self.features = touched(self.features.len())?;
        }
        Ok(())
    }

    /// The bias has the number after the last feature's.
    pub fn get(&self, number: u32) -> Slot {
        *self.features.get(number as usize).unwrap_or(&self.bias)
    }

    pub fn set(&mut self, number: u32, slot: Slot) {
        self.is_blank = false;
        *self.features.get_mut(number as usize).unwrap_or(&mut self.bias) = slot;
    }

    /// The number and the state of each slot that has learned anything, ascending.
    pub fn in_use(&self) -> impl Iterator<Item = (u32, Slot)> {
        (0..).zip(self.features.iter().copied().chain([self.bias])).filter(|&(_, slot)| slot != [0.0; 2])
    }

    /// Saves the numbers of the slots in use that are `wanted`, and an array of each named part of them.
    pub fn save<'a>(
        &'a self,
        parts: &mut Parts<'a>,
        wanted: impl Fn(Slot) -> bool,
        arrays: impl IntoIterator<Item = (&'static str, impl Fn(Slot) -> f32 + 'a)>,
    ) -> Result<()> {
        let mut is_saved: Vec<u64> = zeroed(self.features.len() / 64 + 1)?;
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
        let mut table = Self::new(bits)?;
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
