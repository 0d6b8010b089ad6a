//! What a kind of recommender must do.

use std::any::Any;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::counts::Scaling;
use super::horizons::Horizons;
use super::hpf::Check;
use super::nearby::Reason;
use super::{FactorModel, Histories, Interactions, Recommender};
use crate::archive::{Archive, Parts};
use crate::data::Pairs;
use crate::error::{Error, Result, invalid};
use crate::rank::{Scores, scores_of_pairs};
use crate::runtime::Job;
use crate::settings::{Arguments, Description, Reader, Span};

/// What a fit chose and saw, beside its parameters.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Record {
    /// The penalty that ALS used.
    pub l2: Option<f64>,
    /// Each look that HPF's stopping rule took.
    pub checks: Vec<Check>,
}

/// The parameters of a recommender.
pub trait ItemScorer: Any + Send + Sync {
    /// The scores of the users of the fit, or of new users with these `histories`. Items that are not
    /// `allowed` will be filtered out, so they need not be scored.
    fn scores<'a>(
        &'a self,
        histories: Option<Histories<'a>>,
        allowed: Option<&[u32]>,
        job: &Job,
    ) -> Result<Box<dyn Scores + 'a>>;

    /// How alike each two items are.
    fn similarities(&self, job: &Job) -> Result<Box<dyn Scores + '_>>;

    /// The score of each pair, bit for bit as a ranking has it; 0 where either is out of range.
    fn pair_scores(&self, users: &[u32], items: &[u32], job: &Job) -> Result<Vec<f32>> {
        scores_of_pairs(&*self.scores(None, None, job)?, users, items, job)
    }

    /// What in a user's history speaks for an item.
    fn reasons(&self, _user: u32, _item: u32) -> Result<Vec<Reason>> {
        Err(Error::Unsupported("only Neighbors and Ranker give reasons".into()))
    }

    /// A score of each item for users who are unknown, if it has a better one than the number of users.
    fn for_anyone(&self) -> Option<Vec<f32>> {
        None
    }

    /// This scorer, if its scores are dot products.
    fn as_factor_model(&self) -> Option<&dyn FactorModel> {
        None
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>);

    fn record(&self) -> Record {
        Record::default()
    }

    /// The models that it is made of.
    fn members(&self) -> &[Arc<Recommender>] {
        &[]
    }
}

/// The last fit's parameters, and where its users and items now are.
#[derive(Clone, Copy)]
pub struct Previous<'a> {
    pub scorer: &'a dyn ItemScorer,
    pub users: &'a [u32],
    pub items: &'a [u32],
}

impl<'a> Previous<'a> {
    pub(super) fn parameters<T: ItemScorer>(self) -> Result<&'a T> {
        (self.scorer as &dyn Any)
            .downcast_ref()
            .ok_or_else(|| invalid!("the last fit was of another kind of model"))
    }
}

/// The settings of one kind of recommender.
pub trait Recipe: Any + Send + Sync {
    /// What is done to these summed values. `has_values` says that a column of them was named.
    fn scaling(&self, pairs: &Pairs, has_values: bool) -> Scaling;

    /// How many iterations a fit or an update reports as progress, if that is known.
    fn iterations(&self, _is_update: bool) -> Option<usize> {
        None
    }

    fn learn(
        &self,
        data: &Arc<Interactions>,
        scaling: Scaling,
        previous: Option<Previous>,
        job: &Job,
    ) -> Result<Box<dyn ItemScorer>>;

    fn load(
        &self,
        data: &Arc<Interactions>,
        scaling: Scaling,
        record: Record,
        archive: &Archive,
        job: &Job,
    ) -> Result<Box<dyn ItemScorer>>;
}

/// The settings that every kind has.
#[derive(Serialize)]
struct Shared {
    half_life: Option<Span>,
}

#[derive(Clone)]
pub struct Settings {
    pub description: Description,
    pub recipe: Arc<dyn Recipe>,
    pub half_life: Option<Span>,
}

impl Settings {
    /// The half-life that the settings give, on the clock of `data`.
    pub(super) fn given_half_life(&self, data: &Interactions) -> Result<Option<f64>> {
        let Some(half_life) = &self.half_life else { return Ok(None) };
        let lacks_times = || invalid!("half_life needs the column of times; name it in time=");
        half_life.on(data.timeline.as_ref().ok_or_else(lacks_times)?.clock).map(Some)
    }

    /// The scaling for a fit. Events that have times fade, by a half-life that suits them unless one is given.
    pub(super) fn scaling(&self, data: &Interactions, has_values: bool) -> Result<Scaling> {
        let suited = || Horizons::of(data.timeline.as_ref()?).half_life();
        let half_life = self.given_half_life(data)?.or_else(suited);
        Ok(self.recipe.scaling(&data.pairs, has_values).fading(data.histories(), half_life))
    }

    pub(super) fn read<R: Recipe + Serialize>(
        kind: &'static str,
        arguments: &Arguments,
        read_recipe: impl for<'a> FnOnce(&'a Reader<'a>) -> Result<R>,
    ) -> Result<Self> {
        let given = Reader::new(kind, arguments);
        let recipe = read_recipe(&given)?;
        let shared = Shared { half_life: given.half_life()? };
        Ok(Self {
            description: given.describe_both(&shared, &recipe)?,
            recipe: Arc::new(recipe),
            half_life: shared.half_life,
        })
    }
}
