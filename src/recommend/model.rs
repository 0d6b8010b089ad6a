//! A recommender of any kind. It never changes: learning more events builds the next one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::blend::leading;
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
    /// The pairs of the last fit that started from nothing.
    first_pairs: usize,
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
    unit: f32,
    half_life: Option<f64>,
    /// The time from which events fade; by default that of the latest.
    end: Option<f64>,
    /// By default all that it has.
    first_pairs: Option<usize>,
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
            first_pairs: data.pairs.count(),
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
        data.check_features()?;
        let scaling = settings.scaling(&data, roles.value.is_some())?;
        let scorer = settings.recipe.learn(&data, scaling, None, job)?;
        Ok(Self::new(settings, roles, data, scaling, scorer))
    }

    /// The model after more events, from a few iterations that start at this one unless the log has outgrown it.
    pub fn extended(&self, new: &Interactions, job: &Job) -> Result<Self> {
        let all = self.data.plus(new, job)?;
        if new.user_traits.is_some() || new.item_traits.is_some() {
            all.data.check_features()?;
        }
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
        let Self { settings, roles, .. } = self;
        if !self.scorer.members().is_empty() {
            let blend = settings.recipe.learn(&data, Scaling::NONE, Some(previous), job)?;
            let scaling = leading(blend.members()).map_or(self.scaling, |member| member.scaling);
            return Ok(Self::new(settings.clone(), roles.clone(), data, scaling, blend));
        }
        let scaling = settings.scaling(&data, roles.value.is_some())?;
        // A few iterations do not leave the optimum of a much smaller log. Doubling keeps the cost of all
        // the fresh starts near that of the last.
        let goes_on = scaling.is_like(self.scaling) && data.pairs.count() / 2 < self.first_pairs;
        let scorer = settings.recipe.learn(&data, scaling, goes_on.then_some(previous), job)?;
        let first_pairs = if goes_on { self.first_pairs } else { data.pairs.count() };
        Ok(Self { first_pairs, ..Self::new(settings.clone(), roles.clone(), data, scaling, scorer) })
    }

    pub fn counts(&self) -> Counts {
        self.scaling.counts
    }

    /// The age at which an event counts half, on the clock of the times.
    pub fn half_life(&self) -> Option<f64> {
        self.scaling.half_life()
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
            unit: self.scaling.unit,
            half_life: self.half_life(),
            end: self.data.timeline.as_ref().map(|timeline| timeline.end),
            first_pairs: Some(self.first_pairs),
            record: self.scorer.record(),
        })
    }

    pub fn load(settings: Settings, fitted: Fitted, archive: &Archive, job: &Job) -> Result<Self> {
        let mut data = Interactions::load(archive, fitted.rows)?;
        sound("pairs", data.pairs.count() > 0 && fitted.rows < 1 << 62)?;
        sound("unit", Pairs::is_count(fitted.unit))?;
        sound("half_life", fitted.half_life.is_none_or(|half_life| half_life > 0.0))?;
        if let Some(timeline) = &mut data.timeline {
            timeline.end = fitted.end.unwrap_or_else(|| timeline.latest());
            sound("end", timeline.events().iter().any(|event| event.time == timeline.end))?;
        }
        let data = Arc::new(data);
        let half_life = settings.given_half_life(&data)?.or(fitted.half_life);
        let scaling = settings.recipe.scaling(&data.pairs, false).with_counts(fitted.counts, fitted.unit);
        let scaling = scaling.fading(data.histories(), half_life);
        let scorer = settings.recipe.load(&data, scaling, fitted.record, archive, job)?;
        let first_pairs = fitted.first_pairs.unwrap_or(data.pairs.count());
        Ok(Self { first_pairs, ..Self::new(settings, fitted.roles, data, scaling, scorer) })
    }
}
