//! Rankings other than items for a user: items like an item, users like a user, and users for an item.

use std::borrow::Cow;

use super::log::Side;
use super::model::Recommender;
use super::request::{Request, RequestFilters};
use super::sparse::sparse_product;
use crate::data::Pairs;
use crate::error::{Result, ensure};
use crate::rank::{Catalogue, Filter, Ranked, Shortlist, dot_products, top_n};
use crate::runtime::{Job, ObjectPool, spans};

/// Bounds the memory of an audience's scores.
const PAIRS_AT_ONCE: usize = 1 << 22;

/// With the same value for all of a row's pairs.
fn at_unit_length(pairs: &Pairs) -> Pairs {
    pairs.filter_map(|pair| Some((pairs.span(pair.row as usize).len() as f32).sqrt().recip()))
}

/// A similarity of exactly 0 is that of a user or an item with no events, of which nothing is known.
fn without_zeros(ranked: Ranked) -> Ranked {
    ranked.rankings().map(|ranking| ranking.scored_items().filter(|&(_, score)| score != 0.0)).collect()
}

impl Recommender {
    fn users_by_item(&self, job: &Job) -> Result<&Pairs> {
        self.users_by_item.get(|| at_unit_length(&self.data.whole(job)?.pairs).transposed(job))
    }

    /// The other items that are most like each of `items`, of those that have at least `min_users`.
    pub fn similar_items(
        &self,
        items: &[u32],
        request: &Request,
        min_users: u32,
        job: &Job,
    ) -> Result<Ranked> {
        if let Some(cap) = &request.at_most {
            let uncapped = |n| Request { n, at_most: None, ..request.clone() };
            let top = |n| self.similar_items(items, &uncapped(n), min_users, job);
            return cap.apply(&self.data.items, request.n, top);
        }
        let filters = RequestFilters::new(request, &self.data.items, &[0], None, job)?;
        let Filter { allowed, denied, .. } = filters.at(0);
        let mut denied = denied.to_vec();
        if min_users > 0 {
            let users = (0..).zip(self.data.whole(job)?.pairs.column_sizes());
            denied.extend(users.filter(|&(_, users)| users < min_users).map(|(item, _)| item));
            denied.sort_unstable();
        }
        let filter = |place: usize| Filter { seen: &items[place..=place], allowed, denied: &denied };
        if self.scorer.factors()?.is_none_or(|factors| factors.items.factors > 1) {
            return top_n(&self.scorer.similarities(job)?, items, request.n, filter, job).map(without_zeros);
        }
        // With one factor every cosine is 1, so it takes the cosine of the items' users.
        let by_item = at_unit_length(self.users_by_item(job)?);
        let matrix = &by_item.transposed(job)?;
        let spare = ObjectPool::default();
        top_n(&sparse_product(Cow::Owned(by_item), matrix, None, &spare), items, request.n, filter, job)
    }

    /// The other users who are most like each of `users`: by the cosine of their factors, or else of their histories.
    pub fn similar_users(&self, users: &[u32], n: usize, job: &Job) -> Result<Ranked> {
        let filter = |place: usize| Filter { seen: &users[place..=place], ..Filter::default() };
        if let Some(factors) = self.scorer.factors()?.filter(|factors| factors.items.factors > 1) {
            return top_n(&factors.cosines(Side::Users)?, users, n, filter, job).map(without_zeros);
        }
        let rows = Cow::Owned(at_unit_length(&self.data.whole(job)?.pairs));
        let spare = ObjectPool::default();
        top_n(&sparse_product(rows, self.users_by_item(job)?, None, &spare), users, n, filter, job)
    }

    /// The `n` users who score each of `items` highest.
    pub fn audience(&self, items: &[u32], n: usize, include_seen: bool, job: &Job) -> Result<Ranked> {
        let by_item = self.users_by_item(job)?;
        ensure!(items.iter().all(|&item| (item as usize) < by_item.rows()), "an item is out of range");
        let excluded = match self.data.whole(job)?.queries().excluded(include_seen)? {
            Some(by_user) if self.data.has_kinds() => Some(Cow::Owned(by_user.transposed(job)?)),
            by_user => by_user.map(|_| Cow::Borrowed(by_item)),
        };
        let filter = |place: usize| Filter {
            seen: excluded.as_ref().map_or(&[], |excluded| excluded.row(items[place] as usize)),
            ..Filter::default()
        };
        if let Some(factors) = self.scorer.factors()? {
            let users = Cow::Owned(Catalogue::new(&factors.users, None)?);
            return top_n(&dot_products(Cow::Borrowed(&factors.items), users)?, items, n, filter, job);
        }
        let mut shortlists = Vec::from_iter((0..items.len()).map(|place| Shortlist::new(n, filter(place))));
        for users in spans(0..self.data.users.count(), PAIRS_AT_ONCE.div_ceil(items.len().max(1))) {
            let repeated =
                Vec::from_iter(users.clone().flat_map(|user| std::iter::repeat_n(user as u32, items.len())));
            let scores = self.pair_scores(&repeated, &items.repeat(users.len()), job)?;
            for (place, (user, score)) in repeated.into_iter().zip(scores).enumerate() {
                shortlists[place % items.len()].offer(user, score);
            }
        }
        Ok(shortlists.into_iter().map(Shortlist::into_ranking).collect())
    }
}
