//! A sparse item-to-item model, whose scores are sums of reasons.

mod ridge;

use std::borrow::Cow;
use std::sync::Arc;

use serde::Serialize;

use super::counts::Scaling;
use super::nearby::Reason;
use super::padding::Padding;
use super::scorer::Previous;
use super::sparse::{Products, Rows};
use super::{Counts, Histories, Interactions, ItemScorer, Recipe, Record, Settings};
use crate::archive::{Archive, Parts};
use crate::data::{Pairs, Reindexed, Shape};
use crate::error::Result;
use crate::rank::{Scores, Sums};
use crate::runtime::{Cached, Job, Spare};
use crate::settings::{Arguments, Auto};

pub(super) const NEIGHBORS: usize = 100;

/// For each item, what having it adds to the score of each other one.
pub(super) struct Links {
    pub weights: Pairs,
    both_ways: Cached<Pairs>,
}

impl Links {
    pub fn learn(pairs: &Pairs, neighbors: usize, job: &Job) -> Result<Self> {
        Ok(Self { weights: ridge::weights(pairs, neighbors, job)?, both_ways: Cached::default() })
    }

    /// The mean of each two items' weights for each other, where it is positive.
    pub fn likeness(&self, job: &Job) -> Result<&Pairs> {
        self.both_ways.get(|| {
            let same = Vec::from_iter(0..self.weights.columns as u32);
            let back = self.weights.transposed(job)?;
            let parts = [&self.weights, &back].map(|pairs| Reindexed { pairs, rows: &same, columns: &same });
            let sums = Pairs::merged(&parts, self.weights.shape(), job)?;
            Ok(sums.filter_map(|pair| (pair.value > 0.0).then_some(pair.value / 2.0)))
        })
    }

    /// The terms of the score that a row of `histories` gives an item.
    pub fn reasons(&self, histories: &Pairs, user: u32, item: u32) -> Vec<Reason> {
        let history = histories.entries(user as usize..user as usize + 1);
        let reason = |because: u32, value: f32| {
            Some(Reason { because, weight: value * self.weights.get(because, item)? })
        };
        history.filter_map(|pair| reason(pair.column, pair.value)).collect()
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str) {
        self.weights.save(parts, name);
    }

    pub fn load(archive: &Archive, name: &str, items: usize) -> Result<Self> {
        let weights = Pairs::load(archive, name, Shape { rows: items, columns: items }, f32::is_finite)?;
        Ok(Self { weights, both_ways: Cached::default() })
    }
}

#[derive(Serialize)]
struct NeighborsRecipe {
    neighbors: usize,
    counts: Counts,
    seed: u64,
}

pub fn settings(arguments: &Arguments) -> Result<Settings> {
    Settings::read("Neighbors", arguments, |given| {
        Ok(NeighborsRecipe {
            neighbors: given.or("neighbors", NEIGHBORS).whole(1, 1000)? as usize,
            counts: given.or("counts", "binary").choice(&[Counts::Binary, Counts::Log])?,
            seed: given.seed()?,
        })
    })
}

struct Neighbors {
    links: Links,
    scaling: Scaling,
    /// Those of the fit, scaled.
    histories: Pairs,
    padding: Padding,
    spare: Spare<Sums>,
}

impl Recipe for NeighborsRecipe {
    fn scaling(&self, pairs: &Pairs, _: bool) -> Scaling {
        Scaling::choose(Auto::Fixed(self.counts), 1.0, pairs)
    }

    fn learn(
        &self,
        data: &Arc<Interactions>,
        scaling: Scaling,
        _: Option<Previous>,
        job: &Job,
    ) -> Result<Box<dyn ItemScorer>> {
        let histories = scaling.apply(data.histories());
        let links = Links::learn(&histories, self.neighbors, job)?;
        let padding = Padding::new(histories.column_sums());
        Ok(Box::new(Neighbors { links, scaling, histories, padding, spare: Spare::default() }))
    }

    fn load(
        &self,
        data: &Arc<Interactions>,
        scaling: Scaling,
        _: Record,
        archive: &Archive,
        _: &Job,
    ) -> Result<Box<dyn ItemScorer>> {
        let links = Links::load(archive, "links", data.items.count())?;
        Ok(Box::new(Neighbors {
            links,
            scaling,
            histories: scaling.apply(data.histories()),
            padding: Padding::load(archive, data.items.count())?,
            spare: Spare::default(),
        }))
    }
}

impl ItemScorer for Neighbors {
    fn scores<'a>(
        &'a self,
        histories: Option<Histories<'a>>,
        _: Option<&[u32]>,
        _: &Job,
    ) -> Result<Box<dyn Scores + 'a>> {
        let rows = histories
            .map_or(Cow::Borrowed(&self.histories), |histories| Cow::Owned(self.scaling.apply(histories)));
        Ok(Box::new(Products {
            rows,
            matrix: &self.links.weights,
            padding: Some(&self.padding),
            spare: &self.spare,
        }))
    }

    fn similarities(&self, job: &Job) -> Result<Box<dyn Scores + '_>> {
        Ok(Box::new(Rows(self.links.likeness(job)?)))
    }

    fn reasons(&self, user: u32, item: u32) -> Result<Vec<Reason>> {
        Ok(self.links.reasons(&self.histories, user, item))
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.links.save(parts, "links");
        self.padding.save(parts);
    }
}
