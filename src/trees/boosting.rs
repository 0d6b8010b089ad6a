//! Adding trees for as long as they help on held-out rows.

use rand::Rng;
use rand::seq::SliceRandom;

use super::binning::BinnedFeature;
use super::forest::Forest;
use super::growing::{TreeGrower, TreeInput, TreeParams};
use super::sampling::RowSampler;
use crate::data::picked;
use crate::error::Result;
use crate::hash::Purpose;
use crate::loss::{Loss, MeanLoss};
use crate::runtime::Job;
use crate::simd::vectorised;

/// A gain of less than this share of the loss over `patience` trees is not worth their time.
const NEGLIGIBLE_GAIN: f64 = 5e-5;
/// Boosting gives up if this many more spans of `patience` trees, each as good as the last, would leave it
/// further than the margin behind its rival. Within the margin it may still help in a mix of the two.
const SPANS_TO_CATCH_UP: f64 = 5.0;
const RIVAL_MARGIN: f64 = 1.02;

#[derive(Clone, Copy)]
pub struct BoostingParams {
    pub tree: TreeParams,
    /// The share of the features that each tree sees.
    pub feature_share: f32,
    pub most_trees: usize,
    /// It stops once this many trees have gained next to nothing on the held rows.
    pub patience: usize,
    /// Another model's loss on them. It gives up if it is too far behind that ever to be of use.
    pub rival: f64,
    pub seed: u64,
}

/// Every slice has an item for each row.
pub struct TrainingSet<'a> {
    pub loss: Loss,
    pub features: &'a [&'a BinnedFeature],
    pub labels: &'a [f32],
    pub weights: &'a [f32],
    /// The rows that are held out, for early stopping.
    pub is_held: &'a [bool],
}

pub struct BoostingResult {
    pub forest: Forest,
    /// Of the held rows, in order.
    pub held_scores: Vec<f32>,
    pub held_loss: f64,
}

impl BoostingParams {
    /// `least_losses` has the best held loss so far, before the first tree and after each.
    fn should_stop(&self, least_losses: &[f64]) -> bool {
        let Some(earlier) = least_losses.len().checked_sub(1 + self.patience) else { return false };
        let now = least_losses[least_losses.len() - 1];
        let gained = least_losses[earlier] - now;
        gained <= NEGLIGIBLE_GAIN * now || now - SPANS_TO_CATCH_UP * gained > RIVAL_MARGIN * self.rival
    }

    /// Corrects `scores` with trees over the features that are `usable`. With no rows held, all `most_trees`
    /// are kept.
    pub fn run(
        &self,
        set: &TrainingSet,
        usable: Vec<usize>,
        scores: Vec<f32>,
        job: &Job,
    ) -> Result<BoostingResult> {
        self.run_normalised(set, usable, scores, &|_| (), job)
    }

