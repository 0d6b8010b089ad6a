//! The features of the trees, in their order, and their values for new rows.

use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::groups::{AddedRows, GroupTable, MeanLevels, OutputLabels, Period};
use crate::data::key::MISSING;
use crate::error::Result;
use crate::features::{FieldKind, Numbering, amount_of};
use crate::predict::effects::{
    Belief, EffectsConfig, EncodedRows, Grouping, Observations, Outlier, Posterior, SHARED_ROWS,
};
use crate::runtime::{Job, in_order};

/// One feature. Its numbers are places in the lists of a [`FeatureLayout`].
#[derive(Clone, Copy)]
pub enum TreeFeature {
    /// The effects' standard score.
    Score {
        output: usize,
    },
    /// That of their latent score, averaged over the outputs.
    Variance,
    Amount {
        number: usize,
    },
    Count {
        table: usize,
    },
    Mean {
        table: usize,
        averaged: usize,
    },
    /// What a column's words add to the latent score.
    Words {
        text: usize,
        output: usize,
    },
    /// What the fading effects add to the latent score.
    Drift {
        output: usize,
    },
}

/// What the features are made of.
#[derive(Clone, Deserialize, Serialize)]
pub struct FeatureLayout {
    /// Each output's, over all the training rows.
    pub mean_labels: Vec<f32>,
    /// The field of each amount.
    pub amounts: Vec<usize>,
    /// The outputs whose mean labels the tables of groups have.
    pub averaged: Vec<usize>,
    /// For each column of text, the places of its words' blocks.
    pub texts: Vec<Vec<usize>>,
    /// Whether the fading effects are among them, for trees that predate those.
    pub has_drift: bool,
}

#[derive(Clone)]
pub struct TreeFeatures {
    pub layout: FeatureLayout,
    pub groups: Vec<GroupTable>,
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

impl FeatureLayout {
    pub fn is_sound(&self, posterior: &Posterior) -> bool {
        let outputs = posterior.config.outputs();
        self.mean_labels.len() == outputs
            && self.amounts.iter().all(|&field| field < posterior.config.fields.len())
            && self.averaged.iter().all(|&output| output < outputs)
            && self.texts.iter().flatten().all(|&place| place < posterior.tables.len())
    }

    /// For more classes, of which the new ones have not been seen.
    pub fn widen(&mut self, classes: usize) {
        if let [positive] = self.mean_labels[..] {
            self.mean_labels = vec![1.0 - positive, positive];
            self.averaged.fill(1);
        }
        let rarest = self.mean_labels.iter().copied().fold(1.0, f32::min);
        self.mean_labels.resize(classes, rarest);
    }

    /// One for each averaged output.
    pub fn mean_levels(&self, posterior: &Posterior) -> Vec<MeanLevels> {
        self.averaged.iter().map(|&output| MeanLevels::new(posterior, self.mean_labels[output])).collect()
    }

    /// The score of an output's mean label, without the offset for sampling.
    pub fn base_score(&self, config: &EffectsConfig, output: usize) -> f32 {
        config.loss.link().score(self.mean_labels[output].into()) as f32
    }
}

impl TreeFeatures {
    /// For a model with no trees.
    pub fn none(outputs: usize) -> Self {
        let [amounts, averaged] = Default::default();
        Self {
            layout: FeatureLayout {
                mean_labels: vec![0.5; outputs],
                amounts,
                averaged,
                texts: Vec::new(),
                has_drift: false,
            },
            groups: Vec::new(),
        }
    }

    /// The order is part of the saved format.
    pub fn list(&self) -> Vec<TreeFeature> {
        use TreeFeature::*;
        let FeatureLayout { mean_labels, amounts, averaged, texts, has_drift } = &self.layout;
        let outputs = 0..mean_labels.len();
        let mut all = Vec::from_iter(outputs.clone().map(|output| Score { output }));
        all.push(Variance);
        all.extend((0..amounts.len()).map(|number| Amount { number }));
        for table in 0..self.groups.len() {
            all.push(Count { table });
            all.extend((0..averaged.len()).map(|averaged| Mean { table, averaged }));
        }
        all.extend(
            (0..texts.len()).flat_map(|text| outputs.clone().map(move |output| Words { text, output })),
        );
        all.extend(outputs.filter(|_| *has_drift).map(|output| Drift { output }));
        all
    }

    /// About what the fading effects add to each standard score of rows with these values; nothing if none fade.
    /// It depends on no lasting effect, and so on no monotone column.
    pub fn drifts(&self, posterior: &Posterior, values: &[f32]) -> Vec<f32> {
        let outputs = if self.layout.has_drift { self.layout.mean_labels.len() } else { 0 };
        let per_latent = posterior.config.loss.link().score_of_latent(1.0);
        let latents = values.chunks(self.width()).flat_map(|values| &values[values.len() - outputs..]);
        latents.map(|latent| per_latent * latent).collect()
    }

    pub fn variance_place(&self) -> usize {
        self.layout.mean_labels.len()
    }

