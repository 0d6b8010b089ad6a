//! Fitting the forests. A *bag* is one choice of held-out rows and folds; averaging several evens out their noise.
//!
//! Each bag has two forests for each output. The *correcting* one starts from the effects' score and sees all features. The
//! *independent* one starts from the mean label, and sees nothing of the effects.

use rayon::prelude::*;

use super::cross_fitting::{FoldedEffects, TileFolds};
use super::features::{TreeFeature, TreeFeatures, amount};
use super::groups::{GroupSums, OutputLabels};
use super::inputs::has_quantities;
use crate::error::Result;
use crate::hash::{Purpose, combine};
use crate::knob;
use crate::math::Direction;
use crate::predict::effects::{
    EncodedRows, GivenNumber, JointFit, Observations, Outlier, Posterior, ScoreScale, resolution,
};
use crate::runtime::{Job, Tasks, in_order};
use crate::trees::{BinnedFeature, BoostingParams, BoostingResult, TrainingSet, TreeParams};

/// An amount may have a sharp threshold, so it gets all the bins of a byte. The other features are smooth or
/// noisy, and fewer bins make their splits quicker to search.
const AMOUNT_BINS: usize = 255;
const OTHER_BINS: usize = 64;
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
    /// For each feature that depends on labels. Only the first bag of numbers keeps them.
    pub cross_fitted: Vec<Option<BinnedFeature>>,
}

/// The fitted effects, and the rows that they were fitted on.
#[derive(Clone, Copy)]
pub struct BaggingInput<'a> {
    pub posterior: &'a Posterior,
    pub fit: &'a JointFit,
    pub outliers: &'a [Outlier],
    pub observations: &'a Observations,
    pub features: &'a TreeFeatures,
    /// One for each table of `features`, and one for each of their averaged outputs.
    pub groups: &'a [GroupSums],
    pub averaged: &'a [OutputLabels<'a>],
}

/// What all bags share. The trees' rows are the first `rows` observations, and then the user's validation rows.
pub struct Bagger<'a> {
    input: BaggingInput<'a>,
    held_observations: &'a [Observations],
    rows: usize,
    /// Divided by the dispersion, so that a loss is in units of evidence.
    weights: Vec<f32>,
    pub numbers: Vec<GivenNumber>,
    list: Vec<TreeFeature>,
    /// For each feature, its values in the validation rows, which are new rows to the effects.
    validation: Vec<Vec<f32>>,
    /// For each feature that depends on no label.
    label_free: Vec<Option<BinnedFeature>>,
    /// Without quantities, trees alone lose to the effects, so the independent forests stay empty.
    pub has_independent: bool,
}

impl<'a> Bagger<'a> {
    pub fn new(input: BaggingInput<'a>, validation: &'a [Observations], job: &Job) -> Result<Self> {
        let BaggingInput { posterior, observations, features, .. } = input;
        let rows = observations.rows().min(posterior.config.most_kept_rows());
        let mut bagger = Self {
            input,
            held_observations: validation,
            rows,
            weights: observations.labels.weights[..rows].to_vec(),
            numbers: observations.labels.numbers.iter().take(rows).copied().collect(),
            list: features.list(),
            validation: vec![Vec::new(); features.width()],
            label_free: Vec::new(),
            has_independent: has_quantities(posterior),
        };
        for held in validation {
            bagger.weights.extend(&held.labels.weights);
            bagger.numbers.extend(&held.labels.numbers);
            let by_row = features.of_rows(posterior, held, &posterior.beliefs(held, job)?)?;
            for (place, values) in bagger.validation.iter_mut().enumerate() {
                values.extend(by_row.iter().skip(place).step_by(features.width()));
            }
        }
        bagger.weights.iter_mut().for_each(|weight| *weight /= posterior.scales.labels.dispersion);
        bagger.label_free = bagger.binned(|feature| bagger.label_free_values(feature), job)?;
        Ok(bagger)
    }

    fn label_free_values(&self, feature: TreeFeature) -> Option<Vec<f32>> {
        let BaggingInput { posterior, observations, features, groups, .. } = self.input;
        match feature {
            TreeFeature::Amount { number } => {
                let field = features.layout.amounts[number];
                Some((0..self.rows).map(|row| amount(&posterior.config, observations, row, field)).collect())
            }
            TreeFeature::Count { table } => {
                // A new row is not in its group's count, so a training row must not be either.
                let (sums, events) = (&groups[table], &observations.labels.events);
                Some(
                    (0..self.rows)
                        .map(|row| (sums.events[sums.group_of(row)] - f64::from(events[row])) as f32)
                        .collect(),
                )
            }
            _ => None,
        }
    }

    /// A monotone column moves the effects' score, so the trees must then rise with that too.
    fn direction(&self, feature: TreeFeature) -> Direction {
        let config = &self.input.posterior.config;
        match feature {
            TreeFeature::Amount { number } => config.direction(self.input.features.layout.amounts[number]),
            TreeFeature::Score { .. } if config.has_monotone_columns() => Direction::Rising,
            _ => Direction::Any,
        }
    }

