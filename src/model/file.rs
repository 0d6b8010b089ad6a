//! Saving and loading a model of any kind.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::iter::repeat_with;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::migrate::migrate;
use super::{Model, ModelSettings};
use crate::archive::{Archive, AtomicFile, Parts, SharedFile, Storage, sound};
use crate::encode::Encoder;
use crate::error::{Error, Result, invalid};
use crate::predict::{Detail, SinglePredictor};
use crate::recommend::Recommender;
use crate::runtime::Job;
use crate::settings::Description;

/// How deep models may be nested in each other, so that no file can overflow the stack.
const MAX_DEPTH: usize = 32;

/// Some settings that a search tried, and how they did.
#[derive(Clone, Deserialize, Serialize)]
pub struct Trial {
    pub model: String,
    pub settings: String,
    /// By the name of the metric.
    #[serde(flatten)]
    pub score: BTreeMap<String, f64>,
}

/// How far a server that learns has taught a model.
#[derive(Clone, Deserialize, Serialize)]
pub struct LogPosition {
    /// The id of the server's log.
    pub log: String,
    /// The checksum of the file that the server began with.
    pub base: String,
    /// The number of the last event that it has learned.
    pub event: i64,
}

/// What is saved with a model, and changes none of its answers.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Metadata {
    pub threads: Option<usize>,
    pub progress: Option<bool>,
    pub trials: Option<Vec<Trial>>,
    /// How the command line was told to read the training files, by the name of each flag.
    pub flags: Option<BTreeMap<String, Value>>,
    /// A chain's outputs that its model was given in `binned`, by that parameter's nested name. Its fit adds others.
    pub named_outputs: Option<BTreeMap<String, Vec<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<LogPosition>,
    /// Those of the models that it is made of, which are saved with each of them.
    #[serde(skip)]
    pub members: Vec<Metadata>,
}

/// The array `model` of a file.
#[derive(Deserialize, Serialize)]
struct Manifest {
    kind: String,
    settings: Map<String, Value>,
    #[serde(flatten)]
    metadata: Metadata,
    /// Each family has its own type for this.
    fitted: Value,
}

/// All that a model file holds.
#[derive(Clone)]
pub struct Saved {
    pub model: Model,
    pub metadata: Metadata,
}

impl From<Model> for Saved {
    fn from(model: Model) -> Self {
        Self { model, metadata: Metadata::default() }
    }
}

fn to_json(fitted: impl Serialize) -> Result<Value> {
    serde_json::to_value(fitted).map_err(|error| invalid!("the model cannot be saved: {error}"))
}

fn from_json<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_json::from_value(value).map_err(|error| invalid!("it is damaged: {error}"))
}

fn member_name(place: usize) -> String {
    format!("member.{place}")
}

/// A model with its members, which keeps them all alive while their arrays are borrowed.
struct SavedTree(Saved, Vec<SavedTree>);

impl SavedTree {
    fn of(saved: Saved) -> Self {
        let members = saved.members().into_iter().map(Self::of).collect();
        Self(saved, members)
    }

    fn parts(&self, detail: Detail) -> Result<Parts<'_>> {
        let Self(Saved { model, metadata }, members) = self;
        let mut parts = Parts::default();
        for (place, member) in members.iter().enumerate() {
            parts.nest(&member_name(place), member.parts(detail)?);
        }
        let fitted = match model {
            Model::Predictor(model) => to_json(model.save(&mut parts, detail)?)?,
            Model::Encoder(model) => to_json(model.save(&mut parts)?)?,
            Model::Recommender(model) => to_json(model.save(&mut parts)?)?,
            Model::Average(_) | Model::Chain(_) => Value::Null,
        };
        let Description { kind, values: settings, .. } = model.description().clone();
        let manifest = Manifest { kind: kind.into(), settings, metadata: metadata.clone(), fitted };
        parts.put_json("model", &manifest);
        Ok(parts)
    }
}

impl Saved {
    /// The models that it is made of, each with its own metadata.
    pub fn members(&self) -> Vec<Self> {
        let metadata = self.metadata.members.iter().cloned().chain(repeat_with(Metadata::default));
        let members = self.model.members().into_iter().zip(metadata);
        members.map(|(model, metadata)| Self { model, metadata }).collect()
    }

    pub fn write(&self, detail: Detail, out: &mut dyn Write) -> Result<()> {
        Ok(SavedTree::of(self.clone()).parts(detail)?.write(out)?)
    }

    /// If this fails, a file that was at the path stays whole.
    pub fn save(&self, detail: Detail, path: &Path) -> Result<()> {
        let file = AtomicFile::create(path)?;
        self.write(detail, &mut File::create(file.path())?)?;
        Ok(file.commit()?)
    }

    /// Opens a model that was saved by this release or any earlier one.
    pub fn open(path: &Path, job: &Job) -> Result<Self> {
        Self::read(&SharedFile::open(path)?, job)
    }

    pub fn read(storage: &dyn Storage, job: &Job) -> Result<Self> {
        Ok(Self::read_with_checksum(storage, job)?.0)
    }

    /// The checksum is the last eight bytes of the file, as a little-endian number.
    pub fn read_with_checksum(storage: &dyn Storage, job: &Job) -> Result<(Self, u64)> {
        let archive = &mut Archive::open(storage)?;
        match Self::from_archive(archive, 0, job) {
            Err(Error::Unsupported(problem)) => Err(invalid!("it is damaged: {problem}")),
            loaded => Ok((loaded?, archive.checksum)),
        }
    }

    fn from_archive(archive: &mut Archive, depth: usize, job: &Job) -> Result<Self> {
        sound("member", depth < MAX_DEPTH)?;
        let Manifest { kind, settings, mut metadata, mut fitted } = archive.take_json("model")?;
        let settings = ModelSettings::read(&kind, &settings.into())?;
        migrate(&mut fitted, archive, &settings)?;
        let model = match settings {
            ModelSettings::Predictor(settings) => {
                Model::Predictor(SinglePredictor::load(settings, from_json(fitted)?, archive)?.into())
            }
            ModelSettings::Encoder(settings) => {
                Model::Encoder(Encoder::load(settings, from_json(fitted)?, archive)?.into())
            }
            ModelSettings::Recommender(settings) => {
                Model::Recommender(Recommender::load(settings, from_json(fitted)?, archive, job)?.into())
            }
            ModelSettings::Average(_) | ModelSettings::Chain(_) | ModelSettings::Blend(_) => {
                let mut members = Vec::new();
                for name in (0..).map(member_name).take_while(|name| archive.has(name)) {
                    let member = Self::from_archive(&mut archive.member(&name)?, depth + 1, job)?;
                    members.push(member.model);
                    metadata.members.push(member.metadata);
                }
                Model::of_members(&settings, members)?
            }
        };
        Ok(Self { model, metadata })
    }
}
