//! The settings that all click models share, and the trait for those of each kind.

use std::any::Any;
use std::sync::Arc;

use serde::Serialize;

use super::Learner;
use super::stopping::Schedule;
use crate::archive::Archive;
use crate::data::{Header, Table};
use crate::error::Result;
use crate::features::{Roles, Schema};
use crate::runtime::Job;
use crate::settings::{Arguments, Description, Reader};

/// The settings of one kind of click model.
pub trait Recipe: Any + Send + Sync {
    /// How each column becomes features, decided from the first rows.
    fn schema(&self, roles: &Roles, header: &Header, first: &Table, job: &Job) -> Result<Schema>;

    /// A learner that has learned nothing.
    fn start(&self, schema: &Schema, seed: u64) -> Result<Box<dyn Learner>>;

    fn load(&self, schema: &Schema, seed: u64, archive: &Archive, compact: bool) -> Result<Box<dyn Learner>>;

    fn schedule(&self) -> Schedule;

    /// The share of the rows that a fit validates on, unless it is told otherwise.
    fn validation_share(&self) -> f32;
}

#[derive(Clone)]
pub struct Settings {
    pub description: Description,
    pub(super) shared: Shared,
    pub(super) recipe: Arc<dyn Recipe>,
}

#[derive(Clone, Serialize)]
pub(super) struct Shared {
    pub negative_rate: f64,
    #[serde(flatten)]
    pub roles: Roles,
    pub seed: u64,
}

impl Settings {
    pub(super) fn read<R: Recipe + Serialize>(
        kind: &'static str,
        arguments: &Arguments,
        read_recipe: impl for<'a> FnOnce(&'a Reader<'a>) -> Result<R>,
    ) -> Result<Self> {
        let given = Reader::new(kind, arguments);
        let recipe = read_recipe(&given)?;
        let shared = Shared {
            negative_rate: given.or("negative_rate", 1.0).number(1e-6, 1.0)?,
            roles: Roles::read(&given)?,
            seed: given.seed()?,
        };
        let description = given.describe_both(&shared, &recipe)?;
        Ok(Self { description, shared, recipe: Arc::new(recipe) })
    }
}

pub(super) fn read_bins<'a>(given: &'a Reader<'a>) -> Result<usize> {
    Ok(given.or("bins", 32).whole(2, 1 << 16)? as usize)
}
