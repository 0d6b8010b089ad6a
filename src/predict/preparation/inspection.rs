//! Checking what the first rows suggested against all the rows, and revising the [`Setup`] where they misled.
//!
//! A table is inspected before anything is learned. Files are learned on trial while they are surveyed, and read
//! again only if that proves a decision wrong. A stream passes once, so each batch is inspected alone.

use super::repeats::Census;
use super::survey::RowSurvey;
use super::{LabelOrder, Repeats, Setup, WeightSums};
use crate::data::{Batch, Header, Labelled, Table, WINDOW};
use crate::error::Result;
use crate::features::{SAMPLE_ROWS, Schema};
use crate::predict::{Moments, Objective};
use crate::runtime::Job;

/// The sampled rows that bins may have to be cut from: over a hundred for each of the default 32.
const SAMPLE_FOR_BINS: usize = 4096;
/// Where the bins were cut from all the rows, the sample only shows order and repeats, and a smaller one is quicker.
const SMALL_SAMPLE: usize = 1024;
/// Up to so many values in all, a census takes a millisecond or two, and needs no reason.
const FEW_VALUES: usize = 1 << 17;
/// A smaller batch has too few groups to show copies.
const MIN_ROWS_TO_SURVEY: usize = 400;
/// A mean of the weights, or a spread of the labels, that is off by less than this factor makes about the same
/// model. With less, files would be read again more often.
const NEAR: f64 = 1.5;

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
enum InputPass {
    /// They are surveyed, and learned as their first window suggested.
    Trial(Box<RowSurvey>),
    /// The survey suspects repeats, so they are only counted. This holds its sample, and the first rows.
    Census { census: Census, sample: Table, first: Option<Labelled<f32>> },
    /// They are learned, with everything decided.
    Final,
    /// Each batch is inspected, and then learned.
    Stream,
}

pub struct Inspection {
    pub setup: Setup,
    pub origin: Origin,
    header: Header,
    pass: InputPass,
    /// Of all the rows, once they are surveyed.
    totals: Option<(WeightSums, Moments)>,
    /// Among all the rows or, in a stream, those of the latest batch.
    pub repeats: Repeats,
    /// Whether the order of the rows would mislead a gradient method.
    pub is_sorted: bool,
    /// The rows stand for at least so many events.
    pub least_events: usize,
}

impl Inspection {
    pub fn begin(setup: Setup, header: &Header, first: &Batch, origin: Origin, job: &Job) -> Result<Self> {
        let rows = setup.labelled(first, false)?;
        let count = rows.table.rows;
        let loss = setup.objective.loss;
        let is_all = origin == Origin::Table || count < WINDOW;
        let mut inspection = Self {
            setup,
            origin,
            header: header.clone(),
            pass: InputPass::Stream,
            totals: None,
            repeats: Repeats::None,
            is_sorted: false,
            least_events: count,
        };
        let setup = &mut inspection.setup;
        if origin == Origin::Stream && !is_all {
            let order = LabelOrder::of(&rows.labels);
            inspection.is_sorted = setup.settings.schedule().shuffles_sorted_rows
                && (order.is_constant() || order.is_sorted(loss));
            return Ok(inspection);
        }
        // No more rows than a file's first window has, so that a file gives the model of its table.
        setup.schema.review(&rows.slice(0..count.min(SAMPLE_ROWS)), false);
        let window = rows.slice(0..count.min(WINDOW));
        setup.weight_sums = WeightSums::of(loss, &window);
        let min_sample = if count > SAMPLE_ROWS { SAMPLE_FOR_BINS } else { SMALL_SAMPLE };
        inspection.pass = InputPass::Trial(Box::new(RowSurvey::new(loss, min_sample)));
        while is_all && !matches!(inspection.pass, InputPass::Final) {
            inspection.add(&rows, job)?;
            inspection.end_pass(job)?;
        }
        Ok(inspection)
    }

    pub fn add(&mut self, rows: &Labelled<f32>, job: &Job) -> Result<()> {
        match &mut self.pass {
            InputPass::Trial(survey) => survey.add(rows)?,
            InputPass::Census { census, first, .. } => {
                census.add(&self.setup.schema, rows, job)?;
                first.get_or_insert_with(|| rows.slice(0..rows.table.rows.min(SAMPLE_ROWS)));
            }
            InputPass::Final => {}
            InputPass::Stream => self.repeats = self.setup.inspect_batch(rows, job)?,
        }
        Ok(())
    }

    pub fn pass_is_learned(&self) -> bool {
        !matches!(self.pass, InputPass::Census { .. })
    }

    /// Tells whether the rows must pass again, with all that was learned forgotten.
    pub fn end_pass(&mut self, job: &Job) -> Result<bool> {
        match std::mem::replace(&mut self.pass, InputPass::Final) {
            InputPass::Trial(survey) => Ok(self.end_trial(&survey, job)),
            InputPass::Census { census, sample, first } => self.end_census(census, &sample, first),
            InputPass::Final | InputPass::Stream => Ok(false),
        }
    }

    fn end_trial(&mut self, survey: &RowSurvey, job: &Job) -> bool {
        let setup = &mut self.setup;
        let loss = setup.objective.loss;
        let sample = survey.sample();
        let mut is_revised = setup.revise_weights(&survey.sums) | setup.revise_objective(&survey.moments);
        if let Some(sample) = sample.as_ref().filter(|_| survey.rows() > SAMPLE_ROWS) {
            is_revised |= setup.revise_columns(&self.header, sample);
        }
        self.totals = Some((survey.sums.clone(), survey.moments));

        let is_by_feature = |sample: &Labelled<f32>| setup.schema.is_sorted_by_a_feature(&sample.table);
        self.is_sorted = setup.settings.schedule().shuffles_sorted_rows
            && (survey.order.is_sorted(loss) || sample.as_ref().is_some_and(is_by_feature));

        let are_few = survey.rows() * setup.schema.columns.len() <= FEW_VALUES;
        if let Some(sample) = sample
            && setup.settings.is_gradient_method()
            && (are_few || survey.suspects_repeats(&setup.schema, &sample, job))
        {
            self.pass = InputPass::Census { census: Census::new(loss), sample: sample.table, first: None };
            return true;
        }
        is_revised || self.is_sorted
    }

