//! The output columns of an encoder.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int32Array, Int64Array};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::data::{Scalar, Value, picked};
use crate::error::{Error, Result};
use crate::runtime::Tasks;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Statistic {
    Id,
    Count,
    Mean,
    Unique,
    Hierarchy,
    Since,
}

impl Statistic {
    pub fn uses_labels(self) -> bool {
        matches!(self, Self::Mean | Self::Hierarchy)
    }
}

/// The parts of a name such as `site+hour:count:1h` or `site:mean:cat`.
#[derive(Clone)]
pub struct OutputName {
    pub block: Vec<String>,
    pub statistic: Statistic,
    pub window: Option<String>,
    pub class: Option<String>,
}

/// One output, for some rows.
pub enum Feature {
    Small(Vec<i32>),
    Counts(Vec<i64>),
    Means(Vec<f64>),
}

impl Feature {
    pub fn into_floats(self) -> Vec<f64> {
        match self {
            Self::Small(values) => values.into_iter().map(f64::from).collect(),
            Self::Counts(values) => values.into_iter().map(|value| value as f64).collect(),
            Self::Means(values) => values,
        }
    }

    pub fn take(&self, rows: &[u32]) -> Self {
        match self {
            Self::Small(values) => Self::Small(picked(values, rows)),
            Self::Counts(values) => Self::Counts(picked(values, rows)),
            Self::Means(values) => Self::Means(picked(values, rows)),
        }
    }

    pub fn into_array(self) -> ArrayRef {
        match self {
            Self::Small(values) => Arc::new(Int32Array::from(values)),
            Self::Counts(values) => Arc::new(Int64Array::from(values)),
            Self::Means(values) => Arc::new(Float64Array::from(values)),
        }
    }

    pub fn value(&self, row: usize) -> Value<'static> {
        match self {
            Self::Small(values) => Value::Whole(values[row].into()),
            Self::Counts(values) => Value::Whole(values[row]),
            Self::Means(values) => Value::Float(values[row]),
        }
    }
}

pub fn each_row<T: Send>(rows: usize, value: impl Fn(usize) -> T + Sync + Send) -> Vec<T> {
    /// Fewer rows are not worth a task. They stay on the calling thread, so a single row needs no pool.
    const TASK_ROWS: usize = 1 << 13;
    if rows < TASK_ROWS {
        return (0..rows).map(value).collect();
    }
    (0..rows).into_par_iter().with_min_len(TASK_ROWS).map(value).collect_vec()
}

/// The value of a column in a single row.
pub fn scalar<'a>(name: &str, value: &'a Value) -> Result<Scalar<'a>> {
    let no_id =
        || Error::Unsupported(format!("column '{name}' holds a list or a dict, which cannot be an id"));
    value.scalar().ok_or_else(no_id)
}
