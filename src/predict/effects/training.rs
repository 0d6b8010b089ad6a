//! The trainer of `Effects`.
//!
//! `partial_fit` learns a batch in one online pass or, when a review is due, together with the replay buffer.
//! Fading effects cannot be taken back, so with a time it keeps all its rows instead, while they are few.

use super::config::EffectsConfig;
use super::encoded::EncodedRows;
use super::events::{FitRows, PatternRows};
use super::inference::Belief;
use super::kept_rows::KeptRows;
use super::posterior::Posterior;
use super::refitting::learn_or_refit;
use super::replay::ReplayBuffer;
use super::run::{EffectsModel, EffectsRun, HeldEvents};
use super::selection::{FitUse, ROW_ID_VALUES_OF_UPDATES, most_searched_rows};
use crate::archive::{Archive, Parts};
use crate::data::TableView;
use crate::error::Result;
use crate::features::{Schema, Shuffle};
use crate::loss::MeanLoss;
use crate::predict::{Detail, MergedScans, RunOptions, Scorer, Trainer, TrainingRows, TrainingRun};
use crate::runtime::Job;

#[derive(Clone)]
pub struct Effects {
    posterior: Posterior,
    /// None while rows are not kept.
    buffer: Option<ReplayBuffer>,
    /// A new buffer is started once the posterior has learned this many observations.
    buffers_from: u64,
    kept: Option<KeptRows>,
}

/// Drops the blocks of row ids: of columns that had very many values `before` a review, and to which each of its
/// `patterns` brought a new one.
fn drop_row_ids(reviewed: &mut Posterior, before: &Posterior, patterns: usize) {
    let mut groups_before = before.tables.iter().map(|table| table.group_count());
    reviewed.tables.retain(|table| {
        let groups = groups_before.next().unwrap_or(0);
        let is_row_id = groups >= ROW_ID_VALUES_OF_UPDATES && table.group_count() == groups + patterns;
        !is_row_id || table.prior.block.is_cross()
    });
}

impl Effects {
    /// Returns the batch's loss, each row scored without its own label. A review cannot tell the batch from the
    /// buffer's other rows, and gives it their mean.
    fn learn_batch(&mut self, batch: PatternRows, job: &Job) -> Result<MeanLoss> {
        if self.posterior.config.time_field().is_some() {
            return learn_or_refit(self, batch, job);
        }
        if self.buffer.is_none() && self.posterior.learned >= self.buffers_from {
            self.buffer = Some(ReplayBuffer::after(&self.posterior));
        }
        let Some(buffer) = &mut self.buffer else { return self.learn_batch_once(batch, job) };
        let has_room = buffer.patterns.make_room_for(&batch)?;
        let is_due = buffer.is_review_due(batch.len())
            || buffer.holds_first_rows() && self.posterior.is_outgrown_by(&batch);
        if has_room && !is_due && !self.posterior.is_blank() {
            return buffer.learn_online(&mut self.posterior, batch, job);
        }

        // Nothing changes unless the review succeeds.
        let (batch_rows, batch_weight) = (batch.len(), batch.weight());
        let mut patterns = buffer.patterns.clone();
        patterns.append(batch);
        let patterns = patterns.merged()?;
        let distinct = patterns.len();
        let kept = has_room.then(|| patterns.clone());
        let before = buffer.rolled_back(&self.posterior);
        let prepared = before.prepare(patterns, job)?;
        if prepared.training.rows() == 0 {
            return Ok(MeanLoss::default());
        }
        let mut reviewed = before.clone();
        let (_, loss) = reviewed.fit(&prepared, FitUse::Update, job)?;

        self.buffer = kept.map(|patterns| buffer.after_review(patterns, batch_rows, &before, &reviewed));
        if !has_room {
            drop_row_ids(&mut reviewed, &before, distinct);
            // No rows are kept until there are half as many again, so a long stream is mostly learned in one pass.
            self.buffers_from = reviewed.learned + reviewed.learned / 2;
        }
        self.posterior = reviewed;
        Ok(MeanLoss { sum: loss.mean().unwrap_or(0.0) * batch_weight, weight: batch_weight })
    }
}

impl EffectsModel for Effects {
    fn new(posterior: Posterior) -> Self {
        let kept = posterior.config.time_field().map(|_| KeptRows::default());
        Self { posterior, buffer: None, buffers_from: 0, kept }
    }

