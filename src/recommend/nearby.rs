//! Rankings other than items for a user: items like an item, users like a user, and users for an item.

use std::borrow::Cow;

use super::rules::Rule;
use super::sparse::Products;
use super::{Ids, Recommender};
use crate::data::{Column, Pairs, UNSEEN, arrays};
use crate::error::{Result, ensure, invalid};
use crate::rank::{Catalogue, DotProducts, Filter, Ranked, Scores, Shortlist, top_n};
use crate::runtime::{Job, Spare, spans};

/// Which similar items may be listed.
#[derive(Clone, Default)]
pub struct Likeness {
    pub n: usize,
    pub allow: Option<Rule>,
    pub deny: Option<Rule>,
    /// Items with fewer users than this are left out.
    pub min_users: u32,
}

/// Why an item is recommended: an item of the user's history, and its part in the score.
pub struct Reason {
    pub because: u32,
    pub weight: f32,
}

/// The positions of ids, all of which must be known.
fn find_all(known: &Ids, what: &str, ids: &Column, job: &Job) -> Result<Vec<u32>> {
    let found = known.find(ids, job)?;
    let unknown =
        Vec::from_iter((0..).zip(&found).filter(|(_, id)| **id == UNSEEN).map(|(row, _)| row).take(6));
    if unknown.is_empty() {
        return Ok(found);
    }
    let listed = arrays::listed(&ids.take(&unknown)?, 5);
    Err(invalid!("the {what} {listed} were not in training; {what}_ lists those that were"))
}

fn at_unit_length(pairs: &Pairs) -> Pairs {
    pairs.filter_map(|pair| Some((pairs.span(pair.row as usize).len() as f32).sqrt().recip()))
}

/// A likeness of exactly 0 is that of a user or an item with no events, of which nothing is known.
fn without_zeros(ranked: Ranked) -> Ranked {
    let mut kept = Ranked::default();
    ranked
        .rankings()
        .for_each(|ranking| kept.push(ranking.scored_items().filter(|&(_, score)| score != 0.0)));
    kept
}

impl Recommender {
    pub fn find_items(&self, items: &Column, job: &Job) -> Result<Vec<u32>> {
        find_all(&self.data.items, "items", items, job)
    }

    pub fn find_users(&self, users: &Column, job: &Job) -> Result<Vec<u32>> {
        find_all(&self.data.users, "users", users, job)
    }

    fn users_by_item(&self, job: &Job) -> Result<&Pairs> {
        self.by_item.get(|| at_unit_length(&self.data.pairs).transposed(job))
    }

    /// Then every cosine of its factors is 1, and tells nothing.
    fn has_one_factor(&self) -> Result<bool> {
        self.scorer.as_factor_model().map_or(Ok(false), |model| Ok(model.factors()?.items.factors == 1))
    }

    /// The other items that are most like each of `items`: as the model has it, or else by the cosine of their users.
    pub fn similar_items(&self, items: &[u32], request: &Likeness, job: &Job) -> Result<Ranked> {
        let resolve = |rule: &Option<Rule>| {
            rule.as_ref().map(|rule| rule.resolve(&self.data.items, None, job)).transpose()
        };
        let allowed = resolve(&request.allow)?;
        let mut denied = resolve(&request.deny)?.map_or_else(Vec::new, |denied| denied.at(0).to_vec());
        if request.min_users > 0 {
            let users = self.data.pairs.column_sizes();
            denied.extend(
                (0..).zip(users).filter(|&(_, users)| users < request.min_users).map(|(item, _)| item),
            );
            denied.sort_unstable();
        }
        let allowed = allowed.as_ref().map(|allowed| allowed.at(0));
        let filter = |place: usize| Filter { seen: &items[place..=place], allowed, denied: &denied };
        if !self.has_one_factor()? {
            return top_n(&*self.scorer.similarities(job)?, items, request.n, filter, job).map(without_zeros);
        }
        let by_item = at_unit_length(self.users_by_item(job)?);
        let by_user = by_item.transposed(job)?;
        let scores =
            Products { rows: Cow::Owned(by_item), matrix: &by_user, padding: None, spare: &Spare::default() };
        top_n(&scores, items, request.n, filter, job)
    }

    /// The other users who are most like each of `users`: by the cosine of their factors, or else of their histories.
    pub fn similar_users(&self, users: &[u32], n: usize, job: &Job) -> Result<Ranked> {
        let filter = |place: usize| Filter { seen: &users[place..=place], ..Filter::default() };
        if let Some(model) = self.scorer.as_factor_model()
            && !self.has_one_factor()?
        {
            return top_n(&model.factors()?.user_cosines()?, users, n, filter, job).map(without_zeros);
        }
        let rows = Cow::Owned(at_unit_length(&self.data.pairs));
        let scores =
            Products { rows, matrix: self.users_by_item(job)?, padding: None, spare: &Spare::default() };
        top_n(&scores, users, n, filter, job)
    }

    /// The `n` users who score each of `items` highest.
    pub fn audience(&self, items: &[u32], n: usize, include_seen: bool, job: &Job) -> Result<Ranked> {
        const PAIRS_AT_ONCE: usize = 1 << 22;
        ensure!(
            items.iter().all(|&item| (item as usize) < self.data.items.count()),
            "an item is out of range"
        );
        let by_item = self.users_by_item(job)?;
        let filter = |place: usize| Filter {
            seen: if include_seen { &[] } else { by_item.row(items[place] as usize) },
            ..Filter::default()
        };
        if let Some(model) = self.scorer.as_factor_model() {
            let factors = model.factors()?;
            let users = Cow::Owned(Catalogue::new(&factors.users, None)?);
            return top_n(
                &DotProducts::new(Cow::Borrowed(&factors.items), users)? as &dyn Scores,
                items,
                n,
                filter,
                job,
            );
        }
        let mut shortlists = Vec::from_iter((0..items.len()).map(|place| Shortlist::new(n, filter(place))));
        for users in spans(0..self.data.users.count(), PAIRS_AT_ONCE.div_ceil(items.len().max(1))) {
            let repeated =
                Vec::from_iter(users.clone().flat_map(|user| std::iter::repeat_n(user as u32, items.len())));
            let scores = self.scorer.pair_scores(&repeated, &items.repeat(users.len()), job)?;
            for (place, (user, score)) in repeated.into_iter().zip(scores).enumerate() {
                shortlists[place % items.len()].offer(user, score);
            }
        }
        let mut ranked = Ranked::default();
        shortlists.into_iter().for_each(|shortlist| ranked.push(shortlist.into_ranking()));
        Ok(ranked)
    }

    /// For each user and item, the items of the history that speak for it or against it, strongest first.
    pub fn explain(&self, users: &[u32], items: &[u32], job: &Job) -> Result<Ranked> {
        let shape = self.data.pairs.shape();
        let mut ranked = Ranked::default();
        for (&user, &item) in users.iter().zip(items) {
            job.check()?;
            ensure!(
                (user as usize) < shape.rows && (item as usize) < shape.columns,
                "a pair is out of range"
            );
            let mut reasons = self.scorer.reasons(user, item)?;
            reasons.sort_by(|a, b| b.weight.total_cmp(&a.weight));
            ranked.push(reasons.into_iter().map(|reason| (reason.because, reason.weight)));
        }
        Ok(ranked)
    }
}
