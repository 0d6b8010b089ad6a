//! A fitted HPF, and what only its posterior can tell.

use std::any::Any;
use std::borrow::Cow;
use std::ops::Range;

use super::bound::{elbo, poisson_terms};
use super::replicate::{Replicate, replicate};
use super::{Check, Gammas, HpfRecipe, not_hpf};
use crate::archive::{Archive, Parts};
use crate::data::{Pairs, UNSEEN};
use crate::error::Result;
use crate::linalg::Matrix;
use crate::rank::{Catalogue, DotProducts, Ranked, Scores};
use crate::recommend::counts::Scaling;
use crate::recommend::factors::Side;
use crate::recommend::{FactorModel, Factors, Histories, Interactions, Recommender, Record, Request};
use crate::runtime::{Cached, Job};

const FOLD_IN_ITERATIONS: usize = 50;

pub struct Posterior {
    pub users: Gammas,
    pub items: Gammas,
}

pub struct Hpf {
    pub posterior: Posterior,
    scaling: Scaling,
    checks: Vec<Check>,
    means: Cached<Factors>,
}

/// The name of one of a side's arrays in a file.
pub(super) fn part_name(side: Side, part: &str) -> String {
    match side {
        Side::Users => format!("theta.{part}"),
        Side::Items => format!("beta.{part}"),
    }
}

impl Gammas {
    pub(super) fn save<'a>(&'a self, parts: &mut Parts<'a>, side: Side) {
        self.save_rows(parts, side, 0..self.shapes.rows());
    }

    pub(super) fn save_rows<'a>(&'a self, parts: &mut Parts<'a>, side: Side, rows: Range<usize>) {
        self.shapes.save_rows(parts, &part_name(side, "shapes"), rows.clone());
        parts.put(&part_name(side, "row_rates"), &self.row_rates[rows]);
        parts.put(&part_name(side, "factor_rates"), &self.factor_rates);
    }

    /// The sum of the log-likelihoods of some of these users' pairs.
    pub(super) fn likelihood_of(&self, items: &Self, pairs: &Pairs, job: &Job) -> Result<f64> {
        let terms = poisson_terms(&self.means()?, &items.means()?, pairs, job)?;
        Ok(terms.observed - terms.expected)
    }
}

impl HpfRecipe {
    pub(super) fn load_side(&self, archive: &Archive, side: Side, rows: usize, job: &Job) -> Result<Gammas> {
        let shapes = Matrix::load(archive, &part_name(side, "shapes"), rows, self.factoring.factors)?;
        let row_rates = archive.take(&part_name(side, "row_rates"))?;
        Gammas::restore(
            self.prior(side),
            shapes,
            row_rates,
            archive.take(&part_name(side, "factor_rates"))?,
            job,
        )
    }

    pub(super) fn load_posterior(
        &self,
        archive: &Archive,
        data: &Interactions,
        job: &Job,
    ) -> Result<Posterior> {
        Ok(Posterior {
            users: self.load_side(archive, Side::Users, data.users.count(), job)?,
            items: self.load_side(archive, Side::Items, data.items.count(), job)?,
        })
    }
}

impl Hpf {
    pub(super) fn new(posterior: Posterior, scaling: Scaling, checks: Vec<Check>) -> Self {
        Self { posterior, scaling, checks, means: Cached::default() }
    }
}

impl FactorModel for Hpf {
    fn factors(&self) -> Result<&Factors> {
        self.means.get(|| Ok(Factors::new(self.posterior.users.means()?, self.posterior.items.means()?)))
    }

    fn fold_in(&self, histories: Histories, job: &Job) -> Result<Matrix> {
        let Posterior { users: trained, items } = &self.posterior;
        let pairs = self.scaling.apply(histories);
        let shapes = Matrix::filled(pairs.rows(), items.shapes.factors, trained.prior.shape)?;
        let mut users =
            Gammas::restore(trained.prior, shapes, vec![1.0; pairs.rows()], items.totals.clone(), job)?;
        for _ in 0..FOLD_IN_ITERATIONS {
            users.update(items, Some(&pairs), job)?;
        }
        users.means()
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.posterior.users.save(parts, Side::Users);
        self.posterior.items.save(parts, Side::Items);
    }

    fn record(&self) -> Record {
        Record { checks: self.checks.clone(), ..Record::default() }
    }
}

fn every_row(side: &Gammas) -> Vec<u32> {
    (0..side.shapes.rows() as u32).collect()
}

/// For a recommender that is an HPF.
impl Recommender {
    pub fn posterior(&self) -> Result<&Posterior> {
        (&*self.scorer as &dyn Any).downcast_ref().map(|hpf: &Hpf| &hpf.posterior).ok_or_else(not_hpf)
    }

    /// The evidence lower bound on the training pairs.
    pub fn elbo(&self, job: &Job) -> Result<f64> {
        let Posterior { users, items } = self.posterior()?;
        elbo(users, items, &self.scaling.apply(self.data.histories()), job)
    }

    /// The log-likelihood of the whole matrix whose entries are `data`, or else the training pairs.
    pub fn log_likelihood(&self, data: Option<&Interactions>, job: &Job) -> Result<f64> {
        let Factors { users, items, .. } = self.factor_model()?.factors()?;
        let aligned = data.map(|data| data.aligned_with(&self.data, job)).transpose()?;
        let pairs = self.scaling.apply(aligned.as_ref().map_or(self.data.histories(), Histories::from));
        let expected: f64 =
            users.totals().iter().zip(items.totals()).map(|(users, items)| users * items).sum();
        Ok(poisson_terms(users, items, &pairs, job)?.observed - expected)
    }

    /// A data set drawn from the posterior. The seeds are of the users, the items and the events.
    pub fn replicate(&self, [user_seed, item_seed, seed]: [u64; 3], job: &Job) -> Result<Replicate> {
        let Posterior { users, items } = self.posterior()?;
        replicate(
            &users.draw(&every_row(users), user_seed, job)?,
            &items.draw(&every_row(items), item_seed, job)?,
            seed,
            job,
        )
    }

    /// Like `recommend`, but by one draw from the posterior. The seeds are of the users and the items.
    pub fn explore(
        &self,
        users: &[u32],
        request: &Request,
        [user_seed, item_seed]: [u64; 2],
        job: &Job,
    ) -> Result<Ranked> {
        let posterior = self.posterior()?;
        let known = Vec::from_iter(users.iter().copied().filter(|&user| user != UNSEEN));
        let mut tastes = Matrix::zeros(self.data.users.count(), posterior.users.shapes.factors)?;
        tastes.place(&posterior.users.draw(&known, user_seed, job)?, known);
        let items = posterior.items.draw(&every_row(&posterior.items), item_seed, job)?;
        let scores = |allowed: Option<&[u32]>| -> Result<Box<dyn Scores>> {
            Ok(Box::new(DotProducts::new(Cow::Owned(tastes), Cow::Owned(Catalogue::new(&items, allowed)?))?))
        };
        self.rank(scores, users, &self.data.pairs, request, job)
    }
}
