//! The fitted parameters of a recommender of any kind.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use super::log::{Appended, Interactions, Queries, Query, Side};
use crate::archive::{Archive, Parts};
use crate::error::{Error, Result};
use crate::linalg::Matrix;
use crate::rank::{Catalogue, Scores, dot_products};
use crate::runtime::{Cached, Job};

pub type DynScorer = Arc<dyn ItemScorer>;

fn no_factors() -> Error {
    Error::Unsupported("the model has no factors; ALS, HPF and NMF do".into())
}

/// A model whose scores are dot products implements `factors` and `fold_in`. Any other implements `scores`,
/// `similarities` and `save`.
pub trait ItemScorer: Any + Send + Sync {
    /// A model may compute them on first use.
    fn factors(&self) -> Result<Option<&Factors>> {
        Ok(None)
    }

    fn require_factors(&self) -> Result<&Factors> {
        self.factors()?.ok_or_else(no_factors)
    }

    /// Factors for new users, with the items held fixed.
    fn fold_in(&self, _: Queries, _: &Job) -> Result<Matrix> {
        Err(no_factors())
    }

    /// The items' scores for each query. If `only` some items can be ranked, the others need no score.
    fn scores<'a>(&'a self, queries: Queries<'a>, only: Option<&[u32]>, job: &Job) -> Result<Scores<'a>> {
        let factors = self.require_factors()?;
        match queries.are_known {
            true => factors.scores(Cow::Borrowed(&factors.users), only),
            false => factors.scores(Cow::Owned(self.fold_in(queries, job)?), only),
        }
    }

    /// How alike each two items are.
    fn similarities(&self, _: &Job) -> Result<Scores<'_>> {
        self.require_factors()?.cosines(Side::Items)
    }

    /// The items of a query that speak for or against `item`, each with its weight.
    fn reasons(&self, _query: &Query, _item: u32) -> Result<Vec<(u32, f32)>> {
        Err(Error::Unsupported("only Neighbors and Ranker give reasons".into()))
    }

    /// Each item's score for an unknown user, if it has a better one than the item's number of users.
    fn popularity(&self) -> Option<Vec<f32>> {
        None
    }

    /// Whether it ranks for the very next event, and not for all those of a period.
    fn ranks_next(&self) -> bool {
        false
    }

    /// If it can follow fresh events, how far past the end of the settled ones they may lie.
    fn reach(&self) -> Option<f64> {
        None
    }

    /// The scorer for a log with more fresh events, if it has a `reach`. It shares all that was fitted with this one.
    fn following(&self, _: &Appended) -> Result<DynScorer> {
        Err(Error::Unsupported("only a Ranker follows fresh events".into()))
    }

    /// Lends its arrays to a file.
    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        let factors = self.require_factors().expect("a scorer with no stored factors has its own `save`");
        factors.users.save(parts, "user_factors");
        factors.items.save(parts, "item_factors");
    }

    /// What else the fit chose or saw, which is saved as JSON.
    fn record(&self) -> Value {
        Value::Null
    }
}

/// A pair's score is the dot product of its user's row and its item's.
pub struct Factors {
    pub users: Matrix,
    pub items: Matrix,
    catalogue: Cached<Catalogue>,
    /// The rows of the users, and of the items, at unit length.
    unit_vectors: [Cached<(Matrix, Catalogue)>; 2],
}

impl Factors {
    pub fn new(users: Matrix, items: Matrix) -> Self {
        Self { users, items, catalogue: Cached::default(), unit_vectors: Default::default() }
    }

    pub fn load(archive: &Archive, data: &Interactions, factors: usize) -> Result<Self> {
        let users = Matrix::load(archive, "user_factors", data.users.count(), factors)?;
        Ok(Self::new(users, Matrix::load(archive, "item_factors", data.items.count(), factors)?))
    }

    /// The scores of any users' factors: for all the items, or `only` some.
    pub fn scores<'a>(&'a self, users: Cow<'a, Matrix>, only: Option<&[u32]>) -> Result<Scores<'a>> {
        let catalogue = match only {
            Some(_) => Cow::Owned(Catalogue::new(&self.items, only)?),
            None => Cow::Borrowed(self.catalogue.get(|| Catalogue::new(&self.items, None))?),
        };
        dot_products(users, catalogue)
    }

    /// Of each two rows of one side.
    pub fn cosines(&self, side: Side) -> Result<Scores<'_>> {
        let factors = side.pick(&self.users, &self.items);
        let (matrix, catalogue) = self.unit_vectors[side as usize].get(|| {
            let matrix = Matrix::build(factors.rows(), factors.factors, |row, unit| {
                let values = factors.values(row).iter().map(|&value| f64::from(value));
                let length = values.clone().map(|value| value * value).sum::<f64>().sqrt().max(1e-30);
                unit.iter_mut().zip(values).for_each(|(part, value)| *part = (value / length) as f32);
            })?;
            Catalogue::new(&matrix, None).map(|catalogue| (matrix, catalogue))
        })?;
        dot_products(Cow::Borrowed(matrix), Cow::Borrowed(catalogue))
    }
}
