//! The answers of classifiers, regressors, chains and encoders.

use std::collections::HashMap;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::writer::StreamWriter;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::value::RawValue;

use super::media::MediaFormat;
use super::options::MAX_VALUES;
use super::reply::{self, ARROW};
use super::rows::RequestRows;
use super::wishes::Wishes;
use crate::data::{Batch, Table, Value};
use crate::encode::{Encoder, Feature};
use crate::error::{Result, ensure};
use crate::loss::Loss;
use crate::model::Model;
use crate::predict::{Predictor, read_exposures};
use crate::runtime::Job;

fn arrow(
    columns: impl IntoIterator<Item = (String, ArrayRef)>,
    metadata: HashMap<String, String>,
) -> Result<Response> {
    let batch = RecordBatch::try_from_iter(columns)?;
    let mut writer = StreamWriter::try_new(Vec::new(), &(*batch.schema()).clone().with_metadata(metadata))?;
    writer.write(&batch)?;
    Ok(([(CONTENT_TYPE, ARROW)], writer.into_inner()?).into_response())
}

/// The answer to `/predict`. Its numbers are row after row.
struct Predictions<'a> {
    means: Vec<f64>,
    /// Only where a row has a probability for each.
    classes: Option<&'a [Box<RawValue>]>,
    levels: &'a [f64],
    quantiles: Vec<f64>,
    /// Only for a model that was fitted with a column of exposures, which its rows may hold unasked.
    are_rates: Option<bool>,
}

impl Predictions<'_> {
    fn json(&self) -> Response {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Means<'a> {
            One(&'a [f64]),
            ForEachClass(Vec<&'a [f64]>),
        }
        #[derive(Serialize)]
        struct PredictReply<'a> {
            predictions: Means<'a>,
            #[serde(skip_serializing_if = "Option::is_none")]
            classes: Option<&'a [Box<RawValue>]>,
            #[serde(skip_serializing_if = "Option::is_none")]
            quantiles: Option<Vec<&'a [f64]>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            are_rates: Option<bool>,
        }
        let &Self { ref means, classes, levels, ref quantiles, are_rates } = self;
        let predictions = match classes {
            Some(classes) => Means::ForEachClass(means.chunks(classes.len()).collect()),
            None => Means::One(means),
        };
        let quantiles = (!levels.is_empty()).then(|| quantiles.chunks(levels.len()).collect());
        reply::json(&PredictReply { predictions, classes, quantiles, are_rates })
    }

    fn arrow(&self) -> Result<Response> {
        let of_class = |class: &RawValue| {
            let text = serde_json::from_str(class.get()).unwrap_or_else(|_| class.get().to_owned());
            format!("probability:{text}")
        };
        let names = match self.classes {
            Some(classes) => classes.iter().map(AsRef::as_ref).map(of_class).collect(),
            None => vec!["prediction".to_owned()],
        };
        let of_levels = self.levels.iter().map(|level| format!("quantile:{level}")).collect();
        let columns = by_column(names, &self.means).chain(by_column(of_levels, &self.quantiles));
        let metadata = self.are_rates.map(|are_rates| ("are_rates".to_owned(), are_rates.to_string()));
        arrow(columns, metadata.into_iter().collect())
    }
}

fn by_column(names: Vec<String>, by_row: &[f64]) -> impl Iterator<Item = (String, ArrayRef)> {
    let width = names.len();
    names.into_iter().enumerate().map(move |(place, name)| {
        (name, Feature::Means(by_row.iter().skip(place).step_by(width).copied().collect()).into_array())
    })
}

/// Each row's, or nothing if all are 1.
fn exposures_of(loss: Loss, RequestRows { view, wishes, .. }: &RequestRows) -> Result<Vec<f64>> {
    let exposures = wishes.exposures.clone();
    ensure!(
        exposures.is_none() || loss == Loss::Poisson,
        "exposure: only a model with Poisson loss takes it"
    );
    let table = Table { columns: Vec::new(), rows: view.rows, first_row: 0 };
    read_exposures(loss, &Batch { table, labels: None, weights: None, exposures })
}

