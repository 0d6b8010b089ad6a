//! Rows with their labels, weights and exposures.

use std::ops::Range;

use super::{Column, Table, picked};
use crate::error::{Result, ensure, invalid};

/// Products and sums of such weights stay finite as 32-bit floats.
const MAX_WEIGHT: f64 = 1e12;

/// Some rows as they were given: the columns that a model reads, with any labels, weights and exposures.
#[derive(Clone)]
pub struct Batch {
    pub table: Table,
    pub labels: Option<Column>,
    pub weights: Option<Column>,
    pub exposures: Option<Column>,
}

impl Batch {
    pub fn labels(&self) -> Result<&Column> {
        let labels = self.labels.as_ref().filter(|labels| labels.rows() == self.table.rows);
        labels.ok_or_else(|| invalid!("expected a label for each row"))
    }

    pub fn select_named(&self, names: &[String]) -> Result<Self> {
        Ok(Self { table: self.table.select_named(names)?, ..self.clone() })
    }

    /// The rows at some places, in any order.
    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        let take = |column: &Column| column.take(rows).map(|cells| Column::of(&column.name, cells));
        Ok(Self {
            table: self.table.take(rows)?,
            labels: self.labels.as_ref().map(take).transpose()?,
            weights: self.weights.as_ref().map(take).transpose()?,
            exposures: self.exposures.as_ref().map(take).transpose()?,
        })
    }

    /// Each row's weight, or nothing if all are 1.
    pub fn weights(&self) -> Result<Vec<f64>> {
        let Some(weights) = &self.weights else { return Ok(Vec::new()) };
        ensure!(weights.rows() == self.table.rows, "expected a weight for each row");
        weights.numbers_within("weight", 0.0, MAX_WEIGHT)
    }
}

/// Some rows with their labels, weights and exposures as numbers. The last two are empty where all are 1.
#[derive(Clone)]
pub struct Labelled<T> {
    pub table: Table,
    pub labels: Vec<T>,
    pub weights: Vec<T>,
    pub exposures: Vec<T>,
}

impl<T: Copy> Labelled<T> {
    /// Other rows, whose numbers `pick` takes from those of these.
    pub fn with_rows(&self, table: Table, pick: impl Fn(&[T]) -> Vec<T>) -> Self {
        Self {
            table,
            labels: pick(&self.labels),
            weights: pick(&self.weights),
            exposures: pick(&self.exposures),
        }
    }

    /// The rows at some places, in that order.
    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        Ok(self.with_rows(self.table.take(rows)?, |all| picked(all, rows)))
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        let part = |all: &[T]| all.get(rows.clone()).unwrap_or_default().to_vec();
        self.with_rows(self.table.slice(rows.clone()), part)
    }
}

impl Column {
    pub fn numbers_within(&self, role: &str, low: f64, high: f64) -> Result<Vec<f64>> {
        let numbers = self.numbers(0..self.rows())?;
        let Some(row) = numbers.iter().position(|number| !(low..=high).contains(number)) else {
            return Ok(numbers);
        };
        let found =
            if numbers[row].is_nan() { "missing (NaN)".to_owned() } else { format!("{:?}", numbers[row]) };
        let limits = format!("from {low:?} to {high:e}");
        Err(self.refuse(row, format!("the {role} is {found}, and must be {limits}; correct or drop the row")))
    }
}
