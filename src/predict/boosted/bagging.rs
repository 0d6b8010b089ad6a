//! Fitting the forests. A *bag* is one choice of held-out rows and folds; averaging several evens out their noise.
//!
//! Each bag has two forests. The *correcting* one starts from the effects' score and sees all features. The
//! *independent* one starts from the mean label, and sees nothing of the effects.

use rayon::prelude::*;

use super::cross_fitting::TileFolds;
use super::features::{SCORE, TreeFeatures, VARIANCE, amount};
use super::groups::GroupSums;
use super::inputs::has_quantities;
use crate::error::Result;
use crate::hash::{Purpose, combine};
use crate::predict::effects::{EncodedRows, Observations, Posterior, Propagation};
use crate::runtime::{Job, Tasks, in_order};
use crate::trees::{BinnedFeature, BoostingParams, BoostingResult, TrainingSet, TreeParams};

/// The trees learn from at most this many rows, which bounds their time. Their features come from all.
pub const MOST_ROWS: usize = 1 << 20;
/// An amount may have a sharp threshold, so it gets all the bins of a byte. The other features are smooth or
/// noisy, and fewer bins make their splits quicker to search.
const AMOUNT_BINS: usize = 255;
const OTHER_BINS: usize = 64;
/// The correcting trees start this far from the mean label's score toward the effects'. From all the way they
/// could only take away; from here they can also let other features do part of the work.
pub const HEAD_START: f32 = 0.6;
/// Up to this many rows the rates below hold. Beyond, they grow with the cube root of the rows, up to the
/// factor: larger steps are then no noisier, and keep the trees about as few.
const ROWS_AT_BASE_RATE: f32 = 40_000.0;
const MOST_RATE_FACTOR: f32 = 2.5;

/// Little is left for these trees but noise, so they are small, strongly shrunk, and see few features each.
const CORRECTING: BoostingParams = BoostingParams {
    tree: TreeParams { leaves: 16, depth: 6, l2: 20.0, least_hessian: 1.0, rate: 0.08 },
    feature_share: 0.3,
    most_trees: 2000,
    patience: 40,
    rival: f64::INFINITY,
    seed: 0,
};
/// These must learn everything, so they are about as free as the usual defaults of boosting. They find sharp
/// thresholds, which the effects' bins would blur.
const INDEPENDENT: BoostingParams = BoostingParams {
    tree: TreeParams { leaves: 24, depth: 8, l2: 1.0, least_hessian: 0.3, rate: 0.1 },
    feature_share: 0.7,
    patience: 30,
    ..CORRECTING
};

pub struct Bag {
    /// Of the held rows: their labels, their weights, and their scores by the effects alone.
    pub labels: Vec<f32>,
    pub weights: Vec<f32>,
    pub effects_scores: Vec<f32>,
    pub correcting: BoostingResult,
    pub independent: BoostingResult,
}

/// The fitted effects, and the rows that they were fitted on.
#[derive(Clone, Copy)]
pub struct BaggingInput<'a> {
    pub posterior: &'a Posterior,
    pub propagation: &'a Propagation,
    pub observations: &'a Observations,
    pub features: &'a TreeFeatures,
    /// One for each table of `features`.
    pub groups: &'a [GroupSums],
}

/// What all bags share. The trees' rows are the first `rows` observations, and then the user's validation rows.
pub struct Bagger<'a> {
    input: BaggingInput<'a>,
    rows: usize,
    labels: Vec<f32>,
    weights: Vec<f32>,
    /// For each feature, its values in the validation rows, which are new rows to the effects.
    validation: Vec<Vec<f32>>,
    /// The features that depend on no label.
    amounts: Vec<BinnedFeature>,
    counts: Vec<BinnedFeature>,
    /// Without quantities, trees alone lose to the effects, so the independent forests stay empty.
    pub has_independent: bool,
}

impl<'a> Bagger<'a> {
    pub fn new(input: BaggingInput<'a>, validation: &[Observations], job: &Job) -> Result<Self> {
        let BaggingInput { posterior, observations, features, groups, .. } = input;
        let rows = observations.rows().min(MOST_ROWS);
        let mut bagger = Self {
            input,
            rows,
            labels: observations.labels[..rows].to_vec(),
            weights: observations.weights[..rows].to_vec(),
            validation: vec![Vec::new(); features.width()],
            amounts: Vec::new(),
            counts: Vec::new(),
            has_independent: has_quantities(posterior),
        };
        for held in validation {
            bagger.labels.extend(&held.labels);
            bagger.weights.extend(&held.weights);
            let by_row = features.of_rows(posterior, held, &posterior.beliefs(held, job)?);
            for (place, values) in bagger.validation.iter_mut().enumerate() {
                values.extend(by_row.iter().skip(place).step_by(features.width()));
            }
        }
        bagger.amounts = in_order(features.amounts.par_iter().enumerate().map(|(number, &field)| {
            job.check()?;
            let amounts = (0..rows).map(|row| amount(&posterior.config, observations, row, field));
            Ok(bagger.binned(features.amount_place(number), amounts.collect(), AMOUNT_BINS))
        }))?;
        bagger.counts = in_order(groups.par_iter().enumerate().map(|(table, sums)| {
            job.check()?;
            // A new row is not in its group's count, so a training row must not be either.
            let others =
                |row: usize| (sums.events[sums.group_of(row)] - f64::from(observations.events[row])) as f32;
            Ok(bagger.binned(features.count_place(table), (0..rows).map(others).collect(), OTHER_BINS))
        }))?;
        Ok(bagger)
    }

