//! The hyperparameters, and the limits on a model's size.

use std::ops::Range;

use serde::Serialize;

use crate::error::{Result, ensure};
use crate::features::Rows;
use crate::hash::unit;
use crate::memory::ensure_room;
use crate::predict::Schedule;
use crate::settings::Auto;

/// Far beyond what helps. It refuses a slip of the hand before that takes all the memory.
const MAX_FACTORS: usize = 1024;
/// FFM's shards grow with the square of the fields: these make over 8,000.
const MAX_AWARE_FIELDS: usize = 512;
/// The width of the range that FFM's vectors start in, times the root of their length. Wider starts are noisier.
const FFM_START: f32 = 0.5;
/// FM's score is not divided by the number of fields, so its vectors start nearer 0, and on both sides.
const FM_START: f32 = 0.2;

/// Some consecutive rows of a block.
pub type MiniBatch<'a> = (&'a Rows, Range<usize>);

#[derive(Clone, Copy, Serialize)]
pub struct FmConfig {
    #[serde(skip)]
    pub field_aware: bool,
    pub factors: usize,
    pub learning_rate: Auto<f64>,
    pub l2: f64,
    pub linear: bool,
    pub min_count: usize,
    pub batch_size: usize,
    pub bins: usize,
    #[serde(flatten)]
    pub schedule: Schedule,
}

impl FmConfig {
    /// The parameters of one value: its vector, or one for each other field; then its linear weight.
    pub fn parameters(&self, fields: usize) -> usize {
        self.factors * if self.field_aware { fields - 1 } else { 1 } + 1
    }

    pub fn ensure_room(&self, fields: usize, values: usize) -> Result<()> {
        let floats = (self.factors as f64 + 3.0) * if self.field_aware { fields as f64 + 3.0 } else { 1.0 };
        let what = format!("factors={} for {values} values of {fields} fields", self.factors);
        ensure_room(values as f64 * 8.0 * floats.max(16.0), &what, "lower factors, or raise min_count")
    }

    pub fn check(&self, fields: usize) -> Result<()> {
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
    pub fn initial_weight(&self, hash: u64) -> f32 {
        let root = (self.factors as f32).sqrt();
        if self.field_aware { FFM_START * unit(hash) / root } else { (unit(hash) - 0.5) * FM_START / root }
    }
}
