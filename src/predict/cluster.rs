//! A click model fitted in rounds: workers learn shards from a common state, and the driver merges them.
//!
//! Every message is bytes in the container of a model file, so a scheduler only moves them.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::merging::Mergeable;
use super::stopping::{Metric, Validated};
use super::trainer::Trainer;
use super::{SinglePredictor, Detail, History, Learner, Scorer, Validation};
use crate::archive::{Archive, Parts, sound};
use crate::data::Batch;
use crate::error::{Error, Result, ensure};
use crate::loss::MeanLoss;
use crate::runtime::{Job, in_order};

fn mergeable(scorer: &mut Box<dyn Scorer>) -> Result<&mut dyn Mergeable> {
    let refusal = || Error::Unsupported("this kind of model cannot be fitted on a cluster".into());
    scorer.mergeable().ok_or_else(refusal)
}

fn saved(scorer: &dyn Scorer, detail: Detail) -> Result<Parts<'_>> {
    let mut parts = Parts::default();
    scorer.save(&mut parts, detail).map(|()| parts)
}

fn loaded(model: &SinglePredictor, archive: &Archive) -> Result<Box<dyn Scorer>> {
    model.settings.recipe.load(&model.schema, &model.settings.shared, model.objective, archive, false)
}

/// One worker's rows, for one task.
pub struct Shard {
    model: SinglePredictor,
    training: Box<dyn Trainer>,
    share: f32,
    only_counts: bool,
}

impl Shard {
    /// To count the values of the rows from `first_row` on, but for the `share` that is held out.
    pub fn counting(blank: &SinglePredictor, first_row: usize, share: f32) -> Result<Self> {
        let mut model = SinglePredictor { rows_seen: first_row, ..blank.clone() };
        mergeable(&mut model.scorer)?.only_count();
        Ok(Self { model, training: blank.settings.recipe.trainer(true)?, share, only_counts: true })
    }

    /// To learn or validate, from the driver's [`Rounds::weights`].
    pub fn starting_from(blank: &SinglePredictor, weights: &[u8], share: f32) -> Result<Self> {
        let model = blank.with_scorer(loaded(blank, &Archive::open(&weights)?)?);
        Ok(Self { model, training: blank.settings.recipe.trainer(false)?, share, only_counts: false })
    }

    pub fn add(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        let rows = self.model.weighed(self.model.labelled(batch, false)?)?;
        match self.only_counts {
            false => self.training.add_known(&self.model, &rows, self.share, job),
            true => self.training.add(&mut self.model, &rows, self.share, job),
        }
    }

    pub fn counts(&self) -> Result<Vec<u8>> {
        saved(&*self.model.scorer, Detail::Full)?.to_bytes()
    }

    /// Learns the rows once, shuffled as the pass of that number, and returns the steps taken.
    pub fn learn(&mut self, pass: u64, job: &Job) -> Result<Vec<u8>> {
        self.model.passes = pass;
        let before = self.model.scorer.clone();
        let loss = self.training.epoch(&mut self.model, job)?;
        let mut parts = mergeable(&mut self.model.scorer)?.changes_since(&*before)?;
        parts.put_json("loss", &loss);
        parts.to_bytes()
    }

    pub fn validate(&mut self, job: &Job) -> Result<Vec<u8>> {
        let mut parts = Parts::default();
        parts.put_json("loss", &self.training.validate(&self.model, job)?.loss);
        parts.to_bytes()
    }
}

/// Where a run is.
#[derive(Clone, Default, Deserialize, Serialize)]
struct Progress {
    history: History,
    /// The rounds done in this epoch, and their loss.
    round: usize,
    loss: MeanLoss,
    first_epoch_loss: MeanLoss,
}

/// The driver's side.
pub struct Rounds {
    model: SinglePredictor,
    best: Option<Box<dyn Scorer>>,
    progress: Progress,
    /// The share of the training rows that is held out.
    pub share: f32,
}

