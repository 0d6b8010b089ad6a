//! The Batch model: one pass over labelled and unlabelled rows together, in a sorted order.

use std::any::Any;

use rayon::prelude::*;

use super::settings::FtrlAlgorithm;
use crate::data::{Batch, Header, WINDOW};
use crate::error::{Error, Result, ensure};
use crate::features::{BLOCK, Rows, feature_hashes};
use crate::loss::MeanLoss;
use crate::predict::{PredictorSettings, Sampling, Setup, SinglePredictor, TrainingRows};
use crate::runtime::{Job, Tasks, in_order, spans};

/// Scores each row just before it is learned, in each of `orders`. A row with no label is only scored.
/// Returns the model of the last order, and each row's probability from the mean of its scores.
pub fn fit_predict(
    settings: PredictorSettings,
    header: &Header,
    batch: &Batch,
    orders: &[&[u32]],
    job: &Job,
) -> Result<(SinglePredictor, Vec<f64>)> {
    let algorithm = settings.algorithm.clone();
    let Some(algorithm) = (&*algorithm as &dyn Any).downcast_ref::<FtrlAlgorithm>() else {
        return Err(Error::Unsupported("only FTRL has a Batch model".into()));
    };
    let is_one_pass = settings.schedule().epochs == 1 && !settings.schedule().shuffle;
    ensure!(is_one_pass, "the Batch model is one pass in sorted order; set epochs=1 and shuffle=False");
    let count = batch.table.rows;
    let is_order = |order: &&[u32]| order.len() == count && order.iter().all(|&row| (row as usize) < count);
    ensure!(!orders.is_empty() && orders.iter().all(is_order), "an order must list each row");

    let mut setup = Setup::new(settings, header, batch, None, job)?;
    let rows = setup.labelled(batch, true)?;
    setup.preview(&rows, false);
    let rows = &setup.reweighted(rows);
    // Negatives are sampled later, by their place in each order.
    let sampling = setup.sampling(0, 0.0);
    let all =
        TrainingRows { schema: &setup.schema, rows, sampling: Sampling { negative_rate: 1.0, ..sampling } };
    let blocks = in_order(spans(0..count, BLOCK).into_par_iter().map(|block| {
        job.check()?;
        Ok(all.targets(block.clone()).attach(setup.schema.encode(&rows.table, block, feature_hashes)?))
    }))?;
    let blocks = Vec::from_iter(&blocks);
    let gathered = |start: usize, rows: &[u32]| {
        let picks: Vec<_> = rows.iter().map(|row| (row / BLOCK as u32, row % BLOCK as u32)).collect();
        let mut rows = Rows::gather(&blocks, &picks);
        sampling
            .targets(start, std::mem::take(&mut rows.labels), std::mem::take(&mut rows.weights))
            .attach(rows)
    };

    let mut sums = vec![0.0; count];
    let mut last = None;
    for order in orders {
        let (ftrl, loss) = last.insert((algorithm.blank(setup.spec())?, MeanLoss::default()));
        for window in spans(0..count, WINDOW) {
            let sorted = spans(window.clone(), BLOCK).into_par_iter();
            let sorted: Vec<Rows> = sorted.map(|rows| gathered(rows.start, &order[rows])).collect_vec();
            let raw = ftrl.learn_blocks(&Vec::from_iter(&sorted), loss, job)?;
            for (&row, score) in order[window].iter().zip(ftrl.loss.scores(raw)) {
                sums[row as usize] += f64::from(score);
            }
        }
    }
    let probabilities = sums
        .into_par_iter()
        .map(|sum| setup.objective.loss.link().mean(sum / orders.len() as f64))
        .collect_vec();
    let (ftrl, progressive) = last.expect("there is an order");
    let model = SinglePredictor::of(Box::new(ftrl), setup);
    Ok((SinglePredictor { rows_seen: count, progressive, ..model }, probabilities))
}
