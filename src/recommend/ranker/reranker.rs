//! Fitting the re-ranker: boosted trees, unless a plain fusion of the members' scores does clearly better on
//! held-out users.

use std::iter::repeat_n;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::calibration::Calibration;
use super::candidates::weights_of;
use super::examples::{LabelledRow, NEGATIVE_RATE, QueryExamples, RankingExamples};
use super::member::*;
use crate::hash::combine;
use crate::loss::Loss;
use crate::math::{MAX_LOGIT, exp};
use crate::runtime::{Tasks, in_order};
use crate::simd::*;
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
/// For the next event, each query has one positive, whose Hessian is small.
const NEXT_BOOSTING: BoostingParams = BoostingParams {
    tree: TreeParams { leaves: 16, depth: 8, l2: 30.0, least_hessian: 5.0, rate: 0.14 },
    feature_share: 0.25,
    most_trees: 130,
    ..BOOSTING
};
/// With so many queries for the next event, one bag is about as steady as two.
const QUERIES_FOR_ONE_BAG: usize = 10_000;
/// Of a query for events that are only evidence, beside one for wanted events.
const EVIDENCE_WEIGHT: f32 = 0.5;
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
    /// For the next event, the chance that its item is a candidate. The candidates share that by a softmax.
    pub recall: Option<f32>,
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

/// The discounted cumulative gain of a query's judged rows under some scores, over its held-out items.
struct QueryGain<'a> {
    query: &'a QueryExamples,
    gain: f64,
}

