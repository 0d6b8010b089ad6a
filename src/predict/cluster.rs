//! A fit in rounds: workers learn shards from common parameters, and the driver merges their changes.
//!
//! Every message is bytes in the container of a model file, so a scheduler only moves them.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{
    ClusterPlace, Detail, Metric, RunOptions, Setup, SinglePredictor, Trainer, TrainingHistory, TrainingRun,
    Validation, ValidationMetrics,
};
use crate::archive::{Archive, Parts, sound};
use crate::data::Batch;
use crate::error::{Result, ensure};
use crate::loss::MeanLoss;
use crate::runtime::{Job, in_order};

fn saved(trainer: &dyn Trainer, detail: Detail) -> Result<Parts<'_>> {
    let mut parts = Parts::default();
    trainer.save(&mut parts, detail).map(|()| parts)
}

fn opened<'a>(messages: &'a [&[u8]]) -> Result<Vec<Archive<'a>>> {
    in_order(messages.par_iter().map(|message| Archive::open(message)))
}

/// One task on one shard: scanning it, learning it, or validating on it.
pub struct PredictorWorker {
    setup: Setup,
    run: Box<dyn TrainingRun>,
    held_share: f32,
}

impl PredictorWorker {
    /// `weights` are from [`PredictorDriver::weights`].
    pub fn new(setup: Setup, weights: &[u8], held_share: f32) -> Result<Self> {
        let weights = Archive::open(&weights)?;
        let trainer = setup.load(&weights, Detail::Full)?;
        let options = RunOptions {
            on_disk: false,
            is_single_pass: false,
            mixing_seed: None,
            loss: setup.objective.loss,
            metric: Metric::Loss,
            place: weights.take_json("place")?,
        };
        Ok(Self { run: trainer.into_run(options)?, setup, held_share })
    }

    pub fn scan(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        self.setup.with_known_rows(batch, self.held_share, |rows| self.run.scan(rows, job))
    }

    pub fn scanned(&mut self) -> Result<Vec<u8>> {
        self.run.scanned()?.to_bytes()
    }

    pub fn add(&mut self, batch: &Batch, job: &Job) -> Result<()> {
        self.setup.with_known_rows(batch, self.held_share, |rows| self.run.add_known(rows, job))
    }

    /// Learns the rows once, shuffled as the pass of that number, and returns the changes.
    pub fn learn(&mut self, pass: u64, job: &Job) -> Result<Vec<u8>> {
        let shuffle = self.setup.settings.schedule().order(self.setup.settings.common.seed, pass, false);
        let (loss, mut changes) = self.run.epoch_with_changes(shuffle, job)?;
        changes.put_json("loss", &loss);
        changes.to_bytes()
    }

    pub fn validate(&mut self, job: &Job) -> Result<Vec<u8>> {
        let mut parts = Parts::default();
        parts.put_json("loss", &self.run.validate(job)?.loss);
        parts.to_bytes()
    }
}

/// How far the rounds have come.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct RoundCounter {
    pub history: TrainingHistory,
    /// The rounds done in this epoch, and their loss.
    pub round: usize,
    loss: MeanLoss,
    first_epoch_loss: MeanLoss,
    place: ClusterPlace,
}

pub struct PredictorDriver {
    setup: Setup,
    trainer: Box<dyn Trainer>,
    best: Option<Box<dyn Trainer>>,
    rows: usize,
    pub progress: RoundCounter,
    /// The share of the training rows that is held out.
    pub held_share: f32,
}

impl PredictorDriver {
    pub fn new(setup: Setup, rows: usize, validation: Validation, workers: usize) -> Result<Self> {
        let schedule = setup.settings.schedule();
        let watches_loss = schedule.metric == Metric::Loss;
        ensure!(watches_loss, "on a cluster, early stopping watches the log loss; set metric='log_loss'");
        let held_share = schedule.held_share(validation, rows);
        let progress =
            RoundCounter { place: ClusterPlace { workers, last_sampled: None }, ..Default::default() };
        Ok(Self { trainer: setup.start()?, setup, best: None, rows, progress, held_share })
    }

