//! A recommender of any kind. It never changes: learning more events builds the next one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::counts::Scaling;
use super::scorer::Previous;
use super::{Counts, FactorModel, Interactions, ItemScorer, Record, Roles, Settings};
use crate::archive::{Archive, Parts, sound};
use crate::data::Pairs;
use crate::error::{Error, Result, ensure};
use crate::rank::Catalogue;
use crate::runtime::{Cached, Job};

pub struct Recommender {
    pub settings: Settings,
    pub roles: Roles,
    pub data: Arc<Interactions>,
    pub(super) scaling: Scaling,
    pub scorer: Box<dyn ItemScorer>,
    /// The items for users who are unknown.
    pub(super) popular: Cached<Catalogue>,
    pub(super) by_item: Cached<Pairs>,
}

/// The part of a recommender that is saved as JSON.
#[derive(Deserialize, Serialize)]
pub struct Fitted {
    roles: Roles,
    rows: usize,
    counts: Counts,
    record: Record,
}

pub(super) fn check_any_pairs(data: &Interactions) -> Result<()> {
    ensure!(
        data.pairs.count() > 0,
        "there are no rows to fit on: none has a user, an item and a value above 0"
    );
    Ok(())
}

impl Recommender {
    pub(super) fn new(
        settings: Settings,
        roles: Roles,
        data: Arc<Interactions>,
        scaling: Scaling,
        scorer: Box<dyn ItemScorer>,
    ) -> Self {
        Self {
            settings,
            roles,
            data,
            scaling,
            scorer,
            popular: Cached::default(),
            by_item: Cached::default(),
        }
    }

    pub fn fit(settings: Settings, roles: Roles, data: Arc<Interactions>, job: &Job) -> Result<Self> {
        check_any_pairs(&data)?;
        let scaling =
            settings.recipe.scaling(&data.pairs).fading(data.histories(), settings.half_life.as_ref())?;
        let scorer = settings.recipe.learn(&data, scaling, None, job)?;
        Ok(Self::new(settings, roles, data, scaling, scorer))
    }

    /// The model after more events, from a few iterations that start at this one.
    pub fn extended(&self, new: &Interactions, job: &Job) -> Result<Self> {
        let all = self.data.plus(new, job)?;
        self.refitted(Arc::new(all.data), &all.users, &all.items, job)
    }

    /// `users` and `items` are where this model's are in `data`.
    pub(super) fn refitted(
        &self,
        data: Arc<Interactions>,
        users: &[u32],
        items: &[u32],
        job: &Job,
    ) -> Result<Self> {
        let previous = Previous { scorer: &*self.scorer, users, items };
        let scaling = self.scaling.fading(data.histories(), self.settings.half_life.as_ref())?;
        let scorer = self.settings.recipe.learn(&data, scaling, Some(previous), job)?;
        Ok(Self::new(self.settings.clone(), self.roles.clone(), data, scaling, scorer))
    }

    pub fn counts(&self) -> Counts {
        self.scaling.counts
    }

    pub fn factor_model(&self) -> Result<&dyn FactorModel> {
        let kind = self.settings.description.kind;
        self.scorer.as_factor_model().ok_or_else(|| Error::Unsupported(format!("{kind} has no factors")))
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<Fitted> {
        self.data.save(parts)?;
        self.scorer.save(parts);
        Ok(Fitted {
            roles: self.roles.clone(),
            rows: self.data.rows,
            counts: self.counts(),
            record: self.scorer.record(),
        })
    }

    pub fn load(settings: Settings, fitted: Fitted, archive: &Archive, job: &Job) -> Result<Self> {
        let data = Arc::new(Interactions::load(archive, fitted.rows)?);
        sound("pairs", data.pairs.count() > 0 && fitted.rows < 1 << 62)?;
        let scaling = settings.recipe.scaling(&data.pairs).with_counts(fitted.counts);
        let scaling = scaling.fading(data.histories(), settings.half_life.as_ref())?;
        let scorer = settings.recipe.load(&data, scaling, fitted.record, archive, job)?;
        Ok(Self::new(settings, fitted.roles, data, scaling, scorer))
    }
}
