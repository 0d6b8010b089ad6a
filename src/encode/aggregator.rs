//! What differs between the kinds of encoder.

use std::any::Any;

use dyn_clone::DynClone;

use super::feature::{Feature, OutputName};
use super::folds::Folds;
use super::holdout::Holdout;
use super::shrinkage::{DistinctLabels, TwoValues};
use crate::archive::{Archive, Parts};
use crate::data::{Header, Labelled, Scalar, Table, Value};
use crate::error::{Error, Result};
use crate::runtime::Job;

/// The call in which some rows are learned. It decides what a history may forget.
#[derive(Clone, Copy, PartialEq)]
pub enum LearnMode {
    Fit,
    PartialFit,
    /// Into a copy that only encodes them, and so forgets nothing.
    Lookahead,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum RowStatus {
    New,
    /// New, but the rows that its features need are no longer kept.
    TooLate,
    /// It was learned before, and its batch has come again.
    Retried,
}

/// What it takes to find the copies among training rows.
pub struct CopySearch<'a> {
    /// The columns that are used, and then any others.
    pub table: Table,
    pub labels: &'a [f64],
    pub holdout: Option<&'a Holdout>,
    pub seed: u64,
}

/// The settings of one kind of encoder.
pub trait AggregatorSettings: Send + Sync {
    /// An aggregator that has learned nothing.
    fn start(&self, header: &Header, two_values: TwoValues) -> Result<Box<dyn Aggregator>>;

    /// `spec` is what [`Aggregator::save`] returned.
    fn load(&self, spec: serde_json::Value, archive: &Archive) -> Result<Box<dyn Aggregator>>;

    fn holdout(&self) -> Option<&Holdout> {
        None
    }
}

/// Keeps statistics of groups of rows. The rows hold its `columns`, in that order.
pub trait Aggregator: Any + DynClone + Send + Sync {
    fn columns(&self) -> Vec<String>;

    fn outputs(&self) -> Vec<OutputName>;

    /// Settles what depends on the types of the columns, before any row is learned.
    fn set_up(&mut self, first: &Table) -> Result<()>;

    /// Refuses rows that could not be learned. Returns the status of each, or nothing if all are new.
    fn check(&self, rows: &Labelled<f64>, job: &Job) -> Result<Vec<RowStatus>>;

    /// About how many groups a row changes.
    fn work_per_row(&self) -> usize;

    fn learn(&mut self, rows: &Labelled<f64>, mode: LearnMode, job: &Job) -> Result<()>;

    /// Learns a first batch, and encodes it with no row's own label in its features.
    fn fit_transform(
        &mut self,
        rows: &Labelled<f64>,
        folds: Option<Folds>,
        copies: Option<CopySearch>,
        job: &Job,
    ) -> Result<Vec<Feature>>;

    fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>>;

    /// The same for rows of which only one will happen, so that none counts for another.
    fn transform_candidates(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        self.transform(table, job)
    }

    /// It needs no thread pool.
    fn transform_one(&self, names: &[String], row: &[Value]) -> Result<Vec<Feature>>;

    /// Adds what another has learned, unless its outputs differ. Tells whether it did.
    fn merge(&mut self, other: &dyn Any) -> Result<bool>;

    fn rows(&self) -> usize;

    fn labels(&self) -> &DistinctLabels;

    /// Returns the part that is saved as JSON.
    fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<serde_json::Value>;
}

dyn_clone::clone_trait_object!(Aggregator);

/// The value of a column in a single row.
pub fn scalar<'a>(name: &str, value: &'a Value) -> Result<Scalar<'a>> {
    let no_id =
        || Error::Unsupported(format!("column '{name}' holds a list or a dict, which cannot be an id"));
    value.scalar().ok_or_else(no_id)
}
