//! The features of the trees, in their order, and their values for new rows.

use super::groups::GroupTable;
use crate::data::key::MISSING;
use crate::features::{FieldKind, Numbering, amount_of};
use crate::predict::effects::{Belief, EffectsConfig, EncodedRows, Posterior};

/// The effects' score comes first, and then the variance of their latent score.
pub const SCORE: usize = 0;
pub const VARIANCE: usize = 1;
const FIRST_AMOUNT: usize = 2;

/// After those two come the amounts, and then a count and a mean for each table of groups.
#[derive(Clone)]
pub struct TreeFeatures {
    /// The field of each amount.
    pub amounts: Vec<usize>,
    pub groups: Vec<GroupTable>,
    /// Of all the training rows.
    pub mean_label: f32,
}

/// A row's number in a field, or NaN.
pub fn amount(config: &EffectsConfig, rows: &impl EncodedRows, row: usize, field: usize) -> f32 {
    let Some(entry) = rows.entries(row, field).next() else { return f32::NAN };
    match config.fields[field].kind {
        FieldKind::Linear if rows.id(field, entry) == config.id(field, MISSING) => f32::NAN,
        FieldKind::Linear => rows.value(field, entry),
        _ => amount_of(rows.id(field, entry) as u32),
    }
}

impl TreeFeatures {
    /// For a model with no trees.
    pub const NONE: Self = Self { amounts: Vec::new(), groups: Vec::new(), mean_label: 0.5 };

    pub fn amount_place(&self, number: usize) -> usize {
        FIRST_AMOUNT + number
    }

    pub fn count_place(&self, table: usize) -> usize {
        self.amount_place(self.amounts.len()) + 2 * table
    }

    pub fn mean_place(&self, table: usize) -> usize {
        self.count_place(table) + 1
    }

    pub fn width(&self) -> usize {
        self.count_place(self.groups.len())
    }

    /// The score of the mean label, before the effects' offset.
    pub fn base_score(&self, config: &EffectsConfig) -> f32 {
        config.loss.link().score(self.mean_label.into()) as f32
    }

    /// Row after row. `beliefs` are the posterior's for these rows.
    pub fn of_rows(&self, posterior: &Posterior, rows: &impl EncodedRows, beliefs: &[Belief]) -> Vec<f32> {
        let width = self.width();
        let to_score = posterior.latent_to_score();
        let mut all = vec![0.0; rows.rows() * width];
        for (row, (features, &belief)) in all.chunks_mut(width).zip(beliefs).enumerate() {
            features[SCORE] = to_score.of_belief(belief);
            features[VARIANCE] = belief.variance;
            for (feature, &field) in features[FIRST_AMOUNT..].iter_mut().zip(&self.amounts) {
                *feature = amount(&posterior.config, rows, row, field);
            }
        }
        for (number, table) in self.groups.iter().enumerate() {
            let (count, mean) = (self.count_place(number), self.mean_place(number));
            table.each_row(rows, self.mean_label, |row, group| {
                all[row * width + count] = group.count;
                all[row * width + mean] = group.mean;
            });
        }
        all
    }
}
