//! Every [`Learner`] is a [`Trainer`], which keeps the encoded rows, and passes over them.

use rayon::prelude::*;

use super::learner::{Learner, encode_known, learn_batch};
use super::merging;
use crate::archive::{Archive, Parts};
use crate::data::TableView;
use crate::error::{Result, ensure};
use crate::features::{RowStore, Schema, Shuffle};
use crate::loss::MeanLoss;
use crate::metrics::auc;
use crate::predict::{
    HoldoutSplit, MergedScans, Metric, Objective, RunOptions, Scorer, Trainer, TrainingRows, TrainingRun,
    ValidationMetrics,
};
use crate::runtime::{Job, in_order};
use crate::simd::LANES;

impl<L: Learner> Trainer for L {
    fn scorer(&self) -> &dyn Scorer {
        self
    }

    fn into_run(self: Box<Self>, options: RunOptions) -> Result<Box<dyn TrainingRun>> {
        let is_online = options.is_single_pass && !L::HAS_VOCABULARY;
        Ok(Box::new(GradientRun {
            learner: self,
            options,
            training: RowStore::new(options.on_disk && !is_online)?,
            validation: RowStore::new(options.on_disk && !is_online)?,
            online_loss: is_online.then(MeanLoss::default),
            has_new_rows: false,
        }))
    }

    fn check(&self, schema: &Schema, input: &TableView) -> Result<()> {
        Learner::check(self, schema, input)
    }

    /// The weights of a value take whole vector steps.
    fn work_per_row(&self, schema: &Schema) -> usize {
        (schema.fields() + schema.crosses.len()) * self.width().next_multiple_of(LANES)
    }

    fn update(
        &mut self,
        rows: &TrainingRows,
        shuffle: Option<Shuffle>,
        loss: &mut MeanLoss,
        job: &Job,
    ) -> Result<()> {
        match shuffle {
            None => self.learn_online(rows, loss, job),
            Some(_) => learn_batch(self, rows, shuffle, loss, job),
        }
    }

    fn merge(&mut self, changes: &[Archive], rows: usize, _: &Job) -> Result<()> {
        merging::merge(self, changes, rows)
    }

    fn merge_scans(&mut self, scans: &[Archive], job: &Job) -> Result<MergedScans> {
        self.add_counts(scans, job).map(|()| MergedScans::default())
    }
}

struct GradientRun<L> {
    learner: Box<L>,
    options: RunOptions,
    training: RowStore,
    validation: RowStore,
    /// If the rows are learned as they come, their loss so far.
    online_loss: Option<MeanLoss>,
    /// Whether rows have been kept whose ids are still to be resolved, and which are still to be mixed.
    has_new_rows: bool,
}

impl<L: Learner> GradientRun<L> {
    fn keep(&mut self, blocks: Vec<HoldoutSplit>) -> Result<()> {
        blocks.into_iter().try_for_each(|block| {
            self.training.push(block.training)?;
            self.validation.push(block.validation)
        })
    }

    fn end_new_rows(&mut self, job: &Job) -> Result<()> {
        if !std::mem::take(&mut self.has_new_rows) {
            return Ok(());
        }
        self.learner.resolve_ids(&mut self.training, job)?;
        self.learner.resolve_ids(&mut self.validation, job)?;
        self.options.mixing_seed.map_or(Ok(()), |seed| self.training.mix(seed, job))
    }
}

impl<L: Learner> TrainingRun for GradientRun<L> {
    fn trainer(&self) -> &dyn Trainer {
        &*self.learner
    }

    fn add(&mut self, rows: &TrainingRows, job: &Job) -> Result<()> {
        if let Some(loss) = &mut self.online_loss {
            return self.learner.learn_online(rows, loss, job);
        }
        self.has_new_rows = true;
        self.learner.encode_new(rows, job).and_then(|blocks| self.keep(blocks))?;
        job.advance(rows.count());
        Ok(())
    }

    fn add_known(&mut self, rows: &TrainingRows, job: &Job) -> Result<()> {
        self.end_new_rows(job)?;
        self.keep(encode_known(&*self.learner, rows, 0..rows.count(), job)?)
    }

    fn set_objective(&mut self, objective: Objective) -> Result<()> {
        self.learner.set_objective(objective)
    }

    fn epoch(&mut self, shuffle: Option<Shuffle>, job: &Job) -> Result<MeanLoss> {
        self.end_new_rows(job)?;
        // If the rows were learned as they came, none was kept.
        let mut loss = self.online_loss.unwrap_or_default();
        self.training.each_window(shuffle, |blocks| self.learner.learn(blocks, &mut loss, job)).map(|()| loss)
    }

    fn validate(&mut self, job: &Job) -> Result<ValidationMetrics> {
        let learner = &*self.learner;
        let mut mean = MeanLoss::default();
        // Only the AUC needs all the rows in memory.
        let mut all_scores: Vec<f32> = Vec::new();
        let mut labels = Vec::new();
        let mut weights = Vec::new();
        self.validation.each_window(None, |blocks| {
            let scores = in_order(blocks.par_iter().map(|rows| learner.score_rows(rows, job)))?;
            for (rows, scores) in blocks.iter().zip(scores) {
                let are_finite = scores.iter().all(|score| score.is_finite());
                ensure!(are_finite, "training diverged: a validation score overflowed");
                self.options.loss.add_rows(&mut mean, &scores, &rows.labels, &rows.weights);
                if self.options.metric == Metric::Auc {
                    all_scores.extend(scores);
                    labels.extend(&rows.labels);
                    weights.extend(&rows.weights);
                }
            }
            Ok(())
        })?;
        Ok(ValidationMetrics { loss: mean, auc: auc(&all_scores, &labels, &weights) })
    }

    fn finish(self: Box<Self>) -> Box<dyn Trainer> {
        self.learner
    }

    fn epoch_with_changes(
        &mut self,
        shuffle: Option<Shuffle>,
        job: &Job,
    ) -> Result<(MeanLoss, Parts<'static>)> {
        let before = L::clone(&self.learner);
        Ok((self.epoch(shuffle, job)?, merging::changes(&before, &*self.learner)))
    }

    fn scan(&mut self, rows: &TrainingRows, job: &Job) -> Result<()> {
        self.learner.count_values(rows, job)
    }
}