    /// Each feature whose values in the training rows are given.
    fn binned(
        &self,
        values_of: impl Fn(TreeFeature) -> Option<Vec<f32>> + Sync + Send,
        job: &Job,
    ) -> Result<Vec<Option<BinnedFeature>>> {
        in_order(self.list.par_iter().zip(&self.validation).map(|(&feature, validation)| {
            job.check()?;
            let bins = match feature {
                TreeFeature::Amount { .. } => AMOUNT_BINS,
                TreeFeature::Score { .. } => knob("SBINS", 64.0) as usize,
                _ => OTHER_BINS,
            };
            Ok(values_of(feature).map(|mut values| {
                values.extend(validation);
                BinnedFeature::new(&values, bins).with_direction(self.direction(feature))
            }))
        }))
    }

    /// All the features, given a bag's own.
    pub fn features_in<'b>(&'b self, cross_fitted: &'b [Option<BinnedFeature>]) -> Vec<&'b BinnedFeature> {
        self.label_free
            .iter()
            .zip(cross_fitted)
            .filter_map(|(free, own)| free.as_ref().or(own.as_ref()))
            .collect()
    }

    fn places_where(&self, is_used: impl Fn(TreeFeature) -> bool) -> Vec<usize> {
        (0..self.list.len()).filter(|&place| is_used(self.list[place])).collect()
    }

    /// All that is an output's own, and what the effects say of the commonest others.
    fn correcting_features(&self, own: usize) -> Vec<usize> {
        let BaggingInput { features, groups, .. } = self.input;
        let averaged_outputs = &features.layout.averaged;
        let others = knob("OTHERS", 0.0);
        self.places_where(|feature| match feature {
            TreeFeature::Score { output } | TreeFeature::Words { output, .. } => {
                output == own || averaged_outputs.contains(&output)
            }
            TreeFeature::Mean { averaged, table } => {
                averaged_outputs[averaged] == own
                    || others > 1.0
                    || others > 0.0 && !groups[table].block.is_cross()
            }
            _ => true,
        })
    }

    /// The amounts and the words, and the counts and means of single columns: those of crosses carry the effects' choices.
    fn independent_features(&self, own: usize) -> Vec<usize> {
        let BaggingInput { features, groups, .. } = self.input;
        let others = knob("IOTHERS", 0.0) > 0.0;
        let crosses = knob("ICROSS", 0.0) > 0.0;
        let is_independent = |feature| match feature {
            TreeFeature::Score { .. } | TreeFeature::Variance => false,
            TreeFeature::Amount { .. } => true,
            TreeFeature::Words { output, .. } => output == own,
            TreeFeature::Count { table } => crosses || !groups[table].block.is_cross(),
            TreeFeature::Mean { table, averaged } => {
                (others || features.layout.averaged[averaged] == own)
                    && (crosses || !groups[table].block.is_cross())
            }
        };
        self.places_where(|feature| self.has_independent && is_independent(feature))
    }

    /// The less noise numbers have, the less of the effects' score could trees build again from their bins.
    pub fn head_start(&self) -> f32 {
        1.0 - (1.0 - knob("HEAD", HEAD_START))
            * resolution(self.input.posterior.scales.labels.dispersion).powf(knob("HEADP", 1.0))
    }

    fn params(&self, base: BoostingParams, bag: usize, output: usize, tag: &str) -> BoostingParams {
        let Posterior { config, scales, .. } = self.input.posterior;
        let factor = (self.rows as f32 / ROWS_AT_BASE_RATE).cbrt().clamp(1.0, MOST_RATE_FACTOR);
        // The trees count these in rows. Where a row holds little evidence, as of rare counts, they need more.
        let rows = scales.labels.dispersion.max(1.0);
        let k = |name: &str, default: f32| knob(&format!("{tag}{name}"), default);
        let tree = TreeParams {
            rate: k("RATE", base.tree.rate) * factor,
            l2: k("L2", base.tree.l2) * rows,
            least_hessian: k("MIN", base.tree.least_hessian) * rows,
            leaves: k("LEAVES", base.tree.leaves as f32) as usize,
            depth: k("DEPTH", base.tree.depth as f32) as usize,
        };
        BoostingParams {
            tree,
            seed: combine(config.seed, (bag * config.outputs() + output) as u64),
            feature_share: k("SHARE", base.feature_share),
            patience: k("PAT", base.patience as f32) as usize,
            ..base
        }
    }

    pub fn fit_bags(&self, job: &Job) -> Result<Vec<Bag>> {
        // Each bag holds out one tile in so many, and no two the same. With few rows a bag is noisy and cheap, so
        // there are more. Together the holdouts must be enough to weigh the forests by: all of a small table.
        let (bags, held_one_in) = match self.rows * self.input.fit.outputs.len() {
            ..10_000 => (8, 8),
            10_000..150_000 => (4, 5),
            _ => (2, 8),
        };
        let (bags, held_one_in) =
            (knob("BAGS", bags as f32) as usize, knob("HELD", held_one_in as f32) as usize);
        // Where the user gave validation rows, those are every bag's holdout.
        let holds_out = self.weights.len() == self.rows;
        in_order((0..bags).into_par_iter().with_max_len(1).map(|bag| {
            let seed = combine(Purpose::Folds.seed(self.input.posterior.config.seed), bag as u64);
            let folds = TileFolds::new(self.rows, seed, |tile| holds_out && tile % held_one_in == bag);
            self.fit_bag(bag, &folds, job)
        }))
    }

