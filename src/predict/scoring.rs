//! How a [`SinglePredictor`] answers as a [`Predictor`].

use super::choosing::cannot_choose;
use super::model::{OVERFLOW, SinglePredictor};
use super::predictor::{Predictor, no_quantiles};
use crate::data::{Classes, Inputs, Table, TableView};
use crate::error::{Result, ensure, invalid};
use crate::features::BLOCK;
use crate::loss::Loss;
use crate::runtime::Job;

impl Predictor for SinglePredictor {
    fn inputs(&self) -> &Inputs {
        &self.setup.inputs
    }

    fn classes(&self) -> Option<&Classes> {
        self.setup.classes.as_ref()
    }

    fn loss(&self) -> Loss {
        self.setup.objective.loss
    }

    fn scores(&self, table: &Table, job: &Job) -> Result<Vec<f64>> {
        let score = |input: &TableView| self.trainer.scorer().score(&self.setup.schema, input, job);
        Ok(self.presented(self.each_block(table, self.outputs(), job, score)?, 1))
    }

    fn label_quantiles(
        &self,
        table: &Table,
        levels: &[f64],
        exposures: &[f64],
        job: &Job,
    ) -> Result<Vec<f64>> {
        if self.setup.settings.is_gradient_method() || self.classes().is_some() {
            return Err(no_quantiles());
        }
        Ok(self.presented(self.quantiles(table, levels, exposures, job)?, levels.len()))
    }

    /// It needs no thread pool.
    fn score_candidates(&self, candidates: &TableView, job: &Job) -> Result<Vec<f64>> {
        let mut scores = Vec::with_capacity(candidates.rows * self.outputs());
        for block in candidates.blocks(BLOCK) {
            scores.extend(
                self.trainer.scorer().score(&self.setup.schema, &block, job)?.into_iter().map(f64::from),
            );
        }
        match scores.iter().position(|score| !score.is_finite()) {
            Some(place) => Err(invalid!("row {}: {OVERFLOW}", place / self.outputs())),
            None => Ok(self.presented(scores, 1)),
        }
    }

    fn deviations(&self, candidates: &TableView, against: Option<usize>, job: &Job) -> Result<Vec<f64>> {
        let posterior = self.posterior().map_err(|_| cannot_choose(self.setup.settings.description.kind))?;
        let place = against.unwrap_or(0);
        ensure!(
            self.outputs() == 1 && place < candidates.rows,
            "expected one score a row, and a candidate {place}"
        );
        let encoded = |rows: &TableView| self.setup.schema.encode_view(rows, &posterior.config);
        let one = encoded(&candidates.slice(place..place + 1))?;
        let mut variances = Vec::with_capacity(candidates.rows);
        for block in candidates.blocks(BLOCK) {
            let rows = encoded(&block)?;
            variances.extend(
                posterior.gap_variances(&rows, against.and(Some(&one)), &|field| rows.varies(field))?,
            );
        }
        posterior.score_deviations(&one, variances, job)
    }
}
