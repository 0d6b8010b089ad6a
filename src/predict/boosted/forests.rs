//! Fitting the forests of one *bag*: one choice of held-out rows. Averaging several bags evens out their noise.
//!
//! Each output has two forests. The *correcting* one starts from the effects' score and sees all features. The
//! *independent* one starts from the mean label, and sees nothing of the effects.

use rayon::prelude::*;

use super::features::{TreeFeature, TreeFeatures};
use super::inputs::has_quantities;
use crate::error::Result;
use crate::hash::combine;
use crate::math::Direction;
use crate::predict::effects::{GivenNumber, Posterior, resolution};
use crate::runtime::{Job, in_order};
use crate::trees::{BinnedFeature, BoostingParams, BoostingResult, TrainingSet, TreeParams};

/// An amount may have a sharp threshold, so it gets all the bins of a byte. The other features are smooth or
/// noisy, and fewer bins make their splits quicker to search.
const AMOUNT_BINS: usize = 255;
const OTHER_BINS: usize = 64;
/// Finer bins of what drifts would tell one day from all others, whose luck the trees could then learn by heart.
const BINS_IN_TIME: usize = 8;
/// The correcting trees start this far from the mean label's score toward the effects'. From all the way they
/// could only take away; from here they can also let other features do part of the work.
const HEAD_START: f32 = 0.6;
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
/// In time, neighbouring rows share their luck, and so hold less evidence than they seem to.
const CORRECTING_IN_TIME: BoostingParams = BoostingParams {
    tree: TreeParams { leaves: 6, depth: 6, l2: 100.0, least_hessian: 20.0, rate: 0.08 },
    feature_share: 0.5,
    patience: 20,
    ..CORRECTING
};

/// What the trees learn from, but for the features' values.
pub struct TreeRows<'a> {
    pub posterior: &'a Posterior,
    pub features: &'a TreeFeatures,
    pub list: Vec<TreeFeature>,
    /// For each output.
    pub labels: Vec<Vec<f32>>,
    /// Divided by the dispersion, so that a loss is in units of evidence.
    pub weights: Vec<f32>,
    pub numbers: Vec<GivenNumber>,
    /// Whether they drift. All of the effects' score then stays in the result, so that a later drift does too.
    pub are_in_time: bool,
}

/// The rows as one bag has them.
pub struct BagRows<'a> {
    pub features: &'a [&'a BinnedFeature],
    pub is_held: &'a [bool],
    /// Each output's standard scores by the effects, and the variances of the first one's latent scores.
    pub scores: &'a [Vec<f32>],
    pub variances: &'a [f32],
}

/// One output's part of a bag.
pub struct BaggedOutput {
    /// Of the held rows: their labels, their weights, and their scores by the effects alone.
    pub labels: Vec<f32>,
    pub weights: Vec<f32>,
    pub effects_scores: Vec<f32>,
    pub correcting: BoostingResult,
    pub independent: BoostingResult,
}

pub struct Bag {
    pub outputs: Vec<BaggedOutput>,
    /// The held rows, and the variances of their first latent scores.
    pub held_rows: Vec<usize>,
    pub held_variances: Vec<f32>,
}

