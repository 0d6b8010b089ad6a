//! Fitting the re-ranker: boosted trees, unless a plain fusion of the members' scores does clearly better on
//! held-out users.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::calibration::Calibration;
use super::candidates::weights_of;
use super::examples::{NEGATIVE_RATE, QueryGroup, RankingExamples};
use super::member::{MemberKind, NamedMember};
use crate::error::Result;
use crate::hash::combine;
use crate::loss::Loss;
use crate::runtime::{Job, in_order};
use crate::trees::{BinnedFeature, BoostingParams, Forest, TrainingSet, TreeParams};

/// With fewer positive examples than this, trees would learn noise.
pub const LEAST_POSITIVES: usize = 300;
/// The users are dealt into `FOLDS`. Each of `BAGS` models stops early on another fold, and they are averaged.
/// More bags would be steadier, and slower both to fit and to score.
const FOLDS: u64 = 5;
const BAGS: u64 = 2;
/// More bins would give finer splits, and slower ones.
const BINS: usize = 63;
/// Small, strongly regularised trees: the labels are noisy, and every split is worked out for every candidate.
const BOOSTING: BoostingParams = BoostingParams {
    tree: TreeParams { leaves: 16, depth: 8, l2: 20.0, least_hessian: 10.0, rate: 0.1 },
    feature_share: 0.4,
    most_trees: 200,
    patience: 15,
    rival: f64::INFINITY,
    seed: 0,
};
/// The standard errors by which a fusion must win. Less would let chance pick one.
const CLEAR_LEAD: f64 = 2.0;
/// The weight of popularity beside one member alone: just enough to order the items that it leaves tied.
const TIE_BREAKING_WEIGHT: f32 = 1e-3;

