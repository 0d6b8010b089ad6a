//! The trees of a fit, from the rows that its effects have learned, with features that `cross_fitting` makes.

use std::sync::Arc;

use rayon::prelude::*;

use super::cross_fitting::{FoldedEffects, TileFolds};
use super::features::{TreeFeature, TreeFeatures, amount};
use super::forests::{Bag, BagRows, TreeRows};
use super::fresh_rows::LEAST_ROWS;
use super::groups::OutputLabels;
use super::inputs::counts_of_dates;
use super::model::BoostedModel;
use super::trees::StackedTrees;
use crate::error::Result;
use crate::hash::{Purpose, combine};
use crate::loss::MeanLoss;
use crate::memory::release;
use crate::predict::effects::{
    EncodedRows, FitRows, FittedBlocks, Grouping, HeldEvents, Observations, Posterior, ScoreScale,
};
use crate::runtime::{Job, Tasks, in_order};
use crate::trees::BinnedFeature;

/// The fitted effects, and the rows that they were first fitted on.
#[derive(Clone, Copy)]
struct BaggingInput<'a> {
    posterior: &'a Posterior,
    fitted: &'a FittedBlocks,
    observations: &'a Observations,
    features: &'a TreeFeatures,
    /// The rows' groups in each table of `features`.
    groupings: &'a [Arc<Grouping>],
}

/// A place for each feature.
type SomeFeatures = Vec<Option<BinnedFeature>>;

/// What all bags share. The trees' rows are the first `count` observations, and then the user's validation rows.
struct Bagger<'a> {
    input: BaggingInput<'a>,
    count: usize,
    rows: TreeRows<'a>,
    /// For each feature, its values in the validation rows, which are new rows to the effects.
    validation: Vec<Vec<f32>>,
    /// The features that depend on no label.
    label_free: SomeFeatures,
}

impl BoostedModel {
    /// For a model that has fitted its effects to the first rows, and chosen its features. Returns the loss of the
    /// other rows, which it also learns.
    pub fn fit_in_folds(
        &mut self,
        mut fitted: FittedBlocks,
        groupings: &[Arc<Grouping>],
        rows: &mut FitRows,
        holdout: &mut HeldEvents,
        job: &Job,
    ) -> Result<MeanLoss> {
        self.features.layout.has_drift = self.posterior.drift.is_some();
        self.features.add(&self.posterior, &rows.first.training, &fitted.outliers, groupings, job)?;
        let mut loss = MeanLoss::default();
        if rows.has_later_rows() {
            loss = self.learn_steps(rows, job)?;
            // The later rows lay in small blocks, which the bags' large ones cannot use again.
            release(usize::MAX);
            self.catch_up(&mut fitted);
        }
        holdout.take_from(rows);
        let validation = holdout.observations(&self.posterior, job)?;
        self.fit_trees(&fitted, groupings, &rows.first.training, validation, job)?;
        Ok(loss)
    }

    /// Brings the fit of the first rows up to the later ones.
    pub fn catch_up(&mut self, fitted: &mut FittedBlocks) {
        self.posterior.learn_variances();
        self.posterior.refresh(&mut fitted.fit);
    }

    /// To the first rows, whose effects are `fitted`.
    pub fn fit_trees(
        &mut self,
        fitted: &FittedBlocks,
        groupings: &[Arc<Grouping>],
        observations: &Observations,
        validation: &[Observations],
        job: &Job,
    ) -> Result<()> {
        let Self { posterior, features, trees } = self;
        let input = BaggingInput { posterior, fitted, observations, features, groupings };
        *trees = match observations.rows() {
            ..LEAST_ROWS => StackedTrees::none(posterior),
            _ => cross_fitted_trees(input, validation, job)?,
        };
        Ok(())
    }
}

fn cross_fitted_trees(input: BaggingInput, validation: &[Observations], job: &Job) -> Result<StackedTrees> {
    let bagger = Bagger::new(input, validation, job)?;
    // Each bag holds out one tile in so many, and no two the same. With few rows a bag is noisy and cheap, so
    // there are more. Together the holdouts must be enough to weigh the forests by: all of a small table.
    let (bags, held_one_in) = match bagger.count * input.posterior.config.outputs() {
        ..10_000 => (8, 8),
        10_000..150_000 => (4, 5),
        _ => (2, 8),
    };
    // Where the user gave validation rows, those are every bag's holdout.
    let holds_out = validation.is_empty();
    let fitted = in_order((0..bags).into_par_iter().with_max_len(1).map(|bag| {
        let seed = combine(Purpose::Folds.seed(input.posterior.config.seed), bag as u64);
        let folds = TileFolds::new(bagger.count, seed, |tile| holds_out && tile % held_one_in == bag);
        let (fitted, features) = bagger.fit_bag(bag, &folds, job)?;
        Ok((fitted, if bag == 0 { features } else { Vec::new() }))
    }))?;
    let (bags, features): (Vec<_>, Vec<_>) = fitted.into_iter().unzip();
    let mut trees = StackedTrees::of(&bagger.rows, &bags, &bagger.features_in(&features[0]), job)?;
    trees.predate_drift = true;
    trees.needed_counts = counts_of_dates(input.posterior, input.features);
    Ok(trees)
}

