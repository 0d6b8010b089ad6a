//! Which rows are trained on, and with what weight.

use std::ops::Range;

use crate::data::Table;
use crate::error::{Result, ensure};
use crate::features::Rows;
use crate::hash::{Purpose, combine, unit};

/// A table with a label (0, 1, or NaN for none) for each row, and a weight for each or for none.
#[derive(Clone, Copy)]
pub struct Labelled<'a> {
    pub table: &'a Table,
    labels: &'a [f32],
    weights: &'a [f32],
}

impl<'a> Labelled<'a> {
    pub fn new(table: &'a Table, labels: &'a [f32], weights: &'a [f32]) -> Result<Self> {
        let fits = labels.len() == table.rows && (weights.is_empty() || weights.len() == table.rows);
        ensure!(fits, "expected a label for each row");
        Ok(Self { table, labels, weights })
    }

    /// The labels of `rows`, with the table that holds just those rows.
    pub fn part(&self, rows: Range<usize>, table: &'a Table) -> Self {
        Self { table, labels: &self.labels[rows.clone()], weights: self.weights.get(rows).unwrap_or(&[]) }
    }
}

/// Draws depend on the seed and the row's number alone, so batching does not change them.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub seed: u64,
    pub first_row: usize,
    pub negative_rate: f32,
    pub validation_share: f32,
}

/// The labels and weights of a block, and which of its rows are held for validation.
pub struct Roles {
    labels: Vec<f32>,
    weights: Vec<f32>,
    held: Vec<bool>,
}

impl Sampling {
    pub fn roles(&self, input: &Labelled, rows: Range<usize>) -> Roles {
        let labels = input.labels[rows.clone()].to_vec();
        let mut weights =
            input.weights.get(rows.clone()).map_or_else(|| vec![1.0; rows.len()], <[f32]>::to_vec);
        weights
            .iter_mut()
            .zip(&labels)
            .for_each(|(weight, label)| *weight = if label.is_nan() { 0.0 } else { *weight });
        let draw = |purpose: Purpose, row| {
            unit(combine(purpose.seed(self.seed), (self.first_row + rows.start + row) as u64))
        };
        let mut held = vec![false; rows.len()];
        if self.validation_share > 0.0 {
            (0..rows.len())
                .for_each(|row| held[row] = draw(Purpose::Validation, row) < self.validation_share);
        }
        if self.negative_rate < 1.0 {
            for row in (0..rows.len()).filter(|&row| labels[row] == 0.0 && !held[row]) {
                // A kept negative stands for those dropped, which keeps the model calibrated.
                let kept = draw(Purpose::Negatives, row) < self.negative_rate;
                weights[row] = if kept { weights[row] / self.negative_rate } else { 0.0 };
            }
        }
        Roles { labels, weights, held }
    }
}

impl Roles {
    pub fn is_trained(&self, row: usize) -> bool {
        self.weights[row] > 0.0 && !self.held[row]
    }

    /// Labels every row of a block, those of weight 0 too.
    pub fn attach(self, rows: Rows) -> Rows {
        Rows { labels: self.labels, weights: self.weights, ..rows }
    }

    /// The training rows and the validation rows of a block.
    pub fn split(mut self, rows: Rows) -> [Rows; 2] {
        if (0..rows.rows).fold(true, |all, row| all & self.is_trained(row)) {
            return [self.attach(rows), Rows::default()];
        }
        let held = std::mem::take(&mut self.held);
        let rows = self.attach(rows);
        [false, true].map(|wanted| {
            let picked = (0..rows.rows).filter(|&row| held[row] == wanted && rows.weights[row] > 0.0);
            Rows::gather(&[&rows], &picked.map(|row| (0, row as u32)).collect::<Vec<_>>())
        })
    }
}
