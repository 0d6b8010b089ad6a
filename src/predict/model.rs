//! A click model of any kind: scoring, and learning more rows in place.

use rayon::prelude::*;

use super::moments::Moments;
use super::order::Order;
use super::predictor::real_labels;
use super::repeats::Repeats;
use super::sampling::{Sampled, Sampling};
use super::weighing::WeightSums;
use super::{History, Objective, Predictor, Scorer, PredictorSettings};
use crate::data::{Batch, Classes, Column, Header, Incremental, Inputs, Labelled, Table, TableView, WINDOW};
use crate::error::{Result, ensure, invalid};
use crate::features::{BLOCK, Schema, warn_of_leaks};
use crate::loss::{Loss, MeanLoss};
use crate::memory::ensure_room;
use crate::runtime::{Job, in_order, spans};

const OVERFLOW: &str =
    "its score overflows; scale or bin the numeric columns, or train with a lower learning rate";
/// The weights that a step of `update` may change, which take a fraction of a second.
const STEP_WORK: usize = 1 << 30;

#[derive(Clone)]
pub struct SinglePredictor {
    pub settings: PredictorSettings,
    pub(super) inputs: Inputs,
    /// None for a regressor.
    pub(super) classes: Option<Classes>,
    pub(super) objective: Objective,
    pub schema: Schema,
    pub(super) scorer: Box<dyn Scorer>,
    pub history: History,
    pub(super) weight_sums: WeightSums,
    /// Those of a regressor's labels.
    pub(super) moments: Option<Moments>,
    pub rows_seen: usize,
    /// Passes over stored rows; each is shuffled differently.
    pub(super) passes: u64,
    /// The loss of each row before it was first learned.
    pub progressive: MeanLoss,
    /// Whether it was loaded without the optimiser's state.
    pub(super) compact: bool,
}

impl SinglePredictor {
    /// A model that has learned nothing, set up from the first batch. `classes` need be given only if
    /// that batch may lack one.
    pub fn new(
        settings: PredictorSettings,
        header: &Header,
        first: &Batch,
        classes: Option<&Column>,
        job: &Job,
    ) -> Result<Self> {
        first.table.expect_columns(header.features.len())?;
        let labels = first.labels()?;
        let link = settings.shared.loss;
        let classes = match classes {
            _ if link != Loss::Logistic => None,
            Some(classes) => Some(Classes::given(classes)?),
            None => Some(Classes::found_in(labels, header.textual, job)?),
        };
        let objective = if let Some(classes) = &classes {
            if header.label.is_none() {
                classes.check_text_order()?;
            }
            warn_of_leaks(&first.table, labels, classes, job);
            Objective::of_clicks(settings.shared.negative_rate as f32)
        } else {
            // The first window alone, so that a file gives the model of its table.
            let head = 0..first.table.rows.min(WINDOW);
            let weights =
                Vec::from_iter(first.weights()?.into_iter().take(WINDOW).map(|weight| weight as f32));
            Objective::of_values(link, &Moments::of(&real_labels(link, &labels.slice(head))?, &weights))
        };
        let mut schema = settings.recipe.schema(&settings.shared.roles, header, &first.table, job)?;
        schema.is_open_ended = header.is_open_ended;
        schema.check()?;
        let model = Self {
            inputs: header.inputs(header.features.clone()),
            weight_sums: WeightSums::default(),
            moments: classes.is_none().then(Moments::default),
            classes,
            objective,
            scorer: settings.recipe.start(&schema, &settings.shared, objective)?,
            schema,
            settings,
            history: History::default(),
            rows_seen: 0,
            passes: 0,
            progressive: MeanLoss::default(),
            compact: false,
        };
        model.factors_for(&model.weight_sums).map(|_| model)
    }

    pub(super) fn labelled(&self, batch: &Batch, missing_allowed: bool) -> Result<Labelled<f32>> {
        let weights = batch.weights()?.into_iter().map(|weight| weight as f32).collect();
        let labels = self.encode_labels(batch.labels()?, missing_allowed)?;
        Ok(Labelled { table: batch.table.clone(), labels, weights })
    }

    /// Looks at rows that copies of this model will learn on a cluster, which cannot revise it.
    pub fn preview(&mut self, batch: &Batch) -> Result<()> {
        let rows = self.labelled(batch, false)?;
        self.schema.review(&rows, true);
        self.weight_sums.add(self.sums_of(&rows));
        Ok(())
    }

    /// Refuses now any value that could not be learned later.
    pub(super) fn check_values(&self, table: &Table, job: &Job) -> Result<()> {
        if self.schema.may_refuse(table) {
            in_order(spans(0..table.rows, BLOCK).into_par_iter().map(|rows| {
                job.check()?;
                self.scorer.check(&self.schema, &TableView::of(table, rows))
            }))?;
        }
        Ok(())
    }

    /// Whether it shuffles rows that are sorted by their label: all but FM and FFM that are told not to.
    pub(super) fn may_shuffle(&mut self) -> bool {
        self.descends() && (self.settings.recipe.schedule().shuffle || self.scorer.online().is_some())
    }

    /// For the rows that come next.
    pub(super) fn sampling(&self, validation_share: f32) -> Sampling {
        Sampling {
            seed: self.settings.shared.seed,
            first_row: self.rows_seen,
            negative_rate: self.settings.shared.negative_rate as f32,
            validation_share,
        }
    }

