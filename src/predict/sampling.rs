//! Which rows are trained on, and with what weight.

use std::ops::Range;

use crate::data::{Labelled, Table};
use crate::features::Rows;
use crate::hash::{Purpose, combine, unit};

/// Draws depend on the seed and the row's number alone, so batching does not change them.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub seed: u64,
    pub first_row: usize,
    pub negative_rate: f32,
    pub validation_share: f32,
}

/// Rows whose labels are 0, 1, or NaN for none, and how they are sampled.
pub struct Sampled<'a> {
    pub rows: &'a Labelled<f32>,
    pub sampling: Sampling,
}

/// The labels and weights of a block, and which of its rows are held for validation.
pub struct Roles {
    pub labels: Vec<f32>,
    pub weights: Vec<f32>,
    pub held: Vec<bool>,
}

/// The rows of a block that have any weight.
pub struct Split {
    pub training: Rows,
    pub validation: Rows,
}

impl Sampled<'_> {
    pub fn table(&self) -> &Table {
        &self.rows.table
    }

    pub fn roles(&self, rows: Range<usize>) -> Roles {
        let weights =
            self.rows.weights.get(rows.clone()).map_or_else(|| vec![1.0; rows.len()], <[f32]>::to_vec);
        self.sampling.roles(rows.start, self.rows.labels[rows].to_vec(), weights)
    }
}

impl Sampling {
    /// For the rows from `start` on.
    pub fn roles(&self, start: usize, labels: Vec<f32>, mut weights: Vec<f32>) -> Roles {
        for (weight, label) in weights.iter_mut().zip(&labels) {
            *weight = if label.is_nan() { 0.0 } else { *weight };
        }
        let draw = |purpose: Purpose, row| {
            unit(combine(purpose.seed(self.seed), (self.first_row + start + row) as u64))
        };
        let mut held = vec![false; labels.len()];
        if self.validation_share > 0.0 {
            for (row, held) in held.iter_mut().enumerate() {
                *held = draw(Purpose::Validation, row) < self.validation_share;
            }
        }
        if self.negative_rate < 1.0 {
            for row in (0..labels.len()).filter(|&row| labels[row] == 0.0 && !held[row]) {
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

    pub fn split(mut self, rows: Rows) -> Split {
        if (0..rows.rows).fold(true, |all, row| all & self.is_trained(row)) {
            return Split { training: self.attach(rows), validation: Rows::default() };
        }
        let held = std::mem::take(&mut self.held);
        let rows = self.attach(rows);
        let part = |is_held: bool| {
            let picked = (0..rows.rows).filter(|&row| held[row] == is_held && rows.weights[row] > 0.0);
            Rows::gather(&[&rows], &picked.map(|row| (0, row as u32)).collect::<Vec<_>>())
        };
        Split { training: part(false), validation: part(true) }
    }
}
