//! Scores rows with models that were saved from Python, and checks that the answers are Python's.
//!
//! `cargo run --example score` takes a click model, an encoder and a recommender from `tests/saved`. Or name
//! model files, each with a JSON file beside it that holds `rows`, by column, and Python's `output`.

use std::collections::HashMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray};
use manyhot::data::{Column, TableView, Value};
use manyhot::encode::Feature;
use manyhot::model::{Model, Saved};
use manyhot::runtime::Job;
use serde_json::Value as Json;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(serde::Deserialize)]
struct Example {
    rows: HashMap<String, Vec<Json>>,
    output: Json,
}

fn value(cell: &Json) -> Value<'_> {
    match cell {
        Json::String(text) => Value::Text(text.as_bytes().into()),
        Json::Array(items) => Value::List(items.iter().map(value).collect()),
        _ => cell.as_i64().map(Value::Whole).or(cell.as_f64().map(Value::Float)).unwrap_or(Value::Missing),
    }
}

impl Example {
    /// Each row's values in the order of `columns`.
    fn each_row<'a>(&'a self, columns: &'a [String]) -> impl Iterator<Item = Vec<Value<'a>>> {
        let count = self.rows[&columns[0]].len();
        (0..count).map(move |row| columns.iter().map(|name| value(&self.rows[name][row])).collect())
    }

    fn ids(&self, name: &str) -> Column {
        let cells = &self.rows[name];
        let ids: ArrayRef = match cells[0].is_string() {
            true => Arc::new(StringArray::from_iter(cells.iter().map(Json::as_str))),
            false => Arc::new(Int64Array::from_iter(cells.iter().map(Json::as_i64))),
        };
        Column::of(name, ids)
    }
}

/// What Python's `predict_proba`, `transform` or `predict` gives, row after row.
fn answers(model: &Model, example: &Example) -> Result<Vec<f64>> {
    let mut answers = Vec::new();
    match model {
        Model::Predictor(_) | Model::Average(_) | Model::Chain(_) => {
            let predictor = model.predictor()?;
            for row in example.each_row(&predictor.inputs().used) {
                let scores = predictor.score_candidates(&TableView::of_row(row), &Job::default())?;
                let means = predictor.loss().means(scores, predictor.outputs());
                // Two classes share one score, which is the second's.
                if let (Some(_), [positive]) = (predictor.classes(), &means[..]) {
                    answers.push(1.0 - positive);
                }
                answers.extend(means);
            }
        }
        Model::Encoder(encoder) => {
            for row in example.each_row(&encoder.inputs.used) {
                answers.extend(encoder.transform_one(&row)?.into_iter().flat_map(Feature::into_floats));
            }
        }
        Model::Recommender(recommender) => {
            let users = example.ids(&recommender.columns.user.to_string());
            let items = example.ids(&recommender.columns.item.to_string());
            let predictions = recommender.predict(&users, &items, &Job::default())?;
            answers.extend(predictions.scores.into_iter().map(f64::from));
        }
    }
    Ok(answers)
}

fn flattened(numbers: &Json) -> Vec<f64> {
    numbers
        .as_array()
        .map_or_else(|| Vec::from_iter(numbers.as_f64()), |items| items.iter().flat_map(flattened).collect())
}

fn check(path: &Path) -> Result<()> {
    let model = Saved::open(path, &Job::default())?.model;
    let example: Example = serde_json::from_slice(&std::fs::read(path.with_extension("json"))?)?;
    let found = answers(&model, &example)?;
    let wanted = flattened(&example.output);
    // The last bits depend on the CPU's SIMD level.
    let is_close = |(found, wanted): (&f64, &f64)| (found - wanted).abs() <= 1e-6 + 1e-5 * wanted.abs();
    if found.len() != wanted.len() || !found.iter().zip(&wanted).all(is_close) {
        return Err(format!("{} gives {found:?}, and Python gave {wanted:?}", path.display()).into());
    }
    println!("{} gives Python's answers: {found:.4?}", model.description().kind);
    Ok(())
}

fn saved_models() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/saved")
}

fn main() -> Result<()> {
    let mut paths = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    if paths.is_empty() {
        paths = ["2/ffm.mh", "2/block.mh", "2/hpf.mh"].map(|name| saved_models().join(name)).into();
    }
    paths.iter().try_for_each(|path| check(path))
}

#[test]
fn every_saved_model_gives_pythons_answers() -> Result<()> {
    let mut checked = 0;
    for format in 1..=manyhot::archive::FORMAT_VERSION {
        for entry in std::fs::read_dir(saved_models().join(format.to_string()))? {
            let path = entry?.path();
            if path.extension().is_some_and(|suffix| suffix == "mh") {
                check(&path)?;
                checked += 1;
            }
        }
    }
    assert!(checked >= 30);
    Ok(())
}
