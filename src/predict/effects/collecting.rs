//! The rows of one fit of either effects model, until it learns them or validates on them.

use super::config::EffectsConfig;
use super::encoded::EncodedRows;
use super::events::{Observations, PatternRows, prepare};
use super::posterior::Posterior;
use crate::error::Result;
use crate::predict::sampling::TrainingRows;
use crate::predict::stopping::ValidationMetrics;
use crate::runtime::Job;

#[derive(Default)]
pub struct CollectedRows {
    pub training: PatternRows,
    /// The share of the training events that is to be held out. It is taken from the events and not from the
    /// rows, so that no held event has a copy that is learned.
    pub held_share: f32,
    /// Those events, once they are prepared.
    pub held: Vec<Observations>,
    /// Rows that were given for validation.
    validation: PatternRows,
}

impl CollectedRows {
    pub fn add(&mut self, config: &EffectsConfig, rows: &TrainingRows, job: &Job) -> Result<()> {
        self.held_share = rows.sampling.validation_share;
        self.training.append(PatternRows::of(config, rows.schema, rows.rows, &|_| true, job)?);
        job.advance(rows.count());
        Ok(())
    }

    /// For the user's validation rows, and for a worker's rows on a cluster, whose sampling decides which are held out.
    pub fn add_split(&mut self, config: &EffectsConfig, rows: &TrainingRows, job: &Job) -> Result<()> {
        let is_held = rows.targets(0..rows.count()).is_held;
        let those =
            |held: bool| PatternRows::of(config, rows.schema, rows.rows, &|row| is_held[row] == held, job);
        if rows.sampling.validation_share > 0.0 {
            self.validation.append(those(true)?);
        }
        if rows.sampling.validation_share < 1.0 {
            self.training.append(those(false)?);
        }
        Ok(())
    }

    /// All the observations to validate on, for a posterior that has learned the training rows.
    pub fn validation(&mut self, posterior: &Posterior, job: &Job) -> Result<&[Observations]> {
        let patterns = std::mem::take(&mut self.validation);
        // Their weights may be on another scale than those of the training rows.
        let weight_scale = Some(posterior.weight_scale.restarted());
        self.held.push(prepare(&posterior.config, weight_scale, patterns, 0.0, 0, job)?.training);
        self.held.retain(|observations| observations.rows() > 0);
        Ok(&self.held)
    }

    pub fn validate(
        &mut self,
        posterior: &Posterior,
        score: impl Fn(&Observations) -> Result<Vec<f32>>,
        job: &Job,
    ) -> Result<ValidationMetrics> {
        let mut metrics = ValidationMetrics::default();
        for observations in self.validation(posterior, job)? {
            metrics.loss += observations.mean_loss(posterior.config.loss, &score(observations)?);
        }
        Ok(metrics)
    }
}
