//! One row's features, built from single values with no table.

use super::{Field, Kind, Rows, sparse};
use crate::data::{Key, Keys, Scalar};
use crate::error::{Error, Result};

#[derive(Default)]
pub struct SingleRow {
    /// The field, key and value of each feature.
    features: Vec<(usize, Key, f32)>,
    /// The first field of the column being filled.
    field: usize,
    scratch: Keys,
}

fn refuse(column: &Field, problem: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("column '{}': {problem}", column.name))
}

impl SingleRow {
    pub fn with_capacity(features: usize) -> Self {
        Self { features: Vec::with_capacity(features), ..Self::default() }
    }

    pub fn push(&mut self, column: &Field, value: Scalar) -> Result<()> {
        let (key, value) = match column.kind {
            Kind::Categorical => {
                self.scratch.push_scalar(value).map_err(|problem| refuse(column, problem))?;
                (self.scratch.keys.pop().expect("just pushed"), 1.0)
            }
            Kind::Numeric | Kind::Binned(_) => {
                let number = value.number().map_err(|problem| refuse(column, problem))?;
                column.kind.quantity(number).map_err(|problem| refuse(column, problem))?
            }
            _ => return Err(refuse(column, "expected a list of dicts, each with an index and a value")),
        };
        self.features.push((self.field, key, value));
        Ok(())
    }

    pub fn push_entry(&mut self, column: &Field, field: Option<i64>, index: i64, value: f32) -> Result<()> {
        if !matches!(column.kind, Kind::Sparse | Kind::Fields(_)) {
            return Err(refuse(column, "a dict cannot be a value; pass text, a number or a list of them"));
        }
        let found =
            sparse::feature(&column.kind, field, index, value).map_err(|problem| refuse(column, problem))?;
        self.features.extend(found.map(|(place, key, value)| (self.field + place, key, value)));
        Ok(())
    }

    pub fn end_column(&mut self, column: &Field) {
        self.field += column.kind.fields();
    }

    pub fn encode(mut self, id_of: impl Fn(usize, Key) -> u32) -> Rows {
        let mut rows = Rows { fields: self.field, rows: 1, ..Rows::default() };
        if !self.features.iter().map(|feature| feature.0).eq(0..self.field) {
            self.features.sort_by_key(|feature| feature.0);
            let start = |field| self.features.partition_point(|feature| feature.0 < field) as u32;
            rows.starts = (0..=self.field).map(start).collect();
        }
        if self.features.iter().any(|feature| feature.2 != 1.0) {
            rows.values = self.features.iter().map(|feature| feature.2).collect();
        }
        rows.ids = self.features.iter().map(|&(field, key, _)| id_of(field, key)).collect();
        rows
    }
}
