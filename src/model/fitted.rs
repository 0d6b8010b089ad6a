//! A fitted model of any kind.

use std::sync::Arc;

use super::ModelSettings;
use super::average::Average;
use super::chain::Chain;
use super::members::AsPredictor;
use crate::data::Table;
use crate::encode::Encoder;
use crate::error::{Error, Result, invalid};
use crate::predict::{Predictor, SinglePredictor};
use crate::recommend::Recommender;
use crate::runtime::Job;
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

    pub(super) fn cannot_learn(&self) -> Error {
        self.description().is_no("model that can learn more rows")
    }

    /// The model that makes its scores, if that is a single one.
    fn single(&self) -> Option<&SinglePredictor> {
        match self {
            Self::Predictor(model) => Some(model),
            Self::Chain(chain) => chain.model.single(),
            _ => None,
        }
    }

    /// Whether [`Predictor::choose`] works.
    pub fn chooses(&self) -> bool {
        self.single().is_some_and(|model| model.check_has_best().is_ok() && model.blocks().is_ok())
    }

    /// Whether it gives the parts of a score, or the reasons for an item.
    pub fn explains(&self) -> bool {
        self.single().is_some() || ["Neighbors", "Ranker"].contains(&self.description().kind)
    }

    /// The names of the terms of a score, after the bias.
    pub fn term_names(&self) -> Vec<String> {
        self.single().map_or_else(Vec::new, SinglePredictor::term_names)
    }

    /// For each output of each row, its bias and then its terms.
    pub fn explain(&self, table: &Table, job: &Job) -> Result<Vec<f64>> {
        match self {
            Self::Predictor(model) => model.explain(table, None, job),
            Self::Chain(chain) => chain.model.explain(&chain.model_columns(table, job)?, job),
            _ => Err(self.description().is_no("model that explains the scores of rows")),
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
