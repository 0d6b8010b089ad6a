//! Encoded rows, kept for epochs over them.

use rayon::prelude::*;

use super::learner::encode_known;
use super::sampling::{Sampled, Sampling, Split};
use super::stopping::{Metric, Validated};
use super::trainer::Trainer;
use super::{SinglePredictor, Learner, Scorer};
use crate::data::Labelled;
use crate::error::{Result, ensure};
use crate::features::{RowStore, Shuffle};
use crate::loss::MeanLoss;
use crate::metrics::auc;
use crate::runtime::{Job, in_order};

/// The trainer of every [`Learner`].
pub struct Epochs {
    training: RowStore,
    validation: RowStore,
    is_sorted: bool,
}

const NO_LEARNER: &str = "a recipe that trains by epochs starts a learner";

fn learner(scorer: &dyn Scorer) -> &dyn Learner {
    scorer.learner().expect(NO_LEARNER)
}

fn learner_mut(scorer: &mut Box<dyn Scorer>) -> &mut dyn Learner {
    scorer.learner_mut().expect(NO_LEARNER)
}

impl Epochs {
    pub fn new(on_disk: bool) -> Result<Self> {
        Ok(Self { training: RowStore::new(on_disk)?, validation: RowStore::new(on_disk)?, is_sorted: false })
    }

    fn keep(&mut self, blocks: Vec<Split>) -> Result<()> {
        for block in blocks {
            self.training.push(block.training)?;
            self.validation.push(block.validation)?;
        }
        Ok(())
    }
}

impl Trainer for Epochs {
    fn add(&mut self, model: &mut SinglePredictor, rows: &Labelled<f32>, share: f32, job: &Job) -> Result<()> {
        let input = Sampled { rows, sampling: model.sampling(share) };
        self.keep(learner_mut(&mut model.scorer).stage(&model.schema, &input, job)?)?;
        model.rows_seen += rows.table.rows;
        job.advance(rows.table.rows);
        Ok(())
    }

    fn add_known(&mut self, model: &SinglePredictor, rows: &Labelled<f32>, share: f32, job: &Job) -> Result<()> {
        let sampling = Sampling { first_row: rows.table.first_row, ..model.sampling(share) };
        self.keep(encode_known(learner(&*model.scorer), &model.schema, &Sampled { rows, sampling }, job)?)
    }

    fn distrust_order(&mut self) {
        self.is_sorted = true;
    }

    fn settle(&mut self, model: &mut SinglePredictor, job: &Job) -> Result<()> {
        if learner_mut(&mut model.scorer).settle()? {
            self.training.rewrite(job, |rows| learner(&*model.scorer).redeem(rows))?;
            self.validation.rewrite(job, |rows| learner(&*model.scorer).redeem(rows))?;
        }
        if self.is_sorted { self.training.mix(model.settings.shared.seed, job) } else { Ok(()) }
    }

    fn epoch(&mut self, model: &mut SinglePredictor, job: &Job) -> Result<MeanLoss> {
        let shuffle = Shuffle { seed: model.settings.shared.seed, pass: model.passes };
        let shuffle = (self.is_sorted || model.settings.recipe.schedule().shuffle).then_some(shuffle);
        let mut loss = MeanLoss::default();
        self.training
            .each_window(shuffle, |blocks| learner_mut(&mut model.scorer).learn(blocks, &mut loss, job))?;
        model.passes += 1;
        Ok(loss)
    }

    fn validate(&mut self, model: &SinglePredictor, job: &Job) -> Result<Validated> {
        // Only the AUC needs all the rows in memory.
        let with_auc = model.settings.recipe.schedule().metric == Metric::Auc;
        let mut loss = MeanLoss::default();
        let mut all_logits: Vec<f32> = Vec::new();
        let mut labels = Vec::new();
        let mut weights = Vec::new();
        self.validation.each_window(None, |blocks| {
            let scores =
                in_order(blocks.par_iter().map(|rows| learner(&*model.scorer).score_rows(rows, job)))?;
            for (rows, logits) in blocks.iter().zip(scores) {
                let are_finite = logits.iter().all(|logit| logit.is_finite());
                ensure!(are_finite, "training diverged: a validation score overflowed");
                model.objective.link.add_rows(&mut loss, &logits, &rows.labels, &rows.weights);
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
