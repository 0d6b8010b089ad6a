//! The Batch model: one pass over labelled and unlabelled rows together, in a sorted order.

use std::any::Any;

use rayon::prelude::*;

use super::learning::Progress;
use super::settings::FtrlRecipe;
use crate::data::{Batch, Header, WINDOW};
use crate::error::{Error, Result, ensure};
use crate::features::{BLOCK, Rows, feature_hashes};
use crate::loss::MeanLoss;
use crate::math::probability;
use crate::predict::sampling::{Sampled, Sampling};
use crate::predict::{SinglePredictor, PredictorSettings};
use crate::runtime::{Job, in_order, spans};

pub struct Predicted {
    /// As the last order left it.
    pub model: SinglePredictor,
    /// For each row, from the mean of its logits in all the orders.
    pub probabilities: Vec<f64>,
}

/// Scores each row just before it is learned, in each of `orders`. A row with no label is only scored.
pub fn fit_predict(
    settings: PredictorSettings,
    header: &Header,
    batch: &Batch,
    orders: &[&[u32]],
    job: &Job,
) -> Result<Predicted> {
    let recipe = settings.recipe.clone();
    let schedule = recipe.schedule();
    let Some(recipe) = (&*recipe as &dyn Any).downcast_ref::<FtrlRecipe>() else {
        return Err(Error::Unsupported("only FTRL has a Batch model".into()));
    };
    let is_one_pass = schedule.epochs == 1 && !schedule.shuffle;
    ensure!(is_one_pass, "the Batch model is one pass in sorted order; set epochs=1 and shuffle=False");
    let count = batch.table.rows;
    let is_order = |order: &&[u32]| order.len() == count && order.iter().all(|&row| (row as usize) < count);
    ensure!(!orders.is_empty() && orders.iter().all(is_order), "an order must list each row");

    let mut model = SinglePredictor::new(settings, header, batch, None, job)?;
    let rows = model.labelled(batch, true)?;
    model.schema.review(&rows, false);
    model.weight_sums = model.sums_of(&rows);
    let rows = model.weighed(rows)?;
    let sampling = model.sampling(0.0);
    // Negatives are sampled by their place in each order.
    let all = Sampled { rows: &rows, sampling: Sampling { negative_rate: 1.0, ..sampling } };
    let blocks = in_order(spans(0..count, BLOCK).into_par_iter().map(|block| {
        job.check()?;
        Ok(all.roles(block.clone()).attach(model.schema.encode(&rows.table, block, feature_hashes)?))
    }))?;
    let blocks = Vec::from_iter(&blocks);
    let gathered = |start: usize, rows: &[u32]| {
        let picks: Vec<_> = rows.iter().map(|row| (row / BLOCK as u32, row % BLOCK as u32)).collect();
        let mut rows = Rows::gather(&blocks, &picks);
        sampling
            .roles(start, std::mem::take(&mut rows.labels), std::mem::take(&mut rows.weights))
            .attach(rows)
    };

    let mut sums = vec![0.0; count];
    for order in orders {
        let mut ftrl = recipe.blank(&model.schema, model.objective)?;
        let mut logits = Vec::with_capacity(count);
        model.progressive = MeanLoss::default();
        for window in spans(0..count, WINDOW) {
            let sorted = spans(window, BLOCK).into_par_iter().map(|rows| gathered(rows.start, &order[rows]));
            let sorted: Vec<Rows> = sorted.collect();
            let mut progress = Progress { loss: &mut model.progressive, scores: Some(&mut logits), job };
            ftrl.learn_blocks(&Vec::from_iter(&sorted), &mut progress)?;
        }
        for (&row, logit) in order.iter().zip(logits) {
            sums[row as usize] += f64::from(logit);
        }
        model.scorer = Box::new(ftrl);
    }
    model.rows_seen = count;
    let probabilities = sums.into_par_iter().map(|sum| probability(sum / orders.len() as f64)).collect();
    Ok(Predicted { model, probabilities })
}
