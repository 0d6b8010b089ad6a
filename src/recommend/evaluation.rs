//! A recommender's rankings against pairs that it has not seen.

use rayon::prelude::*;

use super::log::{Interactions, Side, check_spelling};
use super::model::Recommender;
use super::request::Request;
use crate::data::{Pair, Pairs, UNSEEN};
use crate::error::{Result, counted, ensure};
use crate::metrics::{RankingSummary, UserScores};
use crate::runtime::{Job, Tasks};

impl Recommender {
    /// The test pairs at the model's positions. Items that it never saw go past its own, where they can
    /// only be missed.
    fn held_pairs(&self, test: &Interactions, job: &Job) -> Result<Pairs> {
        let mut shape = self.data.pairs.shape();
        let mut positions = test.positions_in(&self.data, job)?;
        for item in positions.items.iter_mut().filter(|item| **item == UNSEEN) {
            *item = shape.columns as u32;
            shape.columns += 1;
        }
        Pairs::merged(&[positions.of(&test.pairs)], shape, job)
    }

    /// Refuses a test set whose ids do not match the model's, and says if some of its pairs are left out.
    pub fn check_test_set(&self, test: &Interactions, include_seen: bool, job: &Job) -> Result<()> {
        for side in [Side::Users, Side::Items] {
            let [known, tested] = [self.data.ids(side), test.ids(side)];
            let found = known.find(&tested.column(), job)?;
            let shared = known.known(&tested.column(), job)?;
            let only_tested = tested.filter(|id| found[id as usize] == UNSEEN)?;
            let only_known = known.filter(|id| shared.binary_search(&id).is_err())?;
            check_spelling(side, "the test set", !shared.is_empty(), &only_tested, &only_known)?;
        }
        let held = self.held_pairs(test, job)?;
        let train = &self.data.pairs;
        let was_seen = |pair: &Pair| train.get(pair.row, pair.column).is_some();
        let seen = held.entries(0..held.rows()).filter(was_seen).count();
        // After a cut in time, some pairs are bound to come again.
        if seen > 0 && !include_seen && self.data.timeline.is_none() {
            job.warn(format!(
                "{} of the {} test pairs were in training, so are never recommended and are left out; \
                 count them with include_seen=True, or split with manyhot.split_interactions",
                counted(seen),
                counted(test.pairs.count())
            ));
        }
        Ok(())
    }

    /// Over the users who have both training and test pairs.
    pub fn evaluate(
        &self,
        test: &Interactions,
        n: usize,
        include_seen: bool,
        job: &Job,
    ) -> Result<RankingSummary> {
        let train = &self.data.pairs;
        let counts = |pair: Pair| include_seen || train.get(pair.row, pair.column).is_none();
        let held = self.held_pairs(test, job)?.filter_map(|pair| counts(pair).then_some(pair.value));
        let has_both =
            |&user: &u32| !train.row(user as usize).is_empty() && !held.row(user as usize).is_empty();
        let users = Vec::from_iter((0..train.rows() as u32).filter(has_both));
        ensure!(
            !users.is_empty(),
            "no user of the test set was in training, or none has a new item there, so there is nothing to evaluate"
        );
        let ranked = self.recommend(&users, &Request { n, include_seen, ..Request::default() }, job)?;
        let rankings = Vec::from_iter(ranked.rankings());
        let scores = rankings.par_iter().zip(&users).map(|(ranking, &user)| {
            UserScores::new(ranking.items, held.row(user as usize), n, train.span(user as usize).len())
        });
        let mut was_recommended = vec![false; train.columns];
        ranked.items.iter().for_each(|&item| was_recommended[item as usize] = true);
        let coverage = was_recommended.iter().filter(|&&was| was).count() as f64 / train.columns as f64;
        Ok(RankingSummary::new(scores.collect_vec(), n, coverage))
    }
}
