//! What only a recommender that is an HPF can tell.

use std::any::Any;
use std::borrow::Cow;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rand::RngExt;
use rand::distr::weighted::WeightedIndex;
use rand_distr::{Distribution, Poisson};
use rayon::prelude::*;

use super::bound::{elbo, poisson_term, sum_over_pairs};
use super::inference::HpfScorer;
use super::posterior::HpfPosterior;
use crate::data::Pairs;
use crate::error::{Error, Result};
use crate::hash::Purpose;
use crate::math::dot;
use crate::rank::Ranked;
use crate::recommend::scorer::Factors;
use crate::recommend::{Interactions, Queries, Recommender, Request};
use crate::runtime::{Job, Tasks, in_order};
use crate::simd::vectorised;

/// Keeps the sum of some weights finite.
const MAX_WEIGHT: f64 = 1e100;

fn categorical(weights: impl Iterator<Item = f64>) -> WeightedIndex<f64> {
    WeightedIndex::new(weights.map(|weight| weight.min(MAX_WEIGHT))).expect("drawn factors are positive")
}

pub struct Replicate {
    /// How many distinct items each user has.
    pub activity: Vec<u32>,
    /// How many users each item has.
    pub popularity: Vec<u32>,
}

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

    /// A data set drawn from the posterior, without ever forming the dense matrix. The seeds are of the users, the
    /// items and the events.
    pub fn replicate(&self, [user_seed, item_seed, seed]: [u64; 3], job: &Job) -> Result<Replicate> {
        let HpfPosterior { users, items } = self.posterior()?;
        let users = users.draw(|_| true, user_seed, job)?;
        let items = items.draw(|_| true, item_seed, job)?;
        let column =
            |factor: usize| categorical(items.view().column(factor).iter().map(|&weight| weight.into()));
        let by_factor = (0..items.factors).into_par_iter().map(column).collect_vec();
        let popularity: Vec<AtomicU32> = (0..items.rows()).map(|_| 0.into()).collect();
        let activity = in_order((0..users.rows()).into_par_iter().map(|user| {
            job.check()?;
            let mut random = Purpose::Replicate.generator(seed, user as u64);
            let tastes = users.values(user).iter().zip(&by_factor);
            let factors = categorical(tastes.map(|(&taste, items)| f64::from(taste) * items.total_weight()));
            let expected = factors.total_weight();
            let mut had: Vec<usize> = if expected < items.rows() as f64 {
                let events = Poisson::new(expected).map_or(0.0, |poisson| poisson.sample(&mut random));
                (0..events as usize)
                    .map(|_| by_factor[factors.sample(&mut random)].sample(&mut random))
                    .collect()
            } else {
                // With more events than items, it is quicker to ask of each item whether it has any.
                let rate = |item| f64::from(vectorised!(simd => dot(simd, users.row(user), items.row(item))));
                (0..items.rows()).filter(|&item| random.random::<f64>() >= (-rate(item)).exp()).collect()
            };
            had.sort_unstable();
            had.dedup();
            for &item in &had {
                popularity[item].fetch_add(1, Relaxed);
            }
            Ok(had.len() as u32)
        }))?;
        Ok(Replicate { activity, popularity: popularity.into_iter().map(AtomicU32::into_inner).collect() })
    }

    /// Like `recommend`, but by one draw from the posterior: Thompson sampling. The seeds are of users and items.
    pub fn explore(&self, users: &[u32], request: &Request, seeds: [u64; 2], job: &Job) -> Result<Ranked> {
        let posterior = self.posterior()?;
        let mut wanted = users.to_vec();
        wanted.sort_unstable();
        let tastes = posterior.users.draw(|user| wanted.binary_search(&user).is_ok(), seeds[0], job)?;
        let draw = Factors::new(tastes, posterior.items.draw(|_| true, seeds[1], job)?);
        self.rank(
            |only| draw.scores(Cow::Borrowed(&draw.users), only),
            users,
            self.data.queries(),
            request,
            job,
        )
    }
}
