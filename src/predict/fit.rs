//! The fit loop of every click model: batches in, epochs, early stopping.

use super::events::FEW_CELLS;
use super::moments::Moments;
use super::order::Order;
use super::repeats::{Census, Repeats};
use super::stopping::Validated;
use super::survey::Survey;
use super::trainer::Trainer;
use super::weighing::WeightSums;
use super::{SinglePredictor, PredictorSettings};
use crate::data::{Batch, Column, Header, Inputs, Labelled, Table, WINDOW, arrays};
use crate::error::{Result, ensure};
use crate::features::SAMPLE_ROWS;
use crate::loss::MeanLoss;
use crate::runtime::Job;

/// With fewer rows a tenth says nothing, and is better learned from.
const MIN_ROWS_TO_HOLD: usize = 200;

/// The rows of a survey that are enough to cut bins from.
const SAMPLE_FOR_BINS: usize = 4096;
/// Enough where the bins were cut from all the rows.
const SMALL_SAMPLE: usize = 1024;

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
    pub(super) fn share(self, settings: &PredictorSettings, rows: usize) -> f32 {
        match self {
            Self::Auto if rows >= MIN_ROWS_TO_HOLD => settings.recipe.validation_share(),
            Self::Share(share) => share,
            Self::Auto | Self::Given => 0.0,
        }
    }
}

/// Where the training rows come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The first batch is all of them.
    Table,
    /// Whole windows, which can be read again.
    Files,
    /// Whole windows, which pass once.
    Stream,
}

/// What is done with the training rows as they pass.
enum Pass {
    /// They are learned as their first window suggested, and surveyed.
    Trial(Box<Survey>),
    /// The survey suspects repeats, so their cells are counted. This holds its sample, and the first rows.
    Census { census: Census, sample: Table, first: Option<Labelled<f32>> },
    /// They are learned, with everything decided.
    Final,
    /// Each batch is reviewed, and then learned.
    Stream,
}

/// A fit under way. It takes the training batches until [`Self::needs_another_pass`] is false, then any validation
/// batches, and is then finished.
pub struct Fit {
    model: SinglePredictor,
    header: Header,
    validation: Validation,
    origin: Origin,
    pass: Pass,
    /// Of all the rows, once they are surveyed.
    totals: Option<(WeightSums, Moments)>,
    repeats: Repeats,
    is_sorted: bool,
    share: f32,
    /// None where the rows are learned as they arrive.
    training: Option<Box<dyn Trainer>>,
    has_class: [bool; 2],
    is_settled: bool,
}

impl Fit {
    /// Sets a model up from the first batch, which is still to be added. `classes` need be given only if that
    /// batch may lack one.
    pub fn begin(
        settings: PredictorSettings,
        header: &Header,
        first: &Batch,
        classes: Option<&Column>,
        validation: Validation,
        origin: Origin,
        job: &Job,
    ) -> Result<Self> {
        let mut fit = Self {
            share: validation.share(&settings, first.table.rows),
            model: SinglePredictor::new(settings, header, first, classes, job)?,
            header: header.clone(),
            validation,
            origin,
            pass: Pass::Stream,
            totals: None,
            repeats: Repeats::None,
            is_sorted: false,
            training: None,
            has_class: [false; 2],
            is_settled: false,
        };
        let rows = fit.model.labelled(first, false)?;
        let link = fit.model.objective.link;
        let is_all = origin == Origin::Table || rows.table.rows < WINDOW;
        if origin == Origin::Stream && !is_all {
            let order = Order::of(&rows.labels);
            fit.is_sorted = (order.is_constant() || order.is_sorted(link)) && fit.model.may_shuffle();
        } else {
            fit.model.decide_from(&rows);
            let sample = if rows.table.rows > SAMPLE_ROWS { SAMPLE_FOR_BINS } else { SMALL_SAMPLE };
            fit.pass = Pass::Trial(Box::new(Survey::new(link, sample)));
        }
        if let (Pass::Trial(survey), true) = (&mut fit.pass, is_all) {
            survey.add(&rows)?;
            // Nothing is learned yet, so the later passes need not wait for the caller.
            while fit.end_pass(job)? && matches!(fit.pass, Pass::Census { .. }) {
                fit.add(first, job)?;
            }
        }
        fit.start_training().map(|()| fit)
    }