    /// Likewise, with scores that pass through `normalise` at the start and after each tree. If that makes each group
    /// of rows' means sum to 1, the Poisson loss is that of a softmax over the group.
    pub fn run_normalised(
        &self,
        set: &TrainingSet,
        mut usable: Vec<usize>,
        mut scores: Vec<f32>,
        normalise: &dyn Fn(&mut [f32]),
        job: &Job,
    ) -> Result<BoostingResult> {
        normalise(&mut scores);
        let held = Vec::from_iter((0..set.labels.len() as u32).filter(|&row| set.is_held[row as usize]));
        let held_labels = picked(set.labels, &held);
        let held_weights = picked(set.weights, &held);
        let loss_of = |held_scores: &[f32]| {
            let mut loss = MeanLoss::default();
            set.loss.add_rows(&mut loss, held_scores, &held_labels, &held_weights);
            loss.sum
        };
        usable.retain(|&number| !set.features[number].is_constant());
        let per_tree = ((usable.len() as f32 * self.feature_share).ceil() as usize).min(usable.len());
        let mut random = Purpose::TreeFeatures.generator(self.seed, 0);

        let held_scores = picked(&scores, &held);
        let mut best =
            BoostingResult { forest: Forest::default(), held_loss: loss_of(&held_scores), held_scores };
        let mut least_losses = vec![best.held_loss];
        let mut kept = 0;
        let mut sampler = RowSampler::new(set.weights, set.is_held, random.next_u64());
        let mut grower = TreeGrower::new(self.tree.for_weights(set.weights));
        while per_tree > 0
            && best.forest.count() < self.most_trees
            && (held.is_empty() || !self.should_stop(&least_losses))
        {
            job.check()?;
            vectorised!(simd => sampler.draw(simd, set.loss, &scores, set.labels));
            let numbers = &*usable.partial_shuffle(&mut random, per_tree).0;
            let features = Vec::from_iter(numbers.iter().map(|&number| set.features[number]));
            let input = TreeInput { features: &features, numbers, sample: &sampler };
            best.forest.push(&grower.grow(&input, &mut scores));
            normalise(&mut scores);

            let held_scores = picked(&scores, &held);
            let held_loss = loss_of(&held_scores);
            if held_loss < best.held_loss || held.is_empty() {
                kept = best.forest.count();
                best = BoostingResult { held_scores, held_loss, ..best };
            }
            least_losses.push(best.held_loss);
        }
        best.forest.truncate(kept);
        Ok(best)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::{combine, unit};

    const ROWS: usize = 700;
    const TREE: TreeParams = TreeParams { leaves: 2, depth: 1, l2: 3.0, least_hessian: 2.0, rate: 0.5 };

    /// The steps of the best stump, found by trying every threshold and both ways for missing values.
    fn plain_stump(loss: Loss, columns: &[Vec<f32>], labels: &[f32], scores: &[f64]) -> Vec<f64> {
        let mut best = (f64::NEG_INFINITY, Vec::new());
        for (column, threshold) in
            columns.iter().flat_map(|column| column.iter().map(move |&value| (column, value)))
        {
            for missing_goes_right in [false, true] {
                let side = |row: usize| {
                    usize::from(column[row] > threshold || (column[row].is_nan() && missing_goes_right))
                };
                let mut gradients = [0.0; 2];
                let mut hessians = [0.0; 2];
                for row in 0..ROWS {
                    let found = loss.derivatives(scores[row] as f32, labels[row]);
                    gradients[side(row)] += f64::from(found.gradient);
                    hessians[side(row)] += f64::from(found.hessian);
                }
                let steps = [0, 1].map(|side| -gradients[side] / (hessians[side] + 3.0));
                let gain = -steps[0] * gradients[0] - steps[1] * gradients[1];
                if gain > best.0 && hessians[0].min(hessians[1]) >= 2.0 {
                    best = (gain, (0..ROWS).map(|row| 0.5 * steps[side(row)]).collect());
                }
            }
        }
        best.1
    }

    #[test]
    fn stumps_equal_a_search_over_every_threshold() {
        [Loss::Logistic, Loss::Poisson, Loss::Squared].into_iter().for_each(check_stumps);
    }

    fn check_stumps(loss: Loss) {
        let draw = |stream, row: usize| unit(combine(stream, row as u64));
        let value = |stream, row| {
            if draw(stream + 9, row) < 0.1 { f32::NAN } else { (30.0 * draw(stream, row)).floor() }
        };
        let columns =
            Vec::from_iter((0..3).map(|stream| Vec::from_iter((0..ROWS).map(|row| value(stream, row)))));
        let chance = |row: usize| {
            0.1 + 0.4 * f32::from(columns[0][row] > 11.0) + 0.4 * f32::from(columns[2][row].is_nan())
        };
        let labels = Vec::from_iter((0..ROWS).map(|row| f32::from(draw(5, row) < chance(row))));
        let mut wanted = vec![0.0; ROWS];
        for _ in 0..4 {
            let steps = plain_stump(loss, &columns, &labels, &wanted);
            wanted.iter_mut().zip(steps).for_each(|(score, step)| *score += step);
        }

        let binned = Vec::from_iter(columns.iter().map(|column| BinnedFeature::new(column, 255)));
        let set = TrainingSet {
            loss,
            features: &Vec::from_iter(&binned),
            labels: &labels,
            weights: &[1.0; ROWS],
            is_held: &[false; ROWS],
        };
        let boosting = BoostingParams {
            tree: TREE,
            feature_share: 1.0,
            most_trees: 4,
            patience: 1,
            rival: f64::INFINITY,
            seed: 0,
        };
        let forest = boosting.run(&set, vec![0, 1, 2], vec![0.0; ROWS], &Job::default()).unwrap().forest;
        let by_row = Vec::from_iter((0..ROWS).flat_map(|row| columns.iter().map(move |column| column[row])));
        let mut found = vec![0.0; ROWS];
        forest.score(&by_row, 3, &mut found);
        for (features, &together) in by_row.chunks(3).zip(&found) {
            let mut alone = [0.0];
            forest.score(features, 3, &mut alone);
            assert_eq!(alone, [together]);
        }
        assert!(found.iter().zip(wanted).all(|(&found, wanted)| (f64::from(found) - wanted).abs() < 1e-4));
    }
}
