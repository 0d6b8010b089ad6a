//! The fit loop of every click model: batches in, epochs, early stopping.

use super::stopping::Validated;
use super::trainer::Trainer;
use super::{ClickModel, Settings};
use crate::data::{Batch, Header, Inputs, values};
use crate::error::{Result, ensure};
use crate::runtime::Job;

/// With fewer rows a tenth says nothing, and is better learned from.
const MIN_ROWS_TO_HOLD: usize = 200;

/// What a fit stops early on.
#[derive(Clone, Copy, PartialEq)]
pub enum Validation {
    /// The share of the rows that the kind of model prefers.
    Auto,
    /// Nothing, if the share is 0.
    Share(f32),
    /// The rows that [`Fit::validate_on`] is given.
    Given,
}

impl Validation {
    /// The share of the training rows that is held out, where there are at least `rows`.
    pub(super) fn share(self, settings: &Settings, rows: usize) -> f32 {
        match self {
            Self::Auto if rows >= MIN_ROWS_TO_HOLD => settings.recipe.validation_share(),
            Self::Share(share) => share,
            Self::Auto | Self::Given => 0.0,
        }
    }
}

/// A fit under way. It takes the training batches, then any validation batches, and is then finished.
pub struct Fit {
    model: ClickModel,
    share: f32,
    /// None where the rows are learned as they arrive.
    training: Option<Box<dyn Trainer>>,
    has_class: [bool; 2],
    is_settled: bool,
}

impl Fit {
    /// Sets a model up from the first batch, which is still to be added. Rows that are needed again are
    /// kept in memory, or `on_disk`.
    pub fn begin(
        settings: Settings,
        header: &Header,
        first: &Batch,
        validation: Validation,
        on_disk: bool,
        job: &Job,
    ) -> Result<Self> {
        let share = validation.share(&settings, first.table.rows);
        let schedule = settings.recipe.schedule();
        let recipe = settings.recipe.clone();
        let mut model = ClickModel::new(settings, header, first, None, job)?;
        let is_one_sweep = schedule.epochs == 1 && !schedule.shuffle && model.scorer.online().is_some();
        let stores_rows =
            !is_one_sweep || recipe.needs_all_rows() || share > 0.0 || validation == Validation::Given;
        let training = stores_rows.then(|| recipe.trainer(on_disk)).transpose()?;
        Ok(Self { model, share, training, has_class: [false; 2], is_settled: false })
    }

    pub fn inputs(&self) -> &Inputs {
        &self.model.inputs
    }

    pub fn add(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        ensure!(!self.is_settled, "the training rows must come before the validation rows");
        let rows = self.model.labelled(batch, false)?;
        for (label, has_class) in [0.0, 1.0].iter().zip(&mut self.has_class) {
            *has_class = *has_class || rows.labels.contains(label);
        }
        self.model.schema.review(&rows, false);
        match &mut self.training {
            Some(training) => training.add(&mut self.model, &rows, self.share, job),
            None => self.model.sweep(&rows, job).map(drop),
        }
    }

    /// Ends the training rows.
    fn settle(&mut self, job: &Job) -> Result<()> {
        if let Some(classes) = &self.model.classes {
            ensure!(
                self.has_class == [true; 2],
                "column '{}' has only one class, {}; fit needs both",
                self.model.inputs.label.as_deref().unwrap_or("y"),
                values::shown(classes.values(), self.has_class[1].into())
            );
        }
        match (&mut self.training, std::mem::replace(&mut self.is_settled, true)) {
            (Some(training), false) => training.settle(&mut self.model, job),
            _ => Ok(()),
        }
    }

    pub fn validate_on(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        self.settle(job)?;
        let rows = self.model.labelled(batch, false)?;
        self.training.iter_mut().try_for_each(|training| training.add_known(&self.model, &rows, 1.0, job))
    }

    pub fn finish(mut self, job: &Job) -> Result<ClickModel> {
        self.settle(job)?;
        let mut model = self.model;
        let schedule = model.settings.recipe.schedule();
        let Some(mut training) = self.training else {
            model.history.record(schedule, model.progressive, Validated::default())?;
            return Ok(model);
        };
        let mut best = None;
        while !model.history.is_done(schedule) {
            let loss = training.epoch(&mut model, job)?;
            if model.history.epochs.is_empty() {
                model.progressive = loss;
            }
            let validated = training.validate(&model, job)?;
            if model.history.record(schedule, loss, validated)? {
                // Freed first, so that there are never three copies.
                drop(best.take());
                best = (!model.history.is_done(schedule)).then(|| model.scorer.clone());
            }
        }
        if let Some(best) = best {
            model.scorer = best;
        }
        Ok(model)
    }
}

impl ClickModel {
    /// Fits on rows that are all in memory.
    pub fn fit(settings: Settings, rows: &Batch, job: &Job) -> Result<Self> {
        let mut fit = Fit::begin(settings, &Header::of(&rows.table), rows, Validation::Auto, false, job)?;
        fit.add(rows, job)?;
        fit.finish(job)
    }
}
