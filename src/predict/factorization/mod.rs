//! FM and field-aware FM, which share a vocabulary, a weight layout and a trainer.
//!
//! The weights are cut into shards. A shard scores and updates its weights alone, given only the
//! sum of all shards' partial results, so threads own shards and never write the same cache line.

mod explain;
mod ffm;
mod fm;
mod saving;
mod settings;
mod slab;
mod slots;
mod staging;
mod trainer;

use std::sync::Arc;

use rayon::prelude::*;
pub use settings::{ffm_settings, fm_settings};

use self::slab::{Shard, Slab};
use self::slots::Slots;
use super::coordinates::{Coordinate, Coordinates};
use super::merging::Mergeable;
use super::sampling::{Sampled, Split};
use super::{Detail, Learner, Objective, Scorer};
use crate::archive::Parts;
use crate::data::{Key, TableView};
use crate::error::{Result, ensure};
use crate::features::{Numbering, Rows, Schema};
use crate::hash::{Purpose, combine, unit};
use crate::loss::MeanLoss;
use crate::memory::ensure_room;
use crate::runtime::Job;
use crate::simd::LANES;

const MAX_FACTORS: usize = 1024;
const MAX_AWARE_FIELDS: usize = 512;
/// Fields in a shard of FM, and along each side of a tile of FFM.
const GROUP: usize = 4;

/// The settings, as the kernels take them.
#[derive(Clone, Copy)]
struct Method {
    objective: Objective,
    field_aware: bool,
    factors: usize,
    learning_rate: f32,
    l2: f32,
    linear: bool,
    min_count: u32,
    batch_size: usize,
}

type Bias = Coordinate;

#[derive(Clone, Copy)]
struct SlabPlace {
    shard: usize,
    slab: usize,
}

#[derive(Clone)]
struct Machine {
    method: Method,
    seed: u64,
    /// Shared with the copy that early stopping keeps.
    slots: Arc<Vec<Slots>>,
    shards: Vec<Shard>,
    /// Where each field's slabs are.
    slab_places: Vec<Vec<SlabPlace>>,
    bias: Bias,
    /// Rows learned, which set the batch size.
    steps: u64,
}

impl Method {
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
    fn new(method: Method, fields: usize, seed: u64) -> Result<Self> {
        method.check(fields)?;
        let shards =
            if method.field_aware { ffm::shards(&method, fields) } else { fm::shards(&method, fields) };
        let mut slab_places = vec![Vec::new(); fields];
        for (shard, Shard { slabs, .. }) in shards.iter().enumerate() {
            for (slab, Slab { field, .. }) in slabs.iter().enumerate() {
                slab_places[*field].push(SlabPlace { shard, slab });
            }
        }
        let slots = Arc::new(vec![Slots::default(); fields]);
        Ok(Self {
            method,
            seed,
            slots,
            shards,
            slab_places,
            bias: Bias { weight: 0.0, squares: 1.0 },
            steps: 0,
        })
    }

    fn slabs(&mut self) -> impl ParallelIterator<Item = &mut Slab> {
        self.shards.par_iter_mut().flat_map(|shard| &mut shard.slabs)
    }

    /// Gives weights to the values that have been counted since the last call.
    fn give_weights(&mut self) -> Result<()> {
        let method = self.method;
        let all_slots = self.slots.clone();
        method.ensure_room(all_slots.len(), all_slots.iter().map(Slots::unsettled).sum())?;
        let seed = Purpose::Start.seed(self.seed);
        let linear = method.parameters(all_slots.len()) - 1;
        self.slabs().try_for_each(|slab| -> Result<()> {
            let slots = &all_slots[slab.field];
            let seed = combine(seed, slab.field as u64);
            let drawn = |key: Key| {
                let seed = combine(seed, key);
                move |parameter| {
                    if parameter == linear { 0.0 } else { method.start(combine(seed, parameter as u64)) }
                }
            };
            let known = slab.slots();
            slab.grow(slots.count())?;
            if !slots.rare_has_weights {
                (known..slots.count()).for_each(|slot| slab.set_weights(slot, drawn(slots.key(slot))));
                if slots.any_rare() {
                    slab.set_weights(0, drawn(Key::MAX));
                }
            }
            Ok(())
        })?;
        drop(all_slots);
        if !self.slots.iter().all(Slots::is_settled) {
            Arc::make_mut(&mut self.slots).iter_mut().for_each(Slots::settle);
        }
        Ok(())
    }
}

impl Numbering for Machine {
    type Id = u32;

    fn id(&self, field: usize, key: Key) -> u32 {
        self.slots[field].find(key)
    }

    fn ids(&self, field: usize, keys: &[Key]) -> Vec<u32> {
        self.slots[field].find_each(keys)
    }
}

impl Learner for Machine {
    fn score_rows(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>> {
        self.score_where(rows, |_| true, job)
    }

    fn set_objective(&mut self, objective: Objective) {
        self.method.objective = objective;
    }

    fn stage(&mut self, schema: &Schema, input: &Sampled, job: &Job) -> Result<Vec<Split>> {
        self.stage_rows(schema, input, job)
    }

    fn settle(&mut self) -> Result<bool> {
        self.give_weights().map(|()| true)
    }

    fn redeem(&self, rows: &mut Rows) {
        self.redeem_tickets(rows);
    }

    fn learn(&mut self, blocks: &[&Rows], loss: &mut MeanLoss, job: &Job) -> Result<()> {
        self.learn_blocks(blocks, loss, job)
    }
}

impl Scorer for Machine {
    fn score(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        let encoded = schema.encode_view(input, self)?;
        self.score_where(&encoded.rows, |field| encoded.varies(field), job)
    }

    fn term_names(&self, schema: &Schema) -> Vec<String> {
        let fields = schema.field_names();
        let mut names = fields.clone();
        for (place, left) in fields.iter().enumerate().filter(|_| self.method.field_aware) {
            names.extend(fields[place + 1..].iter().map(|right| format!("{left}+{right}")));
        }
        names
    }

    fn explain(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>> {
        self.explain_rows(&schema.encode_view(input, self)?.rows, job)
    }

    fn check(&self, schema: &Schema, input: &TableView) -> Result<()> {
        schema.encode_view(input, self).map(drop)
    }

    fn work_per_row(&self, schema: &Schema) -> usize {
        schema.fields() * self.width().next_multiple_of(LANES)
    }

    fn learner(&self) -> Option<&dyn Learner> {
        Some(self)
    }

    fn learner_mut(&mut self) -> Option<&mut dyn Learner> {
        Some(self)
    }

    fn mergeable(&mut self) -> Option<&mut dyn Mergeable> {
        Some(self)
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()> {
        self.save_parameters(parts, detail);
        Ok(())
    }
}
