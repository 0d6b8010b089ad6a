//! [`Setup`]: all of a model but its parameters.

use rayon::prelude::*;

use super::weights::{WeightSums, class_of};
use crate::archive::Archive;
use crate::data::{Batch, ClassLimit, Classes, Column, Header, Inputs, Labelled, Table, TableView, WINDOW};
use crate::error::{Result, ensure};
use crate::features::{BLOCK, Schema, warn_of_leaks};
use crate::loss::Link;
use crate::predict::labels::{narrowed, origin_of, read_exposures, read_numbers};
use crate::predict::settings::CommonSettings;
use crate::predict::{
    Detail, ModelSpec, Moments, Objective, PredictorSettings, Sampling, Trainer, TrainingRows,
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
    /// What is subtracted from the labels that are learned, and added to the scores.
    pub label_origin: f64,
    pub weight_sums: WeightSums,
    /// Those of a regressor's labels.
    pub moments: Option<Moments>,
}

/// Where most of so many labels occur once, they are hardly classes.
const MANY_CLASSES: usize = 20;

fn first_classes(
    settings: &PredictorSettings,
    header: &Header,
    first: &Batch,
    given: Option<&Column>,
    job: &Job,
) -> Result<Classes> {
    let (labels, limit) = (first.labels()?, settings.class_limit());
    let classes = match given {
        Some(given) => limit.check(given.rows()).and_then(|()| Classes::given(given))?,
        None => Classes::found_within(limit, labels, header.textual)?,
    };
    check_sampling(settings, &classes)?;
    if header.label.is_none() {
        classes.check_text_order()?;
    }
    let (count, rows) = (classes.count(), labels.rows());
    if !header.is_open_ended && count > MANY_CLASSES.max(rows / 2) {
        job.warn(format!(
            "column '{}' has {count} classes in {rows} rows; if they are amounts, use BoostedEffectsRegressor",
            labels.name
        ));
    }
    warn_of_leaks(&first.table, labels, &classes, job);
    Ok(classes)
}

fn check_sampling(settings: &PredictorSettings, classes: &Classes) -> Result<()> {
    ensure!(
        classes.count() == 2 || settings.common.negative_rate == 1.0,
        "negative_rate is for two classes, and the labels are {}; leave it at 1",
        classes.listed()
    );
    Ok(())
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
        let loss = settings.common.loss;
        let classes =
            loss.has_classes().then(|| first_classes(&settings, header, first, classes, job)).transpose()?;
        let (objective, label_origin) = if classes.is_some() {
            (Objective::for_classes(loss, settings.common.negative_rate as f32), 0.0)
        } else {
            // The first window alone, so that a file gives the model of its table.
            let window = read_numbers(loss, first)?.slice(0..first.table.rows.min(WINDOW));
            let origin = if loss.link() == Link::Identity { origin_of(&window) } else { 0.0 };
            (Objective::for_numbers(loss, &Moments::of(&narrowed(window, origin))), origin)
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
            label_origin,
        };
        // A fit may yet meet the class that a weight names, and checks at its end.
        if header.is_open_ended || setup.settings.class_limit() == ClassLimit::Two {
            setup.check_class_weight()?;
        }
        Ok(setup)
    }

    pub fn check_class_weight(&self) -> Result<()> {
        let both = self.settings.common.class_weight.as_ref().zip(self.classes.as_ref());
        both.map_or(Ok(()), |(class_weight, classes)| class_weight.check(classes))
    }

    /// The classes with those that a batch is the first to bring, if it has any.
    pub fn more_classes(&self, batch: &Batch) -> Result<Option<Classes>> {
        let Some(classes) = &self.classes else { return Ok(None) };
        let more = classes.with_new(self.settings.class_limit(), batch.labels()?)?;
        more.iter().try_for_each(|more| check_sampling(&self.settings, more))?;
        Ok(more)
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
        self.labelled_by(self.classes.as_ref(), batch, missing_allowed)
    }

    /// The same by other `classes`, such as those of [`Self::more_classes`].
    pub fn labelled_by(
        &self,
        classes: Option<&Classes>,
        batch: &Batch,
        missing_allowed: bool,
    ) -> Result<Labelled<f32>> {
        let loss = self.objective.loss;
        let Some(classes) = classes else {
            return Ok(narrowed(read_numbers(loss, batch)?, self.label_origin));
        };
        let (weights, exposures) = (batch.weights()?, read_exposures(loss, batch)?);
        let rows =
            narrowed(Labelled { table: batch.table.clone(), labels: Vec::new(), weights, exposures }, 0.0);
        Ok(Labelled { labels: classes.encode(batch.labels()?, missing_allowed)?, ..rows })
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
        self.weight_sums.add(&WeightSums::of(self.objective.loss, rows));
    }

    /// What each class's weights would be multiplied by, if these were their sums.
    ///
    /// Learning rates and penalties are set for rows of weight 1, so a gradient method divides all weights by their
    /// mean. Dividing by Σw² / Σw instead, for the effective number of rows, left uneven weights underfitted.
    pub(super) fn class_factors(&self, sums: &WeightSums) -> Vec<f64> {
        let factors = match (&self.settings.common.class_weight, &self.classes) {
            (Some(class_weight), Some(classes)) => class_weight.factors(classes, &sums.totals),
            (_, classes) => vec![1.0; classes.as_ref().map_or(1, Classes::count)],
        };
        let mean = if self.settings.is_gradient_method() { sums.mean(&factors) } else { 1.0 };
        factors.into_iter().map(|factor| factor / mean).collect()
    }

    /// The rows with the weights that they are learned at.
    pub fn reweighted(&self, mut rows: Labelled<f32>) -> Labelled<f32> {
        let factors = self.class_factors(&self.weight_sums);
        if factors.iter().any(|&factor| factor != 1.0) {
            rows.weights.resize(rows.labels.len(), 1.0);
            for (weight, &label) in rows.weights.iter_mut().zip(&rows.labels) {
                *weight = (f64::from(*weight) * factors[class_of(self.objective.loss, label)]) as f32;
            }
        }
        rows
    }

    /// The unit in which exposures are learned, where they are taken for weights.
    pub(super) fn exposure_unit(&self, sums: &WeightSums) -> f64 {
        if self.settings.is_gradient_method() { sums.mean_exposure } else { 1.0 }
    }

    /// A gradient method learns rates, weighted by their exposures. This comes last, so that no exposure is taken
    /// for a count of rows.
    pub(super) fn exposed(&self, rows: Labelled<f32>) -> Labelled<f32> {
        let unit = self.exposure_unit(&self.weight_sums);
        if !self.settings.is_gradient_method() || rows.exposures.is_empty() && unit == 1.0 {
            return rows;
        }
        let rates = (0..rows.labels.len()).map(|row| rows.rate_and_weight(row));
        let (labels, weights) = rates.map(|(rate, weight)| (rate, (f64::from(weight) / unit) as f32)).unzip();
        Labelled { table: rows.table, labels, weights, exposures: Vec::new() }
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
        let rows = &self.exposed(self.reweighted(self.labelled(batch, false)?));
        let sampling = self.sampling(rows.table.first_row, held_share);
        take(&TrainingRows { schema: &self.schema, rows, sampling })
    }
}
