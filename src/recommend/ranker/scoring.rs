//! A ranker's score for every item.
//!
//! Candidates get their chances from the re-ranker. All other new items follow the worst candidate, in the order of
//! their fused scores, so that a long list or a narrow rule is always filled. No score depends on the filter, so
//! that a pair has the same one in every call.

use super::candidates::{CandidateGenerator, Candidates, Retrieval};
use super::examples::HELD_PAIRS;
use super::features::FeatureColumns;
use super::member::MemberKind;
use super::reranker::Reranker;
use crate::error::Result;
use crate::math::probability;
use crate::rank::{Scores, Shortlist};
use crate::recommend::log::Queries;
use crate::runtime::Job;
use crate::simd::floats;

/// Items that are no candidates are scored so many at a time, so that no member forms a whole row.
const ITEMS_AT_ONCE: usize = 1024;
/// Keeps them strictly below the worst candidate.
const MAX_SHARE: f32 = 0.999_999;

pub struct TwoStageScorer {
    pub generator: CandidateGenerator,
    pub reranker: Reranker,
    /// Where the trees' features go.
    pub columns: FeatureColumns,
    /// What seasonality adds to each item's log-odds, if it was fitted.
    pub offsets: Option<Vec<f32>>,
}

pub struct RankerScores<'a> {
    pub scorer: &'a TwoStageScorer,
    pub queries: Queries<'a>,
}

/// From any number to one between 0 and 1, in the same order.
fn squashed(score: f32) -> f32 {
    0.5 + 0.5 * score / (1.0 + score.abs())
}

/// The chance of an event as far ahead as the examples look, where so many came in the whole log.
fn chance_after(events: f32) -> f32 {
    let expected = HELD_PAIRS * events;
    expected / (1.0 + expected)
}

impl TwoStageScorer {
    fn is_calibrated(&self) -> bool {
        self.reranker.calibration.is_some()
    }

    fn offset(&self, item: u32) -> f32 {
        self.offsets.as_ref().map_or(0.0, |offsets| offsets[item as usize])
    }

    fn fused(&self, retrieval: &Retrieval, candidates: &Candidates) -> Vec<f32> {
        let is_noise = |kind| kind == MemberKind::Latent && retrieval.is_isolated && self.is_calibrated();
        let members = self.generator.members.iter().zip(&self.reranker.weights);
        candidates.fused(&Vec::from_iter(
            members.map(|(member, &weight)| if is_noise(member.kind) { 0.0 } else { weight }),
        ))
    }

    fn rerank(&self, retrieval: &Retrieval, candidates: &Candidates) -> Vec<f32> {
        let Reranker { trees, calibration, .. } = &self.reranker;
        let fused = self.fused(retrieval, candidates);
        let from_trees = match trees {
            Some(trees) => {
                let features = retrieval.features(candidates, &self.columns);
                let sums = trees.forest.score_columns(&features.lines, features.lines_a_column());
                floats(&sums).iter().map(|sum| sum + trees.bias).collect()
            }
            None if self.is_calibrated() => vec![0.0; fused.len()],
            None => return fused.into_iter().map(squashed).collect(),
        };
        let chance = |((&item, from_trees), fused): ((&u32, f32), f32)| {
            let from_fusion = calibration.map_or(0.0, |calibration| calibration.log_odds(fused));
            probability(f64::from(from_trees + self.offset(item)) + from_fusion) as f32
        };
        candidates.items.iter().zip(from_trees).zip(fused).map(chance).collect()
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
        let admitted = shortlist.filter.admitted(self.generator.log.items());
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
        let wants_repeats = shortlist.filter.seen.is_empty();
        let candidates = if wants_repeats && self.reranker.ranks_repeats {
            &retrieval.with_repeats()
        } else {
            &retrieval.candidates
        };
        let scores = self.rerank(retrieval, candidates);
        shortlist.offer_all(candidates.items.iter().copied().zip(scores.iter().copied()));
        let of_new = scores[..retrieval.candidates.items.len()].iter().copied();
        let mut offered = candidates.items.clone();
        if wants_repeats && !self.reranker.ranks_repeats {
            self.offer_own_items(retrieval, of_new.clone().fold(0.0, f32::max), shortlist);
            offered.extend(retrieval.query.items);
        }
        let worst = of_new.reduce(f32::min).unwrap_or(chance_after(1.0));
        if shortlist.threshold < worst {
            offered.sort_unstable();
            self.offer_rest(retrieval, &offered, worst, shortlist);
        }
    }

    /// Each item's score for an unknown user: its chance, if an average user's pairs were drawn by popularity.
    pub fn popularity(&self) -> Vec<f32> {
        let log = &self.generator.log;
        let demand = match &self.offsets {
            _ if !self.is_calibrated() => return log.popularity(),
            Some(offsets) => log
                .item_users
                .iter()
                .zip(offsets)
                .map(|(&users, offset)| users as f32 * offset.exp())
                .collect(),
            None => log.popularity(),
        };
        let pairs_a_user = log.data.pairs.count() as f64 / log.data.pairs.rows() as f64;
        let each = (pairs_a_user / demand.iter().map(|&demand| f64::from(demand)).sum::<f64>()) as f32;
        demand.into_iter().map(|demand| chance_after(each * demand)).collect()
    }
}

impl Scores for RankerScores<'_> {
    fn queries(&self) -> usize {
        self.queries.pairs.rows()
    }

    fn items(&self) -> usize {
        self.queries.pairs.columns
    }

    fn offer(&self, rows: &[u32], shortlists: &mut [Shortlist], job: &Job) -> Result<()> {
        let Self { scorer, queries } = *self;
        scorer
            .generator
            .retrieve(queries, rows, job, |place, retrieval| scorer.offer(retrieval, &mut shortlists[place]))
    }
}