    /// The feature at `place`, given its values in the training rows.
    fn binned(&self, place: usize, mut values: Vec<f32>, bins: usize) -> BinnedFeature {
        values.extend(&self.validation[place]);
        BinnedFeature::new(&values, bins)
    }

    /// The amounts, and the counts and means of single columns: those of crosses carry the effects' choices.
    fn independent_features(&self) -> Vec<usize> {
        let BaggingInput { features, groups, .. } = self.input;
        if !self.has_independent {
            return Vec::new();
        }
        let amounts = (0..features.amounts.len()).map(|number| features.amount_place(number));
        let of_columns = (0..groups.len()).filter(|&table| !groups[table].block.is_cross());
        amounts
            .chain(of_columns.flat_map(|table| [features.count_place(table), features.mean_place(table)]))
            .collect()
    }

    fn params(&self, base: BoostingParams, bag: usize) -> BoostingParams {
        let factor = (self.rows as f32 / ROWS_AT_BASE_RATE).cbrt().clamp(1.0, MOST_RATE_FACTOR);
        let tree = TreeParams { rate: base.tree.rate * factor, ..base.tree };
        BoostingParams { tree, seed: combine(self.input.posterior.config.seed, bag as u64), ..base }
    }

    pub fn fit_bags(&self, job: &Job) -> Result<Vec<Bag>> {
        // Each bag holds out one tile in so many, and no two the same. With few rows a bag is noisy and cheap, so
        // there are more. Together the holdouts must be enough to weigh the forests by: all of a small table.
        let (bags, held_one_in) = match self.rows {
            ..10_000 => (8, 8),
            10_000..150_000 => (4, 5),
            _ => (2, 8),
        };
        // Where the user gave validation rows, those are every bag's holdout.
        let holds_out = self.labels.len() == self.rows;
        in_order((0..bags).into_par_iter().with_max_len(1).map(|bag| {
            let seed = combine(Purpose::Folds.seed(self.input.posterior.config.seed), bag as u64);
            let folds = TileFolds::new(self.rows, seed, |tile| holds_out && tile % held_one_in == bag);
            self.fit_bag(bag, &folds, job)
        }))
    }

    fn fit_bag(&self, bag: usize, folds: &TileFolds, job: &Job) -> Result<Bag> {
        let BaggingInput { posterior, propagation, observations, features, groups } = self.input;
        let beliefs = folds.beliefs(propagation, job)?;
        let scores = posterior.scores(&beliefs);
        let of_effects = [
            self.binned(SCORE, scores.clone(), OTHER_BINS),
            self.binned(VARIANCE, beliefs.iter().map(|belief| belief.variance).collect(), OTHER_BINS),
        ];
        let mean_of = |(table, sums)| {
            self.binned(
                features.mean_place(table),
                folds.group_means(sums, observations, features.mean_label),
                OTHER_BINS,
            )
        };
        let means: Vec<BinnedFeature> = groups.par_iter().enumerate().map(mean_of).collect_vec();
        // In the order of `TreeFeatures`.
        let of_groups = self.counts.iter().zip(&means).flat_map(|(count, mean)| [count, mean]);
        let binned = Vec::from_iter(of_effects.iter().chain(&self.amounts).chain(of_groups));

        let is_held =
            Vec::from_iter((0..self.labels.len()).map(|row| row >= self.rows || folds.is_held(row)));
        let loss = posterior.config.loss;
        let set = TrainingSet {
            loss,
            features: &binned,
            labels: &self.labels,
            weights: &self.weights,
            is_held: &is_held,
        };
        // The trees learn from events that weigh alike in both classes, as the effects do. So the scores that
        // they correct have no offset, though the feature has.
        let offset = posterior.latent_to_score().offset;
        let unshifted =
            Vec::from_iter(scores.iter().chain(&self.validation[SCORE]).map(|score| score - offset));
        let base = features.base_score(&posterior.config);

        let head_start = unshifted.iter().map(|score| base + HEAD_START * (score - base)).collect();
        let correcting =
            self.params(CORRECTING, bag).run(&set, (0..binned.len()).collect(), head_start, job)?;
        let params = BoostingParams { rival: correcting.held_loss, ..self.params(INDEPENDENT, bag) };
        let independent = params.run(&set, self.independent_features(), vec![base; unshifted.len()], job)?;

        let held = |values: &[f32]| {
            values.iter().zip(&is_held).filter_map(|(&value, is_held)| is_held.then_some(value)).collect()
        };
        Ok(Bag {
            labels: held(&self.labels),
            weights: held(&self.weights),
            effects_scores: held(&unshifted),
            correcting,
            independent,
        })
    }
}
