//! A fitted model of any kind, and its file. Only this module knows all the kinds.
//!
//! ```no_run
//! use manyhot::data::Value;
//! use manyhot::model::Saved;
//! use manyhot::runtime::Job;
//!
//! let model = Saved::open("clicks.mh".as_ref(), &Job::default())?.model;
//! let row = [Value::Text(b"news".into()), Value::Whole(7)];
//! let logit = model.predictor()?.score_one(&row)?;
//! # Ok::<(), manyhot::error::Error>(())
//! ```

mod average;
mod chain;
mod file;
mod migrate;
mod sources;

use std::sync::Arc;

pub use average::Average;
pub use chain::Chain;
pub use file::{Metadata, Saved, Trial};

use crate::encode::{self, Encoder};
use crate::error::{Error, Result, invalid};
use crate::predict::{self, Predictor, SinglePredictor, Task};
use crate::recommend::{self, Recommender};
use crate::settings::{Arguments, Description, EnsembleSettings};

/// The checked settings of a model of any kind.
#[derive(Clone)]
pub enum ModelSettings {
    Predictor(predict::PredictorSettings),
    Average(EnsembleSettings),
    Chain(Description),
    Encoder(encode::EncoderSettings),
    Recommender(recommend::RecommenderSettings),
    Blend(EnsembleSettings),
}

impl ModelSettings {
    /// `kind` is the name of the model's class in Python.
    pub fn read(kind: &str, arguments: &Arguments) -> Result<Self> {
        match kind {
            "FTRL" => predict::ftrl::settings(Task::Classification, arguments).map(Self::Predictor),
            "FM" => predict::factorization::fm_settings(Task::Classification, arguments).map(Self::Predictor),
            "FFM" => {
                predict::factorization::ffm_settings(Task::Classification, arguments).map(Self::Predictor)
            }
            "FTRLRegressor" => predict::ftrl::settings(Task::Regression, arguments).map(Self::Predictor),
            "FMRegressor" => {
                predict::factorization::fm_settings(Task::Regression, arguments).map(Self::Predictor)
            }
            "FFMRegressor" => {
                predict::factorization::ffm_settings(Task::Regression, arguments).map(Self::Predictor)
            }
            "Effects" => predict::effects::settings(arguments).map(Self::Predictor),
            "BoostedEffects" => predict::boosted::settings(arguments).map(Self::Predictor),
            "Average" => EnsembleSettings::read("Average", arguments).map(Self::Average),
            "Chain" => chain::settings(arguments).map(Self::Chain),
            "HistoryEncoder" => encode::history::settings(arguments).map(Self::Encoder),
            "BlockEncoder" => encode::settings::block(arguments).map(Self::Encoder),
            "CountEncoder" => encode::settings::count(arguments).map(Self::Encoder),
            "TargetEncoder" => encode::settings::target(arguments).map(Self::Encoder),
            "HierarchicalEncoder" => encode::settings::hierarchical(arguments).map(Self::Encoder),
            "HPF" => recommend::hpf::settings(arguments).map(Self::Recommender),
            "ALS" => recommend::als::settings(arguments).map(Self::Recommender),
            "NMF" => recommend::nmf::settings(arguments).map(Self::Recommender),
            "Popularity" => recommend::popularity::settings(arguments).map(Self::Recommender),
            "Neighbors" => recommend::neighbors::settings(arguments).map(Self::Recommender),
            "Ranker" => recommend::ranker::settings(arguments).map(Self::Recommender),
            "Blend" => EnsembleSettings::read("Blend", arguments).map(Self::Blend),
            _ => Err(invalid!("it holds an unknown kind of model, '{kind}'; upgrade manyhot")),
        }
    }

    pub fn description(&self) -> &Description {
        match self {
            Self::Predictor(settings) => &settings.description,
            Self::Encoder(settings) => &settings.description,
            Self::Recommender(settings) => &settings.description,
            Self::Chain(description) => description,
            Self::Average(weighing) | Self::Blend(weighing) => &weighing.description,
        }
    }
}

/// Clones share the model.
#[derive(Clone)]
pub enum Model {
    Predictor(Arc<SinglePredictor>),
    Average(Arc<Average>),
    Chain(Arc<Chain>),
    Encoder(Arc<Encoder>),
    Recommender(Arc<Recommender>),
}

impl Model {
    /// An `Average`, a `Chain` or a `Blend` of fitted models.
    pub fn of_members(settings: &ModelSettings, members: Vec<Self>) -> Result<Self> {
        match settings {
            ModelSettings::Average(weighing) => {
                Ok(Self::Average(Arc::new(Average::new(weighing.clone(), members)?)))
            }
            ModelSettings::Chain(description) => {
                Ok(Self::Chain(Arc::new(Chain::new(description.clone(), members)?)))
            }
            ModelSettings::Blend(weighing) => {
                let members =
                    members.iter().map(|member| member.recommender().cloned()).collect::<Result<_>>()?;
                Ok(Self::Recommender(Arc::new(Recommender::blend(weighing, members)?)))
            }
            _ => Err(invalid!("{} is not made of other models", settings.description().kind)),
        }
    }

    pub fn description(&self) -> &Description {
        match self {
            Self::Predictor(model) => &model.setup.settings.description,
            Self::Average(model) => &model.weighing.description,
            Self::Chain(model) => &model.description,
            Self::Encoder(model) => &model.settings.description,
            Self::Recommender(model) => model.description(),
        }
    }

    /// The models that it is made of.
    pub fn members(&self) -> Vec<Self> {
        match self {
            Self::Average(model) => model.members(),
            Self::Chain(model) => model.members(),
            Self::Recommender(model) => model.members().iter().cloned().map(Self::Recommender).collect(),
            Self::Predictor(_) | Self::Encoder(_) => Vec::new(),
        }
    }

    fn is_no(&self, what: &str) -> Error {
        Error::Unsupported(format!("{} is no {what}", self.description().kind))
    }

    pub fn predictor(&self) -> Result<&dyn Predictor> {
        match self {
            Self::Predictor(model) => Ok(&**model),
            Self::Average(model) => Ok(&**model),
            Self::Chain(model) => Ok(&**model),
            _ => Err(self.is_no("click model or regressor")),
        }
    }

    pub fn encoder(&self) -> Result<&Arc<Encoder>> {
        if let Self::Encoder(model) = self { Ok(model) } else { Err(self.is_no("encoder")) }
    }

    pub fn recommender(&self) -> Result<&Arc<Recommender>> {
        if let Self::Recommender(model) = self { Ok(model) } else { Err(self.is_no("recommender")) }
    }
}
