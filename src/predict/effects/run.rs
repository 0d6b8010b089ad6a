//! One fit of either effects model. It collects the rows, and then has the model learn them.

use super::config::EffectsConfig;
use super::encoded::EncodedRows;
use super::events::{
    CollectedRows, FitRows, Observations, PatternRows, PatternSample, Scales, WeightScale, prepare,
};
use super::inference::Belief;
use super::kept_rows::KeptRows;
use super::posterior::Posterior;
use super::selection::SEARCHED_ROWS;
use crate::archive::{Archive, Parts};
use crate::error::{Result, ensure};
use crate::features::Shuffle;
use crate::loss::MeanLoss;
use crate::predict::{Detail, RunOptions, Trainer, TrainingRows, TrainingRun, ValidationMetrics};
use crate::runtime::Job;

/// The rows that a stream's form is chosen on. The last bucket overshoots, so they are fewer than a search can use.
const FIRST_PATTERNS: usize = SEARCHED_ROWS * 7 / 8;

/// A worker draws twice its share of those, and at least one in so many, since the others may have only its copies.
const MOST_SAMPLE_PARTS: usize = 16;

/// What differs between `Effects` and `BoostedEffects`.
pub trait EffectsModel: Trainer + Sized {
    /// With a posterior that has learned nothing.
    fn new(posterior: Posterior) -> Self;

    fn load(config: EffectsConfig, archive: &Archive, detail: Detail) -> Result<Self>;

    /// How many rows in memory it fits in several passes. Any others get one.
    fn most_first_rows(config: &EffectsConfig) -> usize;

    fn posterior(&self) -> &Posterior;

    /// Learns the training observations, of which there are some. It may stop early by the `holdout`.
    fn learn(&mut self, rows: &mut FitRows, holdout: &mut HeldEvents, job: &Job) -> Result<MeanLoss>;

    /// Learns a batch that follows a fit, in one pass.
    fn learn_batch_once(&mut self, batch: PatternRows, job: &Job) -> Result<MeanLoss>;

    /// None if it keeps none, or no longer does.
    fn kept_rows(&mut self) -> &mut Option<KeptRows>;

    /// The final scores. `beliefs` are the posterior's for these rows.
    fn scores(&self, rows: &impl EncodedRows, beliefs: &[Belief]) -> Result<Vec<f32>>;

    /// On a worker of a cluster: drops what it will send whole.
    fn start_round(&mut self) {}

    /// What it has learned in that round, whose posterior was `before`.
    fn changes_since(&self, before: &Posterior) -> Parts<'static> {
        self.posterior().changes_since(before)
    }

    /// On a cluster: the rows that the driver learns, from what the workers scanned; and the last of their hashes.
    fn sampled_rows(&self, scans: &[Archive], job: &Job) -> Result<(FitRows, u64)> {
        let config = &self.posterior().config;
        ensure!(
            config.time_field().is_none(),
            "a model with time= learns its rows in their order, so it cannot be fitted on a cluster"
        );
        let sample = PatternSample::of_all(scans, config, FIRST_PATTERNS)?;
        let others = sample.others();
        let first = Posterior::new(config.clone()).prepare(sample.patterns, job)?;
        ensure!(first.training.rows() > 0, "there are no rows to fit on: none has a weight above 0");
        Ok((FitRows::beside(config, first, others), sample.last_hash))
    }

    /// An update: `learn_batch` is given the rows' patterns, unless they weigh nothing.
    fn learn_rows(
        &mut self,
        rows: &TrainingRows,
        learn_batch: fn(&mut Self, PatternRows, &Job) -> Result<MeanLoss>,
        loss: &mut MeanLoss,
        job: &Job,
    ) -> Result<()> {
        let batch = PatternRows::of(&self.posterior().config, rows, &|_| true, job)?;
        if batch.weight() > 0.0 {
            *loss += learn_batch(self, batch, job)?;
        }
        job.advance(rows.count());
        Ok(())
    }
}

/// What a fit validates on.
#[derive(Default)]
pub struct HeldEvents {
    /// Rows that the user gave for that, until they are prepared.
    given: PatternRows,
    prepared: Vec<Observations>,
}

impl HeldEvents {
    /// Takes the training events that were held out.
    pub fn take_from(&mut self, rows: &mut FitRows) {
        self.prepared.append(&mut rows.first.held);
    }

    /// For a posterior that has learned the training rows.
    pub fn observations(&mut self, posterior: &Posterior, job: &Job) -> Result<&[Observations]> {
        let given = std::mem::take(&mut self.given);
        // Their weights may be on another scale than those of the training rows.
        let scales =
            Scales { weights: WeightScale::new(posterior.scales.weights.odds.clone()), ..posterior.scales };
        self.prepared.push(prepare(&posterior.config, Some(scales), given, 0.0, 0, job)?.training);
        self.prepared.retain(|observations| observations.rows() > 0);
        Ok(&self.prepared)
    }
}