pub fn predict(
    model: &dyn Predictor,
    classes: &[Box<RawValue>],
    rows: &RequestRows,
    format: MediaFormat,
    job: &Job,
) -> Result<Response> {
    let RequestRows { view, wishes: Wishes { exposures: given, levels }, .. } = rows;
    let exposures = exposures_of(model.loss(), rows)?;
    let scores = if view.rows == 0 { Vec::new() } else { model.score_candidates(view, job)? };
    let mut means = model.loss().means(scores, model.outputs());
    means.iter_mut().zip(&exposures).for_each(|(mean, exposure)| *mean *= exposure);
    let quantiles = match view.rows == 0 || levels.is_empty() {
        true => Vec::new(),
        false => model.label_quantiles(&view.table(&model.inputs().used)?, levels, &exposures, job)?,
    };
    let classes = (model.outputs() > 1).then_some(classes);
    let are_rates = model.inputs().exposure.as_ref().map(|_| given.is_none());
    let predictions = Predictions { means, classes, levels, quantiles, are_rates };
    if format == MediaFormat::Arrow { predictions.arrow() } else { Ok(predictions.json()) }
}

pub fn explain(model: &Model, classes: &[Box<RawValue>], rows: &RequestRows, job: &Job) -> Result<Response> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum RowParts<'a> {
        One(&'a [f64]),
        ForEachClass(Vec<&'a [f64]>),
    }
    #[derive(Serialize)]
    struct ExplainReply<'a> {
        terms: Vec<String>,
        parts: Vec<RowParts<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        classes: Option<&'a [Box<RawValue>]>,
    }
    ensure!(rows.wishes.are_none(), "an explanation takes no exposure and no quantiles; leave them out");
    let (predictor, mut terms) = (model.predictor()?, model.term_names());
    terms.insert(0, "(bias)".to_owned());
    let width = terms.len() * predictor.outputs();
    let count = rows.view.rows;
    ensure!(count * width <= MAX_VALUES, "rows: they would have over {MAX_VALUES} parts; send fewer");
    let table = || rows.view.table(&predictor.inputs().used);
    let numbers = if count == 0 { Vec::new() } else { model.explain(&table()?, job)? };
    let classes = (predictor.outputs() > 1).then_some(classes);
    let parts = numbers.chunks(width).map(|row| match classes {
        Some(_) => RowParts::ForEachClass(row.chunks(terms.len()).collect()),
        None => RowParts::One(row),
    });
    Ok(reply::json(&ExplainReply { parts: parts.collect(), terms, classes }))
}

pub fn transform(encoder: &Encoder, rows: &RequestRows, format: MediaFormat, job: &Job) -> Result<Response> {
    #[derive(Serialize)]
    struct TransformReply {
        names: Vec<String>,
        features: Vec<Vec<Option<serde_json::Number>>>,
    }
    let RequestRows { view, wishes, .. } = rows;
    ensure!(wishes.are_none(), "an encoder takes no exposure and no quantiles; leave them out");
    let names = encoder.output_names(str::to_owned);
    let features = match view.rows {
        0 => names.iter().map(|_| Feature::Means(Vec::new())).collect(),
        1 => encoder.transform_candidates(view, job)?,
        _ => encoder.transform(&view.table(&encoder.inputs.used)?, job)?,
    };
    if format == MediaFormat::Arrow {
        return arrow(names.into_iter().zip(features.into_iter().map(Feature::into_array)), HashMap::new());
    }
    let number = |value| match value {
        Value::Whole(whole) => Some(whole.into()),
        Value::Float(float) => serde_json::Number::from_f64(float),
        _ => None,
    };
    let row = |row| features.iter().map(|feature| number(feature.value(row))).collect();
    Ok(reply::json(&TransformReply { names, features: (0..view.rows).map(row).collect() }))
}
