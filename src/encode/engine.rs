//! What a kind of encoder must do with rows.

use std::any::Any;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int32Array, Int64Array};
use dyn_clone::DynClone;

use super::folds::Reach;
use super::holdout::Holdout;
use super::likelihood::Distinct;
use crate::archive::Parts;
use crate::data::{Labelled, Table, Value};
use crate::error::Result;
use crate::runtime::Job;

/// One output, for some rows.
pub enum Feature {
    Small(Vec<i32>),
    Counts(Vec<i64>),
    Means(Vec<f64>),
}

impl Feature {
    pub fn into_floats(self) -> Vec<f64> {
        match self {
            Self::Small(values) => values.into_iter().map(f64::from).collect(),
            Self::Counts(values) => values.into_iter().map(|value| value as f64).collect(),
            Self::Means(values) => values,
        }
    }

    pub(super) fn take(&self, rows: &[u32]) -> Self {
        fn taken<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
            rows.iter().map(|&row| values[row as usize]).collect()
        }
        match self {
            Self::Small(values) => Self::Small(taken(values, rows)),
            Self::Counts(values) => Self::Counts(taken(values, rows)),
            Self::Means(values) => Self::Means(taken(values, rows)),
        }
    }

    pub fn into_array(self) -> ArrayRef {
        match self {
            Self::Small(values) => Arc::new(Int32Array::from(values)),
            Self::Counts(values) => Arc::new(Int64Array::from(values)),
            Self::Means(values) => Arc::new(Float64Array::from(values)),
        }
    }

    pub fn value(&self, row: usize) -> Value<'static> {
        match self {
            Self::Small(values) => Value::Whole(values[row].into()),
            Self::Counts(values) => Value::Whole(values[row]),
            Self::Means(values) => Value::Float(values[row]),
        }
    }
}

/// What an output is called: `site+hour:count:1h` has the block `site`, `hour` and the words `count`, `1h`.
pub struct OutputName {
    pub block: Vec<String>,
    pub words: Vec<String>,
}

/// Which call some rows are learned in.
#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Fit,
    PartialFit,
    /// Into a copy that only encodes them, and so forgets nothing.
    Trial,
}

/// How the rows of a batch stand to those that were learned.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Standing {
    New,
    /// It was learned before, and its batch has come again.
    Retried,
    /// New, but the rows that its features need are no longer kept.
    TooLate,
}

/// The folds of a first batch.
pub(super) struct Assigned {
    pub of: Vec<u32>,
    pub count: usize,
    pub reach: Reach,
}

/// What it takes to find the copies among the rows of a first batch.
pub(super) struct Context<'a> {
    /// The columns that are used, and then any others.
    pub table: &'a Table,
    pub labels: &'a [f64],
    pub holdout: Option<&'a Holdout>,
    pub seed: u64,
}

/// Rows hold its `columns`, in that order.
pub(super) trait Engine: Any + DynClone + Send + Sync {
    fn columns(&self) -> Vec<String>;

    fn outputs(&self) -> Vec<OutputName>;

    fn uses_labels(&self) -> bool;

    /// Settles what depends on the types of the columns, before any row is learned.
    fn set_up(&mut self, first: &Table, job: &Job) -> Result<()>;

    /// Refuses rows that could not be learned. Returns how each stands, or nothing if all are new.
    fn check(&self, rows: &Labelled<f64>, job: &Job) -> Result<Vec<Standing>>;

    /// The column of times, if its features depend on one.
    fn time(&self) -> Option<&str> {
        None
    }

    /// Whether it takes note of copies.
    fn minds_copies(&self) -> bool {
        false
    }

    /// About how many groups a row changes.
    fn work_per_row(&self) -> usize;

    fn learn(&mut self, rows: &Labelled<f64>, call: Call, job: &Job) -> Result<()>;

    /// Learns a first batch, and encodes it with no row's own label in its features.
    fn fit_transform(
        &mut self,
        rows: &Labelled<f64>,
        folds: Option<Assigned>,
        context: Option<Context>,
        job: &Job,
    ) -> Result<Vec<Feature>>;

    fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>>;

    /// The same for rows of which only one will happen.
    fn transform_apart(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        self.transform(table, job)
    }

    /// It needs no thread pool.
    fn transform_one(&self, names: &[String], row: &[Value]) -> Result<Vec<Feature>>;

    /// Adds what another has counted, unless its design differs. Tells whether it did.
    fn absorb(&mut self, other: &dyn Engine) -> Result<bool>;

    fn rows(&self) -> usize;

    fn labels(&self) -> &Distinct;

    /// Returns its design, which its recipe reads back.
    fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<serde_json::Value>;
}

dyn_clone::clone_trait_object!(Engine);
