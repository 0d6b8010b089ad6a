//! What a kind of click model must do with encoded rows.

use std::any::Any;
use std::ops::Range;

use dyn_clone::DynClone;
use rayon::prelude::*;

use super::merging::Mergeable;
use super::sampling::{Sampled, Split};
use crate::archive::Parts;
use crate::data::{Key, Table};
use crate::error::Result;
use crate::features::{Alike, BLOCK, Rows, Schema};
use crate::metrics::Loss;
use crate::runtime::{Job, in_order, spans};

/// How much of a learner is saved.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Full,
    /// All but the counts of rare values, which a cluster's workers do not need.
    Weights,
    /// Only what predicts.
    Compact,
}

/// The weights of a click model.
pub trait Learner: Any + DynClone + Send + Sync {
    /// The id that a key has in encoded rows.
    fn id(&self, field: usize, key: Key) -> u32;

    fn ids(&self, field: usize, keys: &[Key]) -> Vec<u32> {
        keys.iter().map(|&key| self.id(field, key)).collect()
    }

    /// Each row's score.
    fn score(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>>;

    /// The same, where work on the fields that do not vary may be done once.
    fn score_alike(&self, alike: &Alike, job: &Job) -> Result<Vec<f32>> {
        self.score(&alike.rows, job)
    }

    /// The names of the parts of a score, after the bias.
    fn term_names(&self, schema: &Schema) -> Vec<String>;

    /// Each row's bias and then its terms, which sum to its logit.
    fn explain(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>>;

    /// Refuses rows that could not be learned.
    fn check(&self, _rows: &Rows) -> Result<()> {
        Ok(())
    }

    /// About how many weights a row changes.
    fn work_per_row(&self, schema: &Schema) -> usize;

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
    fn learn(&mut self, blocks: &[&Rows], loss: &mut Loss, job: &Job) -> Result<()>;

    /// This learner, if it can learn rows as they are read.
    fn online(&mut self) -> Option<&mut dyn Online> {
        None
    }

    /// This learner, if it learns better from all its rows at once than by epochs.
    fn at_once(&mut self) -> Option<&mut dyn AtOnce> {
        None
    }

    /// This learner, if copies of it that learned different rows can be merged.
    fn mergeable(&mut self) -> Option<&mut dyn Mergeable> {
        None
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()>;
}

dyn_clone::clone_trait_object!(Learner);

/// A learner that needs no vocabulary, and so no stored rows for a single pass.
pub trait Online {
    fn sweep(&mut self, schema: &Schema, input: &Sampled, loss: &mut Loss, job: &Job) -> Result<()>;
}

pub trait AtOnce {
    /// Returns the loss of the training rows, each scored without its own label.
    fn fit(&mut self, training: Vec<Rows>, validation: &[Rows], job: &Job) -> Result<Loss>;
}

/// Encodes rows without taking in any new value.
pub fn encode(
    learner: &(impl Learner + ?Sized),
    schema: &Schema,
    table: &Table,
    rows: Range<usize>,
) -> Result<Rows> {
    schema.encode(table, rows, |field, keys| learner.ids(field, keys))
}

pub fn encode_known(
    learner: &(impl Learner + ?Sized),
    schema: &Schema,
    input: &Sampled,
    job: &Job,
) -> Result<Vec<Split>> {
    in_order(spans(0..input.table().rows, BLOCK).into_par_iter().map(|rows| {
        job.check()?;
        Ok(input.roles(rows.clone()).split(encode(learner, schema, input.table(), rows)?))
    }))
}