impl Rounds {
    pub fn new(blank: &SinglePredictor, rows: usize, validation: Validation) -> Result<Self> {
        let watches_loss = blank.settings.recipe.schedule().metric == Metric::LogLoss;
        ensure!(watches_loss, "on a cluster, early stopping watches the log loss; set metric='log_loss'");
        let mut model = blank.with_scorer(blank.settings.recipe.start(
            &blank.schema,
            &blank.settings.shared,
            blank.objective,
        )?);
        model.rows_seen = rows;
        mergeable(&mut model.scorer)?;
        Ok(Self {
            share: validation.share(&model.settings, rows),
            model,
            best: None,
            progress: Progress::default(),
        })
    }

    /// Whether the run starts with [`Shard::counting`].
    pub fn needs_counts(&mut self) -> Result<bool> {
        Ok(mergeable(&mut self.model.scorer)?.counts_values())
    }

    /// Whether the first round is of one shard, which is to be the first window of the rows.
    pub fn starts_alone(&mut self) -> Result<bool> {
        Ok(mergeable(&mut self.model.scorer)?.starts_alone())
    }

    pub fn absorb_counts(&mut self, counts: &[u8], job: &Job) -> Result<()> {
        mergeable(&mut self.model.scorer)?.absorb_counts(&Archive::open(&counts)?, job)
    }

    /// What the workers start a round from.
    pub fn weights(&mut self) -> Result<Vec<u8>> {
        self.model.scorer.learner_mut().map(Learner::settle).transpose()?;
        saved(&*self.model.scorer, Detail::Weights)?.to_bytes()
    }

    pub fn epochs_done(&self) -> usize {
        self.progress.history.epochs.len()
    }

    /// The rounds done in this epoch.
    pub fn rounds_done(&self) -> usize {
        self.progress.round
    }

    pub fn is_done(&self) -> bool {
        self.progress.history.is_done(self.model.settings.recipe.schedule())
    }

    /// Merges what [`Shard::learn`] returned, for `rows` rows in all.
    pub fn end_round(&mut self, messages: &[&[u8]], rows: usize, job: &Job) -> Result<()> {
        let changes = in_order(messages.par_iter().map(|message| Archive::open(message)))?;
        mergeable(&mut self.model.scorer)?.merge(&changes, rows, job)?;
        for archive in changes {
            self.progress.loss += archive.take_json("loss")?;
        }
        self.progress.round += 1;
        Ok(())
    }

    /// Applies the stopping rule to what [`Shard::validate`] returned.
    pub fn end_epoch(&mut self, messages: &[&[u8]]) -> Result<()> {
        let mut validated = Validated::default();
        for message in messages {
            validated.loss += Archive::open(message)?.take_json("loss")?;
        }
        let loss = std::mem::take(&mut self.progress.loss);
        if self.epochs_done() == 0 {
            self.progress.first_epoch_loss = loss;
        }
        if self.progress.history.record(self.model.settings.recipe.schedule(), loss, validated)? {
            self.best = Some(self.model.scorer.clone());
        }
        self.progress.round = 0;
        Ok(())
    }

    /// All that must be the same for a run to be resumed, beside the workers.
    pub fn identity(&self) -> String {
        let SinglePredictor { settings, schema, rows_seen, .. } = &self.model;
        serde_json::json!([settings.description.values, schema, rows_seen, self.share]).to_string()
    }

    pub fn checkpoint(&self) -> Result<Parts<'_>> {
        let mut parts = saved(&*self.model.scorer, Detail::Full)?;
        if let Some(best) = &self.best {
            parts.nest("best", saved(&**best, Detail::Full)?);
        }
        parts.put_json("progress", &self.progress);
        Ok(parts)
    }

    pub fn resume(&mut self, checkpoint: &Archive) -> Result<()> {
        self.progress = checkpoint.take_json("progress")?;
        sound("progress", self.progress.history.is_sound())?;
        self.model.scorer = loaded(&self.model, checkpoint)?;
        self.best =
            checkpoint.has("best").then(|| loaded(&self.model, &checkpoint.member("best")?)).transpose()?;
        Ok(())
    }

    pub fn finish(self) -> SinglePredictor {
        SinglePredictor {
            passes: self.epochs_done() as u64,
            scorer: self.best.unwrap_or(self.model.scorer),
            progressive: self.progress.first_epoch_loss,
            history: self.progress.history,
            ..self.model
        }
    }
}