    fn start_training(&mut self) -> Result<()> {
        let recipe = self.model.settings.recipe.clone();
        let schedule = recipe.schedule();
        let keeps_order = !schedule.shuffle && !self.is_sorted;
        let is_one_sweep = schedule.epochs == 1 && keeps_order && self.model.scorer.online().is_some();
        let validates = self.share > 0.0 || self.validation == Validation::Given;
        let stores_rows = !is_one_sweep || recipe.needs_all_rows() || validates;
        self.training = stores_rows.then(|| recipe.trainer(self.origin != Origin::Table)).transpose()?;
        self.training.iter_mut().filter(|_| self.is_sorted).for_each(|training| training.distrust_order());
        Ok(())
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
        let mut first_row = self.model.rows_seen;
        match &mut self.pass {
            Pass::Trial(survey) => survey.add(&rows)?,
            Pass::Census { census, first, .. } => {
                census.add(&self.model.schema, &rows, job)?;
                first.get_or_insert(rows);
                return Ok(());
            }
            Pass::Final => {}
            Pass::Stream => {
                self.repeats = self.model.repeats_in(&rows, job)?;
                self.model.review(&rows, &self.repeats, self.training.is_some())?;
                first_row = 0;
            }
        }
        self.model.as_events(rows, &self.repeats, first_row, job, |model, rows| match &mut self.training {
            Some(training) => training.add(model, rows, self.share, job),
            None => model.sweep(rows, job).map(drop),
        })
    }

    /// Moves on to the next pass. Tells whether there is one; the model has then forgotten the last.
    fn end_pass(&mut self, job: &Job) -> Result<bool> {
        let model = &mut self.model;
        let link = model.objective.link;
        match std::mem::replace(&mut self.pass, Pass::Final) {
            Pass::Final | Pass::Stream => return Ok(false),
            Pass::Trial(survey) => {
                let sample = survey.sample();
                let is_revised = model.revise(&self.header, &survey, sample.as_ref(), job)?;
                self.totals = Some((survey.sums, survey.moments));
                let is_by_feature =
                    |sample: &Labelled<f32>| model.schema.is_sorted_by_a_feature(&sample.table);
                self.is_sorted = model.descends()
                    && (survey.order.is_sorted(link) || sample.as_ref().is_some_and(is_by_feature));
                self.is_sorted &= model.may_shuffle();
                let are_few = survey.rows() * model.schema.columns.len() <= FEW_CELLS;
                let is_suspect = |sample: &Labelled<f32>| {
                    model.descends() && (are_few || survey.suspects_repeats(&model.schema, sample, job))
                };
                match sample.filter(is_suspect) {
                    Some(Labelled { table: sample, .. }) => {
                        self.pass = Pass::Census { census: Census::new(link), sample, first: None }
                    }
                    None if !is_revised && !self.is_sorted => return Ok(false),
                    None => {}
                }
            }
            Pass::Census { census, sample, first } => {
                let spans_windows = census.rows > WINDOW;
                self.repeats = census.repeats(&model.schema, &sample)?;
                if let Some(((sums, _), first)) = self.totals.zip(first) {
                    model.adopt(&self.repeats, sums, &self.header, &first, job)?;
                }
                if let Repeats::Counts(_) = self.repeats {
                    // The events of one window are mixed already.
                    self.is_sorted = spans_windows && model.may_shuffle();
                    self.share = self.validation.share(&model.settings, usize::MAX);
                }
            }
        }
        (model.rows_seen, model.progressive) = (0, MeanLoss::default());
        model.forget().map(|()| true)
    }

    /// Ends a pass over the training rows. If what their first window suggested proved wrong, they must be added again.
    pub fn needs_another_pass(&mut self, job: &Job) -> Result<bool> {
        let is_needed = self.end_pass(job)?;
        if is_needed {
            self.start_training()?;
        }
        Ok(is_needed)
    }

    /// Ends the training rows.
    fn settle(&mut self, job: &Job) -> Result<()> {
        if let Some(classes) = &self.model.classes {
            ensure!(
                self.has_class == [true; 2],
                "column '{}' has only one class, {}; fit needs both",
                self.model.inputs.label.as_deref().unwrap_or("y"),
                arrays::shown(classes.values(), self.has_class[1].into())
            );
        }
        match (&mut self.training, std::mem::replace(&mut self.is_settled, true)) {
            (Some(training), false) => training.settle(&mut self.model, job),
            _ => Ok(()),
        }
    }

    pub fn validate_on(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        self.settle(job)?;
        let rows = self.model.weighed(self.model.labelled(batch, false)?)?;
        self.training.iter_mut().try_for_each(|training| training.add_known(&self.model, &rows, 1.0, job))
    }

    pub fn finish(mut self, job: &Job) -> Result<SinglePredictor> {
        self.settle(job)?;
        let mut model = self.model;
        if let Some((sums, moments)) = self.totals {
            model.weight_sums = self.repeats.sums(sums);
            model.moments = model.moments.and(Some(moments));
        }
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

impl SinglePredictor {
    /// Fits on rows that are all in memory.
    pub fn fit(settings: PredictorSettings, rows: &Batch, job: &Job) -> Result<Self> {
        let mut fit =
            Fit::begin(settings, &Header::of(&rows.table), rows, None, Validation::Auto, Origin::Table, job)?;
        fit.add(rows, job)?;
        fit.finish(job)
    }
}
