//! A fitted model of any kind: explaining, saving, and learning more rows in place.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::preparation::{Repeats, WeightSums};
use super::{
    Detail, LabelOrder, Moments, Objective, Predictor, PredictorSettings, Setup, Trainer, TrainingHistory,
};
use crate::archive::{Archive, Parts, sound};
use crate::data::{Batch, Classes, Incremental, Inputs, Labelled, Table, TableView, WINDOW};
use crate::error::{Result, ensure, invalid};
use crate::features::{BLOCK, Schema};
use crate::loss::{Link, MeanLoss};
use crate::memory::ensure_room;
use crate::runtime::{Job, in_order, spans, thread_count};

pub(super) const OVERFLOW: &str =
    "its score overflows; scale or bin the numeric columns, or train with a lower learning rate";
/// The weights that one step of `partial_fit` may change. More would keep a signal waiting for over a second.
const STEP_WORK: usize = 1 << 30;
/// A model too wide for whole windows misses the cache, so its steps are shorter by this factor.
const CACHE_MISS_FACTOR: usize = 8;

/// A click model or a regressor that is not made of others.
#[derive(Clone)]
pub struct SinglePredictor {
    pub setup: Setup,
    pub(super) trainer: Box<dyn Trainer>,
    /// Whether it is from a file that was saved without the optimiser's state.
    pub(super) is_compact: bool,
    pub history: TrainingHistory,
    pub rows_seen: usize,
    /// Passes over any rows; each is shuffled differently.
    pub(super) passes: u64,
    /// The loss of each row before it was first learned.
    pub progressive: MeanLoss,
}

impl SinglePredictor {
    /// A model that has learned nothing.
    pub fn new(setup: Setup) -> Result<Self> {
        Ok(Self::of(setup.start()?, setup))
    }

