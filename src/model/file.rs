//! Saving and loading a model of any kind.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::migrate::migrate;
use super::{Model, ModelSettings};
use crate::archive::{Archive, Parts, Storage, sound};
use crate::encode::Encoder;
use crate::error::{Error, Result, invalid};
use crate::predict::{Detail, SinglePredictor};
use crate::recommend::Recommender;
use crate::runtime::Job;

/// How deep models may be nested in each other.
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

/// What is saved with a model, and changes none of its answers.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Metadata {
    pub threads: Option<usize>,
    pub progress: Option<bool>,
    pub trials: Option<Vec<Trial>>,
    /// How the command line was told to read the training files, by the name of each flag.
    pub flags: Option<BTreeMap<String, Value>>,
    /// Those of the models that it is made of, which are saved with each of them.
    #[serde(skip)]
    pub members: Vec<Metadata>,
}

/// The array `model` of a file.
#[derive(Deserialize, Serialize)]
pub(super) struct Manifest {
    pub kind: String,
    settings: Value,
    #[serde(flatten)]
    notes: Metadata,
    /// Each family has its own type for this.
    pub fitted: Value,
}

#[derive(Clone)]
pub struct Saved {
    pub model: Model,
    pub notes: Metadata,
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

impl Model {
    /// Writes the model. A `compact` click model predicts the same, but cannot learn more.
    pub fn write(&self, notes: &Metadata, compact: bool, out: &mut dyn std::io::Write) -> Result<()> {
        let tree = Tree::of(self.clone());
        Ok(tree.parts(notes, compact)?.write(out)?)
    }
}

/// A model with its members, which keeps them all alive while their arrays are borrowed.
struct Tree {
    model: Model,
    members: Vec<Tree>,
}

impl Tree {
    fn of(model: Model) -> Self {
        Self { members: model.members().into_iter().map(Self::of).collect(), model }
    }

    fn parts(&self, notes: &Metadata, compact: bool) -> Result<Parts<'_>> {
        let mut parts = Parts::default();
        for (place, member) in self.members.iter().enumerate() {
            let notes = notes.members.get(place).cloned().unwrap_or_default();
            parts.nest(&member_name(place), member.parts(&notes, compact)?);
        }
        let detail = if compact { Detail::Compact } else { Detail::Full };
        let fitted = match &self.model {
            Model::Predictor(model) => to_json(model.save(&mut parts, detail)?)?,
            Model::Encoder(model) => to_json(model.save(&mut parts)?)?,
            Model::Recommender(model) => to_json(model.save(&mut parts)?)?,
            Model::Average(_) | Model::Chain(_) => Value::Null,
        };
        let description = self.model.description();
        let settings = Value::Object(description.values.clone());
        parts.put_json(
            "model",
            &Manifest { kind: description.kind.to_owned(), settings, notes: notes.clone(), fitted },
        );
        Ok(parts)
    }
}

impl Saved {
    /// Opens a model that was saved by this release or any earlier one.
    pub fn open(path: &Path, job: &Job) -> Result<Self> {
        Self::read(&Mutex::new(File::open(path)?), job)
    }

    pub fn read(storage: &dyn Storage, job: &Job) -> Result<Self> {
        Ok(Self::read_with_checksum(storage, job)?.0)
    }

    /// The checksum is the last eight bytes of the file, as a little-endian number.
    pub fn read_with_checksum(storage: &dyn Storage, job: &Job) -> Result<(Self, u64)> {
        let archive = Archive::open(storage)?;
        match Self::from_archive(&archive, 0, job) {
            Err(Error::Unsupported(problem)) => Err(invalid!("it is damaged: {problem}")),
            loaded => Ok((loaded?, archive.checksum)),
        }
    }

    fn from_archive(archive: &Archive, depth: usize, job: &Job) -> Result<Self> {
        sound("member", depth < MAX_DEPTH)?;
        let mut manifest: Manifest = archive.take_json("model")?;
        let settings = ModelSettings::read(&manifest.kind, &from_json(manifest.settings.take())?)?;
        migrate(&mut manifest, &settings, archive)?;
        let Manifest { mut notes, fitted, .. } = manifest;
        let model = match settings {
            ModelSettings::Predictor(settings) => {
                Model::Predictor(Arc::new(SinglePredictor::load(settings, from_json(fitted)?, archive)?))
            }
            ModelSettings::Encoder(settings) => {
                Model::Encoder(Arc::new(Encoder::load(settings, from_json(fitted)?, archive)?))
            }
            ModelSettings::Recommender(settings) => {
                Model::Recommender(Arc::new(Recommender::load(settings, from_json(fitted)?, archive, job)?))
            }
            ModelSettings::Average(_) | ModelSettings::Chain(_) | ModelSettings::Blend(_) => {
                let mut members = Vec::new();
                for name in (0..).map(member_name).take_while(|name| archive.has(name)) {
                    let member = Self::from_archive(&archive.member(&name)?, depth + 1, job)?;
                    members.push(member.model);
                    notes.members.push(member.notes);
                }
                Model::of_members(&settings, members)?
            }
        };
        Ok(Self { model, notes })
    }
}
