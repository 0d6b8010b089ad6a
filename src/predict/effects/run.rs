//! One fit of either effects model. It collects the rows, in memory or in a spool, and then has the model learn them.

use super::config::EffectsConfig;
use super::encoded::EncodedRows;
use super::events::{Observations, PatternRows, PreparedRows, Scales, Spool, WeightScale, prepare};
use super::inference::Belief;
use super::posterior::Posterior;
use super::selection::SEARCHED_ROWS;
use crate::archive::{Archive, Parts};
use crate::data::WINDOW;
use crate::error::Result;
use crate::features::Shuffle;
use crate::loss::MeanLoss;
use crate::predict::{Detail, Trainer, TrainingRows, TrainingRun, ValidationMetrics};
use crate::runtime::Job;

/// A stream with no more patterns than this is fitted just as its table would be. More would take more memory.
const PATTERNS_IN_MEMORY: usize = 2 * WINDOW;
/// The patterns of a longer stream that are learned at a time. A field of so many stays in the cache.
const STEP_PATTERNS: usize = WINDOW / 2;

/// What differs between `Effects` and `BoostedEffects`.
pub trait EffectsModel: Trainer + Sized {
    /// With a posterior that has learned nothing.
    fn new(posterior: Posterior) -> Self;

    fn load(config: EffectsConfig, archive: &Archive, detail: Detail) -> Result<Self>;

    fn posterior(&self) -> &Posterior;

    /// Learns the training observations, of which there are some. It may stop early by the `holdout`.
    fn learn(&mut self, rows: &PreparedRows, holdout: &mut HeldEvents, job: &Job) -> Result<MeanLoss>;

    /// The final scores. `beliefs` are the posterior's for these rows.
    fn scores(&self, rows: &impl EncodedRows, beliefs: &[Belief]) -> Result<Vec<f32>>;
}

/// What a fit validates on.
#[derive(Default)]
pub struct HeldEvents {
    /// Rows that the user gave for that, until they are prepared.
    given: PatternRows,
    prepared: Vec<Observations>,
}

impl HeldEvents {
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
    training: PatternRows,
    /// If it may spool, all the training rows go there once they have filled a window.
    may_spool: bool,
    spool: Option<Spool>,
    /// The share of the training events that is held out. It is taken from the events and not from the rows,
    /// so that no held event has a copy that is learned.
    held_share: f32,
    holdout: HeldEvents,
}

impl<M: EffectsModel> EffectsRun<M> {
    pub fn start(model: M, may_spool: bool) -> Box<dyn TrainingRun> {
        let (training, holdout) = Default::default();
        Box::new(Self { model, training, may_spool, spool: None, held_share: 0.0, holdout })
    }

    fn learn(&mut self, mut rows: PreparedRows, job: &Job) -> Result<MeanLoss> {
        self.holdout.prepared.push(std::mem::take(&mut rows.held));
        match rows.training.rows() {
            0 => Ok(MeanLoss::default()),
            _ => self.model.learn(&rows, &mut self.holdout, job),
        }
    }

    fn learn_spooled(&mut self, mut spool: Spool, job: &Job) -> Result<MeanLoss> {
        let config = self.model.posterior().config.clone();
        let held_share = self.held_share;
        let mut is_needed = vec![true; config.fields.len()];
        // The last bucket overshoots, so it asks for less than a search can use. Bins and variances alone need fewer.
        let wanted = if config.searches_crosses { SEARCHED_ROWS * 7 / 8 } else { STEP_PATTERNS };
        let mut first = spool.read_next(wanted, &is_needed, job)?;
        // Buckets are of about equal size, so these tell the size of the whole stream.
        let fits_in_memory = first.len() as f64 <= PATTERNS_IN_MEMORY as f64 * spool.share_read();
        while fits_in_memory && spool.share_read() < 1.0 {
            first.append(spool.read_next(WINDOW, &is_needed, job)?);
        }
        let mut next = Some(self.model.posterior().prepare(first, held_share, job)?);
        let mut loss = MeanLoss::default();
        for step in 1.. {
            let Some(prepared) = next else { break };
            // A pass takes one thread, so the others meanwhile prepare the next rows.
            let scales = Some(prepared.scales.clone());
            let prepare_next = || {
                let patterns = spool.read_next(STEP_PATTERNS, &is_needed, job)?;
                (!patterns.is_empty())
                    .then(|| prepare(&config, scales, patterns, held_share, step, job))
                    .transpose()
            };
            let (learned, prepared) = rayon::join(|| self.learn(prepared, job), prepare_next);
            loss += learned?;
            next = prepared?;
            // All fields are needed until the blocks are chosen, and then only theirs.
            let posterior = self.model.posterior();
            is_needed.fill(posterior.is_blank());
            posterior.blocks().flat_map(|block| block.fields()).for_each(|field| is_needed[field] = true);
        }
        Ok(loss)
    }
}

impl<M: EffectsModel> TrainingRun for EffectsRun<M> {
    fn trainer(&self) -> &dyn Trainer {
        &self.model
    }

    fn add(&mut self, rows: &TrainingRows, job: &Job) -> Result<()> {
        let config = &self.model.posterior().config;
        self.held_share = rows.sampling.validation_share;
        self.training.append(PatternRows::of(config, rows, &|_| true, job)?);
        job.advance(rows.count());
        if self.may_spool && self.spool.is_none() && self.training.len() >= WINDOW {
            self.spool = Some(Spool::new(config.fields.len())?);
        }
        self.spool.as_mut().map_or(Ok(()), |spool| spool.push(std::mem::take(&mut self.training), job))
    }

    fn add_classes(&mut self, classes: usize) -> Result<()> {
        self.model.add_classes(classes)
    }

    /// Here the sampling of the rows decides which are held out.
    fn add_known(&mut self, rows: &TrainingRows, job: &Job) -> Result<()> {
        let is_held = rows.targets(0..rows.count()).is_held;
        for (held, kept) in [(true, &mut self.holdout.given), (false, &mut self.training)] {
            if is_held.contains(&held) {
                kept.append(PatternRows::of(
                    &self.model.posterior().config,
                    rows,
                    &|row| is_held[row] == held,
                    job,
                )?);
            }
        }
        Ok(())
    }

    /// The only one, which makes all its passes.
    fn epoch(&mut self, _: Option<Shuffle>, job: &Job) -> Result<MeanLoss> {
        if let Some(spool) = self.spool.take() {
            return self.learn_spooled(spool, job);
        }
        let patterns = std::mem::take(&mut self.training);
        self.learn(self.model.posterior().prepare(patterns, self.held_share, job)?, job)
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
        let before = self.model.posterior().clone();
        Ok((self.epoch(None, job)?, self.model.posterior().changes_since(&before)))
    }
}
