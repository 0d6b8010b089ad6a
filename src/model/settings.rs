//! The list of all kinds of model.

use serde_json::Value;

use super::chain::ChainSettings;
use crate::encode::EncoderSettings;
use crate::error::{Result, invalid};
use crate::predict::Task::{Classification, Regression};
use crate::predict::boosted::BoostedEffects;
use crate::predict::effects::{self, Effects};
use crate::predict::{self, factorization, ftrl};
use crate::recommend;
use crate::settings::{Arguments, Description, EnsembleSettings, Name};

/// The checked settings of a model of any kind.
#[derive(Clone)]
pub enum ModelSettings {
    Predictor(predict::PredictorSettings),
    Average(EnsembleSettings),
    Chain(ChainSettings),
    Encoder(EncoderSettings),
    Recommender(recommend::RecommenderSettings),
    Blend(EnsembleSettings),
}

impl ModelSettings {
    /// `kind` is the name of the model's class in Python.
    pub fn read(kind: &str, arguments: &Arguments) -> Result<Self> {
        match kind {
            "FTRL" => ftrl::settings(Classification, arguments).map(Self::Predictor),
            "FM" => factorization::settings("FM", arguments).map(Self::Predictor),
            "FFM" => factorization::settings("FFM", arguments).map(Self::Predictor),
            "FTRLRegressor" => ftrl::settings(Regression, arguments).map(Self::Predictor),
            "FMRegressor" => factorization::settings("FMRegressor", arguments).map(Self::Predictor),
            "FFMRegressor" => factorization::settings("FFMRegressor", arguments).map(Self::Predictor),
            "Effects" => {
                effects::settings::<Effects>("Effects", Classification, arguments).map(Self::Predictor)
            }
            "BoostedEffects" => {
                effects::settings::<BoostedEffects>("BoostedEffects", Classification, arguments)
                    .map(Self::Predictor)
            }
            "EffectsRegressor" => {
                effects::settings::<Effects>("EffectsRegressor", Regression, arguments).map(Self::Predictor)
            }
            "BoostedEffectsRegressor" => {
                effects::settings::<BoostedEffects>("BoostedEffectsRegressor", Regression, arguments)
                    .map(Self::Predictor)
            }
            "Average" => EnsembleSettings::read("Average", arguments).map(Self::Average),
            "Chain" => ChainSettings::read(arguments).map(Self::Chain),
            "HistoryEncoder" => EncoderSettings::read("HistoryEncoder", arguments).map(Self::Encoder),
            "BlockEncoder" => EncoderSettings::read("BlockEncoder", arguments).map(Self::Encoder),
            "CountEncoder" => EncoderSettings::read("CountEncoder", arguments).map(Self::Encoder),
            "TargetEncoder" => EncoderSettings::read("TargetEncoder", arguments).map(Self::Encoder),
            "HierarchicalEncoder" => {
                EncoderSettings::read("HierarchicalEncoder", arguments).map(Self::Encoder)
            }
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

    pub fn chain(&self) -> Result<ChainSettings> {
        let Self::Chain(settings) = self else { return Err(self.description().is_no("Chain")) };
        Ok(settings.clone())
    }

    pub fn encoder(&self) -> Result<EncoderSettings> {
        let Self::Encoder(settings) = self else { return Err(self.description().is_no("encoder")) };
        Ok(settings.clone())
    }

    pub fn recommender(&self) -> Result<recommend::RecommenderSettings> {
        let Self::Recommender(settings) = self else { return Err(self.description().is_no("recommender")) };
        Ok(settings.clone())
    }
}

/// The settings of a model, and of those that it is made of. A chain's last member is its model.
#[derive(Clone)]
pub struct SettingsTree {
    pub settings: ModelSettings,
    pub members: Vec<SettingsTree>,
}

impl From<ModelSettings> for SettingsTree {
    fn from(settings: ModelSettings) -> Self {
        Self { settings, members: Vec::new() }
    }
}

impl SettingsTree {
    /// The columns that it or its members name. For a chain these are just its encoders', since its model may
    /// name their outputs.
    pub fn columns(&self) -> Vec<Name> {
        match (&self.settings, &self.members[..]) {
            (ModelSettings::Chain(_), [encoders @ .., _]) => {
                encoders.iter().flat_map(Self::columns).collect()
            }
            (settings, []) => settings.description().columns.clone(),
            (_, members) => members.iter().flat_map(Self::columns).collect(),
        }
    }

    /// The members, each with this model's seed added to its own.
    pub fn seeded_members(&self) -> Result<Vec<Self>> {
        let seed = |tree: &Self| tree.settings.description().get::<u64>("seed").unwrap_or(0);
        let seeded = |member: &Self| {
            let settings = member.settings.with("seed", seed(member).wrapping_add(seed(self)))?;
            Ok(Self { settings, members: member.members.clone() })
        };
        self.members.iter().map(seeded).collect()
    }
}