    /// The groups' sums learn some rows. `groupings` has those rows' groups in each table, if they are known.
    pub fn add(
        &mut self,
        posterior: &Posterior,
        rows: &Observations,
        outliers: &[Outlier],
        groupings: &[Arc<Grouping>],
        job: &Job,
    ) -> Result<()> {
        let all = [Period { rows: 0..rows.rows(), every: None }];
        let added = self.added_rows(posterior, rows, outliers, &all);
        self.add_to_tables(rows, &added, groupings, job).map(drop)
    }

    /// Likewise, period by period. It completes the noted rows' `values` from [`Self::without_groups`].
    pub fn add_noting(
        &mut self,
        posterior: &Posterior,
        rows: &Observations,
        outliers: &[Outlier],
        periods: &[Period],
        values: &mut [f32],
        job: &Job,
    ) -> Result<()> {
        let added = self.added_rows(posterior, rows, outliers, periods);
        let by_table = self.add_to_tables(rows, &added, &[], job)?;
        let of_a_table = 1 + self.layout.averaged.len();
        for (row, values) in values.chunks_mut(self.width()).enumerate() {
            for (values, noted) in values[self.first_group_place()..].chunks_mut(of_a_table).zip(&by_table) {
                values.iter_mut().zip(&noted[row * of_a_table..]).for_each(|(value, &noted)| *value = noted);
            }
        }
        Ok(())
    }

    fn added_rows<'a>(
        &self,
        posterior: &Posterior,
        rows: &'a Observations,
        outliers: &[Outlier],
        periods: &'a [Period],
    ) -> AddedRows<'a> {
        let of_output = |&output: &usize| OutputLabels::of(rows, outliers, output, rows.rows());
        let labels = self.layout.averaged.iter().map(of_output).collect();
        AddedRows { events: &rows.labels.events, labels, levels: self.layout.mean_levels(posterior), periods }
    }

    fn add_to_tables(
        &mut self,
        rows: &Observations,
        added: &AddedRows,
        groupings: &[Arc<Grouping>],
        job: &Job,
    ) -> Result<Vec<Vec<f32>>> {
        let tables_a_task = if rows.rows() < SHARED_ROWS { usize::MAX } else { 1 };
        in_order(self.groups.par_iter_mut().enumerate().with_min_len(tables_a_task).map(|(place, table)| {
            let grouping = match groupings.get(place) {
                Some(known) => known,
                None => &Arc::new(rows.grouping(&table.block, rows.rows(), job)?),
            };
            table.add(grouping, added, job)
        }))
    }

    fn first_group_place(&self) -> usize {
        self.variance_place() + 1 + self.layout.amounts.len()
    }

    pub fn width(&self) -> usize {
        let FeatureLayout { mean_labels, amounts, averaged, texts, has_drift } = &self.layout;
        mean_labels.len() * (1 + texts.len() + usize::from(*has_drift))
            + 1
            + amounts.len()
            + self.groups.len() * (1 + averaged.len())
    }

    /// Row after row, in the order of [`Self::list`]. `beliefs` are the posterior's for these rows.
    pub fn of_rows(
        &self,
        posterior: &Posterior,
        rows: &impl EncodedRows,
        beliefs: &[Belief],
    ) -> Result<Vec<f32>> {
        let mut all = self.without_groups(posterior, rows, beliefs)?;
        let width = self.width();
        let of_new_group = GroupTable::of_new_group(&self.layout.mean_levels(posterior));
        for (table, first) in self.groups.iter().zip((self.first_group_place()..).step_by(of_new_group.len()))
        {
            table.each_row(rows, &of_new_group, |row, group| {
                all[row * width + first..]
                    .iter_mut()
                    .zip(group)
                    .for_each(|(feature, &value)| *feature = value);
            });
        }
        Ok(all)
    }

    /// Likewise, with zeros for the groups' counts and means.
    pub fn without_groups(
        &self,
        posterior: &Posterior,
        rows: &impl EncodedRows,
        beliefs: &[Belief],
    ) -> Result<Vec<f32>> {
        let width = self.width();
        let scales = posterior.score_scales();
        let outputs = scales.len();
        let mut all = vec![0.0; rows.rows() * width];
        for (row, (features, beliefs)) in all.chunks_mut(width).zip(beliefs.chunks(outputs)).enumerate() {
            for (output, &belief) in beliefs.iter().enumerate() {
                features[output] = scales[output].standard(belief);
            }
            features[outputs] = beliefs.iter().map(|belief| belief.variance).sum::<f32>() / outputs as f32;
            for (feature, &field) in features[outputs + 1..].iter_mut().zip(&self.layout.amounts) {
                *feature = amount(&posterior.config, rows, row, field);
            }
        }
        let mut first = self.first_group_place() + self.groups.len() * (1 + self.layout.averaged.len());
        for places in &self.layout.texts {
            for &place in places {
                posterior.tables[place].each_effect(rows, 0..rows.rows(), |found| {
                    all[found.row * width + first + found.output] += found.value * found.effect.mean;
                })?;
            }
            first += outputs;
        }
        if let Some(drift) = posterior.drift.as_ref().filter(|_| self.layout.has_drift) {
            drift.each_row(&posterior.tables, rows, |found| {
                all[found.lasting.row * width + first + found.lasting.output] += found.added.mean;
            })?;
        }
        Ok(all)
    }
}
