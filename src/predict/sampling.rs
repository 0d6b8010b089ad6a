//! Which rows are trained on, which are held out for validation, and what they weigh.

use std::ops::Range;

use crate::data::Labelled;
use crate::features::{Rows, Schema};
use crate::hash::{Purpose, combine, unit};

/// What a trainer is given. A label of NaN marks a row that is only scored.
pub struct TrainingRows<'a> {
    pub schema: &'a Schema,
    pub rows: &'a Labelled<f32>,
    pub sampling: Sampling,
}

/// Draws depend on the seed and the row's number alone, so batching does not change them.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub seed: u64,
    pub first_row: usize,
    pub negative_rate: f32,
    pub validation_share: f32,
}

/// The labels and weights of a block after sampling, and which of its rows are held out.
pub struct BlockTargets {
    labels: Vec<f32>,
    weights: Vec<f32>,
    pub is_held: Vec<bool>,
}

/// The rows of a block that have any weight.
pub struct HoldoutSplit {
    pub training: Rows,
    pub validation: Rows,
}

impl TrainingRows<'_> {
    pub fn count(&self) -> usize {
        self.rows.table.rows
    }

    pub fn targets(&self, block: Range<usize>) -> BlockTargets {
        let weights =
            self.rows.weights.get(block.clone()).map_or_else(|| vec![1.0; block.len()], <[f32]>::to_vec);
        self.sampling.targets(block.start, self.rows.labels[block].to_vec(), weights)
    }
}

impl Sampling {
    /// For the rows from `start` on.
    pub fn targets(&self, start: usize, labels: Vec<f32>, mut weights: Vec<f32>) -> BlockTargets {
        for (weight, label) in weights.iter_mut().zip(&labels) {
            *weight = if label.is_nan() { 0.0 } else { *weight };
        }
        let draw = |purpose: Purpose, row| {
            unit(combine(purpose.seed(self.seed), (self.first_row + start + row) as u64))
        };
        let mut is_held = vec![false; labels.len()];
        if self.validation_share > 0.0 {
            for (row, is_held) in is_held.iter_mut().enumerate() {
                *is_held = draw(Purpose::Validation, row) < self.validation_share;
            }
        }
        if self.negative_rate < 1.0 {
            for row in (0..labels.len()).filter(|&row| labels[row] == 0.0 && !is_held[row]) {
                // A kept negative stands for those dropped, which keeps the reported loss that of all the rows.
                let is_kept = draw(Purpose::Negatives, row) < self.negative_rate;
                weights[row] = if is_kept { weights[row] / self.negative_rate } else { 0.0 };
            }
        }
        BlockTargets { labels, weights, is_held }
    }
}

impl BlockTargets {
    pub fn is_trained(&self, row: usize) -> bool {
        self.weights[row] > 0.0 && !self.is_held[row]
    }

    /// Labels every row of a block, those of weight 0 too.
    pub fn attach(self, rows: Rows) -> Rows {
        Rows { labels: self.labels, weights: self.weights, ..rows }
    }

    pub fn split(mut self, rows: Rows) -> HoldoutSplit {
        if (0..rows.rows).fold(true, |all, row| all & self.is_trained(row)) {
            return HoldoutSplit { training: self.attach(rows), validation: Rows::default() };
        }
        let is_held = std::mem::take(&mut self.is_held);
        let rows = self.attach(rows);
        let part = |held: bool| {
            let picked = (0..rows.rows).filter(|&row| is_held[row] == held && rows.weights[row] > 0.0);
            Rows::gather(&[&rows], &picked.map(|row| (0, row as u32)).collect::<Vec<_>>())
        };
        HoldoutSplit { training: part(false), validation: part(true) }
    }
}