    /// Only a full save has the state of `partial_fit`.
    fn load(config: EffectsConfig, archive: &Archive, detail: Detail) -> Result<Self> {
        let mut model = Self::new(Posterior::load(config, archive, detail)?);
        if archive.has("buffers_from") {
            [model.buffers_from] = archive.take_array("buffers_from", |_| true)?;
        }
        if archive.has("replay") {
            model.buffer = Some(ReplayBuffer::load(&archive.member("replay")?, &model.posterior)?);
        }
        if !model.posterior.is_blank() {
            model.kept = KeptRows::load(archive, &model.posterior.config)?;
        }
        Ok(model)
    }

    fn most_first_rows(config: &EffectsConfig) -> usize {
        most_searched_rows(config)
    }

    fn posterior(&self) -> &Posterior {
        &self.posterior
    }

    /// The first observations choose the blocks. Any later ones are learned in one pass.
    fn learn(&mut self, rows: &mut FitRows, _: &mut HeldEvents, job: &Job) -> Result<MeanLoss> {
        let posterior = &mut self.posterior;
        if !posterior.is_blank() {
            let mut loss = posterior.learn_more(&rows.first, job)?.loss;
            loss += posterior.learn_steps(rows, job)?;
            return Ok(loss);
        }
        let mut loss = posterior.fit(&rows.first, FitUse::Final, job)?.1;
        if let Some(found) = posterior.find_drift(rows, job)? {
            if found.gain == 0.0 && !rows.has_later_rows() {
                return Ok(loss);
            }
            (*posterior, loss) = (found.rewound, MeanLoss::default());
        }
        loss += posterior.learn_steps(rows, job)?;
        Ok(loss)
    }

    fn learn_batch_once(&mut self, batch: PatternRows, job: &Job) -> Result<MeanLoss> {
        let rows = self.posterior.next_batch(batch, job)?;
        Ok(self.posterior.learn_more(&rows, job)?.loss)
    }

    fn kept_rows(&mut self) -> &mut Option<KeptRows> {
        &mut self.kept
    }

    fn scores(&self, _: &impl EncodedRows, beliefs: &[Belief]) -> Result<Vec<f32>> {
        Ok(self.posterior.scores(beliefs))
    }
}

impl Trainer for Effects {
    fn scorer(&self) -> &dyn Scorer {
        &self.posterior
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>, detail: Detail) -> Result<()> {
        self.posterior.save(parts, detail)?;
        if detail == Detail::Full {
            KeptRows::save(&self.kept, parts)?;
            parts.put("buffers_from", vec![self.buffers_from]);
            if let Some(buffer) = &self.buffer {
                parts.nest("replay", buffer.saved()?);
            }
        }
        Ok(())
    }

    fn into_run(self: Box<Self>, options: RunOptions) -> Result<Box<dyn TrainingRun>> {
        Ok(EffectsRun::start(*self, options))
    }

    fn add_classes(&mut self, classes: usize) -> Result<()> {
        let widened = self.posterior.widened(classes)?;
        self.buffer =
            self.buffer.as_ref().map(|buffer| buffer.widened(&self.posterior, &widened)).transpose()?;
        self.posterior = widened;
        // Only a review learns a new class's variances.
        self.buffers_from = 0;
        self.kept.iter_mut().for_each(KeptRows::expire);
        Ok(())
    }

    fn check(&self, schema: &Schema, input: &TableView) -> Result<()> {
        self.posterior.check(schema, input)
    }

    fn work_per_row(&self, _: &Schema) -> usize {
        self.posterior.work_per_row()
    }

    fn update(
        &mut self,
        rows: &TrainingRows,
        _: Option<Shuffle>,
        loss: &mut MeanLoss,
        job: &Job,
    ) -> Result<()> {
        self.learn_rows(rows, Self::learn_batch, loss, job)
    }

    fn merge_scans(&mut self, scans: &[Archive], job: &Job) -> Result<MergedScans> {
        let (mut rows, last) = self.sampled_rows(scans, job)?;
        let loss = self.learn(&mut rows, &mut HeldEvents::default(), job)?;
        Ok(MergedScans { loss, last_sampled: Some(last) })
    }

    fn merge(&mut self, changes: &[Archive], _: usize, job: &Job) -> Result<()> {
        self.posterior.merge(changes, job)
    }
}
