//! A fitted ranker, and its score for every item.
//!
//! Candidates get their chances from the re-ranker. All other new items follow the worst candidate, in the order of
//! their fused scores, so that a long list or a narrow rule is always filled. No score depends on the filter, so
//! that a pair has the same one in every call.
//!
//! A model of format 2 is not *calibrated*. It keeps its own scores, which put the same three groups in order: the
//! query's own items above 1, the candidates from 0 to 1, and the rest below 0.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::candidates::{CandidateGenerator, Candidates, MemberWeight, Retrieval};
use super::examples::HELD_PAIRS;
use super::features::find_columns;
use super::member::*;
use super::members::PopularMember;
use super::plan::SequencePlan;
use super::reranker::Reranker;
use super::seasonality::Seasonality;
use crate::data::Shape;
use crate::math::{MAX_LOGIT, probability};
use crate::rank::{Scores, Shortlist, scores_by};
use crate::recommend::log::{Appended, Queries};
use crate::recommend::scorer::{DynScorer, ItemScorer};
use crate::recommend::sparse::listed_similarities;
use crate::simd::{LANES, Line, floats};

/// Items that are no candidates are scored so many at a time, so that no member forms a whole row.
const ITEMS_AT_ONCE: usize = 1024;
/// Keeps them strictly below the worst candidate.
const MAX_SHARE: f32 = 0.999_999;
/// How far fresh events may lie past the settled ones, in horizons or windows. Their weights grow with that distance.
const REACH: f64 = 2.0;

/// All that a full fit chose. An update keeps it, and fits only the members again.
#[derive(Clone, Deserialize, Serialize)]
pub struct RankerRecord {
    pub members: Vec<MemberWeight>,
    pub times: Option<TimeScales>,
    pub plan: Option<SequencePlan>,
    pub reranker: Reranker,
    /// Only where there are times, and yet the examples were held out at random.
    pub seasonality: Option<Seasonality>,
    /// How much the log has changed since: the sum of the logarithms of each ratio by which it grew or shrank.
    #[serde(default)]
    pub turnover: f64,
}

#[derive(Clone)]
pub struct RankerScorer {
    pub generator: CandidateGenerator,
    pub record: Arc<RankerRecord>,
    /// Those of the members' features that the trees read.
    columns: Arc<[usize]>,
    /// What seasonality adds to each item's log-odds, if it was fitted.
    offsets: Option<Arc<[f32]>>,
}

/// From any number to one between 0 and 1, in the same order.
fn squashed(score: f32) -> f32 {
    0.5 + 0.5 * score / (1.0 + score.abs())
}

/// The chance of an event while the log grows by about [`HELD_PAIRS`], where so many came in the whole log.
fn chance_after(events: f32) -> f32 {
    let expected = HELD_PAIRS * events;
    expected / (1.0 + expected)
}

/// Shares of `total`, in proportion to the exponentials of the scores. None is 0.
fn softmax(scores: Vec<f64>, total: f32) -> Vec<f32> {
    let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let weights =
        Vec::from_iter(scores.iter().map(|score| (score - highest).max(f64::from(-MAX_LOGIT)).exp()));
    let each = f64::from(total) / weights.iter().sum::<f64>();
    weights.into_iter().map(|weight| (each * weight) as f32).collect()
}

impl RankerScorer {
    pub fn boxed(generator: CandidateGenerator, record: RankerRecord, job: &Job) -> Result<DynScorer> {
        let wanted = record.reranker.trees.as_ref().map_or(&[][..], |trees| &trees.features);
        let columns = find_columns(&generator.feature_names(job)?, wanted)?;
        let offsets = record.seasonality.and_then(|seasonality| seasonality.offsets(&generator.log));
        Ok(Arc::new(Self {
            generator,
            record: record.into(),
            columns: columns.into(),
            offsets: offsets.map(Arc::from),
        }))
    }

    pub fn is_calibrated(&self) -> bool {
        self.record.reranker.calibration.is_some()
    }

