//! The fitted parameters of a recommender of any kind.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use super::factors::Factors;
use super::log::{Queries, Query};
use crate::archive::Parts;
use crate::error::{Error, Result};
use crate::linalg::Matrix;
use crate::rank::DynScores;
use crate::runtime::Job;

pub type DynScorer = Arc<dyn ItemScorer>;

pub trait ItemScorer: Any + Send + Sync {
    /// The items' scores for each query. If `only` some items can be ranked, the others need no score.
    fn scores<'a>(&'a self, queries: Queries<'a>, only: Option<&[u32]>, job: &Job) -> Result<DynScores<'a>>;

    /// How alike each two items are.
    fn similarities(&self, job: &Job) -> Result<DynScores<'_>>;

    /// The items of a query that speak for or against `item`, each with its weight.
    fn reasons(&self, _query: &Query, _item: u32) -> Result<Vec<(u32, f32)>> {
        Err(Error::Unsupported("only Neighbors and Ranker give reasons".into()))
    }

    /// Each item's score for an unknown user, if it has a better one than the item's number of users.
    fn popularity(&self) -> Option<Vec<f32>> {
        None
    }

    fn as_factor_model(&self) -> Option<&dyn FactorModel> {
        None
    }

    /// Lends its arrays to a file.
    fn save<'a>(&'a self, parts: &mut Parts<'a>);

    /// What else the fit chose or saw, which is saved as JSON.
    fn record(&self) -> Value {
        Value::Null
    }
}

/// All that a model whose scores are dot products need say to be an [`ItemScorer`].
pub trait FactorModel: Any + Send + Sync {
    fn factors(&self) -> Result<&Factors>;

    /// Factors for new users, with the items held fixed.
    fn fold_in(&self, queries: Queries, job: &Job) -> Result<Matrix>;

    fn popularity(&self) -> Option<Vec<f32>> {
        None
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>);

    fn record(&self) -> Value {
        Value::Null
    }
}

impl<T: FactorModel> ItemScorer for T {
    fn scores<'a>(&'a self, queries: Queries<'a>, only: Option<&[u32]>, job: &Job) -> Result<DynScores<'a>> {
        let factors = self.factors()?;
        let users = match queries.are_known {
            true => Cow::Borrowed(&factors.users),
            false => Cow::Owned(self.fold_in(queries, job)?),
        };
        factors.scores(users, only)
    }

    fn similarities(&self, _: &Job) -> Result<DynScores<'_>> {
        self.factors()?.item_cosines()
    }

    fn popularity(&self) -> Option<Vec<f32>> {
        FactorModel::popularity(self)
    }

    fn as_factor_model(&self) -> Option<&dyn FactorModel> {
        Some(self)
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        FactorModel::save(self, parts);
    }

    fn record(&self) -> Value {
        FactorModel::record(self)
    }
}