    pub(super) fn of(trainer: Box<dyn Trainer>, setup: Setup) -> Self {
        Self {
            setup,
            trainer,
            is_compact: false,
            history: TrainingHistory::default(),
            rows_seen: 0,
            passes: 0,
            progressive: MeanLoss::default(),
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

    /// Refuses to go on, if it was saved without what learning takes.
    pub fn check_learns(&self) -> Result<()> {
        ensure!(!self.is_compact, "a model saved with compact=True cannot learn; load a full save of it");
        self.trainer.check_learns()
    }

    /// The names of the terms of a score, after the bias.
    pub fn term_names(&self) -> Vec<String> {
        self.trainer.scorer().term_names(&self.setup.schema)
    }

    /// Turns `width` scores for each output of each row from the scorer's form into the caller's: in the order of
    /// the sorted classes, and with the labels' origin.
    pub(super) fn presented(&self, mut scores: Vec<f64>, width: usize) -> Vec<f64> {
        match &self.setup.classes {
            Some(classes) => classes.arrange(&mut scores, width),
            None => scores.iter_mut().for_each(|score| *score += self.setup.label_origin),
        }
        scores
    }

    /// For each output of each row, its bias and terms; or just the one of them that is at the place `only`.
    pub fn explain(&self, table: &Table, only: Option<usize>, job: &Job) -> Result<Vec<f64>> {
        let (terms, outputs) = (1 + self.term_names().len(), self.outputs());
        let width = if only.is_some() { 1 } else { terms };
        let at_once = table.rows.min(BLOCK * thread_count());
        let bytes =
            (24.0 * table.rows as f64 * width as f64 + 4.0 * at_once as f64 * terms as f64) * outputs as f64;
        ensure_room(bytes, format!("explaining {} rows by {terms} terms", table.rows), "pass fewer rows")?;
        let mut shares: Vec<f64> = self.each_block(table, outputs * width, job, |input| {
            let shares = self.trainer.scorer().explain(&self.setup.schema, input, job)?;
            Ok(match only {
                Some(term) => shares.into_iter().skip(term).step_by(terms).collect(),
                None => shares,
            })
        })?;
        self.setup.classes.iter().for_each(|classes| classes.arrange(&mut shares, width));
        if only.is_none_or(|term| term == 0) {
            shares.iter_mut().step_by(width).for_each(|bias| *bias += self.setup.label_origin);
        }
        Ok(shares)
    }
}

impl Incremental for SinglePredictor {
    type Label = f32;

    fn checked(&self, batch: &Batch, job: &Job) -> Result<Labelled<f32>> {
        let more = self.setup.more_classes(batch)?;
        let rows = self.setup.labelled_by(more.as_ref().or(self.classes()), batch, false)?;
        self.check_learns()?;
        self.setup.check_values(&*self.trainer, &rows.table, job).map(|()| rows)
    }

    fn admit(&mut self, batch: &Batch) -> Result<()> {
        if let Some(classes) = self.setup.more_classes(batch)? {
            self.trainer.add_classes(classes.count())?;
            self.setup.classes = Some(classes);
        }
        Ok(())
    }

    fn step_rows(&self) -> usize {
        let rows = STEP_WORK / self.trainer.work_per_row(&self.setup.schema);
        if rows >= WINDOW { rows } else { rows / CACHE_MISS_FACTOR }
    }

    fn learn_step(&mut self, rows: &Labelled<f32>, job: &Job) -> Result<()> {
        let Self { setup, trainer, .. } = self;
        let objective = setup.objective;
        let mut repeats = setup.inspect_batch(rows, job)?;
        if setup.objective != objective && setup.settings.is_gradient_method() {
            // What it has learned is on another scale. The effects keep a scale of their own.
            *trainer = setup.start()?;
        }
        let schedule = setup.settings.schedule();
        // The events of summed rows are mixed already.
        let is_sorted = schedule.shuffles_sorted_rows
            && !matches!(repeats, Repeats::Counts(_))
            && LabelOrder::of(&rows.labels).is_sorted(objective.loss);
        let sampling = setup.sampling(self.rows_seen, 0.0);
        setup.each_batch_of_events(rows.clone(), &mut repeats, sampling, |events| {
            let shuffle = schedule.order(sampling.seed, self.passes, is_sorted);
            self.passes += 1;
            trainer.update(events, shuffle, &mut self.progressive, job)
        })?;
        self.rows_seen += rows.table.rows;
        Ok(())
    }
}

/// The part that is saved as JSON.
#[derive(Deserialize, Serialize)]
pub struct PredictorManifest {
    inputs: Inputs,
    schema: Schema,
    objective: Objective,
    label_origin: f64,
    history: TrainingHistory,
    weight_sums: WeightSums,
    moments: Option<Moments>,
}

impl SinglePredictor {
    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<PredictorManifest> {
        let is_compact = self.is_compact || detail == Detail::Compact;
        self.trainer.save(parts, if is_compact { Detail::Compact } else { detail })?;
        let setup = &self.setup;
        setup.classes.iter().try_for_each(|classes| classes.save(parts))?;
        parts.put("counters", vec![self.rows_seen as u64, self.passes, is_compact.into()]);
        parts.put("loss", vec![self.progressive.sum, self.progressive.weight]);
        Ok(PredictorManifest {
            inputs: setup.inputs.clone(),
            schema: if is_compact { setup.schema.settled() } else { setup.schema.clone() },
            objective: setup.objective,
            label_origin: setup.label_origin,
            history: self.history.clone(),
            weight_sums: setup.weight_sums.clone(),
            moments: setup.moments,
        })
    }

    pub fn load(settings: PredictorSettings, manifest: PredictorManifest, archive: &Archive) -> Result<Self> {
        let PredictorManifest { inputs, schema, objective, label_origin, history, weight_sums, moments } =
            manifest;
        let has_classes = objective.loss.has_classes();
        schema.check()?;
        inputs.check(&Vec::from_iter(schema.columns.iter().map(|column| column.name.clone())))?;
        sound("objective", objective.is_sound() && objective.loss == settings.common.loss)?;
        sound(
            "label_origin",
            label_origin == 0.0 || objective.loss.link() == Link::Identity && label_origin.abs() < 1e16,
        )?;
        sound("history", history.is_sound())?;
        sound("weight_sums", weight_sums.is_sound())?;
        sound("moments", moments.is_none_or(|moments| moments.is_sound() && !has_classes))?;
        let [rows_seen, passes, compact] = archive.take_array("counters", |count: u64| count < 1 << 62)?;
        let [sum, weight] = archive.take_array("loss", f64::is_finite)?;
        let classes = has_classes.then(|| Classes::load(archive)).transpose()?;
        sound(
            "classes",
            classes.as_ref().is_none_or(|classes| settings.class_limit().check(classes.count()).is_ok()),
        )?;
        let setup =
            Setup { settings, inputs, classes, schema, objective, label_origin, weight_sums, moments };
        let is_compact = compact != 0;
        let trainer = setup.load(archive, if is_compact { Detail::Compact } else { Detail::Full })?;
        let progressive = MeanLoss { sum, weight };
        Ok(Self { setup, trainer, is_compact, history, rows_seen: rows_seen as usize, passes, progressive })
    }
}