    fn offset(&self, item: u32) -> f32 {
        self.offsets.as_ref().and_then(|offsets| offsets.get(item as usize).copied()).unwrap_or(0.0)
    }

    fn fused(&self, retrieval: &Retrieval, candidates: &Candidates) -> Vec<f32> {
        let is_noise = |kind| kind == MemberKind::Latent && retrieval.is_isolated && self.is_calibrated();
        let members = self.generator.members.iter().zip(&self.record.reranker.weights);
        candidates.fused(&Vec::from_iter(
            members.map(|(member, &weight)| if is_noise(member.kind) { 0.0 } else { weight }),
        ))
    }

    fn rerank(&self, retrieval: &Retrieval, candidates: &Candidates) -> Vec<f32> {
        let Reranker { trees, calibration, recall, .. } = &self.record.reranker;
        let fused = self.fused(retrieval, candidates);
        let from_trees = match trees {
            Some(trees) => {
                let features = retrieval.features(candidates).lines(&self.columns);
                let mut sums = vec![Line::default(); fused.len().div_ceil(LANES)];
                trees.forest.score_columns(&features, &mut sums);
                floats(&sums).iter().map(|sum| sum + trees.bias).collect()
            }
            None if self.is_calibrated() => vec![0.0; fused.len()],
            None => return fused.into_iter().map(squashed).collect(),
        };
        let log_odds = |((&item, from_trees), fused): ((&u32, f32), f32)| {
            let from_fusion = calibration.map_or(0.0, |calibration| calibration.log_odds(fused));
            f64::from(from_trees + self.offset(item)) + from_fusion
        };
        let log_odds = candidates.items.iter().zip(from_trees).zip(fused).map(log_odds);
        match *recall {
            Some(recall) => softmax(log_odds.collect(), recall),
            None => log_odds.map(|log_odds| probability(log_odds) as f32).collect(),
        }
    }

    /// With nothing learned of repeats, a query's own items come above the `best` new one, the most frequent on top.
    fn offer_own_items(&self, retrieval: &Retrieval, best: f32, shortlist: &mut Shortlist) {
        let counts = self.generator.log.repeat_counts(retrieval.query);
        let usual = (counts.iter().sum::<f32>() / counts.len() as f32).max(f32::MIN_POSITIVE);
        for (&item, count) in retrieval.query.items.iter().zip(counts) {
            let chance = best + (1.0 - best) * chance_after(count / usual);
            shortlist.offer(item, if self.is_calibrated() { chance } else { 1.0 + squashed(count) });
        }
    }

    /// Offers the items that were not among the sorted `offered`, each at a share of the `worst` candidate's score.
    fn offer_rest(&self, retrieval: &Retrieval, offered: &[u32], worst: f32, shortlist: &mut Shortlist) {
        let admitted = shortlist.filter.admitted(self.generator.items());
        let mut rest = admitted.filter(|item| offered.binary_search(item).is_err()).peekable();
        while rest.peek().is_some() {
            let some = retrieval.score(rest.by_ref().take(ITEMS_AT_ONCE).collect());
            for (&item, fused) in some.items.iter().zip(self.fused(retrieval, &some)) {
                let share = squashed(fused + self.offset(item)).min(MAX_SHARE);
                shortlist.offer(item, if self.is_calibrated() { worst * share } else { share - 1.0 });
            }
        }
    }

