//! The rounds and the epochs of a fit.

use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::worker::{RowRequest, RowTask};
use crate::archive::{Archive, Parts, sound};
use crate::cluster::{Cluster, OwnMessage, request};
use crate::error::{Result, ensure};
use crate::hash::{Purpose, combine};
use crate::loss::MeanLoss;
use crate::predict::{
    ClusterPlace, Detail, Metric, Setup, SinglePredictor, Trainer, TrainingHistory, Validation,
    ValidationMetrics,
};
use crate::runtime::{Job, in_order};

/// An epoch has this many rounds: more come closer to one machine, and send the weights more often.
const ROUNDS: usize = 8;
/// But a worker's part of a round is worth its traffic, and fits its memory, only within these sizes.
const ROWS_A_ROUND: Range<usize> = 2_000..4_000_000;

/// The rows of the training table, and of any that is given for validation.
#[derive(Clone, Copy)]
pub struct TableSizes {
    pub train: usize,
    pub held: Option<usize>,
}

fn saved(trainer: &dyn Trainer, detail: Detail) -> Result<Parts<'_>> {
    let mut parts = Parts::default();
    trainer.save(&mut parts, detail).map(|()| parts)
}

fn opened(messages: &[Vec<u8>]) -> Result<Vec<Archive<'_>>> {
    in_order(messages.par_iter().map(|message| Archive::open(message)))
}

/// Up to `count` consecutive parts, of equal size and none empty.
fn split(rows: &Range<usize>, count: usize) -> Vec<Range<usize>> {
    let cut = |part: usize| rows.start + rows.len() * part / count;
    (0..count).map(|part| cut(part)..cut(part + 1)).filter(|part| !part.is_empty()).collect()
}

/// How far the rounds have come.
#[derive(Default, Deserialize, Serialize)]
struct RoundCounter {
    history: TrainingHistory,
    /// The rounds done in this epoch, and their loss.
    round: usize,
    loss: MeanLoss,
    first_epoch_loss: MeanLoss,
    place: ClusterPlace,
}

struct PredictorDriver<'a> {
    cluster: &'a Cluster,
    setup: &'a Setup,
    sizes: TableSizes,
    /// The share of the training rows that is held out.
    held_share: f32,
    trainer: Box<dyn Trainer>,
    best: Option<Box<dyn Trainer>>,
    progress: RoundCounter,
}

