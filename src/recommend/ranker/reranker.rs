//! Fitting the re-ranker: boosted trees, unless a plain fusion of the members' scores does clearly better on
//! held-out users.

use std::iter::repeat_n;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::calibration::Calibration;
use super::candidates::weights_of;
use super::examples::{NEGATIVE_RATE, QueryExamples, RankingExamples};
use super::member::*;
use crate::hash::combine;
use crate::loss::Loss;
use crate::runtime::{Tasks, in_order};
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
    /// Each member's weight in that fused score. Candidates are always chosen by the members' own weights.
    pub weights: Vec<f32>,
    /// None in a file of format 2, whose scores only order the items, and are no chances.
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

/// The discounted cumulative gain of a query's new items under some scores, over its held-out items.
struct QueryGain<'a> {
    query: &'a QueryExamples,
    gain: f64,
}

impl<'a> QueryGain<'a> {
    fn of(query: &'a QueryExamples, scores: Vec<f32>) -> Self {
        let (positives, negatives): (Vec<_>, Vec<_>) =
            query.labelled(scores).partition(|&(_, is_positive)| is_positive);
        let discount = |(score, _): (f32, bool)| {
            let ahead = negatives.iter().filter(|(negative, _)| *negative >= score).count();
            (2.0 + ahead as f64 / f64::from(NEGATIVE_RATE)).log2().recip()
        };
        Self { query, gain: positives.into_iter().map(discount).sum::<f64>() / query.held_out as f64 }
    }

    fn of_fusion(query: &'a QueryExamples, weights: &[f32]) -> Self {
        Self::of(query, query.candidates.fused(weights))
    }
}

/// How much more a fusion gains on the same queries, if that is more than chance explains.
fn clear_lead(weights: &[f32], to_beat: &[QueryGain]) -> Option<f64> {
    let difference = |other: &QueryGain| QueryGain::of_fusion(other.query, weights).gain - other.gain;
    let differences: Vec<f64> = to_beat.par_iter().map(difference).collect_vec();
    let lead: f64 = differences.iter().sum();
    let variance: f64 = differences.iter().map(|difference| difference * difference).sum();
    (lead > CLEAR_LEAD * variance.sqrt()).then_some(lead)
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

/// Some values for the rows of each query, one query after another.
fn by_row<'a, T, R: IntoIterator<Item = T>>(
    examples: &'a RankingExamples,
    rows: impl Fn(&'a QueryExamples) -> R,
) -> Vec<T> {
    examples.queries.iter().flat_map(rows).collect()
}

/// The trees, and their gains on the queries that each bag did not learn from.
fn fit_trees<'a>(
    examples: &'a RankingExamples,
    seed: u64,
    job: &Job,
) -> Result<(RankingTrees, Vec<QueryGain<'a>>)> {
    let width = examples.feature_names.len();
    let column = |nth: usize| {
        by_row(examples, |query| query.features[nth * query.rows()..][..query.rows()].iter().copied())
    };
    let binned: Vec<_> =
        (0..width).into_par_iter().map(|nth| BinnedFeature::new(&column(nth), BINS)).collect_vec();
    let features = &Vec::from_iter(&binned);
    let labels = &by_row(examples, |query| query.is_positive.iter().copied().map(f32::from));
    // Rankings are measured user by user, so a user with many events must not outweigh the others.
    let weights = &by_row(examples, |query| repeat_n((query.held_out as f32).sqrt().recip(), query.rows()));
    let log_odds = (examples.positives() as f32 / (labels.len() - examples.positives()) as f32).ln();
    let bags = in_order((0..BAGS as usize).into_par_iter().map(|bag| {
        let boosting = BoostingParams { seed: combine(seed, bag as u64), ..BOOSTING };
        let is_held =
            &by_row(examples, |query| repeat_n(query.user_hash % FOLDS == bag as u64, query.rows()));
        let rows = TrainingSet { loss: Loss::Logistic, features, labels, weights, is_held };
        boosting.run(&rows, (0..width).collect(), vec![log_odds; labels.len()], job)
    }))?;

    let mut forest = Forest::default();
    let mut held = Vec::new();
    for (fold, bag) in (0..).zip(bags) {
        forest.absorb(&bag.forest, (BAGS as f32).recip());
        let mut scores = bag.held_scores.into_iter();
        for query in examples.queries.iter().filter(|query| query.user_hash % FOLDS == fold) {
            held.push(QueryGain::of(query, scores.by_ref().take(query.rows()).collect()));
        }
    }
    // The bias also makes up for the negatives that were dropped.
    let bias = log_odds + NEGATIVE_RATE.ln();
    Ok((RankingTrees { forest, features: examples.feature_names.clone(), bias }, held))
}

impl Reranker {
    pub fn fit(examples: &RankingExamples, members: &[NamedMember], seed: u64, job: &Job) -> Result<Self> {
        let usual = weights_of(members);
        let rows = examples.queries.iter().map(QueryExamples::rows).sum();
        let (trees, to_beat) = if (LEAST_POSITIVES..rows).contains(&examples.positives()) {
            let (trees, gains) = fit_trees(examples, seed, job)?;
            (Some(trees).filter(|trees| trees.forest.count() > 0), gains)
        } else {
            (None, examples.queries.iter().map(|query| QueryGain::of_fusion(query, &usual)).collect())
        };
        let leads = fusions(members)
            .into_iter()
            .filter_map(|weights| Some((clear_lead(&weights, &to_beat)?, weights)));
        let better = leads.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, weights)| weights);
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

    #[derive(Clone)]
    struct Idle;

    impl Member for Idle {}

    /// From queries in which only the first of five members knows the positives. The trees see only `feature`.
    fn fitted(queries: u64, feature: impl Fn(f32, f32) -> f32) -> Reranker {
        let query = |user: u64| {
            let noise =
                |stream: u64| Vec::from_iter((0..10).map(|row| unit(combine(stream, 10 * user + row))));
            let labels = Vec::from_iter(noise(0).into_iter().map(|draw| f32::from(draw < 0.2)));
            let scores = [labels.clone()].into_iter().chain((1..5).map(noise)).collect();
            QueryExamples {
                user_hash: user,
                held_out: 2,
                candidates: Candidates { items: vec![0; 10], scores },
                new_items: 10,
                is_positive: labels.iter().map(|&label| label > 0.0).collect(),
                features: labels.iter().zip(noise(99)).map(|(&label, noise)| feature(label, noise)).collect(),
            }
        };
        let queries = (0..queries).map(query).collect();
        let examples = RankingExamples { feature_names: vec!["feature".into()], queries, has_repeats: false };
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