    /// Whether the workers scan their rows before the rounds.
    pub fn needs_scan(&self) -> bool {
        self.setup.settings.algorithm.needs_scan()
    }

    /// Whether [`Self::finish_rounds`] has a use for those scans.
    pub fn keeps_scans(&self) -> bool {
        !self.setup.settings.is_gradient_method()
    }

    /// Takes each worker's [`PredictorWorker::scanned`].
    pub fn merge_scans(&mut self, messages: &[&[u8]], job: &Job) -> Result<()> {
        let merged = self.trainer.merge_scans(&opened(messages)?, job)?;
        self.progress.loss += merged.loss;
        self.progress.place.last_sampled = merged.last_sampled;
        Ok(())
    }

    /// Comes before an epoch's validation.
    pub fn finish_rounds(&mut self, scans: &[&[u8]], job: &Job) -> Result<()> {
        self.trainer.finish_rounds(&opened(scans)?, job)
    }

    /// What the workers start a round from.
    pub fn weights(&self) -> Result<Vec<u8>> {
        let mut parts = saved(&*self.trainer, Detail::Weights)?;
        parts.put_json("place", &self.progress.place);
        parts.to_bytes()
    }

    pub fn is_done(&self) -> bool {
        self.progress.history.is_done(self.setup.settings.schedule())
    }

    /// Merges what [`PredictorWorker::learn`] returned, for `rows` rows in all.
    pub fn end_round(&mut self, messages: &[&[u8]], rows: usize, job: &Job) -> Result<()> {
        let changes = opened(messages)?;
        self.trainer.merge(&changes, rows, job)?;
        for archive in changes {
            self.progress.loss += archive.take_json("loss")?;
        }
        self.progress.round += 1;
        Ok(())
    }

    /// Applies the stopping rule to what [`PredictorWorker::validate`] returned.
    pub fn end_epoch(&mut self, messages: &[&[u8]]) -> Result<()> {
        let mut held = ValidationMetrics::default();
        for archive in opened(messages)? {
            held.loss += archive.take_json("loss")?;
        }
        let loss = std::mem::take(&mut self.progress.loss);
        if self.progress.history.epochs.is_empty() {
            self.progress.first_epoch_loss = loss;
        }
        if self.progress.history.record(Metric::Loss, loss, held)? {
            self.best = Some(self.trainer.clone());
        }
        self.progress.round = 0;
        Ok(())
    }

    /// All that must be the same for a run to be resumed, beside the workers.
    pub fn identity(&self) -> String {
        let Setup { settings, schema, .. } = &self.setup;
        serde_json::json!([settings.description.values, schema, self.rows, self.held_share]).to_string()
    }

    pub fn checkpoint(&self) -> Result<Parts<'_>> {
        let mut parts = saved(&*self.trainer, Detail::Full)?;
        if let Some(best) = &self.best {
            parts.nest("best", saved(&**best, Detail::Full)?);
        }
        parts.put_json("progress", &self.progress);
        Ok(parts)
    }

    pub fn resume(&mut self, checkpoint: &Archive) -> Result<()> {
        self.progress = checkpoint.take_json("progress")?;
        sound("progress", self.progress.history.is_sound())?;
        let load = |saved: &Archive| self.setup.load(saved, Detail::Full);
        self.trainer = load(checkpoint)?;
        self.best = checkpoint.has("best").then(|| load(&checkpoint.member("best")?)).transpose()?;
        Ok(())
    }

    /// The model of the best epoch, or without validation the latest.
    pub fn model(&self) -> SinglePredictor {
        SinglePredictor {
            history: self.progress.history.clone(),
            rows_seen: self.rows,
            passes: self.progress.history.epochs.len() as u64,
            progressive: self.progress.first_epoch_loss,
            ..SinglePredictor::of(self.best.as_ref().unwrap_or(&self.trainer).clone(), self.setup.clone())
        }
    }
}
