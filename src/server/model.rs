//! The model that is being served.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use axum::http::HeaderValue;
use serde::Serialize;

use super::ids::Notation;
use super::rows::ColumnNames;
use crate::error::{Error, Result};
use crate::model::{Model, Saved};
use crate::recommend::Request;
use crate::runtime::{self, Job};

#[derive(Clone, Copy, PartialEq)]
pub enum Endpoint {
    Predict,
    Transform,
    Recommend,
    Similar,
}

impl Endpoint {
    pub const ALL: [Self; 4] = [Self::Predict, Self::Transform, Self::Recommend, Self::Similar];

    pub fn path(self) -> &'static str {
        match self {
            Self::Predict => "/predict",
            Self::Transform => "/transform",
            Self::Recommend => "/recommend",
            Self::Similar => "/similar",
        }
    }
}

/// Those of a recommender's ids.
#[derive(Clone, Copy, Default)]
pub struct Notations {
    pub users: Notation,
    pub items: Notation,
}

pub struct ServedModel {
    pub model: Model,
    pub columns: ColumnNames,
    pub notations: Notations,
    pub checksum: HeaderValue,
}

#[derive(Serialize)]
pub struct ModelInfo<'a> {
    kind: &'static str,
    checksum: &'a str,
    settings: &'a serde_json::Map<String, serde_json::Value>,
    endpoints: &'static [&'static str],
    columns: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    outputs: Option<Vec<String>>,
}

impl ServedModel {
    fn load(path: &Path, job: &Job) -> Result<Self> {
        let (Saved { model, .. }, checksum) = Saved::read_with_checksum(&Mutex::new(File::open(path)?), job)?;
        let names = match &model {
            Model::Encoder(encoder) => encoder.inputs.used.clone(),
            Model::Recommender(recommender) => {
                // What is built on first use is built now, and not for the first client.
                let users = recommender.data.users.find(&recommender.data.users.column().slice(0..1), job)?;
                recommender.data.items.find(&recommender.data.items.column().slice(0..1), job)?;
                recommender.recommend(&users, &Request { n: 1, ..Request::default() }, job)?;
                Vec::new()
            }
            _ => model.predictor()?.inputs().used.clone(),
        };
        let notations = model.recommender().map_or(Notations::default(), |recommender| Notations {
            users: Notation::of(&recommender.data.users.values),
            items: Notation::of(&recommender.data.items.values),
        });
        let checksum = HeaderValue::try_from(format!("{checksum:016x}")).expect("hex digits fit a header");
        Ok(Self { model, columns: ColumnNames::new(names), notations, checksum })
    }

    /// Loads on one thread, so that the others go on serving.
    pub fn open(path: &Path) -> Result<Self> {
        let loaded = runtime::run(1, &Job::default(), || true, |job| Self::load(path, job));
        loaded.map_err(|error| {
            let message = format!("cannot load '{}': {error}", path.display());
            match error {
                Error::Io(error) => io::Error::new(error.kind(), message).into(),
                Error::OutOfMemory(_) => Error::OutOfMemory(message),
                _ => Error::Invalid(message),
            }
        })
    }

    /// The paths that this kind of model answers.
    pub fn endpoints(&self) -> &'static [&'static str] {
        match self.model {
            Model::Encoder(_) => &["/transform"],
            Model::Recommender(_) => &["/recommend", "/similar"],
            _ => &["/predict"],
        }
    }

    pub fn info(&self) -> ModelInfo<'_> {
        let description = self.model.description();
        ModelInfo {
            kind: description.kind,
            checksum: self.checksum.to_str().unwrap_or_default(),
            settings: &description.values,
            endpoints: self.endpoints(),
            columns: &self.columns.names,
            outputs: self.model.encoder().ok().map(|encoder| encoder.output_names(str::to_owned)),
        }
    }

    pub fn title(&self) -> String {
        let ModelInfo { kind, checksum, .. } = self.info();
        format!("{kind} {checksum}")
    }
}
