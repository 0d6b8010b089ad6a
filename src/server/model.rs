//! A model that is being served.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use serde_json::value::RawValue;

use super::ids::written_classes;
use super::learning::EventFormat;
use super::ranking::ServedRecommender;
use super::rows::ColumnNames;
use crate::archive::SharedFile;
use crate::error::{Result, invalid};
use crate::model::{Metadata, Model, Saved};
use crate::predict::Predictor;
use crate::runtime::{self, Job};

/// The paths at which some kind of model answers.
pub const ENDPOINTS: [&str; 8] =
    ["/predict", "/choose", "/transform", "/recommend", "/similar", "/explain", "/events", "/forget"];

#[derive(Clone)]
pub struct ServedModel {
    pub model: Model,
    pub metadata: Arc<Metadata>,
    /// Those of [`ENDPOINTS`] at which this one answers, the main one first.
    pub endpoints: Vec<&'static str>,
    pub columns: Arc<ColumnNames>,
    /// A classifier's, as JSON.
    pub classes: Vec<Box<RawValue>>,
    /// The scores of a row.
    pub outputs: usize,
    pub recommender: Option<ServedRecommender>,
    /// That of the user's file, in hexadecimal.
    pub checksum: String,
    /// Only in a server that learns.
    events: Option<Arc<EventFormat>>,
    /// The number of the last event that it has learned.
    pub learned: i64,
}

fn endpoints_of(model: &Model, learns: bool) -> Vec<&'static str> {
    let is_recommender = model.recommender().is_ok();
    let is_served = |path: &&str| match *path {
        "/predict" => model.predictor().is_ok(),
        "/choose" => model.chooses(),
        "/transform" => model.encoder().is_ok(),
        "/explain" => model.explains(),
        "/events" => learns,
        "/forget" => learns && is_recommender,
        _ => is_recommender,
    };
    ENDPOINTS.into_iter().filter(is_served).collect()
}

fn served_recommender(model: &Model, job: &Job) -> Result<Option<ServedRecommender>> {
    model.recommender().ok().map(|model| ServedRecommender::new(model.clone(), job)).transpose()
}

impl ServedModel {
    pub fn load(path: &Path, learns: bool, job: &Job) -> Result<Self> {
        let (Saved { model, metadata }, checksum) = Saved::read_with_checksum(&SharedFile::open(path)?, job)?;
        let names = match &model {
            Model::Encoder(encoder) => encoder.inputs.used.clone(),
            Model::Recommender(_) => Vec::new(),
            _ => model.predictor()?.inputs().used.clone(),
        };
        let predictor = model.predictor().ok();
        Ok(Self {
            metadata: metadata.into(),
            endpoints: endpoints_of(&model, learns),
            columns: ColumnNames::new(names).into(),
            classes: predictor.and_then(Predictor::classes).map_or(Ok(Vec::new()), written_classes)?,
            outputs: predictor.map_or(1, Predictor::outputs),
            recommender: served_recommender(&model, job)?,
            checksum: format!("{checksum:016x}"),
            events: learns.then(|| EventFormat::of(&model)).transpose()?.map(Arc::new),
            learned: 0,
            model,
        })
    }

    /// Loads on one thread, so that the others go on serving.
    pub fn open(path: &Path, learns: bool) -> Result<Self> {
        runtime::run(1, &Job::default(), || true, |job| Self::load(path, learns, job))
    }

    /// The same, after it has learned the events up to a number.
    pub fn followed_by(&self, model: Model, learned: i64, job: &Job) -> Result<Self> {
        Ok(Self { recommender: served_recommender(&model, job)?, model, learned, ..self.clone() })
    }

    pub fn event_format(&self) -> Result<&EventFormat> {
        self.events.as_deref().ok_or_else(|| invalid!("the server does not learn; start it with --learn"))
    }

    /// The names of the columns that mean the same to all the models that learn from one log.
    pub fn event_roles(&self) -> Vec<&str> {
        let ids = self.events.iter().flat_map(|format| format.ids.iter().flatten()).map(|ids| &*ids.name);
        self.events.iter().filter_map(|format| format.label()).chain(ids).collect()
    }

    /// Its kind and checksum, for the log.
    pub fn title(&self) -> String {
        format!("{} {}", self.model.description().kind, self.checksum)
    }

    pub fn info(&self) -> serde_json::Value {
        let mut info = json!({
            "kind": self.model.description().kind,
            "checksum": self.checksum,
            "settings": self.model.description().values,
            "endpoints": self.endpoints,
            "columns": self.columns.names,
        });
        if let Model::Encoder(encoder) = &self.model {
            info["outputs"] = encoder.output_names(str::to_owned).into();
        }
        if !self.classes.is_empty() {
            info["classes"] = json!(self.classes);
        }
        if let Some(exposure) = self.model.predictor().ok().and_then(|model| model.inputs().exposure.as_ref())
        {
            info["exposure"] = json!(exposure);
        }
        if let Some(format) = &self.events {
            info["events"] =
                json!({ "columns": format.columns().names, "label": format.label(), "id": format.id });
            info["learned"] = self.learned.into();
        }
        info
    }
}
