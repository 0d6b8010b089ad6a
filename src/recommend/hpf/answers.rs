//! What only a recommender that is an HPF can tell.

use std::any::Any;
use std::borrow::Cow;

use super::bound::{elbo, poisson_terms};
use super::posterior::{HpfPosterior, HpfScorer};
use super::replicate::{Replicate, replicate};
use crate::data::{Pairs, UNSEEN};
use crate::error::{Error, Result};
use crate::linalg::Matrix;
use crate::rank::Ranked;
use crate::recommend::factors::Factors;
use crate::recommend::log::{Interactions, Queries};
use crate::recommend::model::Recommender;
use crate::recommend::request::Request;
use crate::runtime::Job;

impl Recommender {
    pub fn posterior(&self) -> Result<&HpfPosterior> {
        let scorer = (&*self.scorer as &dyn Any).downcast_ref::<HpfScorer>();
        scorer.map(|hpf| &hpf.posterior).ok_or_else(|| Error::Unsupported("only HPF has a posterior".into()))
    }

    /// The evidence lower bound on the training pairs.
    pub fn elbo(&self, job: &Job) -> Result<f64> {
        let HpfPosterior { users, items } = self.posterior()?;
        elbo(users, items, &self.scaling.apply(self.data.queries()), job)
    }

    /// The log-likelihood of the whole matrix whose entries are `data`, or else the training pairs.
    pub fn log_likelihood(&self, data: Option<&Interactions>, job: &Job) -> Result<f64> {
        let Factors { users, items, .. } = self.factor_model()?.factors()?;
        let mut queries = self.data.queries();
        let aligned;
        if let Some(data) = data {
            let positions = data.positions_in(&self.data, job)?;
            aligned = Pairs::merged(&[positions.of(&data.pairs)], queries.pairs.shape(), job)?;
            queries = Queries { pairs: &aligned, timeline: None, ..queries };
        }
        let expected: f64 = users.totals().iter().zip(items.totals()).map(|(user, item)| user * item).sum();
        Ok(poisson_terms(users, items, &self.scaling.apply(queries), job)?.observed - expected)
    }

    /// A data set drawn from the posterior. The seeds are of the users, the items and the events.
    pub fn replicate(&self, [user_seed, item_seed, seed]: [u64; 3], job: &Job) -> Result<Replicate> {
        let HpfPosterior { users, items } = self.posterior()?;
        replicate(&users.draw_all(user_seed, job)?, &items.draw_all(item_seed, job)?, seed, job)
    }

    /// Like `recommend`, but by one draw from the posterior: Thompson sampling. The seeds are of users and items.
    pub fn explore(&self, users: &[u32], request: &Request, seeds: [u64; 2], job: &Job) -> Result<Ranked> {
        let posterior = self.posterior()?;
        let known = Vec::from_iter(users.iter().copied().filter(|&user| user != UNSEEN));
        let mut tastes = Matrix::zeros(self.data.users.count(), posterior.users.shapes.factors)?;
        tastes.place(&posterior.users.draw(&known, seeds[0], job)?, known);
        let draw = Factors::new(tastes, posterior.items.draw_all(seeds[1], job)?);
        self.rank(|only| draw.scores(Cow::Borrowed(&draw.users), only), users, &self.data.pairs, request, job)
    }
}
