//! Observations whose features still lie in their patterns, so that a large fit can gather them a step at a time.

use std::ops::Range;

use super::observations::{Draw, Observations};
use super::patterns::PatternRows;
use super::prepared::PreparedRows;
use super::scales::Scales;
use crate::error::Result;
use crate::predict::effects::EffectsConfig;
use crate::runtime::Job;

pub struct DrawnRows {
    pub(super) patterns: PatternRows,
    pub(super) training: Draw,
    pub(super) held: Draw,
    pub(super) scales: Scales,
}

impl DrawnRows {
    /// The training observations.
    pub fn count(&self) -> usize {
        self.training.rows.len()
    }

    /// All of them. The patterns are freed as they are read.
    pub fn gathered(self, config: &EffectsConfig, job: &Job) -> Result<PreparedRows> {
        let [training, held] =
            Observations::gather_all(config, self.patterns, [self.training, self.held], job)?;
        Ok(PreparedRows { training, held: vec![held], scales: self.scales })
    }

    /// Some of the training observations.
    pub(super) fn step(&self, config: &EffectsConfig, rows: Range<usize>, job: &Job) -> Result<PreparedRows> {
        let draw = Draw {
            labels: self.training.labels.select(&Vec::from_iter(rows.start as u32..rows.end as u32)),
            rows: self.training.rows[rows].to_vec(),
        };
        let training = Observations::gather(config, &self.patterns, draw, job)?;
        Ok(PreparedRows { training, held: Vec::new(), scales: self.scales.clone() })
    }

    /// The first so many, and all that are held out.
    pub(super) fn first(&mut self, config: &EffectsConfig, rows: usize, job: &Job) -> Result<PreparedRows> {
        let held = Observations::gather(config, &self.patterns, std::mem::take(&mut self.held), job)?;
        Ok(PreparedRows { held: vec![held], ..self.step(config, 0..rows, job)? })
    }
}