    /// What `work` makes of each block, which is `width` finite numbers a row.
    pub(super) fn each_block<T: From<f32> + Copy + Default + Send>(
        &self,
        table: &Table,
        width: usize,
        job: &Job,
        work: impl Fn(&TableView) -> Result<Vec<f32>> + Sync,
    ) -> Result<Vec<T>> {
        let mut all = vec![T::default(); table.rows * width];
        in_order(all.par_chunks_mut(BLOCK * width).zip(spans(0..table.rows, BLOCK)).map(|(out, rows)| {
            job.check()?;
            let numbers = work(&TableView::of(table, rows.clone()))?;
            if let Some(place) = numbers.iter().position(|number| !number.is_finite()) {
                return Err(invalid!("row {}: {OVERFLOW}", table.first_row + rows.start + place / width));
            }
            out.iter_mut().zip(numbers).for_each(|(out, number)| *out = number.into());
            job.advance(rows.len());
            Ok(())
        }))?;
        Ok(all)
    }

    /// The names of the parts of a score, after the bias.
    pub fn term_names(&self) -> Vec<String> {
        self.scorer.term_names(&self.schema)
    }

    /// Each row's bias and terms, or just the one of them that is at the place `only`.
    pub fn explain(&self, table: &Table, only: Option<usize>, job: &Job) -> Result<Vec<f32>> {
        let terms = 1 + self.term_names().len();
        let width = if only.is_some() { 1 } else { terms };
        let at_once = table.rows.min(BLOCK * rayon::current_num_threads());
        let bytes = 16.0 * table.rows as f64 * width as f64 + 4.0 * at_once as f64 * terms as f64;
        ensure_room(bytes, &format!("explaining {} rows by {terms} terms", table.rows), "pass fewer rows")?;
        self.each_block(table, width, job, |input| {
            let shares = self.scorer.explain(&self.schema, input, job)?;
            Ok(match only {
                Some(term) => shares.into_iter().skip(term).step_by(terms).collect(),
                None => shares,
            })
        })
    }

    /// Learns rows once and in order, if the learner can without storing them. Tells whether it did.
    pub(super) fn sweep(&mut self, rows: &Labelled<f32>, job: &Job) -> Result<bool> {
        let input = Sampled { rows, sampling: self.sampling(0.0) };
        let Some(learner) = self.scorer.online() else { return Ok(false) };
        learner.sweep(&self.schema, &input, &mut self.progressive, job)?;
        self.rows_seen += rows.table.rows;
        Ok(true)
    }
}

impl Predictor for SinglePredictor {
    fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    fn classes(&self) -> Option<&Classes> {
        self.classes.as_ref()
    }

    fn loss(&self) -> Loss {
        self.objective.link
    }

    fn scores(&self, table: &Table, job: &Job) -> Result<Vec<f64>> {
        self.each_block(table, 1, job, |input| self.scorer.score(&self.schema, input, job))
    }

    /// It needs no thread pool.
    fn score_candidates(&self, candidates: &TableView, job: &Job) -> Result<Vec<f64>> {
        let mut scores = Vec::with_capacity(candidates.rows);
        for block in candidates.blocks(BLOCK) {
            scores.extend(self.scorer.score(&self.schema, &block, job)?.into_iter().map(f64::from));
        }
        match scores.iter().position(|score| !score.is_finite()) {
            Some(row) => Err(invalid!("row {row}: {OVERFLOW}")),
            None => Ok(scores),
        }
    }
}

impl Incremental for SinglePredictor {
    type Label = f32;

    fn checked(&self, batch: &Batch, job: &Job) -> Result<Labelled<f32>> {
        let input = self.labelled(batch, false)?;
        ensure!(!self.compact, "a model saved with compact=True cannot learn; load a full save of it");
        self.check_values(&input.table, job).map(|()| input)
    }

    fn step_rows(&self) -> usize {
        // A model too wide for whole windows misses the cache, and takes longer for each weight.
        let rows = STEP_WORK / self.scorer.work_per_row(&self.schema);
        if rows >= WINDOW { rows } else { rows / 8 }
    }

    fn learn_step(&mut self, rows: &Labelled<f32>, job: &Job) -> Result<()> {
        let repeats = self.repeats_in(rows, job)?;
        self.review(rows, &repeats, false)?;
        let is_mixed = matches!(repeats, Repeats::Counts(_));
        let is_sorted =
            !is_mixed && Order::of(&rows.labels).is_sorted(self.objective.link) && self.may_shuffle();
        self.as_events(rows.clone(), &repeats, 0, job, |model, rows| model.learn_once(rows, is_sorted, job))
    }
}

impl SinglePredictor {
    fn learn_once(&mut self, rows: &Labelled<f32>, is_sorted: bool, job: &Job) -> Result<()> {
        if !is_sorted && !self.settings.recipe.schedule().shuffle && self.sweep(rows, job)? {
            return Ok(());
        }
        let mut training = self.settings.recipe.trainer(false)?;
        if is_sorted {
            training.distrust_order();
        }
        training.add(self, rows, 0.0, job)?;
        training.settle(self, job)?;
        let loss = training.epoch(self, job)?;
        self.progressive += loss;
        Ok(())
    }

    /// The same model with other weights.
    pub(super) fn with_scorer(&self, scorer: Box<dyn Scorer>) -> Self {
        Self {
            settings: self.settings.clone(),
            inputs: self.inputs.clone(),
            classes: self.classes.clone(),
            schema: self.schema.clone(),
            scorer,
            history: self.history.clone(),
            ..*self
        }
    }
}
