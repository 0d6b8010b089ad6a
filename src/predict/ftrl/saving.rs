//! FTRL's table in a file.

use super::kernel::{Rates, Slot};
use super::{Crosses, Ftrl, MAX_BITS, Table};
use crate::archive::{Archive, Parts, sound};
use crate::error::Result;
use crate::memory::zeroed;
use crate::predict::Objective;

/// Under these rates a slot with n = 0 has the weight -z, which is how a compact model is kept.
const FROZEN: Rates = Rates { alpha: 1.0, beta: 1.0, l1: 0.0, l2: 0.0 };

/// The positions of the set bits.
fn ones(words: &[u64]) -> impl Iterator<Item = u32> + use<'_> {
    (0..).zip(words).flat_map(|(place, &word)| {
        let lower_bits_cleared = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
        lower_bits_cleared.take_while(|&rest| rest != 0).map(move |rest| 64 * place + rest.trailing_zeros())
    })
}

impl Ftrl {
    /// Saves the slots in use, by number. A compact model keeps only their weights, and not those that are 0.
    pub(super) fn save_slots<'a>(&'a self, parts: &mut Parts<'a>, compact: bool) -> Result<()> {
        let mut used: Vec<u64> = zeroed(self.table.bias_number() as usize / 64 + 1)?;
        for (number, _) in self.table.in_use().filter(|&(_, slot)| !compact || self.rates.weight(slot) != 0.0)
        {
            used[number as usize / 64] |= 1 << (number % 64);
        }
        let count = ones(&used).count();
        let used = std::rc::Rc::new(used);
        let mut put = |name, part: fn(&Self, Slot) -> f32| {
            let used = used.clone();
            parts.put_with::<f32>(name, count, move |out| {
                ones(&used)
                    .try_for_each(|number| out.write_all(&part(self, self.table.get(number)).to_le_bytes()))
            });
        };
        if compact {
            put("weights", |ftrl, slot| ftrl.rates.weight(slot));
        } else {
            put("z", |_, [z, _]| z);
            put("n", |_, [_, n]| n);
        }
        parts.put_with::<u32>("slots", count, move |out| {
            ones(&used).try_for_each(|number| out.write_all(&number.to_le_bytes()))
        });
        Ok(())
    }

    /// A compact model has no `rates`.
    pub(super) fn load(
        archive: &Archive,
        rates: Option<Rates>,
        objective: Objective,
        bits: u32,
        crosses: Crosses,
    ) -> Result<Self> {
        const AT_ONCE: usize = 1 << 16;
        sound("bits", bits <= MAX_BITS)?;
        let count = archive.length::<u32>("slots")?;
        for name in if rates.is_some() { &["z", "n"][..] } else { &["weights"] } {
            sound("slots", archive.length::<f32>(name)? == count)?;
        }
        let mut table = Table::new(bits, count)?;
        for first in (0..count).step_by(AT_ONCE) {
            let length = AT_ONCE.min(count - first);
            let slots: Vec<Slot> = if rates.is_some() {
                let z = archive.take_part("z", first, length, f32::is_finite)?;
                let n = archive.take_part("n", first, length, |n: f32| n.is_finite() && n >= 0.0)?;
                z.into_iter().zip(n).map(Slot::from).collect()
            } else {
                let weights = archive.take_part("weights", first, length, f32::is_finite)?;
                weights.into_iter().map(|weight| [-weight, 0.0]).collect()
            };
            let numbers = archive.take_part("slots", first, length, |number: u32| number <= 1 << bits)?;
            numbers.into_iter().zip(slots).for_each(|(number, slot)| table.set(number, slot));
        }
        Ok(Self { rates: rates.unwrap_or(FROZEN), objective, crosses, table })
    }
}
