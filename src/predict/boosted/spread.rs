//! How far a number will fall from its prediction: a small forest that corrects the effects' spread.
//!
//! It learns the size of the held-out residuals. Each half of them gets a forest of its own and is scored by the
//! other's, so that the residuals which the quantiles come from are new to both.

use rayon::prelude::*;

use super::forests::{Bag, TreeRows};
use super::stacking::StackingWeights;
use crate::error::Result;
use crate::hash::combine;
use crate::loss::{Link, Loss};
use crate::predict::effects::{GivenNumber, HeldResidual, MOST_RESIDUALS, ResidualSample};
use crate::runtime::{Job, in_order};
use crate::trees::{BinnedFeature, BoostingParams, Forest, TrainingSet, TreeParams};

/// Fewer residuals, as of a small table to validate on, say less than the effects' own.
const LEAST_RESIDUALS: usize = 150;
const HALVES: usize = 2;

/// The size of one residual says little, so the leaves are few and large.
const BOOSTING: BoostingParams = BoostingParams {
    tree: TreeParams { leaves: 8, depth: 4, l2: 20.0, least_hessian: 20.0, rate: 0.15 },
    feature_share: 0.4,
    most_trees: 300,
    patience: 15,
    rival: f64::INFINITY,
    seed: 0,
};

/// What a spread is multiplied by, given the forest's score.
pub fn factor_of(score: f32) -> f32 {
    Link::Log.mean(score.into()) as f32
}

/// The last rows of the trees, each with its residual in the first bag that held it out.
fn held_residuals(
    TreeRows { posterior, numbers, .. }: &TreeRows,
    bags: &[Bag],
    weights: StackingWeights,
) -> Vec<(usize, HeldResidual)> {
    let scale = posterior.score_scales()[0];
    let mut by_row = vec![None; numbers.len()];
    for bag in bags {
        let scores = weights.held_scores(&bag.outputs[0]);
        for ((&row, score), &variance) in bag.held_rows.iter().zip(scores).zip(&bag.held_variances) {
            let GivenNumber { label, exposure, weight } = numbers[row];
            by_row[row].get_or_insert(HeldResidual {
                forecast: scale.forecast(score, variance, exposure),
                label,
                weight,
            });
        }
    }
    let residuals = by_row.into_iter().enumerate().filter_map(|(row, residual)| Some((row, residual?)));
    let mut residuals = Vec::from_iter(residuals.filter(|(_, residual)| residual.is_sound()));
    residuals.split_off(residuals.len().saturating_sub(MOST_RESIDUALS))
}

/// The forest, and the residuals in the spreads that it corrects. None for classes, or if the residuals are too few.
pub fn fit_spread(
    tree_rows: &TreeRows,
    bags: &[Bag],
    features: &[&BinnedFeature],
    weights: StackingWeights,
    job: &Job,
) -> Result<Option<(Forest, ResidualSample)>> {
    let posterior = tree_rows.posterior;
    if posterior.config.loss.has_classes() {
        return Ok(None);
    }
    let (rows, mut residuals): (Vec<usize>, Vec<HeldResidual>) =
        held_residuals(tree_rows, bags, weights).into_iter().unzip();
    if rows.len() < LEAST_RESIDUALS {
        return Ok(None);
    }
    let sizes = Vec::from_iter(residuals.iter().map(|residual| residual.in_spreads().abs()));
    let usual_size = (sizes.iter().sum::<f32>() / sizes.len() as f32).max(f32::MIN_POSITIVE);
    let labels = &Vec::from_iter(sizes.iter().map(|size| size / usual_size));
    let weights = &Vec::from_iter(residuals.iter().map(|residual| residual.weight));
    let binned = Vec::from_iter(features.iter().map(|feature| feature.of_rows(&rows)));
    let features = &Vec::from_iter(&binned);

    let halves = in_order((0..HALVES).into_par_iter().with_max_len(1).map(|half| {
        let is_held = &Vec::from_iter((0..rows.len()).map(|row| row % HALVES == half));
        // The Poisson loss needs no counts: it fits the logarithm of any mean.
        let set = TrainingSet { loss: Loss::Poisson, features, labels, weights, is_held };
        let boosting = BoostingParams { seed: combine(posterior.config.seed, half as u64), ..BOOSTING };
        boosting.run(&set, (0..features.len()).collect(), vec![0.0; rows.len()], job)
    }))?;
    let mut forest = Forest::default();
    halves.iter().for_each(|half| forest.absorb(&half.forest, (HALVES as f32).recip()));
    for (row, residual) in residuals.iter_mut().enumerate() {
        residual.forecast.spread *= factor_of(halves[row % HALVES].held_scores[row / HALVES]);
    }
    let mut sample = ResidualSample::default();
    sample.extend(residuals);
    Ok(Some((forest, sample)))
}
