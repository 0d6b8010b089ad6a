//! HPF's posterior, and the scorer that its means are.

use serde_json::{Value, json};

use super::gammas::Gammas;
use super::stopping::LikelihoodHistory;
use crate::archive::Parts;
use crate::error::Result;
use crate::linalg::Matrix;
use crate::recommend::factors::Factors;
use crate::recommend::log::{Queries, Scaling, Side};
use crate::recommend::scorer::FactorModel;
use crate::runtime::{Cached, Job};

/// Each is a pass over the new users' pairs. With fewer, a user's tastes stay nearer the prior.
const FOLD_IN_ITERATIONS: usize = 50;

pub struct HpfPosterior {
    pub users: Gammas,
    pub items: Gammas,
}

pub struct HpfScorer {
    pub posterior: HpfPosterior,
    scaling: Scaling,
    history: LikelihoodHistory,
    means: Cached<Factors>,
}

impl HpfPosterior {
    pub fn of(side: impl Fn(Side) -> Result<Gammas>) -> Result<Self> {
        Ok(Self { users: side(Side::Users)?, items: side(Side::Items)? })
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.users.save(parts, Side::Users);
        self.items.save(parts, Side::Items);
    }
}

impl HpfScorer {
    pub fn new(posterior: HpfPosterior, scaling: Scaling, history: LikelihoodHistory) -> Self {
        Self { posterior, scaling, history, means: Cached::default() }
    }
}

impl FactorModel for HpfScorer {
    fn factors(&self) -> Result<&Factors> {
        self.means.get(|| Ok(Factors::new(self.posterior.users.means()?, self.posterior.items.means()?)))
    }

    fn fold_in(&self, queries: Queries, job: &Job) -> Result<Matrix> {
        let items = &self.posterior.items;
        let prior = self.posterior.users.prior;
        let pairs = self.scaling.apply(queries);
        let shapes = Matrix::filled(pairs.rows(), items.shapes.factors, prior.shape)?;
        let mut users = Gammas::restore(prior, shapes, vec![1.0; pairs.rows()], items.totals.clone(), job)?;
        for _ in 0..FOLD_IN_ITERATIONS {
            users.update(items, Some(&pairs), job)?;
        }
        users.means()
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.posterior.save(parts);
    }

    fn record(&self) -> Value {
        json!(self.history)
    }
}
