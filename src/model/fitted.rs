//! A fitted model of any kind.

use std::sync::Arc;

use super::ModelSettings;
use super::average::Average;
use super::chain::Chain;
use super::members::AsPredictor;
use crate::encode::Encoder;
use crate::error::{Result, invalid};
use crate::predict::{Predictor, SinglePredictor};
use crate::recommend::Recommender;
use crate::settings::Description;

/// Clones share the model.
#[derive(Clone)]
pub enum Model {
    Predictor(Arc<SinglePredictor>),
    Average(Arc<Average<Model>>),
    Chain(Arc<Chain<Model>>),
    Encoder(Arc<Encoder>),
    Recommender(Arc<Recommender>),
}

impl Model {
    /// An `Average`, a `Chain` or a `Blend` of fitted models.
    pub fn of_members(settings: &ModelSettings, mut members: Vec<Self>) -> Result<Self> {
        Ok(match settings.clone() {
            ModelSettings::Average(settings) => Self::Average(Average::new(settings, members)?.into()),
            ModelSettings::Chain(settings) => {
                let model = members.pop().ok_or_else(|| invalid!("a Chain needs a model"))?;
                let encoders = members.iter().map(|member| member.encoder().cloned());
                Self::Chain(Chain::new(settings, encoders.collect::<Result<_>>()?, model)?.into())
            }
            ModelSettings::Blend(settings) => {
                let members = members.iter().map(|member| member.recommender().cloned());
                Self::Recommender(Recommender::blend(&settings, members.collect::<Result<_>>()?)?.into())
            }
            _ => return Err(settings.description().is_no("model that is made of others")),
        })
    }

    pub fn description(&self) -> &Description {
        match self {
            Self::Predictor(model) => &model.setup.settings.description,
            Self::Average(model) => &model.settings.description,
            Self::Chain(model) => &model.settings.description,
            Self::Encoder(model) => &model.settings.description,
            Self::Recommender(model) => model.description(),
        }
    }

    /// The models that it is made of.
    pub fn members(&self) -> Vec<Self> {
        match self {
            Self::Average(average) => average.members.iter().map(|member| member.model.clone()).collect(),
            Self::Chain(chain) => {
                chain.encoders().cloned().map(Self::Encoder).chain([chain.model.clone()]).collect()
            }
            Self::Recommender(model) => model.members().iter().cloned().map(Self::Recommender).collect(),
            Self::Predictor(_) | Self::Encoder(_) => Vec::new(),
        }
    }

    pub fn predictor(&self) -> Result<&dyn Predictor> {
        match self {
            Self::Predictor(model) => Ok(&**model),
            Self::Average(model) => Ok(&**model),
            Self::Chain(model) => Ok(&**model),
            _ => Err(self.description().is_no("click model or regressor")),
        }
    }

    pub fn encoder(&self) -> Result<&Arc<Encoder>> {
        let Self::Encoder(model) = self else { return Err(self.description().is_no("encoder")) };
        Ok(model)
    }

    pub fn recommender(&self) -> Result<&Arc<Recommender>> {
        let Self::Recommender(model) = self else { return Err(self.description().is_no("recommender")) };
        Ok(model)
    }
}

impl AsPredictor for Model {
    fn as_predictor(&self) -> Result<&dyn Predictor> {
        self.predictor()
    }
}
