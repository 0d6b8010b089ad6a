//! A kind of recommender: its settings, and how it fits and loads a scorer. A kind imports all of this file.

use std::any::Any;
pub use std::sync::Arc;

pub use serde::Serialize;
use serde::de::DeserializeOwned;
pub use serde_json::{Value, json};

pub use super::log::{CountTransform, Queries, Scaling, ShardedLog};
use super::log::{Horizons, Interactions, Renumbering};
pub use super::scorer::{DynScorer, Factors, ItemScorer};
pub use crate::archive::{Archive, Parts};
pub use crate::data::Pairs;
pub use crate::error::Result;
use crate::error::{Error, invalid};
pub use crate::linalg::Matrix;
pub use crate::runtime::{Cached, Job};
pub use crate::settings::{Arguments, Auto, Reader};
use crate::settings::{Description, Span};

/// A log, and how a model scales its values.
#[derive(Clone)]
pub struct ScaledLog {
    pub data: Arc<Interactions>,
    pub scaling: Scaling,
}

/// The scorer of the last fit, and where its users and items are in the new log.
#[derive(Clone, Copy)]
pub struct WarmStart<'a> {
    pub scorer: &'a dyn ItemScorer,
    pub positions: &'a Renumbering,
}

/// What a file holds of a scorer.
pub struct SavedScorer {
    pub record: Value,
    pub arrays: Vec<u8>,
}

pub trait RecommenderAlgorithm: Any + Send + Sync {
    /// What is done to these summed values. `has_values` says that a column of them was named.
    fn scaling(&self, pairs: &Pairs, has_values: bool) -> Scaling;

    /// How many iterations a fit or an update reports as progress, if that is known.
    fn iterations(&self, _is_update: bool) -> Option<usize> {
        None
    }

    fn fit(&self, train: &ScaledLog, warm: Option<WarmStart>, job: &Job) -> Result<DynScorer>;

    /// A fit on what is left of the log of `old`. No sum or factor may keep anything of the rest.
    fn fit_to_rest(&self, train: &ScaledLog, _old: &dyn ItemScorer, job: &Job) -> Result<DynScorer> {
        self.fit(train, None, job)
    }

    /// A fit on a log that no node holds. What it chooses before it learns, it takes from a `sample` of the users.
    fn fit_on_cluster(&self, _log: &ShardedLog, _sample: &ScaledLog, _job: &Job) -> Result<SavedScorer> {
        Err(Error::Unsupported("this model needs all the pairs in one place; call its own fit".into()))
    }

    /// From the scorer's `record` and the arrays that it saved.
    fn load(&self, train: &ScaledLog, record: Value, archive: &Archive, job: &Job) -> Result<DynScorer>;
}

#[derive(Clone)]
pub struct RecommenderSettings {
    pub description: Description,
    pub algorithm: Arc<dyn RecommenderAlgorithm>,
    half_life: Option<Span>,
}

impl SavedScorer {
    pub fn of(scorer: &dyn ItemScorer) -> Result<Self> {
        let mut parts = Parts::default();
        scorer.save(&mut parts);
        Ok(Self { record: scorer.record(), arrays: parts.to_bytes()? })
    }
}

impl ScaledLog {
    pub fn pairs(&self) -> Pairs {
        self.scaling.apply(self.data.queries())
    }
}

impl<'a> WarmStart<'a> {
    pub fn scorer_as<T: ItemScorer>(self) -> Result<&'a T> {
        scorer_as(self.scorer)
    }
}

pub fn scorer_as<T: ItemScorer>(scorer: &dyn ItemScorer) -> Result<&T> {
    (scorer as &dyn Any).downcast_ref().ok_or_else(|| invalid!("the last fit was of another kind of model"))
}

pub fn read_record<T: DeserializeOwned>(record: Value) -> Result<T> {
    serde_json::from_value(record).map_err(|error| invalid!("it is damaged: {error}"))
}

impl RecommenderSettings {
    pub(super) fn read<A: RecommenderAlgorithm + Serialize>(
        kind: &'static str,
        arguments: &Arguments,
        read_algorithm: impl for<'a> FnOnce(&'a Reader<'a>) -> Result<A>,
    ) -> Result<Self> {
        let reader = Reader::new(kind, arguments);
        let algorithm = read_algorithm(&reader)?;
        let half_life = reader.half_life()?;
        let description = reader.describe_both(&json!({ "half_life": half_life }), &algorithm)?;
        Ok(Self { description, algorithm: Arc::new(algorithm), half_life })
    }

    pub(super) fn algorithm_as<A: RecommenderAlgorithm>(&self) -> Result<&A> {
        (&*self.algorithm as &dyn Any).downcast_ref().ok_or_else(|| invalid!("the model is of another kind"))
    }

    /// The half-life that the settings give, on the clock of `data`.
    pub(super) fn fixed_half_life(&self, data: &Interactions) -> Result<Option<f64>> {
        let Some(half_life) = &self.half_life else { return Ok(None) };
        let lacks_times = || invalid!("half_life needs the column of times; name it in time=");
        half_life.on(data.timeline.as_ref().ok_or_else(lacks_times)?.clock).map(Some)
    }

    /// A log as a fit sees it. Events that have times decay, by a half-life that suits them unless one is given.
    pub(super) fn scaled(&self, data: Arc<Interactions>, has_values: bool) -> Result<ScaledLog> {
        let suited = || Horizons::of(data.timeline.as_ref()?).half_life();
        let half_life = self.fixed_half_life(&data)?.or_else(suited);
        let scaling = self.algorithm.scaling(&data.pairs, has_values).decaying(data.queries(), half_life);
        Ok(ScaledLog { data, scaling })
    }
}