impl<'a> Bagger<'a> {
    fn new(input: BaggingInput<'a>, held: &[Observations], job: &Job) -> Result<Self> {
        let BaggingInput { posterior, fitted, observations, features, .. } = input;
        let count = observations.rows().min(posterior.config.most_kept_rows());
        let labels_of = |output| {
            let mut labels = OutputLabels::of(observations, &fitted.outliers, output, count).labels;
            labels.extend(held.iter().flat_map(|held| held.labels.of_output(output, held.rows())));
            labels
        };
        let weights = observations.labels.weights[..count]
            .iter()
            .chain(held.iter().flat_map(|held| &held.labels.weights));
        let numbers = observations
            .labels
            .numbers
            .iter()
            .take(count)
            .chain(held.iter().flat_map(|held| &held.labels.numbers));
        let rows = TreeRows {
            posterior,
            features,
            list: features.list(),
            labels: (0..posterior.config.outputs()).map(labels_of).collect(),
            weights: weights.map(|weight| weight / posterior.scales.labels.dispersion).collect(),
            numbers: numbers.copied().collect(),
            are_in_time: false,
        };
        let mut validation = vec![Vec::new(); features.width()];
        for held in held {
            let by_row = features.of_rows(posterior, held, &posterior.beliefs(held, job)?)?;
            for (place, values) in validation.iter_mut().enumerate() {
                values.extend(by_row.iter().skip(place).step_by(features.width()));
            }
        }
        let bagger = Self { input, count, rows, validation, label_free: Vec::new() };
        Ok(Self { label_free: bagger.binned(|feature| bagger.label_free_values(feature), job)?, ..bagger })
    }

    fn label_free_values(&self, feature: TreeFeature) -> Option<Vec<f32>> {
        let BaggingInput { posterior, observations, features, groupings, .. } = self.input;
        let rows = 0..self.count;
        match feature {
            TreeFeature::Amount { number } => Some(
                rows.map(|row| amount(&posterior.config, observations, row, features.layout.amounts[number]))
                    .collect(),
            ),
            TreeFeature::Count { table } => {
                // A new row is not in its group's count, so a training row must not be either.
                let events = |row: usize| features.groups[table].events(groupings[table].codes[row] as usize);
                Some(
                    rows.map(|row| (events(row) - f64::from(observations.labels.events[row])) as f32)
                        .collect(),
                )
            }
            // Nothing has drifted.
            TreeFeature::Drift { .. } => Some(vec![0.0; self.count]),
            _ => None,
        }
    }

    /// Each feature whose values in the training rows are given.
    fn binned(
        &self,
        values_of: impl Fn(TreeFeature) -> Option<Vec<f32>> + Sync + Send,
        job: &Job,
    ) -> Result<SomeFeatures> {
        in_order(self.rows.list.par_iter().zip(&self.validation).map(|(&feature, validation)| {
            job.check()?;
            Ok(values_of(feature)
                .map(|values| self.rows.binned(feature, &[values, validation.clone()].concat())))
        }))
    }

    /// All the features, given a bag's own.
    fn features_in<'b>(&'b self, cross_fitted: &'b SomeFeatures) -> Vec<&'b BinnedFeature> {
        self.label_free
            .iter()
            .zip(cross_fitted)
            .filter_map(|(free, own)| free.as_ref().or(own.as_ref()))
            .collect()
    }

    /// The bag, and its features that depend on labels.
    fn fit_bag(&self, bag: usize, folds: &TileFolds, job: &Job) -> Result<(Bag, SomeFeatures)> {
        let BaggingInput { posterior, fitted, features, groupings, observations } = self.input;
        let outputs = fitted.fit.outputs.par_iter().with_max_len(1);
        let effects = in_order(outputs.map(|fit| folds.effects(fit, &features.layout.texts, job)))?;
        let scores_of = |(effects, scale): (&FoldedEffects, ScoreScale)| {
            Vec::from_iter(effects.beliefs.iter().map(|&belief| scale.standard(belief)))
        };
        let mut scores: Vec<Vec<f32>> =
            effects.par_iter().zip(posterior.score_scales()).map(scores_of).collect_vec();
        let over_outputs = |variance: fn(&FoldedEffects, usize) -> f32| {
            let mean =
                |row| effects.iter().map(|output| variance(output, row)).sum::<f32>() / effects.len() as f32;
            Vec::from_iter((0..self.count).map(mean))
        };
        let mut variances = over_outputs(|output, row| output.beliefs[row].variance);
        let levels = features.layout.mean_levels(posterior);
        let values_of = |feature| match feature {
            TreeFeature::Score { output } => Some(scores[output].clone()),
            TreeFeature::Variance => Some(over_outputs(|output, row| output.variances[row])),
            TreeFeature::Mean { table, averaged } => {
                let sums = features.groups[table].label_sums(averaged, groupings[table].groups());
                let labels = &self.rows.labels[features.layout.averaged[averaged]];
                Some(folds.group_means(
                    sums,
                    &groupings[table].codes,
                    labels,
                    &observations.labels.weights,
                    levels[averaged],
                ))
            }
            TreeFeature::Words { text, output } => Some(effects[output].words[text].clone()),
            _ => None,
        };
        let cross_fitted = self.binned(values_of, job)?;
        drop(effects);

        variances.extend(&self.validation[scores.len()]);
        scores.iter_mut().zip(&self.validation).for_each(|(scores, validation)| scores.extend(validation));
        let is_held =
            &Vec::from_iter((0..variances.len()).map(|row| row >= self.count || folds.is_held(row)));
        let rows = BagRows {
            features: &self.features_in(&cross_fitted),
            is_held,
            scores: &scores,
            variances: &variances,
        };
        Ok((self.rows.fit_bag(bag, &rows, job)?, cross_fitted))
    }
}
