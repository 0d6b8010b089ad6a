//! Scores from features alone: items that are described like a history, and what users like this one have.

use std::collections::HashMap;

use crate::data::{Key, Pair, Pairs};
use crate::error::Result;
use crate::rank::Sums;
use crate::recommend::traits::Traits;
use crate::runtime::{Job, Spare};

/// The items that one token can propose.
const ITEMS_A_TOKEN: usize = 300;
/// Shrinks the shares of a token that few users have.
const PRIOR_USERS: f32 = 10.0;

/// For each user or item, the labels that it shares with another, weighted by their rarity, at unit length.
fn tokens(traits: &Traits) -> Pairs {
    let labels_of = |position: u32| {
        let columns = traits.table.labels.iter().enumerate();
        columns.flat_map(move |(column, labels)| {
            traits.keys(labels, position).iter().map(move |&key| (column, key))
        })
    };
    let mut counts: HashMap<(usize, Key), u32> = HashMap::new();
    (0..traits.count() as u32).flat_map(labels_of).for_each(|label| *counts.entry(label).or_default() += 1);
    let mut shared = Vec::from_iter(counts.into_iter().filter(|&(_, count)| count > 1));
    shared.sort_unstable();
    let token = |label| {
        let place = shared.binary_search_by_key(&label, |&(label, _)| label).ok()?;
        Some((place as u32, (traits.table.rows as f32 / shared[place].1 as f32).ln_1p()))
    };
    Pairs::from_rows(traits.count(), shared.len(), |position| {
        let mut weights = Vec::from_iter(labels_of(position as u32).filter_map(token));
        weights.sort_unstable_by_key(|&(token, _)| token);
        weights.dedup_by_key(|&mut (token, _)| token);
        let length = weights.iter().map(|(_, weight)| weight * weight).sum::<f32>().sqrt();
        weights.into_iter().map(|(token, weight)| (token, weight / length)).collect()
    })
}

pub struct Content {
    pub tokens: Pairs,
    /// For each token, its most popular items, and some of those that have no events.
    pub known_items: Pairs,
    pub new_items: Pairs,
}

impl Content {
    pub fn new(traits: &Traits, users_by_item: &[u32], job: &Job) -> Result<Self> {
        let tokens = tokens(traits);
        let by_token = tokens.transposed(job)?;
        let listed = |are_new: bool| {
            Pairs::from_rows(by_token.rows(), by_token.columns, |token| {
                let users = |pair: &Pair| users_by_item[pair.column as usize];
                let mut items = Vec::from_iter(
                    by_token.entries(token..token + 1).filter(|pair| (users(pair) == 0) == are_new),
                );
                items.sort_by(|a, b| users(b).cmp(&users(a)).then(b.value.total_cmp(&a.value)));
                items.iter().take(ITEMS_A_TOKEN).map(|pair| (pair.column, pair.value)).collect()
            })
        };
        Ok(Self { known_items: listed(false), new_items: listed(true), tokens })
    }

    /// How well an item fits a profile, which is a sum of items' tokens.
    pub fn score(&self, profile: &Sums, item: u32) -> f32 {
        self.tokens
            .entries(item as usize..item as usize + 1)
            .map(|token| token.value * profile.get(token.column))
            .sum()
    }

    /// Sets `items` to a rough score of those that the profile's strongest tokens list.
    pub fn look_up(profile: &Sums, lists: &Pairs, items: &mut Sums) {
        const STRONGEST: usize = 48;
        let mut tokens =
            profile.best(STRONGEST, |_, weight| weight, |token| !lists.row(token as usize).is_empty());
        tokens.sort_unstable();
        items.clear();
        tokens.into_iter().for_each(|token| items.add_row(lists, token, profile.get(token)));
    }
}

pub struct Peers {
    tokens: Pairs,
    /// For each token, the items that its users have most, with the share of them who do.
    favourites: Pairs,
}

impl Peers {
    pub fn new(traits: &Traits, pairs: &Pairs, job: &Job) -> Result<Self> {
        let tokens = tokens(traits);
        let users = tokens.transposed(job)?;
        let spare = Spare::default();
        let favourites = Pairs::from_rows(users.rows(), pairs.columns, |token| {
            let active = users.row(token).iter().filter(|&&user| !pairs.row(user as usize).is_empty());
            let each = (active.clone().count() as f32 + PRIOR_USERS).recip();
            spare.lend(
                || Sums::new(pairs.columns),
                |sums| {
                    sums.clear();
                    active.for_each(|&user| sums.add_row(pairs, user, each));
                    sums.best(ITEMS_A_TOKEN, |_, share| share, |_| true)
                        .into_iter()
                        .map(|item| (item, sums.get(item)))
                        .collect()
                },
            )
        });
        Ok(Self { tokens, favourites })
    }

    pub fn set_out(&self, user: Option<u32>, items: &mut Sums) {
        items.clear();
        for token in user.into_iter().flat_map(|user| self.tokens.entries(user as usize..user as usize + 1)) {
            items.add_row(&self.favourites, token.column, token.value);
        }
    }
}