impl<'a> QueryGain<'a> {
    fn of(query: &'a QueryExamples, scores: Vec<f32>) -> Self {
        let (positives, negatives): (Vec<_>, Vec<_>) =
            query.labelled(scores).partition(|row| row.is_positive);
        let discount = |positive: LabelledRow| {
            let ahead = negatives.iter().filter(|negative| negative.score >= positive.score);
            (2.0 + ahead.map(|negative| f64::from(negative.rate).recip()).sum::<f64>()).log2().recip()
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
    let mut all = Vec::with_capacity(examples.queries.iter().map(QueryExamples::rows).sum());
    examples.queries.iter().for_each(|query| all.extend(rows(query)));
    all
}

/// Takes from each score the logarithm of the sum of all their exponentials.
#[inline(always)]
fn log_softmax<S: Simd>(simd: S, scores: &mut [f32]) {
    let highest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let mut sum = 0.0;
    for chunk in scores.chunks(LANES) {
        let mut line = Line::default();
        line.store(exp((padded(simd, chunk) - highest).max(-MAX_LOGIT).min(0.0)));
        sum += line.0[..chunk.len()].iter().sum::<f32>();
    }
    let total = highest + sum.ln();
    scores.iter_mut().for_each(|score| *score -= total);
}

/// The trees, and their gains on the queries that each bag did not learn from. For the next event they correct the
/// log-odds that `start` gives to a fusion, under a softmax over each query's candidates.
fn fit_trees<'a>(
    examples: &'a RankingExamples,
    start: Option<(Calibration, &[f32])>,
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
    let weight = |query: &QueryExamples| {
        (query.held_out as f32).sqrt().recip() * if query.is_for_evidence { EVIDENCE_WEIGHT } else { 1.0 }
    };
    let weights = &by_row(examples, |query| repeat_n(weight(query), query.rows()));
    let log_odds = (examples.positives() as f32 / (labels.len() - examples.positives()) as f32).ln();
    // A row that was kept at a low rate stands for many.
    let sampling = |query: &QueryExamples| Vec::from_iter(query.rates.iter().map(|rate| -rate.ln()));
    let first_scores = match start {
        Some((calibration, weights)) => by_row(examples, |query| {
            let fused = query.candidates.fused(weights).into_iter().zip(sampling(query));
            fused.map(move |(fused, offset)| calibration.log_odds(fused) as f32 + offset)
        }),
        None => vec![log_odds; labels.len()],
    };
    let normalise = |mut scores: &mut [f32]| {
        vectorised!(simd => for query in examples.queries.iter().filter(|_| start.is_some()) {
            log_softmax(simd, scores.split_off_mut(..query.rows()).expect("each row has a score"));
        });
    };
    let (loss, boosting) =
        if start.is_some() { (Loss::Poisson, NEXT_BOOSTING) } else { (Loss::Logistic, BOOSTING) };
    let count = if start.is_some() && examples.queries.len() >= QUERIES_FOR_ONE_BAG { 1 } else { BAGS };
    let bags = in_order((0..count as usize).into_par_iter().map(|bag| {
        let boosting = BoostingParams { seed: combine(seed, bag as u64), ..boosting };
        let is_held =
            &by_row(examples, |query| repeat_n(query.user_hash % FOLDS == bag as u64, query.rows()));
        let rows = TrainingSet { loss, features, labels, weights, is_held };
        boosting.run_normalised(&rows, (0..width).collect(), first_scores.clone(), &normalise, job)
    }))?;

    let mut forest = Forest::default();
    let mut held = Vec::new();
    for (fold, bag) in (0..).zip(bags) {
        forest.absorb(&bag.forest, (count as f32).recip());
        let mut scores = bag.held_scores.into_iter();
        for query in examples.queries.iter().filter(|query| query.user_hash % FOLDS == fold) {
            let mut scores = Vec::from_iter(scores.by_ref().take(query.rows()));
            if start.is_some() {
                scores.iter_mut().zip(sampling(query)).for_each(|(score, offset)| *score -= offset);
            }
            held.extend((!query.is_for_evidence).then(|| QueryGain::of(query, scores)));
        }
    }
    // The bias also makes up for the negatives that were dropped.
    let bias = if start.is_some() { 0.0 } else { log_odds + NEGATIVE_RATE.ln() };
    Ok((RankingTrees { forest, features: examples.feature_names.clone(), bias }, held))
}

impl Reranker {
    pub fn fit(examples: &RankingExamples, members: &[NamedMember], seed: u64, job: &Job) -> Result<Self> {
        let usual = weights_of(members);
        let rows = examples.queries.iter().map(QueryExamples::rows).sum();
        let start = examples.hidden_events.map(|_| Calibration::fit(examples, &usual));
        let (trees, to_beat) = if (LEAST_POSITIVES..rows).contains(&examples.positives()) {
            let (trees, gains) = fit_trees(examples, start.map(|start| (start, &usual[..])), seed, job)?;
            (Some(trees).filter(|trees| trees.forest.count() > 0), gains)
        } else {
            (None, examples.wanted().map(|query| QueryGain::of_fusion(query, &usual)).collect())
        };
        let leads = fusions(members)
            .into_iter()
            .filter_map(|weights| Some((clear_lead(&weights, &to_beat)?, weights)));
        let better = leads.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, weights)| weights);
        let trees = trees.filter(|_| better.is_none());
        let weights = better.unwrap_or(usual);
        let calibration = match trees {
            Some(_) => start.unwrap_or(Calibration::TIE_BREAKING),
            None => Calibration::fit(examples, &weights),
        };
        let ranks_repeats = examples.has_repeats && trees.is_some();
        // By Laplace's rule of succession.
        let recall =
            examples.hidden_events.map(|events| (examples.queries.len() + 1) as f32 / (events + 2) as f32);
        Ok(Self { trees, weights, calibration: Some(calibration), ranks_repeats, recall })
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
                is_for_evidence: false,
                candidates: Candidates { items: vec![0; 10], scores },
                judged: 10,
                rates: vec![NEGATIVE_RATE; 10],
                is_positive: labels.iter().map(|&label| label > 0.0).collect(),
                features: labels.iter().zip(noise(99)).map(|(&label, noise)| feature(label, noise)).collect(),
            }
        };
        let queries = (0..queries).map(query).collect();
        let examples =
            RankingExamples { feature_names: vec!["feature".into()], queries, ..Default::default() };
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