    fn offer(&self, retrieval: &Retrieval, shortlist: &mut Shortlist) {
        // A request that leaves out the query's own items lists them as seen; with kinds, only the wanted ones.
        let wants_repeats = shortlist.filter.seen.is_empty() || self.generator.log.data.has_kinds();
        let ranks_repeats = self.record.reranker.ranks_repeats;
        // A softmax is over the same candidates under any filter.
        let candidates = if ranks_repeats && (wants_repeats || self.ranks_next()) {
            &retrieval.score(retrieval.with_repeats())
        } else {
            &retrieval.candidates
        };
        let scores = self.rerank(retrieval, candidates);
        shortlist.offer_all(candidates.items.iter().copied().zip(scores.iter().copied()));
        let of_new = scores[..retrieval.candidates.items.len()].iter().copied();
        let mut offered = candidates.items.clone();
        if wants_repeats && !ranks_repeats {
            self.offer_own_items(retrieval, of_new.clone().fold(0.0, f32::max), shortlist);
            offered.extend(retrieval.query.items);
        }
        let worst = of_new.reduce(f32::min).unwrap_or(chance_after(1.0));
        if shortlist.threshold < worst {
            offered.sort_unstable();
            self.offer_rest(retrieval, &offered, worst, shortlist);
        }
    }
}

impl ItemScorer for RankerScorer {
    fn scores<'a>(&'a self, queries: Queries<'a>, _: Option<&[u32]>, _: &Job) -> Result<Scores<'a>> {
        let shape = Shape { rows: queries.pairs.rows(), columns: self.generator.items() };
        Ok(scores_by(shape, move |rows, shortlists, job| {
            let offer = |place: usize, retrieval: &Retrieval| self.offer(retrieval, &mut shortlists[place]);
            self.generator.retrieve(queries, rows, job, offer).map(drop)
        }))
    }

    fn similarities(&self, job: &Job) -> Result<Scores<'_>> {
        let similar = |item: u32, job: &Job| {
            let members =
                self.generator.members.iter().filter(|_| (item as usize) < self.generator.log.items());
            let mut lists = members.map(|member| member.model.similar_items(item, job));
            lists.find(|list| !list.as_ref().is_ok_and(Vec::is_empty)).unwrap_or(Ok(Vec::new()))
        };
        listed_similarities(self.generator.items(), similar, job)
    }

    fn reasons(&self, query: &Query, item: u32) -> Result<Vec<(u32, f32)>> {
        Ok(self.generator.reasons(query, item))
    }

    /// Each item's chance, if an average user's pairs, or the next event, were drawn by popularity.
    fn popularity(&self) -> Option<Vec<f32>> {
        let log = &self.generator.log;
        let items = Vec::from_iter(0..self.generator.items() as u32);
        let demand = self.generator.with_members(|members| match find_member::<PopularMember>(members) {
            Some(popular) if self.offsets.is_some() && self.is_calibrated() => {
                Some(items.iter().map(|&item| popular.users(item) * self.offset(item).exp()).collect())
            }
            _ => {
                Some(members.iter().find(|member| member.kind == MemberKind::Popularity)?.scores(&items, log))
            }
        })?;
        if self.ranks_next() {
            let total = demand.iter().map(|&share| f64::from(share)).sum::<f64>().max(f64::MIN_POSITIVE);
            return Some(demand.into_iter().map(|share| (f64::from(share) / total) as f32).collect());
        }
        if !self.is_calibrated() {
            return Some(demand);
        }
        let pairs_a_user = log.data.pairs.count() as f64 / log.data.pairs.rows() as f64;
        let each = (pairs_a_user / demand.iter().map(|&demand| f64::from(demand)).sum::<f64>()) as f32;
        Some(demand.into_iter().map(|demand| chance_after(each * demand)).collect())
    }

    fn ranks_next(&self) -> bool {
        self.generator.log.is_next()
    }

    fn reach(&self) -> Option<f64> {
        let unit = self.generator.log.time_unit().unwrap_or(f64::INFINITY);
        self.is_calibrated().then_some(REACH * unit)
    }

    fn following(&self, appended: &Appended) -> Result<DynScorer> {
        Ok(Arc::new(Self { generator: self.generator.following(appended), ..self.clone() }))
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.record.reranker.trees.iter().for_each(|trees| trees.forest.save(parts, "trees"));
        self.generator.members.iter().for_each(|member| member.model.save(parts));
    }

    fn record(&self) -> Value {
        json!(*self.record)
    }
}
