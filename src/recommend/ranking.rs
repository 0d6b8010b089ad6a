//! What any recommender answers: rankings for users, for histories and for items.

use std::borrow::Cow;

use super::{Interactions, Recommender, popularity};
use crate::data::{Column, Pairs, Shape, UNSEEN, values};
use crate::error::{Result, counted, ensure, invalid};
use crate::linalg::Matrix;
use crate::rank::{Catalogue, DotProducts, Filters, Ranked, Scores, top_n};
use crate::runtime::Job;

/// How many items to rank, and which may be.
#[derive(Clone, Default)]
pub struct Request {
    pub n: usize,
    pub include_seen: bool,
    pub allow: Option<Column>,
    pub deny: Option<Column>,
}

pub struct Predictions {
    pub scores: Vec<f32>,
    /// The rows whose user or item is unknown, and whose score is 0.
    pub unknown: usize,
}

impl Recommender {
    fn most_popular(&self, n: usize, filters: Filters, job: &Job) -> Result<Ranked> {
        let catalogue =
            self.popular.get(|| Catalogue::new(&popularity::users_by_item(&self.data.pairs)?, None))?;
        let anyone = DotProducts::new(Cow::Owned(Matrix::filled(1, 1, 1.0)?), Cow::Borrowed(catalogue))?;
        top_n(&anyone, &[0], n, Filters { seen: None, ..filters }, &job.silent())
    }

    /// Ranks for some of the queries of `scores`, which have had the pairs `seen`. A query that is
    /// [`UNSEEN`] gets the most popular items.
    pub(super) fn rank<'a>(
        &self,
        scores: impl FnOnce(Option<&[u32]>) -> Result<Box<dyn Scores + 'a>>,
        queries: &[u32],
        seen: &Pairs,
        request: &Request,
        job: &Job,
    ) -> Result<Ranked> {
        let positions = |items: &Option<Column>| {
            items.as_ref().map(|items| self.data.items.known(items, job)).transpose()
        };
        let allowed = positions(&request.allow)?;
        let denied = positions(&request.deny)?.unwrap_or_default();
        let filters = Filters {
            seen: (!request.include_seen).then_some(seen),
            allowed: allowed.as_deref(),
            denied: &denied,
        };
        let known = Vec::from_iter(queries.iter().copied().filter(|&query| query != UNSEEN));
        let ranked = top_n(&*scores(filters.allowed)?, &known, request.n, filters, job)?;
        if known.len() == queries.len() {
            return Ok(ranked);
        }
        job.warn(format!(
            "{} unknown user(s) got the most popular items",
            counted(queries.len() - known.len())
        ));
        let popular = self.most_popular(request.n, filters, job)?;
        let mut all = Ranked::default();
        let mut rankings = ranked.rankings();
        for &query in queries {
            let ranking = if query == UNSEEN { popular.rankings().next() } else { rankings.next() };
            all.push(ranking.expect("each query was ranked").scored_items());
        }
        Ok(all)
    }

    /// The best items for users, given by their positions in `data.users`.
    pub fn recommend(&self, users: &[u32], request: &Request, job: &Job) -> Result<Ranked> {
        self.rank(
            |allowed| self.scorer.scores(None, allowed, &job.silent()),
            users,
            &self.data.pairs,
            request,
            job,
        )
    }

    /// The best items for each user of `history`; or, if it is `of_one` user, for that one even if it is empty.
    pub fn recommend_for(
        &self,
        history: &Interactions,
        of_one: bool,
        request: &Request,
        job: &Job,
    ) -> Result<Ranked> {
        let shape =
            Shape { rows: history.users.count().max(of_one.into()), columns: self.data.items.count() };
        let items = self.data.items.find(&history.items.column(), job)?;
        let pairs = history.moved(&Vec::from_iter(0..history.users.count() as u32), &items, shape, job)?;
        let query = |(user, size): (u32, u32)| if size == 0 { UNSEEN } else { user };
        let queries = Vec::from_iter((0..).zip(pairs.row_sizes()).map(query));
        self.rank(
            |allowed| self.scorer.scores(Some(&pairs), allowed, &job.silent()),
            &queries,
            &pairs,
            request,
            job,
        )
    }

    /// The positions of items, all of which must be known.
    pub fn find_items(&self, items: &Column, job: &Job) -> Result<Vec<u32>> {
        let found = self.data.items.find(items, job)?;
        let unknown = Vec::from_iter(
            (0..).zip(&found).filter(|(_, item)| **item == UNSEEN).map(|(row, _)| row).take(6),
        );
        if unknown.is_empty() {
            return Ok(found);
        }
        let listed = values::listed(&items.take(&unknown)?, 5);
        Err(invalid!("the items {listed} were not in training; items_ lists those that were"))
    }

    /// The `n` other items that are most like each of `items`.
    pub fn similar_items(&self, items: &[u32], n: usize, job: &Job) -> Result<Ranked> {
        let ranked =
            top_n(&*self.scorer.similarities()?, items, n.saturating_add(1), Filters::default(), job)?;
        let mut others = Ranked::default();
        for (ranking, &own) in ranked.rankings().zip(items) {
            others.push(ranking.scored_items().filter(|&(item, _)| item != own).take(n));
        }
        Ok(others)
    }

    /// The `n` items that weigh most in each factor.
    pub fn top_by_factor(&self, n: usize, job: &Job) -> Result<Ranked> {
        let factors = self.factor_model()?.factors()?;
        let count = factors.items.factors;
        let each_alone = Matrix::build(count, count, |factor, values| values[factor] = 1.0)?;
        let scores = factors.against(Cow::Owned(each_alone), None)?;
        top_n(&scores, &Vec::from_iter(0..count as u32), n, Filters::default(), job)
    }

    /// The score of each row's user and item.
    pub fn predict(&self, users: &Column, items: &Column, job: &Job) -> Result<Predictions> {
        ensure!(users.rows() == items.rows(), "expected an item for each user");
        let users = self.data.users.find(users, job)?;
        let items = self.data.items.find(items, job)?;
        let unknown =
            users.iter().zip(&items).filter(|&(&user, &item)| user == UNSEEN || item == UNSEEN).count();
        Ok(Predictions { scores: self.scorer.pair_scores(&users, &items, job)?, unknown })
    }
}
