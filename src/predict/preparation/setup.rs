//! [`Setup`]: all of a model but its parameters.

use rayon::prelude::*;

use super::weights::{WeightSums, class_of};
use crate::archive::Archive;
use crate::data::{Batch, Classes, Column, Header, Inputs, Labelled, Table, TableView, WINDOW};
use crate::error::Result;
use crate::features::{BLOCK, Schema, warn_of_leaks};
use crate::predict::settings::CommonSettings;
use crate::predict::{
    Detail, ModelSpec, Moments, Objective, PredictorSettings, Sampling, Trainer, TrainingRows, encode_labels,
};
use crate::runtime::{Job, in_order, spans};

/// The settings, and what has been decided from the rows: their columns, their classes, and the scale of their
/// labels and weights.
#[derive(Clone)]
pub struct Setup {
    pub settings: PredictorSettings,
    pub inputs: Inputs,
    /// None for a regressor.
    pub classes: Option<Classes>,
    pub schema: Schema,
    pub objective: Objective,
    pub weight_sums: WeightSums,
    /// Those of a regressor's labels.
    pub moments: Option<Moments>,
}

impl Setup {
    /// From the first batch. `classes` need be given only if that may lack one.
    pub fn new(
        settings: PredictorSettings,
        header: &Header,
        first: &Batch,
        classes: Option<&Column>,
        job: &Job,
    ) -> Result<Self> {
        first.table.expect_columns(header.features.len())?;
        let labels = first.labels()?;
        let loss = settings.common.loss;
        let classes = match classes {
            _ if !loss.has_classes() => None,
            Some(classes) => Some(Classes::given(classes)?),
            None => Some(Classes::found_in(labels, header.textual, job)?),
        };
        let objective = if let Some(classes) = &classes {
            if header.label.is_none() {
                classes.check_text_order()?;
            }
            warn_of_leaks(&first.table, labels, classes, job);
            Objective::for_classes(loss, settings.common.negative_rate as f32)
        } else {
            // The first window alone, so that a file gives the model of its table.
            let labels = encode_labels(loss, None, &labels.slice(0..first.table.rows.min(WINDOW)), false)?;
            Objective::for_numbers(loss, &Moments::of(&labels, &weights_of(first)?))
        };
        let mut schema = settings.algorithm.schema(&settings.common.overrides, header, &first.table)?;
        schema.is_open_ended = header.is_open_ended;
        schema.check()?;
        let setup = Self {
            inputs: header.inputs(header.features.clone()),
            weight_sums: WeightSums::default(),
            moments: classes.is_none().then(Moments::default),
            settings,
            classes,
            schema,
            objective,
        };
        // This refuses a class weight that names no class.
        setup.class_factors(&setup.weight_sums).map(|_| setup)
    }

    pub fn spec(&self) -> ModelSpec<'_> {
        let classes = self.classes.as_ref().map_or(0, Classes::count);
        ModelSpec { schema: &self.schema, common: &self.settings.common, objective: self.objective, classes }
    }

    /// A trainer that has learned nothing.
    pub fn start(&self) -> Result<Box<dyn Trainer>> {
        self.schema.check()?;
        self.settings.algorithm.start(self.spec())
    }

    pub fn load(&self, archive: &Archive, detail: Detail) -> Result<Box<dyn Trainer>> {
        self.settings.algorithm.load(self.spec(), archive, detail)
    }

    pub fn labelled(&self, batch: &Batch, missing_allowed: bool) -> Result<Labelled<f32>> {
        let weights = weights_of(batch)?;
        let labels =
            encode_labels(self.objective.loss, self.classes.as_ref(), batch.labels()?, missing_allowed)?;
        Ok(Labelled { table: batch.table.clone(), labels, weights, exposures: Vec::new() })
    }

    /// Refuses now any value that could not be learned later.
    pub fn check_values(&self, trainer: &dyn Trainer, table: &Table, job: &Job) -> Result<()> {
        if self.schema.may_refuse(table) {
            in_order(spans(0..table.rows, BLOCK).into_par_iter().map(|rows| {
                job.check()?;
                trainer.check(&self.schema, &TableView::of(table, rows))
            }))?;
        }
        Ok(())
    }

    /// Takes in rows that will be learned as they are, with no inspection: by a cluster, or by the Batch model.
    pub fn preview(&mut self, rows: &Labelled<f32>, is_open_ended: bool) {
        self.schema.review(rows, is_open_ended);
        self.weight_sums.add(WeightSums::of(self.objective.loss, &rows.labels, &rows.weights));
    }

    /// What each class's weights would be multiplied by, if these were their sums.
    ///
    /// Learning rates and penalties are set for rows of weight 1, so a gradient method divides all weights by their
    /// mean. Dividing by Σw² / Σw instead, for the effective number of rows, left uneven weights underfitted.
    pub(super) fn class_factors(&self, sums: &WeightSums) -> Result<[f64; 2]> {
        let factors = match self.settings.common.class_weight.as_ref().zip(self.classes.as_ref()) {
            Some((class_weight, classes)) => class_weight.factors(classes, sums.totals)?,
            None => [1.0; 2],
        };
        let mean = if self.settings.is_gradient_method() { sums.mean(factors) } else { 1.0 };
        Ok(factors.map(|factor| factor / mean))
    }

    /// The rows with the weights that they are learned at.
    pub fn reweighted(&self, mut rows: Labelled<f32>) -> Result<Labelled<f32>> {
        let factors = self.class_factors(&self.weight_sums)?;
        if factors != [1.0; 2] {
            rows.weights.resize(rows.labels.len(), 1.0);
            for (weight, &label) in rows.weights.iter_mut().zip(&rows.labels) {
                *weight = (f64::from(*weight) * factors[class_of(self.objective.loss, label)]) as f32;
            }
        }
        Ok(rows)
    }

    pub fn sampling(&self, first_row: usize, validation_share: f32) -> Sampling {
        let CommonSettings { seed, negative_rate, .. } = self.settings.common;
        Sampling { seed, first_row, negative_rate: negative_rate as f32, validation_share }
    }

    /// Gives `take` a batch that changes no decision. Its rows are numbered as in their table.
    pub fn with_known_rows(
        &self,
        batch: &Batch,
        held_share: f32,
        take: impl FnOnce(&TrainingRows) -> Result<()>,
    ) -> Result<()> {
        let rows = &self.reweighted(self.labelled(batch, false)?)?;
        let sampling = self.sampling(rows.table.first_row, held_share);
        take(&TrainingRows { schema: &self.schema, rows, sampling })
    }
}

fn weights_of(batch: &Batch) -> Result<Vec<f32>> {
    Ok(batch.weights()?.into_iter().map(|weight| weight as f32).collect())
}