impl PredictorDriver<'_> {
    fn training_rows(&self, task: RowTask, rows: Range<usize>) -> RowRequest {
        RowRequest { task, is_held: false, rows, held_share: self.held_share }
    }

    /// Each worker's reply for its part of the rows, from the present weights.
    fn ask(&self, whole: RowRequest, job: &Job) -> Result<Vec<Vec<u8>>> {
        let mut weights = saved(&*self.trainer, Detail::Weights)?;
        weights.put_json("place", &self.progress.place);
        let own = |(worker, rows)| {
            Ok(OwnMessage { worker, bytes: request(&RowRequest { rows, ..whole.clone() }).to_bytes()? })
        };
        self.cluster.retrying(|| {
            let parts = split(&whole.rows, self.cluster.workers).into_iter().enumerate();
            self.cluster.ask(&weights, parts.map(own).collect::<Result<_>>()?, job)?.collect()
        })
    }

    /// The rows of each round of this epoch.
    fn rounds(&self) -> Vec<Range<usize>> {
        let each = self.sizes.train / self.cluster.workers;
        let count = (each / ROWS_A_ROUND.start).clamp(1, ROUNDS).max(each.div_ceil(ROWS_A_ROUND.end));
        let mut rounds = split(&(0..self.sizes.train), count);
        if self.setup.settings.schedule().shuffle {
            let epoch = self.progress.history.epochs.len() as u64;
            let seed = combine(Purpose::Shuffle.seed(self.setup.settings.common.seed), epoch);
            rounds.sort_by_key(|rows| combine(seed, rows.start as u64));
        }
        rounds
    }

    fn learn(&mut self, rows: Range<usize>, job: &Job) -> Result<()> {
        let earlier = self.progress.history.epochs.len() * self.sizes.train;
        let replies = self.ask(self.training_rows(RowTask::Learn { earlier }, rows.clone()), job)?;
        let changes = opened(&replies)?;
        self.trainer.merge(&changes, rows.len(), job)?;
        for archive in changes {
            self.progress.loss += archive.take_json("loss")?;
        }
        self.progress.round += 1;
        Ok(())
    }

    /// Validates, and applies the stopping rule.
    fn end_epoch(&mut self, job: &Job) -> Result<()> {
        let rows = match self.sizes.held {
            Some(rows) => {
                RowRequest { task: RowTask::Validate, is_held: true, rows: 0..rows, held_share: 1.0 }
            }
            None => self.training_rows(RowTask::Validate, 0..self.sizes.train),
        };
        let mut held = ValidationMetrics::default();
        if rows.held_share > 0.0 {
            for archive in opened(&self.ask(rows, job)?)? {
                held.loss += archive.take_json("loss")?;
            }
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

    fn state(&self) -> Result<Parts<'_>> {
        let mut parts = saved(&*self.trainer, Detail::Full)?;
        if let Some(best) = &self.best {
            parts.nest("best", saved(&**best, Detail::Full)?);
        }
        parts.put_json("progress", &self.progress);
        Ok(parts)
    }

    fn resumed(&self, state: &Archive) -> Result<Self> {
        let progress: RoundCounter = state.take_json("progress")?;
        sound("progress", progress.history.is_sound() && progress.round < self.rounds().len())?;
        let load = |saved: &Archive| self.setup.load(saved, Detail::Full);
        let best = state.has("best").then(|| load(&state.member("best")?)).transpose()?;
        Ok(Self { trainer: load(state)?, best, progress, ..*self })
    }

    fn merge_scans(&mut self, scans: &[Vec<u8>], job: &Job) -> Result<()> {
        let merged = self.trainer.merge_scans(&opened(scans)?, job)?;
        self.progress.loss += merged.loss;
        self.progress.place.last_sampled = merged.last_sampled;
        Ok(())
    }

    /// The model of the best epoch, or without validation the latest.
    fn into_model(self) -> SinglePredictor {
        SinglePredictor {
            rows_seen: self.sizes.train,
            passes: self.progress.history.epochs.len() as u64,
            progressive: self.progress.first_epoch_loss,
            history: self.progress.history,
            ..SinglePredictor::of(self.best.unwrap_or(self.trainer), self.setup.clone())
        }
    }
}

/// Each round is a step of `progress`.
pub fn fit(
    setup: &Setup,
    sizes: TableSizes,
    validation: Validation,
    cluster: &Cluster,
    progress: &Job,
) -> Result<SinglePredictor> {
    let job = &progress.silent();
    let Setup { settings, schema, .. } = setup;
    let schedule = settings.schedule();
    let watches_loss = schedule.metric == Metric::Loss;
    ensure!(watches_loss, "on a cluster, early stopping watches the log loss; set metric='log_loss'");
    let held_share = schedule.held_share(validation, sizes.train);
    let place = ClusterPlace { workers: cluster.workers, last_sampled: None };
    let counter = RoundCounter { place, ..Default::default() };
    let trainer = setup.start()?;
    let mut driver =
        PredictorDriver { cluster, setup, sizes, held_share, trainer, best: None, progress: counter };

    let identity = serde_json::json!([settings.description.values, schema, sizes.train, held_share]);
    let checkpoint = cluster.checkpoint(identity)?;
    let resumed = checkpoint.resume(|state| driver.resumed(state))?;
    // The effects models use the scans again, after their rounds.
    let keeps_scans = !settings.is_gradient_method();
    let scans = settings.algorithm.needs_scan() && (resumed.is_none() || keeps_scans);
    let scans = scans.then(|| driver.ask(driver.training_rows(RowTask::Scan, 0..sizes.train), job));
    let mut scans = scans.transpose()?;
    match (resumed, &scans) {
        (Some(resumed), _) => driver = resumed,
        (None, Some(scans)) => driver.merge_scans(scans, job)?,
        (None, None) => {}
    }
    scans.take_if(|_| !keeps_scans);

    while !driver.progress.history.is_done(schedule) {
        let rounds = driver.rounds();
        driver.learn(rounds[driver.progress.round].clone(), job)?;
        if driver.progress.round == rounds.len() {
            if let Some(scans) = &scans {
                driver.trainer.finish_rounds(&opened(scans)?, job)?;
            }
            driver.end_epoch(job)?;
        }
        checkpoint.save(|| driver.state())?;
        progress.advance(1);
    }
    checkpoint.finish()?;
    Ok(driver.into_model())
}
