//! What a request may ask of a ranking, and ranking under those rules.

use std::collections::HashMap;

use super::log::Ids;
use crate::data::{Column, Key, Pair, Pairs, Shape, UNSEEN, Vocabulary};
use crate::error::{Result, ensure, invalid, shortened};
use crate::rank::{Filter, Ranked, Ranking, Scores, top_n};
use crate::runtime::Job;

/// Under a cap, each try ranks so many times more items. Less would take more tries, and more would rank in vain.
const DEEPENING: usize = 8;
/// Bounds the memory of those deep rankings.
const ITEMS_AT_ONCE: usize = 1 << 22;

/// Some items: for everyone, or each for the user beside it.
#[derive(Clone)]
pub struct Rule {
    pub items: Column,
    pub users: Option<Column>,
}

/// At most so many items of each value of a column of the items' features.
#[derive(Clone, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cap {
    pub column: String,
    pub most: usize,
}

/// How many items to rank, and which may be.
#[derive(Clone, Default)]
pub struct Request {
    pub n: usize,
    pub include_seen: bool,
    pub allow: Option<Rule>,
    pub deny: Option<Rule>,
    pub at_most: Option<Cap>,
    /// The id of each user that is ranked for, which rules by user need.
    pub owners: Option<Column>,
}

/// A rule, with its items as sorted positions.
enum ResolvedRule {
    ForAll(Vec<u32>),
    /// `rows` has the row of `items` for each owner.
    ByOwner {
        items: Pairs,
        rows: Vec<u32>,
    },
}

impl Rule {
    fn resolve(&self, known: &Ids, owners: Option<&Column>, job: &Job) -> Result<ResolvedRule> {
        let Some(users) = &self.users else { return known.known(&self.items, job).map(ResolvedRule::ForAll) };
        ensure!(users.rows() == self.items.rows(), "expected an item for each user");
        let Some(owners) = owners else {
            return Err(invalid!("allow and deny must be lists of items here, since no user is named"));
        };
        let mut named = Vocabulary::default();
        let users = named.intern(users, 0..users.rows(), job)?;
        let items = known.find(&self.items, job)?;
        let pairs = users.iter().zip(&items).map(|(&row, &column)| Pair { row, column, value: 1.0 });
        let pairs = pairs.filter(|pair| pair.column != UNSEEN);
        let shape = Shape { rows: named.keys().len(), columns: known.count() };
        let items = Pairs::collect(shape, &[pairs], Clone::clone, job)?;
        Ok(ResolvedRule::ByOwner { items, rows: named.find_all(owners, job)? })
    }
}

impl ResolvedRule {
    /// The items for the owner at a place in the request.
    fn at(&self, place: usize) -> &[u32] {
        match self {
            Self::ForAll(items) => items,
            Self::ByOwner { items, rows } => {
                rows.get(place).filter(|&&row| row != UNSEEN).map_or(&[], |&row| items.row(row as usize))
            }
        }
    }
}

impl Cap {
    /// A function that gives the first `n` of a ranking that fit under the cap.
    fn resolve(&self, items: &Ids, n: usize) -> Result<impl Fn(Ranking) -> Vec<(u32, f32)>> {
        let Some(features) = &items.features else {
            return Err(invalid!("at_most needs a Ranker that was fitted with item_features="));
        };
        let Some(column) = features.table.categories().find(|column| column.name == self.column) else {
            let names = shortened(features.table.categories().map(|column| format!("'{}'", column.name)), 12);
            return Err(invalid!(
                "at_most names '{}', and the categories in item_features are: {names}",
                self.column
            ));
        };
        Ok(move |ranking: Ranking| {
            let mut taken: HashMap<Key, usize> = HashMap::new();
            let fits = |&(item, _): &(u32, f32)| {
                let keys = features.tokens(column, item);
                let fits = keys.iter().all(|key| taken.get(key).is_none_or(|&count| count < self.most));
                keys.iter().filter(|_| fits).for_each(|&key| *taken.entry(key).or_default() += 1);
                fits
            };
            ranking.scored_items().filter(fits).take(n).collect()
        })
    }

