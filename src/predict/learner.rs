//! Weights that are learned by gradient steps, in epochs over numbered rows.

use rayon::prelude::*;

use super::Objective;
use super::sampling::{Sampled, Split};
use crate::error::Result;
use crate::features::{BLOCK, Numbering, Rows, Schema};
use crate::loss::MeanLoss;
use crate::runtime::{Job, in_order, spans};

pub trait Learner: Numbering<Id = u32> + Sync {
    fn score_rows(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>>;

    /// Only before anything is learned.
    fn set_objective(&mut self, objective: Objective);

    /// Encodes training rows, taking in their new values. Their ids may be provisional.
    fn stage(&mut self, schema: &Schema, input: &Sampled, job: &Job) -> Result<Vec<Split>> {
        encode_known(self, schema, input, job)
    }

    /// Gives weights to the values staged so far, and tells whether their rows need [`Self::redeem`].
    fn settle(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Makes the ids of staged rows final.
    fn redeem(&self, _rows: &mut Rows) {}

    /// Learns blocks of rows in order, and adds each row's loss before it was learned.
    fn learn(&mut self, blocks: &[&Rows], loss: &mut MeanLoss, job: &Job) -> Result<()>;
}

/// Encodes rows without taking in any new value.
pub fn encode_known(
    numbering: &(impl Numbering<Id = u32> + Sync + ?Sized),
    schema: &Schema,
    input: &Sampled,
    job: &Job,
) -> Result<Vec<Split>> {
    in_order(spans(0..input.table().rows, BLOCK).into_par_iter().map(|rows| {
        job.check()?;
        let encoded = schema.encode(input.table(), rows.clone(), |field, keys| numbering.ids(field, keys))?;
        Ok(input.roles(rows).split(encoded))
    }))
}
