//! What only the effects models can answer, since only they have a posterior.

use std::any::Any;

use rayon::prelude::*;

use super::boosted::BoostedModel;
use super::effects::{BlockSummary, Posterior};
use super::model::SinglePredictor;
use super::predictor::Predictor;
use crate::data::{Table, TableView};
use crate::error::{Error, Result, ensure, invalid};
use crate::features::{BLOCK, ColumnKind};
use crate::memory::{ensure_room, zeroed};
use crate::runtime::{Job, Tasks, spans};
use crate::settings::Clock;

impl SinglePredictor {
    fn scorer_as<T: Any>(&self) -> Result<&T> {
        let no_posterior =
            || Error::Unsupported(format!("{} has no posterior", self.setup.settings.description.kind));
        (self.trainer.scorer() as &dyn Any).downcast_ref().ok_or_else(no_posterior)
    }

    pub(super) fn posterior(&self) -> Result<&Posterior> {
        self.scorer_as::<Posterior>().or(self.scorer_as::<BoostedModel>().map(|boosted| &boosted.posterior))
    }

    /// For a model with `time`: that column, its clock, and the latest time that it has learned.
    pub fn time_column(&self) -> Option<(String, Clock, f64)> {
        let latest = self.posterior().ok()?.drift.as_ref()?.chronology.latest;
        self.setup.schema.columns.iter().find_map(|column| match column.kind {
            ColumnKind::Clock(clock) => Some((column.name.clone(), clock, latest)),
            _ => None,
        })
    }

    /// The blocks of any effects model, by falling gain.
    pub fn blocks(&self) -> Result<Vec<BlockSummary>> {
        Ok(self.posterior()?.summaries(&self.setup.schema))
    }

    /// For the effects models' regressors: each row's quantiles at some levels. `exposures` may be empty.
    pub fn quantiles(&self, table: &Table, levels: &[f64], exposures: &[f64], job: &Job) -> Result<Vec<f64>> {
        let posterior = self.posterior()?;
        let no_residuals = || invalid!("quantiles need a regressor that has learned some rows");
        let residuals =
            self.scorer_as::<BoostedModel>().map_or(&posterior.residuals, |boosted| &boosted.trees.residuals);
        let residuals = residuals.table().ok_or_else(no_residuals)?;
        ensure!(!levels.is_empty(), "levels is empty; pass some, such as [0.1, 0.9]");
        for level in levels {
            ensure!(
                *level > 0.0 && *level < 1.0,
                "a level must be above 0 and below 1, such as 0.9, not {level:?}"
            );
        }
        ensure!(exposures.is_empty() || exposures.len() == table.rows, "expected an exposure for each row");
        ensure_room(
            16.0 * table.rows as f64 * levels.len() as f64,
            "the quantiles",
            "pass fewer rows or levels",
        )?;
        let mut all: Vec<f64> = zeroed(table.rows * levels.len())?;
        all.par_chunks_mut(BLOCK * levels.len()).zip(spans(0..table.rows, BLOCK)).try_run_each(
            |(out, rows)| {
                job.check()?;
                let encoded =
                    self.setup.schema.encode_view(&TableView::of(table, rows.clone()), &posterior.config)?;
                let exposures =
                    Vec::from_iter(rows.clone().map(|row| *exposures.get(row).unwrap_or(&1.0) as f32));
                let forecasts = match self.scorer_as::<BoostedModel>() {
                    Ok(boosted) => boosted.forecasts(&encoded, &exposures, job)?,
                    Err(_) => posterior.forecasts(&encoded, &exposures, job)?,
                };
                for ((out, forecast), row) in out.chunks_mut(levels.len()).zip(forecasts).zip(rows.clone()) {
                    out.iter_mut()
                        .zip(levels)
                        .for_each(|(out, &level)| *out = residuals.quantile(forecast, level).into());
                    ensure!(
                        out.iter().all(|number| number.is_finite()),
                        "row {}: its quantiles overflow; scale or bin the numeric columns",
                        table.first_row + row
                    );
                }
                job.advance(rows.len());
                Ok(())
            },
        )?;
        Ok(all)
    }

    /// For `Effects`: see [`Posterior::intervals`].
    pub fn intervals(&self, table: &Table, level: f64, job: &Job) -> Result<Vec<f64>> {
        let posterior = self.scorer_as::<Posterior>()?;
        let ends = self.each_block(table, 2 * self.outputs(), job, |input| {
            posterior.intervals(&self.setup.schema.encode_view(input, &posterior.config)?, level, job)
        })?;
        Ok(self.presented(ends, 2))
    }

    /// For `Effects`: see [`Posterior::draw_scores`].
    pub fn explore(&self, table: &Table, seed: u64, job: &Job) -> Result<Vec<f64>> {
        let posterior = self.scorer_as::<Posterior>()?;
        let scores = self.each_block(table, self.outputs(), job, |input| {
            posterior.draw_scores(&self.setup.schema.encode_view(input, &posterior.config)?, seed)
        })?;
        Ok(self.presented(scores, 1))
    }
}