impl TreeRows<'_> {
    /// A monotone column moves the effects' score, so the trees must then rise with that too.
    pub fn binned(&self, feature: TreeFeature, values: &[f32]) -> BinnedFeature {
        let config = &self.posterior.config;
        let (bins, direction) = match feature {
            TreeFeature::Amount { number } => {
                (AMOUNT_BINS, config.direction(self.features.layout.amounts[number]))
            }
            TreeFeature::Score { .. } if config.has_monotone_columns() => (OTHER_BINS, Direction::Rising),
            TreeFeature::Score { .. } => (OTHER_BINS, Direction::Any),
            _ if self.are_in_time => (BINS_IN_TIME, Direction::Any),
            _ => (OTHER_BINS, Direction::Any),
        };
        BinnedFeature::new(values, bins).with_direction(direction)
    }

    /// Without quantities, trees alone lose to the effects, so the independent forests stay empty.
    pub fn has_independent(&self) -> bool {
        !self.are_in_time && has_quantities(self.posterior)
    }

    /// The less noise numbers have, the less of the effects' score could trees build again from their bins.
    pub fn head_start(&self) -> f32 {
        let left_to_trees = if self.are_in_time { 0.0 } else { 1.0 - HEAD_START };
        1.0 - left_to_trees * resolution(self.posterior.scales.labels.dispersion)
    }

    fn places_where(&self, is_used: impl Fn(TreeFeature) -> bool) -> Vec<usize> {
        (0..self.list.len()).filter(|&place| is_used(self.list[place])).collect()
    }

    /// All that is an output's own, and what the effects say of the commonest others. In time, counts, variances and
    /// the drift would only name the day.
    fn correcting_features(&self, own: usize) -> Vec<usize> {
        let layout = &self.features.layout;
        self.places_where(|feature| match feature {
            TreeFeature::Score { output } | TreeFeature::Words { output, .. } => {
                output == own || layout.averaged.contains(&output)
            }
            TreeFeature::Mean { averaged, .. } => layout.averaged[averaged] == own,
            TreeFeature::Count { .. } | TreeFeature::Variance => !self.are_in_time,
            TreeFeature::Amount { .. } => true,
            TreeFeature::Drift { .. } => false,
        })
    }

    /// The amounts and the words, and the counts and means of single columns: those of crosses carry the effects' choices.
    fn independent_features(&self, own: usize) -> Vec<usize> {
        let TreeFeatures { layout, groups } = self.features;
        let is_independent = |feature| match feature {
            TreeFeature::Amount { .. } => true,
            TreeFeature::Words { output, .. } => output == own,
            TreeFeature::Count { table } => !groups[table].block.is_cross(),
            TreeFeature::Mean { table, averaged } => {
                layout.averaged[averaged] == own && !groups[table].block.is_cross()
            }
            TreeFeature::Score { .. } | TreeFeature::Variance | TreeFeature::Drift { .. } => false,
        };
        if self.has_independent() { self.places_where(is_independent) } else { Vec::new() }
    }

    fn params(&self, base: BoostingParams, bag: usize, output: usize) -> BoostingParams {
        let Posterior { config, scales, .. } = self.posterior;
        let factor = (self.weights.len() as f32 / ROWS_AT_BASE_RATE).cbrt().clamp(1.0, MOST_RATE_FACTOR);
        // The trees count these in rows. Where a row holds little evidence, as of rare counts, they need more.
        let rows = scales.labels.dispersion.max(1.0);
        let tree = TreeParams {
            rate: base.tree.rate * factor,
            l2: base.tree.l2 * rows,
            least_hessian: base.tree.least_hessian * rows,
            ..base.tree
        };
        BoostingParams { tree, seed: combine(config.seed, (bag * config.outputs() + output) as u64), ..base }
    }

    pub fn fit_bag(&self, bag: usize, rows: &BagRows, job: &Job) -> Result<Bag> {
        let of_output = |output| self.fit_output(bag, output, rows, job);
        let outputs = in_order((0..self.labels.len()).into_par_iter().with_max_len(1).map(of_output))?;
        let held_rows = Vec::from_iter((0..rows.is_held.len()).filter(|&row| rows.is_held[row]));
        Ok(Bag {
            outputs,
            held_variances: held_rows.iter().map(|&row| rows.variances[row]).collect(),
            held_rows,
        })
    }

    fn fit_output(&self, bag: usize, output: usize, rows: &BagRows, job: &Job) -> Result<BaggedOutput> {
        let BagRows { features, is_held, .. } = *rows;
        let config = &self.posterior.config;
        // The trees learn from the events that were sampled, so the scores that they correct lack that offset.
        let offset = self.posterior.score_scales()[output].sampling_offset;
        let scores = Vec::from_iter(rows.scores[output].iter().map(|score| score - offset));
        let labels = &self.labels[output];
        let set = TrainingSet { loss: config.loss, features, labels, weights: &self.weights, is_held };
        let base = self.features.layout.base_score(config, output);

        let share = self.head_start();
        let head_start = scores.iter().map(|score| base + share * (score - base)).collect();
        let params = self.params(if self.are_in_time { CORRECTING_IN_TIME } else { CORRECTING }, bag, output);
        let correcting = params.run(&set, self.correcting_features(output), head_start, job)?;
        let params = BoostingParams { rival: correcting.held_loss, ..self.params(INDEPENDENT, bag, output) };
        let independent =
            params.run(&set, self.independent_features(output), vec![base; scores.len()], job)?;

        let held = |values: &[f32]| {
            values.iter().zip(is_held).filter_map(|(&value, is_held)| is_held.then_some(value)).collect()
        };
        Ok(BaggedOutput {
            labels: held(labels),
            weights: held(&self.weights),
            effects_scores: held(&scores),
            correcting,
            independent,
        })
    }
}
