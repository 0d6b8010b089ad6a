//! Preparing pairs for a fit.

use serde::Deserialize;

use crate::data::{Key, Pairs};
use crate::error::{Result, ensure};
use crate::hash::{Purpose, combine, unit};

/// Keeps every kernel's sums and ratios inside the range of a float.
const RANGE: (f32, f32) = (1e-15, 1e15);

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Counts {
    Raw,
    Binary,
    Log,
}

pub fn rescale(pairs: &Pairs, counts: Counts, scale: f32) -> Pairs {
    pairs.filter_map(|(_, _, value)| {
        let count = match counts {
            Counts::Raw => value,
            Counts::Binary => 1.0,
            Counts::Log => (f64::from(value).ln_1p() * std::f64::consts::LOG2_E) as f32,
        };
        Some((scale * count).clamp(RANGE.0, RANGE.1))
    })
}

/// The pairs kept and the pairs held out, chosen by a hash of the seed and their ids.
pub fn hold_out(pairs: &Pairs, [users, items]: [&[Key]; 2], share: f32, seed: u64) -> Result<[Pairs; 2]> {
    ensure!((users.len(), items.len()) == (pairs.rows(), pairs.columns), "expected a key for each id");
    let seed = Purpose::HeldPairs.seed(seed);
    let is_held = |user: u32, item: u32| {
        unit(combine(combine(seed, users[user as usize]), items[item as usize])) < share
    };
    Ok([false, true]
        .map(|held| pairs.filter_map(|(user, item, value)| (is_held(user, item) == held).then_some(value))))
}
