//! What every kind of click model must do once it is fitted.

use std::any::Any;

use dyn_clone::DynClone;

use super::learner::Learner;
use super::merging::Mergeable;
use super::sampling::Sampled;
use crate::archive::Parts;
use crate::data::TableView;
use crate::error::Result;
use crate::features::Schema;
use crate::loss::MeanLoss;
use crate::runtime::Job;

/// How much of a model is saved.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Full,
    /// What a cluster's workers need: no counts of rare values, and no recent rows.
    Weights,
    /// Only what predicts.
    Compact,
}

/// The parameters of a click model.
pub trait Scorer: Any + DynClone + Send + Sync {
    /// Each row's score.
    fn score(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>>;

    /// The names of the parts of a score, after the bias.
    fn term_names(&self, schema: &Schema) -> Vec<String>;

    /// Each row's bias and then its terms, which sum to its logit.
    fn explain(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>>;

    /// Refuses rows that could not be learned.
    fn check(&self, schema: &Schema, input: &TableView) -> Result<()>;

    /// About how many weights a row changes.
    fn work_per_row(&self, schema: &Schema) -> usize;

    /// These parameters, if they are weights that are learned by epochs.
    fn learner(&self) -> Option<&dyn Learner> {
        None
    }

    fn learner_mut(&mut self) -> Option<&mut dyn Learner> {
        None
    }

    /// These parameters, if they can learn rows as they are read.
    fn online(&mut self) -> Option<&mut dyn Online> {
        None
    }

    /// These parameters, if copies of them that learned different rows can be merged.
    fn mergeable(&mut self) -> Option<&mut dyn Mergeable> {
        None
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()>;
}

dyn_clone::clone_trait_object!(Scorer);

/// A model that needs no vocabulary, and so no stored rows for a single pass.
pub trait Online {
    fn sweep(&mut self, schema: &Schema, input: &Sampled, loss: &mut MeanLoss, job: &Job) -> Result<()>;
}
