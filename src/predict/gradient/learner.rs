//! [`Learner`]: weights that are learned by gradient steps on encoded rows.

use std::ops::Range;

use rayon::prelude::*;

use super::merging::Coordinates;
use crate::archive::Archive;
use crate::data::{Key, TableView};
use crate::error::Result;
use crate::features::{BLOCK, Numbering, RowStore, Rows, Schema, Shuffle};
use crate::loss::MeanLoss;
use crate::predict::{HoldoutSplit, Objective, Scorer, TrainingRows};
use crate::runtime::{Job, in_order, spans};
use crate::settings::{Auto, Reader};

/// The methods that have a body suit a learner that hashes its values. One with a vocabulary overrides them.
pub trait Learner: Scorer + Coordinates + Numbering<Id = u32> + Clone {
    /// If so, it must see all the rows before it learns any.
    const HAS_VOCABULARY: bool;

    fn score_rows(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>>;

    /// Learns blocks of rows in order, and adds each row's loss before it was learned.
    fn learn(&mut self, blocks: &[&Rows], loss: &mut MeanLoss, job: &Job) -> Result<()>;

    /// Any weights that it has learned are forgotten.
    fn set_objective(&mut self, objective: Objective) -> Result<()>;

    /// As `Trainer::check`.
    fn check(&self, schema: &Schema, input: &TableView) -> Result<()> {
        schema.encode_view(input, self).map(drop)
    }

    /// Learns rows in order. One that hashes its values need not encode them all first.
    fn learn_online(&mut self, rows: &TrainingRows, loss: &mut MeanLoss, job: &Job) -> Result<()> {
        learn_batch(self, rows, None, loss, job)
    }

    /// Encodes rows and counts their new values, whose ids are provisional.
    fn encode_new(&mut self, rows: &TrainingRows, job: &Job) -> Result<Vec<HoldoutSplit>> {
        encode_known(self, rows, 0..rows.count(), job)
    }

    /// Gives weights to the values that have been counted often enough, and makes the provisional ids final.
    fn resolve_ids(&mut self, _rows: &mut RowStore, _job: &Job) -> Result<()> {
        Ok(())
    }

    /// As `TrainingRun::scan`.
    fn count_values(&mut self, _rows: &TrainingRows, _job: &Job) -> Result<()> {
        Ok(())
    }

    /// As `Trainer::merge_scans`.
    fn add_counts(&mut self, _saved: &[Archive], _job: &Job) -> Result<()> {
        Ok(())
    }
}

pub fn encode_block(
    rows: &TrainingRows,
    block: Range<usize>,
    ids_of: impl Fn(usize, &[Key]) -> Vec<u32>,
) -> Result<HoldoutSplit> {
    let encoded = rows.schema.encode(&rows.rows.table, block.clone(), ids_of)?;
    Ok(rows.targets(block).split(encoded))
}

/// Encodes some of the rows, and takes in no new value.
pub fn encode_known(
    learner: &impl Learner,
    rows: &TrainingRows,
    range: Range<usize>,
    job: &Job,
) -> Result<Vec<HoldoutSplit>> {
    in_order(spans(range, BLOCK).into_par_iter().map(|block| {
        job.check()?;
        encode_block(rows, block, |field, keys| learner.ids(field, keys))
    }))
}

/// One pass over rows that may bring new values, of which none is held out.
pub fn learn_batch(
    learner: &mut impl Learner,
    rows: &TrainingRows,
    shuffle: Option<Shuffle>,
    loss: &mut MeanLoss,
    job: &Job,
) -> Result<()> {
    let mut store = RowStore::new(false)?;
    learner.encode_new(rows, job)?.into_iter().try_for_each(|block| store.push(block.training))?;
    learner.resolve_ids(&mut store, job)?;
    let mut of_batch = MeanLoss::default();
    store.each_window(shuffle, |blocks| learner.learn(blocks, &mut of_batch, job))?;
    *loss += of_batch;
    Ok(())
}

/// A learning rate. It may be "auto" only where that is the default.
pub fn read_rate<'a>(
    reader: &'a Reader<'a>,
    name: &'a str,
    default: Auto<f64>,
    most: f64,
) -> Result<Auto<f64>> {
    match default {
        Auto::Auto => reader.or(name, "auto").number_or_auto(1e-12, most),
        Auto::Fixed(rate) => reader.or(name, rate).number(1e-12, most).map(Auto::Fixed),
    }
}

pub fn read_bins<'a>(reader: &'a Reader<'a>) -> Result<usize> {
    Ok(reader.or("bins", 32).whole(2, 1 << 16)? as usize)
}
