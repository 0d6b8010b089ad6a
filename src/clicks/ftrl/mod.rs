//! FTRL-Proximal over hashed features and their crosses.

mod crosses;
mod kernel;

use std::ops::Range;

use rayon::prelude::*;
use serde::Deserialize;

use self::crosses::Crosses;
use self::kernel::{Rates, Slot};
use crate::archive::{Archive, sound};
use crate::data::Key;
use crate::error::{Result, ensure};
use crate::features::Rows;
use crate::hash::combine;
use crate::memory::ensure_room;
use crate::metrics::Loss;
use crate::runtime::{Job, pipeline};
use crate::simd::vectorised;

const MAX_BITS: u32 = 30;
/// Under these rates a slot with n = 0 has the weight -z, which is how a compact model is kept.
const FROZEN: Rates = Rates { alpha: 1.0, beta: 1.0, l1: 0.0, l2: 0.0 };

#[derive(Deserialize)]
pub struct Settings {
    #[serde(flatten)]
    rates: Rates,
    bits: u32,
    crosses: Vec<Vec<usize>>,
}

#[derive(Clone)]
pub struct Ftrl {
    rates: Rates,
    crosses: Crosses,
    /// 2^bits slots, and then the bias.
    slots: Vec<Slot>,
}

/// Part of the saved format.
#[inline(always)]
pub fn feature_hash(field: usize, key: Key) -> u32 {
    (combine(field as u64, key) >> 32) as u32
}

impl Ftrl {
    pub fn new(settings: Settings, fields: usize) -> Result<Self> {
        let bits = settings.bits;
        let bytes = f64::from(bits).exp2() * size_of::<Slot>() as f64;
        ensure_room(bytes, &format!("bits={bits}"), "lower bits")?;
        let gibibytes = bytes / f64::from(1 << 30);
        ensure!(bits <= MAX_BITS, "bits={bits} would need {gibibytes} GiB of memory; the most is {MAX_BITS}");
        let crosses = Crosses::new(settings.crosses, fields)?;
        Ok(Self { rates: settings.rates, crosses, slots: bytemuck::zeroed_vec((1 << bits) + 1) })
    }

    /// Has all threads bring in a new table's pages, if so many features are coming that they will
    /// touch every page anyway. Left alone, the learning thread would wait for each in turn.
    pub fn prepare_for(&mut self, features: usize) {
        const PAGE: usize = 4096 / size_of::<Slot>();
        if features * PAGE > 4 * self.slots.len() {
            let pages = self.slots.par_chunks_mut(PAGE).with_min_len(512);
            pages.for_each(|page| page[0] = std::hint::black_box([0.0; 2]));
        }
    }

    pub fn has_crosses(&self) -> bool {
        self.crosses.count() > 0
    }

    /// Refuses rows with too many crosses.
    pub fn check(&self, rows: &Rows) -> Result<()> {
        self.crosses.pieces(rows).map(drop)
    }

    /// Learns rows that already hold their crosses, and appends each one's score before its update.
    fn learn_expanded(&mut self, rows: &Rows, loss: &mut Loss, scores: Option<&mut Vec<f32>>) {
        let logits = vectorised!(simd => kernel::learn(simd, &mut self.slots, self.rates, rows));
        loss.add(&logits, &rows.labels, &rows.weights);
        scores.into_iter().for_each(|scores| scores.extend(&logits));
    }

    /// Learns blocks in order on one thread, while the others work out the crosses.
    pub fn learn(
        &mut self,
        blocks: &[&Rows],
        loss: &mut Loss,
        mut scores: Option<&mut Vec<f32>>,
        job: &Job,
    ) -> Result<()> {
        let crosses = self.has_crosses().then(|| self.crosses.clone());
        let mut step = |rows: &Rows| {
            self.learn_expanded(rows, loss, scores.as_deref_mut());
            job.advance(rows.rows);
            job.check()
        };
        let Some(crosses) = crosses else { return blocks.iter().copied().try_for_each(step) };
        let mut pieces: Vec<(&Rows, Range<usize>)> = Vec::new();
        for &block in blocks {
            pieces.extend(crosses.pieces(block)?.into_iter().map(|piece| (block, piece)));
        }
        pipeline(&pieces, |(block, piece)| Ok(crosses.expand(block, piece.clone())), |rows| step(&rows))
    }

    fn each_expanded(&self, rows: &Rows, job: &Job, mut visit: impl FnMut(&Rows)) -> Result<()> {
        if !self.has_crosses() {
            visit(rows);
            return Ok(());
        }
        let pieces = self.crosses.pieces(rows)?;
        pieces
            .into_iter()
            .try_for_each(|piece| job.check().map(|()| visit(&self.crosses.expand(rows, piece))))
    }

    pub fn score(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>> {
        let mut logits = Vec::with_capacity(rows.rows);
        let score = |rows: &Rows| vectorised!(simd => kernel::score(simd, &self.slots, self.rates, rows, &mut logits));
        self.each_expanded(rows, job, score).map(|()| logits)
    }

    /// The bias, the fields and the crosses.
    pub fn terms(&self, fields: usize) -> usize {
        1 + fields + self.crosses.count()
    }

    /// Each row's score, split into its terms.
    pub fn explain(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>> {
        let bias = self.slots.len() - 1;
        let weight = |slot: usize| self.rates.weight(self.slots[slot]);
        let mut shares = Vec::new();
        self.each_expanded(rows, job, |rows| {
            let share = |at: usize| weight(rows.ids[at] as usize & (bias - 1)) * rows.value(at);
            for row in 0..rows.rows {
                shares.push(weight(bias));
                shares.extend(
                    (0..rows.fields).map(|term| rows.field(row, term).map(share).fold(0.0, |a, b| a + b)),
                );
            }
        })?;
        Ok(shares)
    }

    /// Saves the slots in use. A compact model keeps only their weights, and not those that are 0.
    pub fn save(&self, archive: &mut Archive, compact: bool) {
        let in_use = |slot: Slot| if compact { self.rates.weight(slot) != 0.0 } else { slot != [0.0; 2] };
        let all = (0..self.slots.len() as u32).into_par_iter().with_min_len(1 << 16);
        let used: Vec<u32> = all.filter(|&slot| in_use(self.slots[slot as usize])).collect();
        let part = |pick: &dyn Fn(Slot) -> f32| {
            used.iter().map(|&slot| pick(self.slots[slot as usize])).collect::<Vec<_>>()
        };
        if compact {
            archive.put("weights", part(&|slot| self.rates.weight(slot)));
        } else {
            archive.put("z", part(&|[z, _]| z));
            archive.put("n", part(&|[_, n]| n));
        }
        archive.put("slots", used);
    }

    pub fn load(&mut self, archive: &mut Archive, compact: bool) -> Result<()> {
        let used: Vec<u32> = archive.take("slots")?;
        sound("slots", used.iter().all(|&slot| (slot as usize) < self.slots.len()))?;
        let (z, n) = if compact {
            self.rates = FROZEN;
            let weights = archive.take_checked("weights", used.len(), f32::is_finite)?;
            (weights.into_iter().map(|weight| -weight).collect(), vec![0.0; used.len()])
        } else {
            let z = archive.take_checked("z", used.len(), f32::is_finite)?;
            (z, archive.take_checked("n", used.len(), |n: f32| n.is_finite() && n >= 0.0)?)
        };
        for ((slot, z), n) in used.into_iter().zip(z).zip(n) {
            self.slots[slot as usize] = [z, n];
        }
        Ok(())
    }
}
