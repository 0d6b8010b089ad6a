//! The list of all kinds of model.

use serde_json::Value;

use super::chain::ChainSettings;
use crate::error::{Result, invalid};
use crate::predict::Task::{Classification, Regression};
use crate::predict::{self, factorization, ftrl};
use crate::settings::{Arguments, Description, EnsembleSettings};
use crate::{encode, recommend};

/// The checked settings of a model of any kind.
#[derive(Clone)]
pub enum ModelSettings {
    Predictor(predict::PredictorSettings),
    Average(EnsembleSettings),
    Chain(ChainSettings),
    Encoder(encode::EncoderSettings),
    Recommender(recommend::RecommenderSettings),
    Blend(EnsembleSettings),
}

impl ModelSettings {
    /// `kind` is the name of the model's class in Python.
    pub fn read(kind: &str, arguments: &Arguments) -> Result<Self> {
        match kind {
            "FTRL" => ftrl::settings(Classification, arguments).map(Self::Predictor),
            "FM" => factorization::fm_settings(Classification, arguments).map(Self::Predictor),
            "FFM" => factorization::ffm_settings(Classification, arguments).map(Self::Predictor),
            "FTRLRegressor" => ftrl::settings(Regression, arguments).map(Self::Predictor),
            "FMRegressor" => factorization::fm_settings(Regression, arguments).map(Self::Predictor),
            "FFMRegressor" => factorization::ffm_settings(Regression, arguments).map(Self::Predictor),
            "Effects" => predict::effects::settings(arguments).map(Self::Predictor),
            "BoostedEffects" => predict::effects::boosted_settings(arguments).map(Self::Predictor),
            "Average" => EnsembleSettings::read("Average", arguments).map(Self::Average),
            "Chain" => ChainSettings::read(arguments).map(Self::Chain),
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
            Self::Chain(settings) => &settings.description,
            Self::Average(settings) | Self::Blend(settings) => &settings.description,
        }
    }

    /// The same settings, with one argument changed.
    pub fn with(&self, name: &str, value: impl Into<Value>) -> Result<Self> {
        Self::read(self.description().kind, &self.description().arguments().with(name, value))
    }

    pub fn predictor(&self) -> Result<predict::PredictorSettings> {
        let Self::Predictor(settings) = self else { return Err(self.description().is_no("single model")) };
        Ok(settings.clone())
    }

    pub fn encoder(&self) -> Result<encode::EncoderSettings> {
        let Self::Encoder(settings) = self else { return Err(self.description().is_no("encoder")) };
        Ok(settings.clone())
    }

    pub fn recommender(&self) -> Result<recommend::RecommenderSettings> {
        let Self::Recommender(settings) = self else { return Err(self.description().is_no("recommender")) };
        Ok(settings.clone())
    }
}
