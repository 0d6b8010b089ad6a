//! A ranker's scores, which are chances.

use super::Lesson;
use super::examples::HIDDEN_PAIRS;
use super::judging::Judge;
use super::members::{ByMember, Member, Members};
use super::sheet::Sheet;
use super::view::{Candidate, Queries, View, weighted};
use crate::data::Pairs;
use crate::error::Result;
use crate::math::probability;
use crate::rank::{Scores, Shortlist, Sums};
use crate::runtime::Job;
use crate::simd::*;

pub(super) struct Rankings<'a> {
    pub queries: Queries<'a>,
    pub lesson: &'a Lesson,
    /// What the season adds to each item's log-odds, if the lesson has one.
    pub shifts: Option<&'a [f32]>,
}

/// From any number to one between 0 and 1, in the same order.
fn squashed(score: f32) -> f32 {
    0.5 + 0.5 * score / (1.0 + score.abs())
}

/// The chance of an event as far ahead as the examples look, where so many came in the whole log.
pub fn chance_after(events: f32) -> f32 {
    let expected = HIDDEN_PAIRS * events;
    expected / (1.0 + expected)
}

impl Rankings<'_> {
    fn weights(&self, view: &View) -> ByMember {
        let mut weights = match self.lesson.judge {
            Judge::Weights(weights) => weights,
            Judge::Trees { .. } => view.members.weights(),
        };
        // The factors of such a user hold only rounding errors, which their levels would magnify.
        if self.lesson.gives_chances() && view.is_isolated() {
            weights[Member::Als as usize] = 0.0;
            weights[Member::Spectral as usize] = 0.0;
        }
        weights
    }

    fn shift(&self, item: u32) -> f32 {
        self.shifts.map_or(0.0, |shifts| shifts[item as usize])
    }

    fn scores(&self, view: &View, candidates: &[Candidate]) -> Vec<f32> {
        let weights = self.weights(view);
        let sum = |candidate: &Candidate| weighted(&candidate.scaled, &weights);
        let from_trees = match (&self.lesson.judge, self.lesson.odds) {
            (Judge::Trees { forest, bias }, _) => {
                let sheet = Sheet::new(view, candidates);
                floats(&forest.score_columns(&sheet.columns, sheet.tiles))
                    .iter()
                    .map(|logit| logit + bias)
                    .collect()
            }
            (Judge::Weights(_), Some(_)) => vec![0.0; candidates.len()],
            (Judge::Weights(_), None) => return candidates.iter().map(sum).map(squashed).collect(),
        };
        let chance = |(candidate, from_trees): (&Candidate, f32)| {
            let from_sum = self.lesson.odds.map_or(0.0, |odds| odds.logit(sum(candidate)));
            probability(f64::from(from_trees + self.shift(candidate.item)) + from_sum) as f32
        };
        candidates.iter().zip(from_trees).map(chance).collect()
    }

    /// With nothing learned of repeats, the user's own items come above the `best` new one, the most frequent on top.
    fn offer_own(&self, view: &View, best: f32, shortlist: &mut Shortlist) {
        let habits = Vec::from_iter((0..view.history.len()).map(|place| view.habit(place)));
        let usual = (habits.iter().sum::<f32>() / habits.len() as f32).max(f32::MIN_POSITIVE);
        for (&item, habit) in view.history.iter().zip(habits) {
            let chance = best + (1.0 - best) * chance_after(habit / usual);
            shortlist.offer(item, if self.lesson.gives_chances() { chance } else { 1.0 + squashed(habit) });
        }
    }

    /// No score depends on the filter, so that a pair has the same one in every call.
    fn offer_to(&self, view: &View, shortlist: &mut Shortlist) {
        let filter = shortlist.filter;
        let mut candidates = view.candidates.clone();
        if self.lesson.knows_repeats && filter.seen.is_empty() {
            candidates.extend(view.own_candidates());
        }
        let scores = self.scores(view, &candidates);
        candidates.iter().zip(&scores).for_each(|(candidate, &score)| shortlist.offer(candidate.item, score));
        let of_new = scores[..view.candidates.len()].iter().copied();
        let mut offered = Vec::from_iter(candidates.iter().map(|candidate| candidate.item));
        if !self.lesson.knows_repeats && filter.seen.is_empty() {
            self.offer_own(view, of_new.clone().fold(0.0, f32::max), shortlist);
            offered.extend(view.history);
        }
        // The items that were not proposed follow the worst one that was.
        let worst = of_new.reduce(f32::min).unwrap_or(chance_after(1.0));
        if shortlist.threshold >= worst {
            return;
        }
        offered.sort_unstable();
        let weights = self.weights(view);
        for item in filter.admitted(self.items()).filter(|item| offered.binary_search(item).is_err()) {
            let share = squashed(weighted(&view.scaled_scores(item), &weights) + self.shift(item));
            let share = share.min(0.999_999);
            shortlist.offer(item, if self.lesson.gives_chances() { worst * share } else { share - 1.0 });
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
