//! Learning a batch by a model that keeps its rows.
//!
//! Whenever those have grown enough, the model is fitted on them afresh. So no first batch decides its blocks, its
//! lifetimes or its trees for good. In between, and once they are too many to keep, a batch is learned in one pass.

use super::encoded::EncodedRows;
use super::events::{FitRows, PatternRows};
use super::kept_rows::KeptRows;
use super::posterior::Posterior;
use super::replay::GROWTH_BETWEEN_REVIEWS;
use super::run::{EffectsModel, HeldEvents};
use crate::error::Result;
use crate::loss::MeanLoss;
use crate::runtime::Job;

/// Returns the batch's loss, each row scored without its own label. A fit gives it the mean of all its rows.
pub fn learn_or_refit<M: EffectsModel>(model: &mut M, batch: PatternRows, job: &Job) -> Result<MeanLoss> {
    let outgrows_scale = model.posterior().is_outgrown_by(&batch);
    let config = model.posterior().config.clone();
    let Some(kept) = model.kept_rows() else { return model.learn_batch_once(batch, job) };
    let has_room = kept.patterns.make_room_for(&batch)?;
    let rows = kept.rows + batch.len() as u64;
    if has_room && !outgrows_scale && (rows as f64) < GROWTH_BETWEEN_REVIEWS * kept.fitted as f64 {
        let loss = model.learn_batch_once(batch.clone(), job)?;
        if let Some(kept) = model.kept_rows() {
            kept.patterns.append(batch);
            kept.rows = rows;
        }
        return Ok(loss);
    }

    // Nothing changes unless the fit succeeds.
    let weight = batch.weight();
    let mut patterns = kept.patterns.clone();
    patterns.append(batch);
    let patterns = patterns.merged()?;
    let mut refitted = M::new(Posterior::new(config.clone()));
    *refitted.kept_rows() = has_room.then(|| KeptRows { patterns: patterns.clone(), rows, fitted: rows });
    let prepared = refitted.posterior().prepare(patterns, job)?;
    if prepared.training.rows() == 0 {
        return Ok(MeanLoss::default());
    }
    let loss = refitted.learn(&mut FitRows::of(&config, prepared), &mut HeldEvents::default(), job)?;
    *model = refitted;
    Ok(MeanLoss { sum: loss.mean().unwrap_or(0.0) * weight, weight })
}
