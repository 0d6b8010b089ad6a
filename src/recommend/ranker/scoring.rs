//! A ranker's scores. Candidates lie between 0 and 1, and every other item below 0.

use super::judging::Judge;
use super::members::Members;
use super::sheet::Sheet;
use super::view::{Candidate, Queries, View, weighted};
use crate::data::Pairs;
use crate::error::Result;
use crate::math::sigmoid;
use crate::rank::{Scores, Shortlist, Sums};
use crate::runtime::Job;
use crate::simd::*;

pub struct Rankings<'a> {
    pub queries: Queries<'a>,
    pub judge: &'a Judge,
    /// Whether the trees have learned which of a user's own items come again.
    pub knows_repeats: bool,
}

/// From any number to one between 0 and 1, in the same order.
fn squashed(score: f32) -> f32 {
    0.5 + 0.5 * score / (1.0 + score.abs())
}

impl Rankings<'_> {
    fn scores(&self, view: &View, candidates: &[Candidate]) -> Vec<f32> {
        match self.judge {
            Judge::Weights(weights) => {
                candidates.iter().map(|candidate| squashed(weighted(&candidate.scaled, weights))).collect()
            }
            Judge::Trees { forest, bias } => {
                let sheet = Sheet::new(view, candidates);
                let logits = forest.score_columns(&sheet.columns, sheet.tiles);
                floats(&logits).iter().map(|logit| sigmoid((logit + bias).into()) as f32).collect()
            }
        }
    }

    fn offer_to(&self, view: &View, shortlist: &mut Shortlist) {
        let filter = shortlist.filter;
        let mut candidates = view.candidates.clone();
        let mut offered = Vec::new();
        if !self.knows_repeats {
            // With nothing learned of repeats, the user's own items come first, the most frequent on top.
            for (place, &item) in view.history.iter().enumerate() {
                shortlist.offer(item, 1.0 + squashed(view.habit(place)));
            }
            offered.extend(view.history);
        } else if filter.seen.is_empty() {
            candidates.extend(view.own_candidates());
        }
        offered.extend(candidates.iter().map(|candidate| candidate.item));
        candidates.retain(|candidate| filter.admits(candidate.item));
        for (candidate, score) in candidates.iter().zip(self.scores(view, &candidates)) {
            shortlist.offer(candidate.item, score);
        }
        if shortlist.threshold >= 0.0 {
            return;
        }
        offered.sort_unstable();
        let weights =
            if let Judge::Weights(weights) = self.judge { *weights } else { view.members.weights() };
        for item in filter.admitted(self.items()).filter(|item| offered.binary_search(item).is_err()) {
            shortlist
                .offer(item, squashed(weighted(&view.scaled_scores(item), &weights)).min(0.999_999) - 1.0);
        }
    }
}

impl Scores for Rankings<'_> {
    fn queries(&self) -> usize {
        self.queries.histories.pairs.rows()
    }

    fn items(&self) -> usize {
        self.queries.members.data.items.count()
    }

    fn offer(&self, queries: &[u32], shortlists: &mut [Shortlist], job: &Job) -> Result<()> {
        self.queries.each_view(queries, job, |place, view| self.offer_to(view, &mut shortlists[place]))
    }
}

/// Items that are had together; for one that has none, those that are described alike.
pub struct Similarities<'a> {
    pub members: &'a Members,
    pub likeness: &'a Pairs,
}

impl Scores for Similarities<'_> {
    fn queries(&self) -> usize {
        self.likeness.rows()
    }

    fn items(&self) -> usize {
        self.likeness.columns
    }

    fn offer(&self, queries: &[u32], shortlists: &mut [Shortlist], job: &Job) -> Result<()> {
        for (&item, shortlist) in queries.iter().zip(shortlists) {
            job.check()?;
            let row = item as usize;
            self.likeness.entries(row..row + 1).for_each(|pair| shortlist.offer(pair.column, pair.value));
            if let Some(content) = self.members.content.as_ref().filter(|_| self.likeness.row(row).is_empty())
            {
                let mut profile = Sums::new(content.tokens.columns);
                profile.add_row(&content.tokens, item, 1.0);
                let sharing = |lists: &'_ Pairs| {
                    Vec::from_iter(
                        content.tokens.row(row).iter().flat_map(|&token| lists.row(token as usize)).copied(),
                    )
                };
                let mut others = [sharing(&content.known_items), sharing(&content.new_items)].concat();
                others.sort_unstable();
                others.dedup();
                others.into_iter().for_each(|other| shortlist.offer(other, content.score(&profile, other)));
            }
        }
        Ok(())
    }
}
