//! What a request may ask of a ranking.

use std::collections::HashMap;

use super::Ids;
use super::traits::{Labels, Traits};
use crate::data::{Column, Key, Pair, Pairs, Shape, UNSEEN, Vocabulary};
use crate::error::{Result, ensure, invalid};
use crate::rank::Ranking;
use crate::runtime::Job;

/// Some items: for everyone, or each for the user beside it.
#[derive(Clone)]
pub struct Rule {
    pub items: Column,
    pub users: Option<Column>,
}

/// At most so many items of each value of a column of the items' features.
#[derive(Clone)]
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
pub(super) enum Resolved {
    ForAll(Vec<u32>),
    ByOwner { items: Pairs, rows: Vec<u32> },
}

impl Rule {
    pub(super) fn resolve(&self, known: &Ids, owners: Option<&Column>, job: &Job) -> Result<Resolved> {
        let Some(users) = &self.users else { return known.known(&self.items, job).map(Resolved::ForAll) };
        ensure!(users.rows() == self.items.rows(), "expected an item for each user");
        let Some(owners) = owners else {
            return Err(invalid!("allow and deny must be lists of items here, since no user is named"));
        };
        let mut named = Vocabulary::default();
        let users = named.intern(users, 0..users.rows(), job)?;
        let items = known.find(&self.items, job)?;
        let pairs = || {
            let pairs = users.iter().zip(&items).map(|(&row, &column)| Pair { row, column, value: 1.0 });
            pairs.filter(|pair| pair.column != UNSEEN)
        };
        let shape = Shape { rows: named.keys().len(), columns: known.count() };
        Ok(Resolved::ByOwner {
            items: Pairs::collect(shape, &[()], |()| pairs(), job)?,
            rows: named.find_all(owners, job)?,
        })
    }
}

impl Resolved {
    pub fn for_all(&self) -> Option<&[u32]> {
        if let Self::ForAll(items) = self { Some(items) } else { None }
    }

    /// The items for the owner at a place in the request.
    pub fn at(&self, place: usize) -> &[u32] {
        match self {
            Self::ForAll(items) => items,
            Self::ByOwner { items, rows } => {
                rows.get(place).filter(|&&row| row != UNSEEN).map_or(&[], |&row| items.row(row as usize))
            }
        }
    }
}

/// A cap, with its column found.
pub(super) struct Capping<'a> {
    traits: &'a Traits,
    categories: &'a Labels,
    most: usize,
}

impl Cap {
    pub(super) fn resolve<'a>(&self, traits: Option<&'a Traits>) -> Result<Capping<'a>> {
        let Some(traits) = traits else {
            return Err(invalid!("at_most needs a Ranker that was fitted with item_features="));
        };
        Ok(Capping { traits, categories: traits.categories(&self.column)?, most: self.most })
    }
}

impl Capping<'_> {
    /// The first `n` of a ranking that fit under the cap.
    pub fn apply(&self, ranking: Ranking, n: usize) -> Vec<(u32, f32)> {
        let mut taken: HashMap<Key, usize> = HashMap::new();
        let fits = |&(item, _): &(u32, f32)| {
            let keys = self.traits.keys(self.categories, item);
            let fits = keys.iter().all(|key| taken.get(key).is_none_or(|&count| count < self.most));
            keys.iter().filter(|_| fits).for_each(|&key| *taken.entry(key).or_default() += 1);
            fits
        };
        ranking.scored_items().filter(fits).take(n).collect()
    }
}
