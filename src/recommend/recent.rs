//! Answers for users after events that the model has not learned, or not settled.

use super::algorithm::*;
use super::log::{Histories, Interactions, RecentEvents, UserHistory};
use super::model::Recommender;
use super::request::Request;
use crate::data::UNSEEN;
use crate::error::ensure;
use crate::rank::{Ranked, Scores, scores_by};

/// Events that follow the learned ones of some users.
#[derive(Clone, Copy)]
pub struct Recent<'a> {
    pub events: &'a Interactions,
    /// For each user that is asked about, their position in `events`, or [`UNSEEN`].
    pub users: &'a [u32],
}

fn are_within(users: &[u32], log: &Interactions) -> bool {
    users.iter().all(|&user| user == UNSEEN || (user as usize) < log.users.count())
}

impl Recommender {
    /// Scores for `queries`, which are those of `histories`. One with no recent or fresh event scores as its user does.
    pub(super) fn scores_after<'a>(
        &'a self,
        histories: &'a [UserHistory],
        queries: Queries<'a>,
        only: Option<&[u32]>,
        job: &Job,
    ) -> Result<Scores<'a>> {
        let learned_as = |row: u32| {
            let history = &histories[row as usize];
            history.user.filter(|&user| history.recent == 0 && self.data.is_settled(user))
        };
        let changed = self.scorer.scores(queries, only, job)?;
        if (0..histories.len() as u32).all(|row| learned_as(row).is_none()) {
            return Ok(changed);
        }
        let learned = self.scorer.scores(self.data.queries(), only, job)?;
        Ok(scores_by(queries.pairs.shape(), move |rows, mut shortlists, job| {
            for rows in rows.chunk_by(|&a, &b| learned_as(a).is_some() == learned_as(b).is_some()) {
                let shortlists = shortlists.split_off_mut(..rows.len()).expect("each row has a shortlist");
                match rows.iter().map(|&row| learned_as(row)).collect::<Option<Vec<u32>>>() {
                    Some(users) => (learned.offer)(&users, shortlists, job)?,
                    None => (changed.offer)(rows, shortlists, job)?,
                }
            }
            Ok(())
        }))
    }

    /// The best items for each of `histories`, which `joined` holds. One of which nothing is known gets the most popular.
    pub(super) fn rank_histories(
        &self,
        histories: &[UserHistory],
        joined: &Histories,
        request: &Request,
        job: &Job,
    ) -> Result<Ranked> {
        let queries = joined.queries();
        let row = |(row, history): (u32, &UserHistory)| {
            if history.user.is_none() && history.steps.is_empty() { UNSEEN } else { row }
        };
        let rows = Vec::from_iter((0..).zip(histories).map(row));
        self.rank(
            |only| self.scores_after(histories, queries, only, &job.silent()),
            &rows,
            queries,
            request,
            job,
        )
    }

    /// Those that the log has of some users, of whom any may be [`UNSEEN`].
    pub(super) fn histories_of(&self, users: &[u32]) -> Result<(Vec<UserHistory>, Histories)> {
        ensure!(are_within(users, &self.data), "a user is out of range");
        let history = |&user: &u32| match user {
            UNSEEN => UserHistory::default(),
            _ => UserHistory { user: Some(user), steps: self.data.steps_of(user), recent: 0 },
        };
        let histories = Vec::from_iter(users.iter().map(history));
        let joined = Histories::new(&self.data, &histories, f64::INFINITY)?;
        Ok((histories, joined))
    }

    fn histories_after(
        &self,
        users: &[u32],
        recent: Recent,
        job: &Job,
    ) -> Result<(Vec<UserHistory>, Histories)> {
        ensure!(users.len() == recent.users.len(), "expected the recent events of each user");
        ensure!(
            are_within(users, &self.data) && are_within(recent.users, recent.events),
            "a user is out of range"
        );
        let events = RecentEvents::new(&self.data, recent.events, self.scaling.unit, job)?;
        let history = |(&user, &row): (&u32, &u32)| {
            events.history(user, if row == UNSEEN { &[] } else { events.events.of_user(row as usize) })
        };
        let histories = Vec::from_iter(users.iter().zip(recent.users).map(history));
        let joined = events.histories(&histories)?;
        Ok((histories, joined))
    }

    /// The best items for users, given by their positions in `data.users` or as [`UNSEEN`], after `recent` events.
    pub fn recommend_after(
        &self,
        users: &[u32],
        recent: Recent,
        request: &Request,
        job: &Job,
    ) -> Result<Ranked> {
        let (histories, joined) = self.histories_after(users, recent, job)?;
        self.rank_histories(&histories, &joined, request, job)
    }

    /// The best items for each user of `history`, as a new one; or, if it is `of_one` user, for that one even if it
    /// is empty.
    pub fn recommend_for(
        &self,
        history: &Interactions,
        of_one: bool,
        request: &Request,
        job: &Job,
    ) -> Result<Ranked> {
        let mut users = Vec::from_iter(0..history.users.count() as u32);
        users.resize(users.len().max(of_one.into()), UNSEEN);
        self.recommend_after(
            &vec![UNSEEN; users.len()],
            Recent { events: history, users: &users },
            request,
            job,
        )
    }

    /// For each user and item, the items of the history that speak for it or against it, strongest first.
    pub fn explain(&self, users: &[u32], items: &[u32], recent: Option<Recent>, job: &Job) -> Result<Ranked> {
        let after = match recent {
            Some(recent) => Some(self.histories_after(users, recent, job)?),
            None => self.data.has_fresh_events().then(|| self.histories_of(users)).transpose()?,
        };
        let queries = after.as_ref().map_or_else(|| self.data.queries(), |(_, joined)| joined.queries());
        let reasons = |(place, (&user, &item)): (u32, (&u32, &u32))| {
            job.check()?;
            let row = if after.is_some() { place } else { user };
            let is_within = (row as usize) < queries.pairs.rows() && (item as usize) < queries.pairs.columns;
            ensure!(is_within, "a pair is out of range");
            let mut reasons = self.scorer.reasons(&queries.get(row), item)?;
            reasons.sort_by(|a, b| b.1.total_cmp(&a.1));
            Ok(reasons)
        };
        (0..).zip(users.iter().zip(items)).map(reasons).collect()
    }
}
