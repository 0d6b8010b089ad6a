//! Models that update the users with the items fixed, and then the other way round: ALS and NMF.

use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;

use super::counts::Scaling;
use super::factors::{Factoring, Side};
use super::scorer::Previous;
use super::{FactorModel, Factors, Histories, Interactions, ItemScorer, Recipe, Record, noise};
use crate::archive::{Archive, Parts};
use crate::data::Pairs;
use crate::error::Result;
use crate::linalg::Matrix;
use crate::runtime::Job;

/// What differs between the two. The pairs are already scaled.
pub(super) trait Method: Clone + Send + Sync + 'static {
    /// The settings that depend on the data.
    fn resolve(&self, _pairs: &Pairs) -> Record {
        Record::default()
    }

    fn start_range(&self, pairs: &Pairs, factors: usize) -> Range<f32>;

    /// Updates one side, with the other held fixed.
    fn step(
        &self,
        record: &Record,
        own: &mut Matrix,
        others: &Matrix,
        pairs: &Pairs,
        job: &Job,
    ) -> Result<()>;

    fn fold_in(&self, record: &Record, items: &Matrix, histories: &Pairs, job: &Job) -> Result<Matrix>;
}

#[derive(Serialize)]
pub(super) struct Alternating<M> {
    #[serde(flatten)]
    pub factoring: Factoring,
    pub iterations: usize,
    #[serde(flatten)]
    pub method: M,
}

struct Alternated<M> {
    method: M,
    scaling: Scaling,
    record: Record,
    factors: Factors,
}

impl<M: Method> Alternating<M> {
    fn iterations(&self, is_update: bool) -> usize {
        if is_update { self.iterations.div_ceil(4) } else { self.iterations }
    }
}

impl<M: Method> Recipe for Alternating<M> {
    fn scaling(&self, pairs: &Pairs, _: bool) -> Scaling {
        self.factoring.scaling(pairs)
    }

    fn iterations(&self, is_update: bool) -> Option<usize> {
        Some(self.iterations(is_update))
    }

    fn learn(
        &self,
        data: &Arc<Interactions>,
        scaling: Scaling,
        previous: Option<Previous>,
        job: &Job,
    ) -> Result<Box<dyn ItemScorer>> {
        let Factoring { factors, seed, .. } = self.factoring;
        let by_user = scaling.apply(data.histories());
        let by_item = by_user.transposed(job)?;
        let record = self.method.resolve(&by_user);
        let range = self.method.start_range(&by_user, factors);
        let start = |side: Side| noise(data.keys(side)?, factors, range.clone(), side.seed(seed));
        let mut users = start(Side::Users)?;
        let mut items = start(Side::Items)?;
        if let Some(previous) = previous {
            let old = &previous.parameters::<Alternated<M>>()?.factors;
            users.place(&old.users, previous.users.iter().copied());
            items.place(&old.items, previous.items.iter().copied());
        }
        for _ in 0..self.iterations(previous.is_some()) {
            self.method.step(&record, &mut users, &items, &by_user, job)?;
            self.method.step(&record, &mut items, &users, &by_item, job)?;
            job.advance(1);
        }
        Ok(Box::new(Alternated {
            method: self.method.clone(),
            scaling,
            record,
            factors: Factors::new(users, items),
        }))
    }

    fn load(
        &self,
        data: &Arc<Interactions>,
        scaling: Scaling,
        record: Record,
        archive: &Archive,
        _: &Job,
    ) -> Result<Box<dyn ItemScorer>> {
        let factors = Factors::load(archive, data, self.factoring.factors)?;
        Ok(Box::new(Alternated { method: self.method.clone(), scaling, record, factors }))
    }
}

impl<M: Method> FactorModel for Alternated<M> {
    fn factors(&self) -> Result<&Factors> {
        Ok(&self.factors)
    }

    fn fold_in(&self, histories: Histories, job: &Job) -> Result<Matrix> {
        self.method.fold_in(&self.record, &self.factors.items, &self.scaling.apply(histories), job)
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.factors.save(parts);
    }

    fn record(&self) -> Record {
        self.record.clone()
    }
}
