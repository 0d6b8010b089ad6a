//! What only a recommender that is an HPF can tell.

use std::any::Any;
use std::borrow::Cow;

use super::bound::{elbo, poisson_term, sum_over_pairs};
use super::inference::HpfScorer;
use super::posterior::HpfPosterior;
use super::replicate::{Replicate, replicate};
use crate::data::Pairs;
use crate::error::{Error, Result};
use crate::rank::Ranked;
use crate::recommend::scorer::Factors;
use crate::recommend::{Interactions, Queries, Recommender, Request};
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
        let Factors { users, items, .. } = self.scorer.require_factors()?;
        let mut queries = self.data.queries();
        let aligned;
        if let Some(data) = data {
            let positions = data.positions_in(&self.data, job)?;
            aligned = Pairs::merged(&[positions.of(&data.pairs)], queries.pairs.shape(), job)?;
            queries = Queries { pairs: &aligned, timeline: None, ..queries };
        }
        let expected: f64 = users.totals().iter().zip(items.totals()).map(|(user, item)| user * item).sum();
        Ok(sum_over_pairs(users, items, &self.scaling.apply(queries), poisson_term, job)? - expected)
    }

    /// A data set drawn from the posterior. The seeds are of the users, the items and the events.
    pub fn replicate(&self, [user_seed, item_seed, seed]: [u64; 3], job: &Job) -> Result<Replicate> {
        let HpfPosterior { users, items } = self.posterior()?;
        replicate(&users.draw(|_| true, user_seed, job)?, &items.draw(|_| true, item_seed, job)?, seed, job)
    }

    /// Like `recommend`, but by one draw from the posterior: Thompson sampling. The seeds are of users and items.
    pub fn explore(&self, users: &[u32], request: &Request, seeds: [u64; 2], job: &Job) -> Result<Ranked> {
        let posterior = self.posterior()?;
        let mut wanted = users.to_vec();
        wanted.sort_unstable();
        let tastes = posterior.users.draw(|user| wanted.binary_search(&user).is_ok(), seeds[0], job)?;
        let draw = Factors::new(tastes, posterior.items.draw(|_| true, seeds[1], job)?);
        self.rank(|only| draw.scores(Cow::Borrowed(&draw.users), only), users, &self.data.pairs, request, job)
    }
}
