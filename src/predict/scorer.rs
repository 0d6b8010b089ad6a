//! [`Scorer`]: the fitted parameters of one kind of model.

use std::any::Any;

use crate::archive::Parts;
use crate::data::TableView;
use crate::error::Result;
use crate::features::Schema;
use crate::runtime::Job;

/// How much of a model is saved.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Full,
    /// What a cluster's workers need: no counts of rare values, and no recent rows.
    Weights,
    /// Only what scores.
    Compact,
}

/// It is immutable, and all that a server needs.
pub trait Scorer: Any + Send + Sync {
    /// Each row's score.
    fn score(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>>;

    /// The names of the terms of a score, after the bias.
    fn term_names(&self, schema: &Schema) -> Vec<String>;

    /// Each row's bias and then its terms, which sum to its score.
    fn explain(&self, schema: &Schema, input: &TableView, job: &Job) -> Result<Vec<f32>>;

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()>;
}
