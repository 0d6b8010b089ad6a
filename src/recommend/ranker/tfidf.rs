//! Side features as TF-IDF vectors.

use std::collections::HashMap;

use crate::data::{Key, Pairs};
use crate::recommend::log::SideFeatures;

/// The most items that a member lists for one token. More find rarer items, and slow every query.
pub const ITEMS_A_TOKEN: usize = 300;
/// The most columns of each sort that become features of the trees. All of them count in the vectors.
pub const FEATURE_COLUMNS: usize = 16;

/// For each user or item, the tokens that it shares with another, weighted by their rarity, at unit length.
pub fn tfidf(features: &SideFeatures) -> Pairs {
    let tokens_of = |id: u32| {
        let columns = features.table.columns.iter().enumerate();
        columns
            .flat_map(move |(place, column)| features.tokens(column, id).iter().map(move |&key| (place, key)))
    };
    let mut counts: HashMap<(usize, Key), u32> = HashMap::new();
    (0..features.count() as u32).flat_map(tokens_of).for_each(|token| *counts.entry(token).or_default() += 1);
    let mut shared = Vec::from_iter(counts.into_iter().filter(|&(_, count)| count > 1));
    shared.sort_unstable();
    let weighted = |token| {
        let place = shared.binary_search_by_key(&token, |&(token, _)| token).ok()?;
        Some((place as u32, (features.table.rows as f32 / shared[place].1 as f32).ln_1p()))
    };
    Pairs::from_rows(features.count(), shared.len(), |id| {
        let mut weights = Vec::from_iter(tokens_of(id as u32).filter_map(weighted));
        weights.sort_unstable_by_key(|&(token, _)| token);
        weights.dedup_by_key(|&mut (token, _)| token);
        let length = weights.iter().map(|(_, weight)| weight * weight).sum::<f32>().sqrt();
        weights.into_iter().map(|(token, weight)| (token, weight / length)).collect()
    })
}
