//! One bag of trees, with no label leaking into its own row's features.
//!
//! A bag holds some rows out of all its features, to stop its trees by. Each of its other rows gets features
//! from the other folds. Leaving out only the row itself would leak: within a group, such a feature is
//! lowest exactly where the label is 1.

use rayon::prelude::*;

use super::boosted::{BoostedEffects, SCORE_FEATURES};
use super::columns::Columns;
use super::propagation::{Belief, Propagation};
use super::tallies::{Grouping, Tally};
use crate::error::Result;
use crate::hash::{Purpose, combine};
use crate::runtime::Job;
use crate::simd::LANES;
use crate::trees::{Binned, Boosted, Boosting, Examples, Growth};

const FOLDS: usize = 5;
/// Passes over the other rows after a fold is taken out, since their messages were sent in its light.
const REFITTING_PASSES: usize = 2;
pub const AMOUNT_BINS: usize = 255;
pub const OTHER_BINS: usize = 64;
/// The correcting trees start this far from the base rate toward the effects' logit.
pub const HEAD_START: f32 = 0.6;

/// Trees that correct the effects take small steps, since little is left for them but noise.
const CORRECTING: Boosting = Boosting {
    growth: Growth { leaves: 16, depth: 6, l2: 20.0, least_hessian: 1.0, rate: 0.08 },
    feature_share: 0.3,
    most_trees: 2000,
    patience: 40,
    rival: f64::INFINITY,
    seed: 0,
};
/// Trees that start from the base rate find sharp thresholds, which the effects' bins would blur.
const INDEPENDENT: Boosting = Boosting {
    growth: Growth { leaves: 24, depth: 8, l2: 1.0, least_hessian: 0.3, rate: 0.1 },
    feature_share: 0.7,
    patience: 30,
    ..CORRECTING
};

/// Rows that the caller gave to stop by, with their features from the whole model.
pub struct Given {
    /// By feature.
    features: Vec<Vec<f32>>,
}

impl Given {
    pub fn new(model: &BoostedEffects, validation: &[Columns], job: &Job) -> Result<Self> {
        let mut given = Self { features: vec![Vec::new(); model.width()] };
        for columns in validation {
            let features = model.features(columns, &model.posterior.scores(columns, job)?);
            for (place, feature) in given.features.iter_mut().enumerate() {
                feature.extend(features.iter().skip(place).step_by(model.width()));
            }
        }
        Ok(given)
    }

    /// A feature of the training rows, followed by these rows'.
    pub fn binned(&self, place: usize, mut training: Vec<f32>, bins: usize) -> Binned {
        training.extend(&self.features[place]);
        Binned::new(&training, bins)
    }
}

/// What the bags share.
pub struct Bagger<'a> {
    pub model: &'a BoostedEffects,
    pub fit: &'a Propagation,
    pub groupings: &'a [Grouping],
    pub given: Given,
    /// The training rows that the trees see. The labels and the weights go on with those of the given rows.
    pub rows: usize,
    pub labels: Vec<f32>,
    pub weights: Vec<f32>,
    pub columns: &'a Columns,
    pub amounts: Vec<Binned>,
    pub counts: Vec<Binned>,
    /// Unless rows are given, a bag holds out one tile in so many.
    pub holdouts: usize,
    pub wants_independent: bool,
}

/// The fold of each tile of rows; None if it is held out.
struct Folds(Vec<Option<usize>>);

impl Folds {
    fn of(&self, row: usize) -> Option<usize> {
        *self.0.get(row / LANES)?
    }
}

pub struct Bag {
    /// Of the held rows: their labels, their weights, and their logits by the effects alone.
    pub labels: Vec<f32>,
    pub weights: Vec<f32>,
    pub logits: Vec<f32>,
    pub correcting: Boosted,
    pub independent: Boosted,
}

