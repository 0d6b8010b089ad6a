//! Encoded rows, kept for epochs over them.

use rayon::prelude::*;

use super::ClickModel;
use super::learner::encode_known;
use super::sampling::{Sampled, Sampling, Split};
use super::stopping::{Metric, Validated};
use crate::data::Labelled;
use crate::error::{Result, ensure};
use crate::features::{Shuffle, Store};
use crate::metrics::{Loss, auc};
use crate::runtime::{Job, in_order};

/// Serves one model. The order of calls is `add`, `settle`, `add_known`, and then the epochs.
pub struct Training {
    training: Store,
    validation: Store,
}

impl Training {
    pub fn new(on_disk: bool) -> Result<Self> {
        Ok(Self { training: Store::new(on_disk)?, validation: Store::new(on_disk)? })
    }

    fn keep(&mut self, blocks: Vec<Split>) -> Result<()> {
        for block in blocks {
            self.training.push(block.training)?;
            self.validation.push(block.validation)?;
        }
        Ok(())
    }

    /// Takes in rows and their new values, holding a share of the rows for validation.
    pub fn add(&mut self, model: &mut ClickModel, rows: &Labelled<f32>, share: f32, job: &Job) -> Result<()> {
        let input = Sampled { rows, sampling: model.sampling(share) };
        self.keep(model.learner.stage(&model.schema, &input, job)?)?;
        model.rows_seen += rows.table.rows;
        job.advance(rows.table.rows);
        Ok(())
    }

    /// Like `add`, for a model whose vocabulary is complete. The rows are numbered as in their table.
    pub fn add_known(
        &mut self,
        model: &ClickModel,
        rows: &Labelled<f32>,
        share: f32,
        job: &Job,
    ) -> Result<()> {
        let sampling = Sampling { first_row: rows.table.first_row, ..model.sampling(share) };
        self.keep(encode_known(&*model.learner, &model.schema, &Sampled { rows, sampling }, job)?)
    }

    pub fn settle(&mut self, model: &mut ClickModel, job: &Job) -> Result<()> {
        if model.learner.settle()? {
            self.training.rewrite(job, |rows| model.learner.redeem(rows))?;
            self.validation.rewrite(job, |rows| model.learner.redeem(rows))?;
        }
        Ok(())
    }

    /// Hands all the rows to a learner that takes them at once, if they are in memory.
    pub fn at_once(&mut self, model: &mut ClickModel, job: &Job) -> Option<Result<Loss>> {
        let learner = model.learner.at_once()?;
        Some(learner.fit(std::mem::take(self.training.blocks_mut()?), self.validation.blocks_mut()?, job))
    }

    /// One pass. Returns the loss of the rows, each taken before it was learned.
    pub fn epoch(&self, model: &mut ClickModel, job: &Job) -> Result<Loss> {
        let shuffle = Shuffle { seed: model.settings.shared.seed, pass: model.passes };
        let shuffle = model.settings.recipe.schedule().shuffle.then_some(shuffle);
        let mut loss = Loss::default();
        self.training.each_window(shuffle, |blocks| model.learner.learn(blocks, &mut loss, job))?;
        model.passes += 1;
        Ok(loss)
    }

    pub fn validate(&self, model: &ClickModel, job: &Job) -> Result<Validated> {
        // Only the AUC needs all the rows in memory.
        let with_auc = model.settings.recipe.schedule().metric == Metric::Auc;
        let mut loss = Loss::default();
        let mut all_logits: Vec<f32> = Vec::new();
        let mut labels = Vec::new();
        let mut weights = Vec::new();
        self.validation.each_window(None, |blocks| {
            let scores = in_order(blocks.par_iter().map(|rows| model.learner.score(rows, job)))?;
            for (rows, logits) in blocks.iter().zip(scores) {
                let are_finite = logits.iter().all(|logit| logit.is_finite());
                ensure!(are_finite, "training diverged: a validation score overflowed");
                model.objective.link.add_loss(&mut loss, &logits, &rows.labels, &rows.weights);
                if with_auc {
                    all_logits.extend(logits);
                    labels.extend(&rows.labels);
                    weights.extend(&rows.weights);
                }
            }
            Ok(())
        })?;
        Ok(Validated { loss, auc: auc(&all_logits, &labels, &weights) })
    }
}