pub struct EffectsRun<M> {
    model: M,
    training: CollectedRows,
    /// The share of the training events that is held out. It is taken from the events and not from the rows,
    /// so that no held event has a copy that is learned.
    held_share: f32,
    holdout: HeldEvents,
    /// On a cluster: this worker's part of the sample, and the last hash of the whole, which the driver has learned.
    sample: PatternSample,
    last_sampled: Option<u64>,
}

impl<M: EffectsModel> EffectsRun<M> {
    pub fn start(model: M, options: RunOptions) -> Box<dyn TrainingRun> {
        Box::new(Self {
            model,
            training: CollectedRows::new(options.on_disk),
            held_share: 0.0,
            holdout: HeldEvents::default(),
            sample: PatternSample::new(
                FIRST_PATTERNS / (options.place.workers / 2).clamp(1, MOST_SAMPLE_PARTS),
            ),
            last_sampled: options.place.last_sampled,
        })
    }
}

impl<M: EffectsModel> TrainingRun for EffectsRun<M> {
    fn trainer(&self) -> &dyn Trainer {
        &self.model
    }

    fn add(&mut self, rows: &TrainingRows, job: &Job) -> Result<()> {
        let config = &self.model.posterior().config;
        self.held_share = rows.sampling.validation_share;
        self.training.add(config, PatternRows::of(config, rows, &|_| true, job)?, job)?;
        job.advance(rows.count());
        Ok(())
    }

    fn add_classes(&mut self, classes: usize) -> Result<()> {
        self.model.add_classes(classes)
    }

    /// Here the sampling of the rows decides which are held out.
    fn add_known(&mut self, rows: &TrainingRows, job: &Job) -> Result<()> {
        let is_held = rows.targets(0..rows.count()).is_held;
        let config = &self.model.posterior().config;
        let patterns = |held: bool| PatternRows::of(config, rows, &|row| is_held[row] == held, job);
        if is_held.contains(&true) {
            self.holdout.given.append(patterns(true)?);
        }
        if is_held.contains(&false) {
            let training = patterns(false)?;
            self.training.in_memory.append(match self.last_sampled {
                Some(last) => training.without(0..=last),
                None => training,
            });
        }
        Ok(())
    }

    fn scan(&mut self, rows: &TrainingRows, job: &Job) -> Result<()> {
        let is_held = rows.targets(0..rows.count()).is_held;
        self.sample.add(PatternRows::of(&self.model.posterior().config, rows, &|row| !is_held[row], job)?)
    }

    fn scanned(&mut self) -> Result<Parts<'_>> {
        self.sample.shrink()?;
        self.sample.saved()
    }

    /// The only one, which makes all its passes.
    fn epoch(&mut self, _: Option<Shuffle>, job: &Job) -> Result<MeanLoss> {
        let collected = std::mem::replace(&mut self.training, CollectedRows::new(false));
        let kept = self.model.kept_rows();
        *kept =
            kept.take().filter(|_| !collected.is_spooled()).and_then(|_| KeptRows::of(&collected.in_memory));
        let posterior = self.model.posterior();
        let draw_first = |patterns, held_share| posterior.draw(patterns, held_share);
        let (config, most_first) = (&posterior.config, M::most_first_rows(&posterior.config));
        let mut rows =
            collected.into_fit(config, FIRST_PATTERNS, most_first, self.held_share, draw_first, job)?;
        let loss = match rows.first.training.rows() {
            0 => MeanLoss::default(),
            _ => self.model.learn(&mut rows, &mut self.holdout, job)?,
        };
        self.holdout.take_from(&mut rows);
        Ok(loss)
    }

    fn validate(&mut self, job: &Job) -> Result<ValidationMetrics> {
        let posterior = self.model.posterior();
        let mut metrics = ValidationMetrics::default();
        for rows in self.holdout.observations(posterior, job)? {
            let scores = self.model.scores(rows, &posterior.beliefs(rows, job)?)?;
            metrics.loss += rows.labels.mean_loss(&posterior.config, posterior.scales.labels, &scores);
        }
        Ok(metrics)
    }

    fn finish(self: Box<Self>) -> Box<dyn Trainer> {
        Box::new(self.model)
    }

    fn epoch_with_changes(&mut self, _: Option<Shuffle>, job: &Job) -> Result<(MeanLoss, Parts<'static>)> {
        self.model.start_round();
        let before = self.model.posterior().clone();
        Ok((self.epoch(None, job)?, self.model.changes_since(&before)))
    }
}