/// A candidate's log-odds are the sum of those from the trees and those from its fused score.
#[derive(Clone, Deserialize, Serialize)]
pub struct Reranker {
    pub trees: Option<RankingTrees>,
    /// Each member's weight in that fused score.
    pub weights: Vec<f32>,
    /// Without one, scores only order the items, and are no chances. A fit always gives one.
    pub calibration: Option<Calibration>,
    /// Whether the trees have learned which of a query's own items come again.
    pub ranks_repeats: bool,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct RankingTrees {
    /// It is saved as arrays.
    #[serde(skip)]
    pub forest: Forest,
    /// The name of the feature in each column.
    pub features: Vec<String>,
    pub bias: f32,
}

/// Some queries, and the gain that a way of scoring has on each.
#[derive(Default)]
struct QueryGains {
    groups: Vec<QueryGroup>,
    gains: Vec<f64>,
}

/// The discounted cumulative gain of a query's new items, over its held-out items. `scores` are those of its rows.
fn gain(examples: &RankingExamples, group: &QueryGroup, scores: &[f32]) -> f64 {
    let new = group.rows.clone().zip(scores).filter(|&(row, _)| !examples.is_repeat[row]);
    let (positives, negatives): (Vec<_>, Vec<_>) = new.partition(|&(row, _)| examples.is_positive[row]);
    let discount = |(_, score): (usize, &f32)| {
        let ahead = negatives.iter().filter(|(_, negative)| *negative >= score).count();
        (2.0 + ahead as f64 / f64::from(NEGATIVE_RATE)).log2().recip()
    };
    positives.into_iter().map(discount).sum::<f64>() / group.held_out as f64
}

fn fusion_gains(examples: &RankingExamples, groups: &[QueryGroup], weights: &[f32]) -> Vec<f64> {
    let fused = examples.candidates.fused(weights);
    groups.par_iter().map(|group| gain(examples, group, &fused[group.rows.clone()])).collect()
}

/// By how many standard errors the gains of `other` exceed those of `own`.
fn lead(own: &[f64], other: &[f64]) -> f64 {
    let differences = own.iter().zip(other).map(|(own, other)| other - own);
    differences.clone().sum::<f64>()
        / (differences.map(|difference| difference * difference).sum::<f64>() + 1e-12).sqrt()
}

/// The weights of the fusions that may replace the trees: each member alone, and all with their usual weights.
fn fusions(members: &[NamedMember]) -> Vec<Vec<f32>> {
    let alone = |chosen: &NamedMember| {
        let weight = |member: &NamedMember| match member.kind {
            _ if member.name == chosen.name => 1.0,
            MemberKind::Popularity => TIE_BREAKING_WEIGHT,
            _ => 0.0,
        };
        members.iter().map(weight).collect()
    };
    members.iter().filter(|member| member.weight > 0.0).map(alone).chain([weights_of(members)]).collect()
}

/// The best of the `fusions` that clearly beat some gains, if any does.
fn clearly_better(examples: &RankingExamples, own: &QueryGains, fusions: Vec<Vec<f32>>) -> Option<Vec<f32>> {
    let rivals = fusions.into_iter().map(|weights| (fusion_gains(examples, &own.groups, &weights), weights));
    let better = rivals.filter(|(gains, _)| lead(&own.gains, gains) > CLEAR_LEAD);
    better.max_by(|a, b| a.0.iter().sum::<f64>().total_cmp(&b.0.iter().sum())).map(|(_, weights)| weights)
}

/// A value for each row, from its query.
fn by_row<T: Clone>(examples: &RankingExamples, value: impl Fn(&QueryGroup) -> T) -> Vec<T> {
    examples.groups.iter().flat_map(|group| std::iter::repeat_n(value(group), group.rows.len())).collect()
}

/// The trees, and their gains on the queries that each bag did not learn from.
fn fit_trees(examples: &RankingExamples, seed: u64, job: &Job) -> Result<(RankingTrees, QueryGains)> {
    let count = examples.is_positive.len();
    let width = examples.feature_names.len();
    let column = |feature: usize| Vec::from_iter(examples.features[feature..].iter().step_by(width).copied());
    let binned: Vec<BinnedFeature> =
        (0..width).into_par_iter().map(|feature| BinnedFeature::new(&column(feature), BINS)).collect();
    let features = &Vec::from_iter(&binned);
    let labels = &Vec::from_iter(examples.is_positive.iter().map(|&is_positive| f32::from(is_positive)));
    // Rankings are measured user by user, so a user with many events must not outweigh the others.
    let weights = &by_row(examples, |group| (group.held_out as f32).sqrt().recip());
    let log_odds = (examples.positives() as f32 / (count - examples.positives()) as f32).ln();
    let bags = in_order((0..BAGS as usize).into_par_iter().map(|bag| {
        let boosting = BoostingParams { seed: combine(seed, bag as u64), ..BOOSTING };
        let is_held = &by_row(examples, |group| group.user_hash % FOLDS == bag as u64);
        let rows = TrainingSet { loss: Loss::Logistic, features, labels, weights, is_held };
        boosting.run(&rows, (0..width).collect(), vec![log_odds; count], job)
    }))?;

    let mut forest = Forest::default();
    let mut held = QueryGains::default();
    for (fold, bag) in (0..).zip(&bags) {
        forest.absorb(&bag.forest, (BAGS as f32).recip());
        let mut logits = &bag.held_scores[..];
        for group in examples.groups.iter().filter(|group| group.user_hash % FOLDS == fold) {
            let own = logits.split_off(..group.rows.len()).expect("each held row has a logit");
            held.gains.push(gain(examples, group, own));
            held.groups.push(group.clone());
        }
    }
    // The bias also makes up for the negatives that were dropped.
    let bias = log_odds + NEGATIVE_RATE.ln();
    Ok((RankingTrees { forest, features: examples.feature_names.clone(), bias }, held))
}

impl Reranker {
    pub fn fit(examples: &RankingExamples, members: &[NamedMember], seed: u64, job: &Job) -> Result<Self> {
        let usual = weights_of(members);
        let (trees, gains) = if (LEAST_POSITIVES..examples.is_positive.len()).contains(&examples.positives())
        {
            let (trees, gains) = fit_trees(examples, seed, job)?;
            (Some(trees).filter(|trees| trees.forest.count() > 0), gains)
        } else {
            let groups = examples.groups.clone();
            (None, QueryGains { gains: fusion_gains(examples, &groups, &usual), groups })
        };
        let better = clearly_better(examples, &gains, fusions(members));
        let trees = trees.filter(|_| better.is_none());
        let weights = better.unwrap_or(usual);
        let calibration =
            if trees.is_some() { Calibration::TIE_BREAKING } else { Calibration::fit(examples, &weights) };
        let ranks_repeats = examples.has_repeats && trees.is_some();
        Ok(Self { trees, weights, calibration: Some(calibration), ranks_repeats })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::unit;
    use crate::recommend::ranker::candidates::Candidates;
    use crate::recommend::ranker::member::Member;

    #[derive(Clone)]
    struct Idle;

    impl Member for Idle {}

    /// From queries in which only the first of five members knows the positives. The trees see only `feature`.
    fn fitted(queries: usize, feature: impl Fn(f32, f32) -> f32) -> Reranker {
        let rows = 0..10 * queries as u64;
        let noise = |stream: u64| Vec::from_iter(rows.clone().map(|row| unit(combine(stream, row))));
        let labels = Vec::from_iter(noise(0).into_iter().map(|draw| f32::from(draw < 0.2)));
        let group =
            |query| QueryGroup { user_hash: query as u64, held_out: 2, rows: 10 * query..10 * query + 10 };
        let scores = [labels.clone()].into_iter().chain((1..5).map(noise)).collect();
        let examples = RankingExamples {
            feature_names: vec!["feature".into()],
            features: labels.iter().zip(noise(99)).map(|(&label, noise)| feature(label, noise)).collect(),
            candidates: Candidates { items: vec![0; labels.len()], scores },
            is_positive: labels.iter().map(|&label| label > 0.0).collect(),
            is_repeat: vec![false; labels.len()],
            groups: (0..queries).map(group).collect(),
            has_repeats: false,
        };
        let member =
            |name| NamedMember { name, kind: MemberKind::Latent, weight: 1.0, model: Box::new(Idle) };
        Reranker::fit(&examples, &["a", "b", "c", "d", "e"].map(member), 0, &Job::default()).unwrap()
    }

    #[test]
    fn the_best_member_stands_in_for_trees_that_lose_to_it_or_lack_examples() {
        let is_first_alone =
            |fitted: Reranker| fitted.trees.is_none() && fitted.weights == [1.0, 0.0, 0.0, 0.0, 0.0];
        assert!(fitted(2000, |label, _| label).trees.is_some());
        assert!(is_first_alone(fitted(2000, |label, noise| label + 3.0 * noise)));
        assert!(is_first_alone(fitted(60, |label, _| label)));
    }
}