    fn end_census(&mut self, census: Census, sample: &Table, first: Option<Labelled<f32>>) -> Result<bool> {
        let setup = &mut self.setup;
        let spans_windows = census.rows > WINDOW;
        self.repeats = census.repeats(&setup.schema, sample)?;
        match (&self.repeats, first) {
            (Repeats::Copies { weights, .. }, Some(first)) => {
                // Among copies no id is unique, and every whole number comes again, so the originals decide.
                let weights = (0..first.table.rows as u32).zip(weights.as_slice());
                let originals =
                    Vec::from_iter(weights.filter(|(_, weight)| **weight > 0.0).map(|(row, _)| row));
                let schema = setup.schema_for(&self.header, &first.take(&originals)?)?;
                setup.schema.adopt_ids(schema);
            }
            (Repeats::Counts(_), _) => {
                // The events of one window are mixed already.
                self.is_sorted = spans_windows && setup.settings.schedule().shuffles_sorted_rows;
                self.least_events = usize::MAX;
            }
            _ => return Ok(true),
        }
        self.record_totals();
        Ok(true)
    }

    /// Puts the sums over all the rows in place of any that were only near, for `partial_fit` to go on from.
    pub fn record_totals(&mut self) {
        if let Some((sums, moments)) = self.totals.clone() {
            self.setup.weight_sums = self.repeats.sums(sums);
            self.setup.moments = self.setup.moments.and(Some(moments));
        }
    }
}

fn is_near(ratio: f64) -> bool {
    (NEAR.recip()..NEAR).contains(&ratio)
}

/// Each `revise_` method tells whether it changed anything.
impl Setup {
    /// The columns as some rows would have them, labels and all.
    fn schema_for(&self, header: &Header, rows: &Labelled<f32>) -> Result<Schema> {
        let mut schema =
            self.settings.algorithm.schema(&self.settings.common.overrides, header, &rows.table)?;
        schema.review(rows, false);
        Ok(schema)
    }

    fn revise_columns(&mut self, header: &Header, sample: &Labelled<f32>) -> bool {
        // A sample can hold values that the first rows could not be read with; those are refused with their row.
        let Ok(better) = self.schema_for(header, sample) else { return false };
        let mut is_changed = false;
        for ((spec, better), column) in
            self.schema.columns.iter_mut().zip(better.columns).zip(&sample.table.columns)
        {
            if !spec.serves(&better, column).unwrap_or(true) {
                *spec = better;
                is_changed = true;
            }
        }
        is_changed
    }

    fn revise_weights(&mut self, sums: &WeightSums) -> bool {
        let (now, right) = (self.class_factors(&self.weight_sums), self.class_factors(sums));
        let is_in_step = |class: usize| (now[0] * right[class] / (now[class] * right[0]) - 1.0).abs() < 1e-9;
        let keeps_balance = now.contains(&0.0) || (1..now.len()).all(is_in_step);
        let largest = |factors: &[f64]| factors.iter().copied().fold(0.0, f64::max);
        let is_wrong = !keeps_balance
            || !is_near(largest(&now) / largest(&right))
            || !is_near(self.exposure_unit(&self.weight_sums) / self.exposure_unit(sums));
        if is_wrong {
            self.weight_sums = sums.clone();
        }
        is_wrong
    }

    fn revise_objective(&mut self, labels: &Moments) -> bool {
        let now = self.objective;
        let right = Objective::for_numbers(now.loss, labels);
        let is_wrong = !now.loss.has_classes()
            && (!is_near(right.spread_over(now)) || now.distance(labels.mean) > NEAR - 1.0);
        if is_wrong {
            self.objective = right;
        }
        is_wrong
    }

    /// Takes in a batch that is all that is known of the rows to come, and returns the repeats within it.
    pub fn inspect_batch(&mut self, rows: &Labelled<f32>, job: &Job) -> Result<Repeats> {
        let repeats = self.repeats_within(rows, job)?;
        self.schema.review(rows, true);
        self.weight_sums.add(&repeats.sums(WeightSums::of(self.objective.loss, rows)));
        if let Some(moments) = &mut self.moments {
            self.objective.follow(moments, rows);
        }
        Ok(repeats)
    }

    fn repeats_within(&self, rows: &Labelled<f32>, job: &Job) -> Result<Repeats> {
        let table = &rows.table;
        let is_few_and_weighted = !rows.weights.is_empty() && table.rows * table.columns.len() <= FEW_VALUES;
        if !self.settings.is_gradient_method() || !is_few_and_weighted && table.rows < MIN_ROWS_TO_SURVEY {
            return Ok(Repeats::None);
        }
        let mut survey = RowSurvey::new(self.objective.loss, 0);
        survey.add(rows)?;
        match survey.sample() {
            Some(sample) if is_few_and_weighted || survey.suspects_repeats(&self.schema, &sample, job) => {
                let mut census = Census::new(self.objective.loss);
                census.add(&self.schema, rows, job)?;
                census.repeats(&self.schema, if is_few_and_weighted { table } else { &sample.table })
            }
            _ => Ok(Repeats::None),
        }
    }
}
