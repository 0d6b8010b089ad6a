//! The model that is being served.

use std::path::Path;

use axum::http::HeaderValue;
use serde_json::json;
use serde_json::value::RawValue;

use super::ids::Notation;
use super::ranking::ServedRecommender;
use super::rows::ColumnNames;
use crate::archive::SharedFile;
use crate::data::Classes;
use crate::error::Result;
use crate::model::{Model, Saved};
use crate::predict::Predictor;
use crate::runtime::{self, Job};

/// The paths at which some kind of model answers.
pub const ENDPOINTS: [&str; 4] = ["/predict", "/transform", "/recommend", "/similar"];

pub struct ServedModel {
    pub model: Model,
    /// Those of [`ENDPOINTS`] at which this one answers.
    pub endpoints: &'static [&'static str],
    pub columns: ColumnNames,
    /// A classifier's, as JSON.
    pub classes: Vec<Box<RawValue>>,
    /// The scores of a row.
    pub outputs: usize,
    pub recommender: Option<ServedRecommender>,
    pub checksum: HeaderValue,
    /// Its kind and checksum, for the log.
    pub title: String,
}

fn written(classes: &Classes) -> Result<Vec<Box<RawValue>>> {
    let notation = Notation::of(classes.values());
    (0..classes.count()).map(|place| notation.write(classes.values(), place)).collect()
}

impl ServedModel {
    fn load(path: &Path, job: &Job) -> Result<Self> {
        let (Saved { model, .. }, checksum) = Saved::read_with_checksum(&SharedFile::open(path)?, job)?;
        let (endpoints, names): (&[_], _) = match &model {
            Model::Encoder(encoder) => (&["/transform"], encoder.inputs.used.clone()),
            Model::Recommender(_) => (&["/recommend", "/similar"], Vec::new()),
            _ => (&["/predict"], model.predictor()?.inputs().used.clone()),
        };
        let recommender = model.recommender().ok().map(|model| ServedRecommender::new(model.clone(), job));
        let predictor = model.predictor().ok();
        Ok(Self {
            classes: predictor.and_then(Predictor::classes).map_or(Ok(Vec::new()), written)?,
            outputs: predictor.map_or(1, Predictor::outputs),
            endpoints,
            columns: ColumnNames::new(names),
            recommender: recommender.transpose()?,
            checksum: HeaderValue::try_from(format!("{checksum:016x}")).expect("hex digits fit a header"),
            title: format!("{} {checksum:016x}", model.description().kind),
            model,
        })
    }

    /// Loads on one thread, so that the others go on serving.
    pub fn open(path: &Path) -> Result<Self> {
        runtime::run(1, &Job::default(), || true, |job| Self::load(path, job))
    }

    pub fn info(&self) -> serde_json::Value {
        let mut info = json!({
            "kind": self.model.description().kind,
            "checksum": self.checksum.to_str().ok(),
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
        info
    }
}