    /// The features that depend on labels. `scores` are the standard ones of the `effects`.
    fn cross_fitted(
        &self,
        folds: &TileFolds,
        effects: &[FoldedEffects],
        scores: &[Vec<f32>],
        job: &Job,
    ) -> Result<Vec<Option<BinnedFeature>>> {
        let BaggingInput { posterior, features, groups, averaged: labels, .. } = self.input;
        let levels = features.layout.mean_levels(posterior);
        let variance = |row: usize| {
            effects.iter().map(|output| output.beliefs[row].variance).sum::<f32>() / effects.len() as f32
        };
        let values_of = |feature| match feature {
            TreeFeature::Score { output } => Some(scores[output].clone()),
            TreeFeature::Variance => Some((0..self.rows).map(variance).collect()),
            TreeFeature::Mean { table, averaged } => {
                Some(folds.group_means(&groups[table], averaged, &labels[averaged], levels[averaged]))
            }
            TreeFeature::Words { text, output } => Some(effects[output].words[text].clone()),
            TreeFeature::Amount { .. } | TreeFeature::Count { .. } => None,
        };
        self.binned(values_of, job)
    }

    fn fit_bag(&self, bag: usize, folds: &TileFolds, job: &Job) -> Result<Bag> {
        let BaggingInput { posterior, fit, features, .. } = self.input;
        let effects = in_order(
            fit.outputs.par_iter().with_max_len(1).map(|fit| folds.effects(fit, &features.layout.texts, job)),
        )?;
        let scales = posterior.score_scales();
        let scores_of = |(effects, scale): (&FoldedEffects, &ScoreScale)| {
            Vec::from_iter(effects.beliefs.iter().map(|&belief| scale.standard(belief)))
        };
        let scores: Vec<Vec<f32>> = effects.par_iter().zip(&scales).map(scores_of).collect_vec();
        let mut cross_fitted = self.cross_fitted(folds, &effects, &scores, job)?;

        let is_held =
            Vec::from_iter((0..self.weights.len()).map(|row| row >= self.rows || folds.is_held(row)));
        let held_rows = Vec::from_iter((0..is_held.len()).filter(|&row| is_held[row]));
        let variance = |&row: &usize| match effects[0].beliefs.get(row) {
            Some(belief) => belief.variance,
            None => self.validation[effects.len()][row - self.rows],
        };
        let held_variances = held_rows.iter().map(variance).collect();
        drop(effects);

        let binned = self.features_in(&cross_fitted);
        let outputs =
            in_order(scores.into_par_iter().with_max_len(1).enumerate().map(|(output, mut scores)| {
                // The trees learn from the events that were sampled, so the scores that they correct lack that offset.
                scores.extend(&self.validation[output]);
                scores.iter_mut().for_each(|score| *score -= scales[output].sampling_offset);
                self.fit_output(bag, output, &binned, &is_held, &scores, job)
            }))?;
        cross_fitted.retain(|_| bag == 0 && !self.numbers.is_empty());
        Ok(Bag { outputs, held_rows, held_variances, cross_fitted })
    }

    fn fit_output(
        &self,
        bag: usize,
        output: usize,
        features: &[&BinnedFeature],
        is_held: &[bool],
        scores: &[f32],
        job: &Job,
    ) -> Result<BaggedOutput> {
        let BaggingInput { posterior, observations, .. } = self.input;
        let mut labels = OutputLabels::of(observations, self.input.outliers, output, self.rows).labels;
        labels.extend(
            self.held_observations.iter().flat_map(|held| held.labels.of_output(output, held.rows())),
        );
        let set = TrainingSet {
            loss: posterior.config.loss,
            features,
            labels: &labels,
            weights: &self.weights,
            is_held,
        };
        let base = self.input.features.layout.base_score(&posterior.config, output);

        let share = self.head_start();
        let head_start = scores.iter().map(|score| base + share * (score - base)).collect();
        let correcting = self.params(CORRECTING, bag, output, "C").run(
            &set,
            self.correcting_features(output),
            head_start,
            job,
        )?;
        let params =
            BoostingParams { rival: correcting.held_loss, ..self.params(INDEPENDENT, bag, output, "I") };
        let independent =
            params.run(&set, self.independent_features(output), vec![base; scores.len()], job)?;

        let held = |values: &[f32]| {
            values.iter().zip(is_held).filter_map(|(&value, is_held)| is_held.then_some(value)).collect()
        };
        Ok(BaggedOutput {
            labels: held(&labels),
            weights: held(&self.weights),
            effects_scores: held(scores),
            correcting,
            independent,
        })
    }
}