impl Bagger<'_> {
    fn folds(&self, bag: usize) -> Folds {
        let seed = combine(Purpose::Folds.seed(self.model.posterior.plan.seed), bag as u64);
        let is_held = |tile: usize| self.labels.len() == self.rows && tile % self.holdouts == bag;
        // Tiles are dealt in turn, from a random start for each run of them, so the folds are of equal size.
        let fold = |tile: usize| (tile + (combine(seed, (tile / FOLDS) as u64) >> 32) as usize) % FOLDS;
        Folds((0..self.rows.div_ceil(LANES)).map(|tile| (!is_held(tile)).then(|| fold(tile))).collect())
    }

    /// Each row's score from a posterior that has neither its fold nor the held rows.
    fn scores(&self, Folds(folds): &Folds, job: &Job) -> Result<Vec<Belief>> {
        let mut scores = vec![Belief::default(); self.rows];
        let mut take_out = |fit: &mut Propagation, fold: Option<usize>| -> Result<()> {
            fit.retract(|tile| folds[tile] == fold);
            for _ in 0..REFITTING_PASSES {
                fit.sweep(|tile| folds[tile].is_some() && folds[tile] != fold, job)?;
            }
            fit.predict(|tile| folds[tile] == fold);
            for row in (0..self.rows).filter(|row| folds[row / LANES] == fold) {
                scores[row] = fit.seen.score(row);
            }
            Ok(())
        };
        let mut rest = self.fit.first_tiles(folds.len())?;
        take_out(&mut rest, None)?;
        let mut fit = rest.first_tiles(folds.len())?;
        for fold in 0..FOLDS {
            if fold > 0 {
                fit.reset_to(&rest);
            }
            take_out(&mut fit, Some(fold))?;
        }
        Ok(scores)
    }

    /// For each grouping, each row's mean label from the rows that are neither in its fold nor held.
    fn means(&self, folds: &Folds) -> Vec<Binned> {
        let rows_of = |fold| Vec::from_iter((0..self.rows).filter(|&row| folds.of(row) == fold));
        let held = rows_of(None);
        let by_fold = Vec::from_iter((0..FOLDS).map(Some).map(rows_of));
        let own = |row: usize| Tally::of(self.columns, row);
        let binned = |(place, grouping): (usize, &Grouping)| {
            let group = |row: usize| grouping.coded.codes[row] as usize;
            let mut tallies = grouping.tallies.clone();
            let mut means = vec![0.0; self.rows];
            let mut take_out = |tallies: &mut [Tally], rows: &[usize]| {
                rows.iter().for_each(|&row| tallies[group(row)] -= own(row));
                rows.iter()
                    .for_each(|&row| means[row] = tallies[group(row)].rounded_mean(self.model.stack.rate));
            };
            take_out(&mut tallies, &held);
            for rows in &by_fold {
                take_out(&mut tallies, rows);
                rows.iter().for_each(|&row| tallies[group(row)] += own(row));
            }
            self.given.binned(self.model.count_feature(place) + 1, means, OTHER_BINS)
        };
        self.groupings.par_iter().enumerate().map(binned).collect()
    }

    /// The features that know nothing of the effects or of the crosses that they chose.
    fn independent_features(&self) -> Vec<usize> {
        let singles = self.groupings.iter().enumerate().filter(|(_, grouping)| grouping.block.0.len() == 1);
        let tallied =
            singles.map(|(place, _)| self.model.count_feature(place)).flat_map(|count| [count, count + 1]);
        (SCORE_FEATURES..SCORE_FEATURES + self.amounts.len())
            .chain(tallied)
            .filter(|_| self.wants_independent)
            .collect()
    }

    /// With more rows, larger steps cost nothing, and keep the trees about as few.
    fn boosting(&self, kind: Boosting, bag: usize) -> Boosting {
        let step = (self.rows as f32 / 40_000.0).cbrt().clamp(1.0, 2.5);
        let growth = Growth { rate: kind.growth.rate * step, ..kind.growth };
        Boosting { growth, seed: combine(self.model.posterior.plan.seed, bag as u64), ..kind }
    }

    pub fn bag(&self, bag: usize, job: &Job) -> Result<Bag> {
        let folds = self.folds(bag);
        let scores = self.scores(&folds, job)?;
        let mut logits = Vec::from_iter(scores.iter().copied().map(self.model.posterior.logit()));
        let score_features = [
            self.given.binned(0, logits.clone(), OTHER_BINS),
            self.given.binned(1, scores.iter().map(|score| score.variance).collect(), OTHER_BINS),
        ];
        logits.extend(&self.given.features[0]);
        // The trees learn from events that weigh alike in both classes, as the effects do.
        let offset = self.model.posterior.offset();
        logits.iter_mut().for_each(|logit| *logit -= offset);
        let means = self.means(&folds);
        let tallied = self.counts.iter().zip(&means).flat_map(|(count, mean)| [count, mean]);
        let features = Vec::from_iter(score_features.iter().chain(&self.amounts).chain(tallied));

        let is_held =
            Vec::from_iter((0..logits.len()).map(|row| row >= self.rows || folds.of(row).is_none()));
        let examples =
            Examples { features: &features, labels: &self.labels, weights: &self.weights, is_held: &is_held };
        let held = |values: &[f32]| {
            values.iter().zip(&is_held).filter(|(_, is)| **is).map(|(&value, _)| value).collect()
        };
        let base = self.model.base_logit() - offset;
        let head_start = logits.iter().map(|logit| base + HEAD_START * (logit - base)).collect();
        let correcting =
            self.boosting(CORRECTING, bag).run(&examples, (0..features.len()).collect(), head_start, job)?;
        let independent = Boosting { rival: correcting.held_loss, ..self.boosting(INDEPENDENT, bag) };
        let independent =
            independent.run(&examples, self.independent_features(), vec![base; logits.len()], job)?;
        Ok(Bag {
            labels: held(&self.labels),
            weights: held(&self.weights),
            logits: held(&logits),
            correcting,
            independent,
        })
    }
}