    /// Rankings under the cap. `top` gives so many of the best items of each, with no cap.
    pub fn apply(&self, items: &Ids, n: usize, top: impl Fn(usize) -> Result<Ranked>) -> Result<Ranked> {
        let capped = self.resolve(items, n)?;
        let mut depth = n;
        loop {
            depth = depth.saturating_mul(DEEPENING);
            let deep = top(depth)?;
            let ranked: Ranked = deep.rankings().map(&capped).collect();
            let is_final =
                |(capped, deep): (Ranking, Ranking)| capped.items.len() == n || deep.items.len() < depth;
            if ranked.rankings().zip(deep.rankings()).all(is_final) {
                return Ok(ranked);
            }
        }
    }
}

/// A request, resolved for some rows of scores. A *place* is a position among those rows.
pub(super) struct RequestFilters<'a> {
    request: &'a Request,
    items: &'a Ids,
    rows: &'a [u32],
    /// The items that each row of scores has had or rejected, and must not get.
    seen: Option<&'a Pairs>,
    allowed: Option<ResolvedRule>,
    denied: Option<ResolvedRule>,
}

impl<'a> RequestFilters<'a> {
    pub fn new(
        request: &'a Request,
        items: &'a Ids,
        rows: &'a [u32],
        seen: Option<&'a Pairs>,
        job: &Job,
    ) -> Result<Self> {
        let resolve = |rule: &Rule| rule.resolve(items, request.owners.as_ref(), job);
        let allowed = request.allow.as_ref().map(resolve).transpose()?;
        let denied = request.deny.as_ref().map(resolve).transpose()?;
        Ok(Self { request, items, rows, seen, allowed, denied })
    }

    pub fn at(&self, place: usize) -> Filter<'_> {
        let row = self.rows[place] as usize;
        Filter {
            seen: self.seen.filter(|seen| row < seen.rows()).map_or(&[], |seen| seen.row(row)),
            allowed: self.allowed.as_ref().map(|allowed| allowed.at(place)),
            denied: self.denied.as_ref().map_or(&[], |denied| denied.at(place)),
        }
    }

    pub fn allowed_for_all(&self) -> Option<&[u32]> {
        if let Some(ResolvedRule::ForAll(items)) = &self.allowed { Some(items) } else { None }
    }

    fn top(&self, scores: &Scores, places: &[usize], n: usize, job: &Job) -> Result<Ranked> {
        // The most popular items are one row of scores for everyone.
        let row = |&place: &usize| if scores.queries == 1 { 0 } else { self.rows[place] };
        top_n(scores, &Vec::from_iter(places.iter().map(row)), n, |at| self.at(places[at]), job)
    }

    /// The rankings for some places. Under a cap, those that come up short are tried again, ever deeper.
    pub fn rank(&self, scores: &Scores, places: &[usize], job: &Job) -> Result<Ranked> {
        let n = self.request.n;
        let Some(cap) = &self.request.at_most else { return self.top(scores, places, n, job) };
        let capped = cap.resolve(self.items, n)?;
        let mut lists = vec![Vec::new(); self.rows.len()];
        let mut waiting = places.to_vec();
        let mut depth = n;
        while !waiting.is_empty() {
            depth = depth.saturating_mul(DEEPENING);
            let at_once = ITEMS_AT_ONCE.div_ceil(depth.min(scores.items));
            for places in std::mem::take(&mut waiting).chunks(at_once) {
                for (ranking, &place) in self.top(scores, places, depth, job)?.rankings().zip(places) {
                    lists[place] = capped(ranking);
                    if lists[place].len() < n && ranking.items.len() == depth {
                        waiting.push(place);
                    }
                }
            }
        }
        Ok(places.iter().map(|&place| lists[place].iter().copied()).collect())
    }
}
