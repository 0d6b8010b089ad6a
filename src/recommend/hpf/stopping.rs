//! When HPF's fit stops: once the likelihood of some held-out pairs no longer rises.

use serde::{Deserialize, Serialize};

use crate::data::{Key, Pair, Pairs};
use crate::hash::{Purpose, combine, unit};

/// The share of the pairs that is held out, and the relative change that counts as none. Both are the paper's.
const HELD_SHARE: f32 = 0.01;
const TOLERANCE: f64 = 1e-6;
/// The held-out likelihood dips at first, so it is looked at only from here on, and not every time.
const FIRST_CHECK: usize = 30;
pub const CHECK_EVERY: usize = 10;
const MAX_ITERATIONS: usize = 1000;
/// Once the rule has stopped, so many more iterations learn the held-out pairs too.
pub const LAST_ITERATIONS: usize = 10;

#[derive(Clone, Copy, Deserialize, Serialize)]
struct LikelihoodCheck {
    iteration: usize,
    /// The mean over the held-out pairs.
    held_out_log_likelihood: f64,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct LikelihoodHistory {
    checks: Vec<LikelihoodCheck>,
}

impl LikelihoodHistory {
    /// Notes the likelihood after an iteration, and applies the stopping rule.
    pub fn should_stop(&mut self, iteration: usize, held_out_log_likelihood: f64) -> bool {
        if iteration < FIRST_CHECK {
            return false;
        }
        self.checks.push(LikelihoodCheck { iteration, held_out_log_likelihood });
        let values = Vec::from_iter(self.checks.iter().map(|check| check.held_out_log_likelihood));
        let is_flat =
            matches!(values[..], [.., before, now] if (now - before).abs() < TOLERANCE * before.abs());
        let is_falling = matches!(values[..], [.., earlier, before, now] if earlier > before && before > now);
        is_flat || is_falling || iteration >= MAX_ITERATIONS
    }
}

/// The pairs that are learned while the stopping rule watches, and those that it watches.
pub struct PairSplit {
    pub kept: Pairs,
    pub held: Pairs,
}

impl PairSplit {
    /// Chooses by a hash of the seed and the ids, so that any shard of the users agrees with the whole.
    pub fn new(pairs: &Pairs, users: &[Key], items: &[Key], seed: u64) -> Self {
        let seed = Purpose::HeldPairs.seed(seed);
        let is_held = |pair: Pair| {
            unit(combine(combine(seed, users[pair.row as usize]), items[pair.column as usize])) < HELD_SHARE
        };
        Self {
            kept: pairs.filter_map(|pair| (!is_held(pair)).then_some(pair.value)),
            held: pairs.filter_map(|pair| is_held(pair).then_some(pair.value)),
        }
    }

    /// If it is not, all the pairs are learned and watched instead.
    pub fn is_usable(&self) -> bool {
        self.kept.count() > 0 && self.held.count() > 0
    }
}
