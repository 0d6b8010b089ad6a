//! `partial_fit`: a batch is learned in one online pass, or, when a review is due, together with the replay buffer.

use super::encoded::EncodedRows;
use super::events::PatternRows;
use super::posterior::Posterior;
use super::replay::ReplayBuffer;
use super::selection::{FitUse, ROW_ID_VALUES_OF_UPDATES};
use crate::archive::{Archive, Parts};
use crate::error::Result;
use crate::loss::MeanLoss;
use crate::runtime::Job;

#[derive(Clone, Default)]
pub struct UpdateState {
    /// None while rows are not kept.
    buffer: Option<ReplayBuffer>,
    /// A new buffer is started once the posterior has learned this many observations.
    buffers_from: u64,
}

/// Drops the blocks of row ids: of columns that had very many values `before` a review, and to which each of its
/// `patterns` brought a new one.
fn drop_row_ids(reviewed: &mut Posterior, before: &Posterior, patterns: usize) {
    let mut groups_before = before.tables.iter().map(|table| table.sites.len());
    reviewed.tables.retain(|table| {
        let groups = groups_before.next().unwrap_or(0);
        let is_row_id = groups >= ROW_ID_VALUES_OF_UPDATES && table.sites.len() == groups + patterns;
        !is_row_id || table.prior.block.is_cross()
    });
}

impl UpdateState {
    /// Returns the batch's loss, each row scored without its own label. A review cannot tell the batch from the
    /// buffer's other rows, and gives it their mean.
    pub fn learn(&mut self, posterior: &mut Posterior, batch: PatternRows, job: &Job) -> Result<MeanLoss> {
        if self.buffer.is_none() && posterior.learned >= self.buffers_from {
            self.buffer = Some(ReplayBuffer::after(posterior));
        }
        if let Some(buffer) = &mut self.buffer {
            let has_room = buffer.make_room_for(&batch)?;
            if !has_room || buffer.is_review_due(batch.len()) || posterior.is_blank() {
                return self.review(posterior, batch, has_room, job);
            }
        }
        let kept = self.buffer.as_ref().map(|_| batch.clone());
        let pass = posterior.online_pass(&posterior.prepare(batch, 0.0, job)?, job)?;
        if let Some((buffer, batch)) = self.buffer.as_mut().zip(kept) {
            buffer.add(batch, posterior, &pass);
        }
        Ok(posterior.store(pass))
    }

    /// Fits the buffer's rows again, with a batch more. Nothing changes unless that succeeds.
    fn review(
        &mut self,
        posterior: &mut Posterior,
        batch: PatternRows,
        has_room: bool,
        job: &Job,
    ) -> Result<MeanLoss> {
        let buffer = self.buffer.as_ref().expect("a review needs a buffer");
        let (batch_rows, batch_weight) = (batch.len(), batch.weight());
        let mut patterns = buffer.patterns.clone();
        patterns.append(batch);
        let patterns = patterns.merged()?;
        let distinct = patterns.len();
        let kept = has_room.then(|| patterns.clone());

        let before = buffer.rolled_back(posterior);
        let prepared = before.prepare(patterns, 0.0, job)?;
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
        *posterior = reviewed;
        Ok(MeanLoss { sum: loss.mean().unwrap_or(0.0) * batch_weight, weight: batch_weight })
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<()> {
        parts.put("buffers_from", vec![self.buffers_from]);
        if let Some(buffer) = &self.buffer {
            parts.nest("replay", buffer.saved()?);
        }
        Ok(())
    }

    /// The weights that a cluster's workers are sent have neither part.
    pub fn load(archive: &Archive, posterior: &Posterior) -> Result<Self> {
        let mut state = Self::default();
        if archive.has("buffers_from") {
            [state.buffers_from] = archive.take_array("buffers_from", |_| true)?;
        }
        if archive.has("replay") {
            state.buffer = Some(ReplayBuffer::load(&archive.member("replay")?, posterior)?);
        }
        Ok(state)
    }
}
