//! The answers of click models, regressors, chains and encoders.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::writer::StreamWriter;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::media::MediaFormat;
use super::reply::{self, ARROW};
use crate::data::{TableView, Value};
use crate::encode::{Encoder, Feature};
use crate::error::Result;
use crate::predict::Predictor;
use crate::runtime::Job;

fn arrow(columns: impl IntoIterator<Item = (String, ArrayRef)>) -> Result<Response> {
    let batch = RecordBatch::try_from_iter(columns)?;
    let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema())?;
    writer.write(&batch)?;
    Ok(([(CONTENT_TYPE, ARROW)], writer.into_inner()?).into_response())
}

pub fn predict(model: &dyn Predictor, view: &TableView, format: MediaFormat, job: &Job) -> Result<Response> {
    #[derive(Serialize)]
    struct PredictReply {
        predictions: Vec<f64>,
    }
    let scores = if view.rows == 0 { Vec::new() } else { model.score_candidates(view, job)? };
    let predictions = Vec::from_iter(scores.into_iter().map(|score| model.link().mean(score)));
    if format == MediaFormat::Arrow {
        return arrow([("prediction".to_owned(), Feature::Means(predictions).into_array())]);
    }
    Ok(reply::json(&PredictReply { predictions }))
}

pub fn transform(encoder: &Encoder, view: &TableView, format: MediaFormat, job: &Job) -> Result<Response> {
    #[derive(Serialize)]
    struct TransformReply {
        names: Vec<String>,
        features: Vec<Vec<Option<serde_json::Number>>>,
    }
    let names = encoder.output_names(str::to_owned);
    let features = match view.rows {
        0 => names.iter().map(|_| Feature::Means(Vec::new())).collect(),
        1 => encoder.transform_candidates(view, job)?,
        _ => encoder.transform(&view.table(&encoder.inputs.used)?, job)?,
    };
    if format == MediaFormat::Arrow {
        return arrow(names.into_iter().zip(features.into_iter().map(Feature::into_array)));
    }
    let number = |value| match value {
        Value::Whole(whole) => Some(whole.into()),
        Value::Float(float) => serde_json::Number::from_f64(float),
        _ => None,
    };
    let row = |row| features.iter().map(|feature| number(feature.value(row))).collect();
    Ok(reply::json(&TransformReply { names, features: (0..view.rows).map(row).collect() }))
}
