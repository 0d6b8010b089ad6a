//! What a request to `/predict` may ask for beside each row's prediction.

use std::sync::Arc;

use arrow_array::Float64Array;
use arrow_schema::Schema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::options::MAX_LEVELS;
use super::reply::{Refusal, refusal};
use crate::data::Column;
use crate::error::{Result, ensure, invalid};

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a column's name, or an array with a number for each row")]
pub enum Exposure {
    Column(String),
    Numbers(Vec<f64>),
}

#[derive(Default)]
pub struct Wishes {
    pub exposures: Option<Column>,
    /// Those of the quantiles, if any are wanted.
    pub levels: Vec<f64>,
}

impl Wishes {
    pub fn are_none(&self) -> bool {
        self.exposures.is_none() && self.levels.is_empty()
    }
}

pub fn exposure_column(numbers: Vec<f64>, rows: usize) -> Result<Column> {
    ensure!(numbers.len() == rows, "exposure: it has {} numbers, and there are {rows} rows", numbers.len());
    Ok(Column::of("exposure", Arc::new(Float64Array::from(numbers))))
}

pub fn checked_levels(levels: Option<Vec<f64>>) -> Result<Vec<f64>, Refusal> {
    let Some(levels) = levels else { return Ok(Vec::new()) };
    if levels.len() > MAX_LEVELS {
        let count = levels.len();
        return Err(refusal!(
            PAYLOAD_TOO_LARGE,
            "quantiles: there are {count}, and the most is {MAX_LEVELS}"
        ));
    }
    if levels.is_empty() || levels.iter().any(|&level| level <= 0.0 || level >= 1.0) {
        return Err(refusal!(BAD_REQUEST, "quantiles: expected levels between 0 and 1, such as [0.1, 0.9]"));
    }
    Ok(levels)
}

/// A member of an Arrow request, which is JSON in its schema's metadata.
pub fn in_metadata<T: DeserializeOwned>(schema: &Schema, key: &str) -> Result<Option<T>> {
    let parse = |text: &String| serde_json::from_str(text);
    let parsed = schema.metadata().get(key).map(parse).transpose();
    parsed.map_err(|problem| invalid!("{key}: {problem}; write it as JSON, with quotes around a name"))
}
