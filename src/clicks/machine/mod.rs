//! FM and field-aware FM, which share a vocabulary, a weight layout and a trainer.
//!
//! The weights are cut into shards. A shard scores and updates its weights alone, given only the
//! sum of all shards' partial results, so threads own shards and never write the same cache line.

mod explain;
mod ffm;
mod fm;
mod slab;
mod slots;
mod staging;
mod trainer;

use rayon::prelude::*;
use serde::Deserialize;

use self::slab::{Shard, Slab};
use self::slots::Slots;
use crate::archive::{Archive, sound};
use crate::data::Key;
use crate::error::{Result, ensure};
use crate::hash::{Purpose, combine, unit};
use crate::memory::ensure_room;

const MAX_FACTORS: usize = 1024;
const MAX_AWARE_FIELDS: usize = 512;
/// Fields in a shard of FM, and along each side of a tile of FFM.
const GROUP: usize = 4;

#[derive(Clone, Copy, Deserialize)]
pub struct Settings {
    field_aware: bool,
    factors: usize,
    learning_rate: f32,
    l2: f32,
    linear: bool,
    min_count: u32,
    batch_size: usize,
}

/// All that training changes.
#[derive(Clone)]
pub struct Weights {
    shards: Vec<Shard>,
    /// The bias, and the sum of its squared gradients.
    bias: [f32; 2],
    /// Rows learned, which set the batch size.
    steps: u64,
}

pub struct Machine {
    settings: Settings,
    seed: u64,
    slots: Vec<Slots>,
    pub weights: Weights,
}

impl Settings {
    /// The parameters of one value: its vector, or one for each other field; then its linear weight.
    fn parameters(&self, fields: usize) -> usize {
        self.factors * if self.field_aware { fields - 1 } else { 1 } + 1
    }

    fn ensure_room(&self, fields: usize, values: usize) -> Result<()> {
        let floats = (self.factors as f64 + 3.0) * if self.field_aware { fields as f64 + 3.0 } else { 1.0 };
        let what = format!("factors={} for {values} values of {fields} fields", self.factors);
        ensure_room(values as f64 * 8.0 * floats.max(16.0), &what, "lower factors, or raise min_count")
    }

    fn check(&self, fields: usize) -> Result<()> {
        self.ensure_room(fields, 2 * fields)?;
        let gibibytes = self.factors as f64 * 8e6 / f64::from(1 << 30);
        ensure!(
            (1..=MAX_FACTORS).contains(&self.factors),
            "factors={} would need {gibibytes:.0} GiB of memory for a million vectors; the most is {MAX_FACTORS}",
            self.factors
        );
        ensure!(
            !self.field_aware || fields <= MAX_AWARE_FIELDS,
            "FFM takes up to {MAX_AWARE_FIELDS} fields, and this input has {fields}; drop some, or use FM"
        );
        ensure!(self.min_count > 0 && self.batch_size > 0, "min_count and batch_size must be at least 1");
        Ok(())
    }

    /// A parameter's first value, from a hash of the seed, the value and the parameter's number.
    fn start(&self, hash: u64) -> f32 {
        let root = (self.factors as f32).sqrt();
        // FM's score is not divided by the number of fields, so it starts nearer 0, on both sides.
        if self.field_aware { 0.5 * unit(hash) / root } else { (unit(hash) - 0.5) * fm::START / root }
    }
}

impl Machine {
    pub fn new(settings: Settings, fields: usize, seed: u64) -> Result<Self> {
        settings.check(fields)?;
        let shards =
            if settings.field_aware { ffm::shards(&settings, fields) } else { fm::shards(&settings, fields) };
        let weights = Weights { shards, bias: [0.0, 1.0], steps: 0 };
        Ok(Self { settings, seed, slots: (0..fields).map(|_| Slots::default()).collect(), weights })
    }

    #[inline(always)]
    pub fn slot(&self, field: usize, key: Key) -> u32 {
        self.slots[field].find(key)
    }

    fn slabs(&mut self) -> impl ParallelIterator<Item = &mut Slab> {
        self.weights.shards.par_iter_mut().flat_map(|shard| &mut shard.slabs)
    }

    /// Gives weights to the values that have been counted since the last call.
    pub fn settle(&mut self) -> Result<()> {
        let (settings, fields) = (self.settings, self.slots.len());
        settings.ensure_room(fields, self.slots.iter().map(Slots::unsettled).sum())?;
        let (seed, linear) = (Purpose::Start.seed(self.seed), settings.parameters(fields) - 1);
        let mut slots = std::mem::take(&mut self.slots);
        self.slabs().for_each(|slab| {
            let (slots, seed) = (&slots[slab.field], combine(seed, slab.field as u64));
            let drawn = |key: Key| {
                let seed = combine(seed, key);
                move |parameter| {
                    if parameter == linear { 0.0 } else { settings.start(combine(seed, parameter as u64)) }
                }
            };
            let known = slab.slots();
            slab.grow(slots.count());
            if !slots.rare_has_weights {
                (known..slots.count()).for_each(|slot| slab.set_weights(slot, drawn(slots.key(slot))));
                if slots.any_rare() {
                    slab.set_weights(0, drawn(Key::MAX));
                }
            }
        });
        slots.iter_mut().for_each(Slots::settle);
        self.slots = slots;
        Ok(())
    }

    /// Saves each field's parameters slot by slot, whatever their layout in memory.
    pub fn save(&self, archive: &mut Archive, compact: bool) {
        let width = self.settings.parameters(self.slots.len());
        let mut parts: Vec<_> =
            self.slots.iter().map(|slots| [0.0, 1.0].map(|fill| vec![fill; slots.count() * width])).collect();
        for slab in self.weights.shards.iter().flat_map(|shard| &shard.slabs) {
            slab.export(&mut parts[slab.field], width);
        }
        for (field, [weights, squares]) in parts.into_iter().enumerate() {
            self.slots[field].save(archive, &format!("field.{field}"), compact);
            archive.put(&format!("field.{field}.weights"), weights);
            if !compact {
                archive.put(&format!("field.{field}.squares"), squares);
            }
        }
        archive.put("bias", self.weights.bias.to_vec());
        archive.put("steps", vec![self.weights.steps]);
    }

    pub fn load(
        settings: Settings,
        fields: usize,
        seed: u64,
        archive: &mut Archive,
        compact: bool,
    ) -> Result<Self> {
        settings.check(fields)?;
        // Every length is checked against the file before anything of that size is allocated.
        let (width, mut slots, mut parts) = (settings.parameters(fields), Vec::new(), Vec::new());
        for name in (0..fields).map(|field| format!("field.{field}")) {
            slots.push(Slots::load(archive, &name)?);
            let length = slots[slots.len() - 1].count() * width;
            let weights = archive.take_checked(&format!("{name}.weights"), length, f32::is_finite)?;
            let squares = match compact {
                true => vec![1.0; length],
                false => {
                    archive.take_checked(&format!("{name}.squares"), length, |square: f32| square >= 1.0)?
                }
            };
            parts.push([weights, squares]);
        }
        let mut machine = Self::new(settings, fields, seed)?;
        machine.slabs().for_each(|slab| slab.import(&parts[slab.field], width));
        machine.slots = slots;
        let bias = archive.take_checked("bias", 2, |value: f32| !value.is_nan())?;
        sound("bias", bias[0].is_finite() && bias[1] >= 1.0)?;
        machine.weights.bias = [bias[0], bias[1]];
        machine.weights.steps = archive.take_checked("steps", 1, |steps: u64| steps < 1 << 62)?[0];
        Ok(machine)
    }
}
