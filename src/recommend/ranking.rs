//! The items that a recommender ranks for a user, and the scores behind them.

use std::borrow::Cow;

use super::algorithm::*;
use super::model::Recommender;
use super::request::{Request, RequestFilters};
use crate::data::{Column, UNSEEN};
use crate::error::{counted, ensure};
use crate::rank::{Filter, Ranked, Ranking, Scores, pair_scores, scores_of_pairs, top_n};

/// A factor model's best scores are below this only where a user's factors have shrunk to nothing.
const NOISE: f32 = 1e-9;

pub struct PairScores {
    pub scores: Vec<f32>,
    /// The rows whose user or item is unknown, and whose score is 0.
    pub unknown: usize,
}

impl Recommender {
    /// The scores of one query, whose user is unknown.
    fn most_popular(&self) -> Result<Scores<'_>> {
        let queries = self.data.queries();
        let each_once =
            || Scaling::new(CountTransform::Binary, 1.0).decaying(queries, self.scaling.half_life());
        let factors = self.popular.get(|| {
            let scores = self.scorer.popularity().unwrap_or_else(|| each_once().apply(queries).column_sums());
            Ok(Factors::new(Matrix::filled(1, 1, 1.0)?, Matrix::of_column(&scores)?))
        })?;
        factors.scores(Cow::Borrowed(&factors.users), None)
    }

    /// Ranks for some `rows` of `scores`, which are those of `queries`. A row that is [`UNSEEN`] gets the most
    /// popular items, and so does one whose scores tell nothing. `scores` is told the only items that are allowed.
    pub(super) fn rank<'a>(
        &self,
        scores: impl FnOnce(Option<&[u32]>) -> Result<Scores<'a>>,
        rows: &[u32],
        queries: Queries,
        request: &Request,
        job: &Job,
    ) -> Result<Ranked> {
        let seen = queries.excluded(request.include_seen)?;
        let filters = RequestFilters::new(request, &self.data.items, rows, seen, job)?;
        let wanted = (0..rows.len()).filter(|&place| filters.at(place).allowed != Some(&[]));
        let (unknown, known): (Vec<usize>, Vec<usize>) = wanted.partition(|&place| rows[place] == UNSEEN);
        let ranked = filters.rank(&scores(filters.allowed_for_all())?, &known, job)?;
        // Under a narrow rule, every allowed item may truly be a poor fit.
        let noise = if self.scorer.factors()?.is_some() && request.allow.is_none() { NOISE } else { 0.0 };
        let is_blank = |ranking: &Ranking| {
            !ranking.scores.is_empty() && ranking.scores.iter().all(|score| score.abs() <= noise)
        };
        let blank = known.iter().zip(ranked.rankings()).filter(|(_, ranking)| is_blank(ranking));
        let blank = Vec::from_iter(blank.map(|(&place, _)| place));
        if known.len() == rows.len() && blank.is_empty() {
            return Ok(ranked);
        }
        if !unknown.is_empty() {
            job.warn(format!("{} unknown user(s) got the most popular items", counted(unknown.len())));
        }
        let for_unknown = filters.rank(&self.most_popular()?, &unknown, &job.silent())?;
        let mut for_blank = filters.rank(&self.most_popular()?, &blank, &job.silent())?;
        for_blank.scores.fill(0.0);
        let mut rankings = vec![Ranking::default(); rows.len()];
        for (places, ranked) in [(&known, &ranked), (&unknown, &for_unknown), (&blank, &for_blank)] {
            places.iter().zip(ranked.rankings()).for_each(|(&place, ranking)| rankings[place] = ranking);
        }
        Ok(rankings.into_iter().map(Ranking::scored_items).collect())
    }

    /// The best items for users, given by their positions in `data.users`.
    pub fn recommend(&self, users: &[u32], request: &Request, job: &Job) -> Result<Ranked> {
        if self.data.has_fresh_events() {
            let (histories, joined) = self.histories_of(users)?;
            return self.rank_histories(&histories, &joined, request, job);
        }
        let queries = self.data.queries();
        self.rank(|only| self.scorer.scores(queries, only, &job.silent()), users, queries, request, job)
    }

    /// The `n` items that weigh most in each factor.
    pub fn top_by_factor(&self, n: usize, job: &Job) -> Result<Ranked> {
        let factors = self.scorer.require_factors()?;
        let count = factors.items.factors;
        let identity = Matrix::build(count, count, |factor, values| values[factor] = 1.0)?;
        let scores = factors.scores(Cow::Owned(identity), None)?;
        top_n(&scores, &Vec::from_iter(0..count as u32), n, |_| Filter::default(), job)
    }

    /// The score of each user and item, bit for bit as a ranking has it; 0 where either is out of range.
    pub(super) fn pair_scores(&self, users: &[u32], items: &[u32], job: &Job) -> Result<Vec<f32>> {
        match self.scorer.factors()? {
            Some(factors) => pair_scores(&factors.users, &factors.items, users, items, job),
            None if self.data.has_fresh_events() => {
                let mut distinct = Vec::from_iter(users.iter().copied().filter(|&user| user != UNSEEN));
                distinct.sort_unstable();
                distinct.dedup();
                let (histories, joined) = self.histories_of(&distinct)?;
                let row = |user| distinct.binary_search(user).map_or(UNSEEN, |row| row as u32);
                let scores = self.scores_after(&histories, joined.queries(), None, job)?;
                scores_of_pairs(&scores, &Vec::from_iter(users.iter().map(row)), items, job)
            }
            None => scores_of_pairs(&self.scorer.scores(self.data.queries(), None, job)?, users, items, job),
        }
    }

    /// The score of each row's user and item.
    pub fn predict(&self, users: &Column, items: &Column, job: &Job) -> Result<PairScores> {
        ensure!(users.rows() == items.rows(), "expected an item for each user");
        let users = self.data.users.find(users, job)?;
        let items = self.data.items.find(items, job)?;
        let unknown =
            users.iter().zip(&items).filter(|&(&user, &item)| user == UNSEEN || item == UNSEEN).count();
        Ok(PairScores { scores: self.pair_scores(&users, &items, job)?, unknown })
    }
}
