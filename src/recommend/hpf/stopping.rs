//! When HPF's fit stops: once the likelihood of some held-out pairs no longer rises.

use serde::{Deserialize, Serialize};

use crate::data::{Key, Pair, Pairs};
use crate::error::Result;
use crate::hash::{Purpose, combine, unit};
use crate::runtime::Job;

/// The share of the pairs that is held out, and the relative change that counts as none. Both are the paper's.
const HELD_SHARE: f32 = 0.01;
const TOLERANCE: f64 = 1e-6;
/// The held-out likelihood dips at first, so it is looked at only from here on, and not every time.
const FIRST_CHECK: usize = 30;
const CHECK_EVERY: usize = 10;
const MAX_ITERATIONS: usize = 1000;
/// Once the rule has stopped, so many more iterations learn the held-out pairs too.
pub const LAST_ITERATIONS: usize = 10;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct LikelihoodCheck {
    iteration: usize,
    /// The mean over the held-out pairs.
    held_out_log_likelihood: f64,
}

/// How far a fit has come. It runs in *rounds*, with a check of the likelihood after each.
#[derive(Clone, Deserialize, Serialize)]
pub struct HpfProgress {
    pub done: usize,
    /// The final iteration, once that is known.
    pub last: Option<usize>,
    pub checks: Vec<LikelihoodCheck>,
}

impl HpfProgress {
    /// The iterations of the next round; none when the fit is done.
    pub fn round(&self) -> usize {
        self.last.map_or(CHECK_EVERY, |last| CHECK_EVERY.min(last.saturating_sub(self.done)))
    }

    /// Notes the likelihood after a round, and applies the stopping rule.
    pub fn end_round(&mut self, held_out_log_likelihood: f64) {
        self.done += self.round();
        if self.last.is_some() || self.done < FIRST_CHECK {
            return;
        }
        self.checks.push(LikelihoodCheck { iteration: self.done, held_out_log_likelihood });
        let values = Vec::from_iter(self.checks.iter().map(|check| check.held_out_log_likelihood));
        let is_flat =
            matches!(values[..], [.., before, now] if (now - before).abs() < TOLERANCE * before.abs());
        let is_falling = matches!(values[..], [.., earlier, before, now] if earlier > before && before > now);
        self.last =
            (is_flat || is_falling || self.done >= MAX_ITERATIONS).then_some(self.done + LAST_ITERATIONS);
    }
}

/// Chooses pairs by a hash of the seed and the ids, so that any shard of the users agrees with the whole.
#[derive(Clone, Copy)]
pub struct PairHoldout<'a> {
    pub users: &'a [Key],
    pub items: &'a [Key],
    pub seed: u64,
}

impl PairHoldout<'_> {
    fn holds(self, pair: Pair) -> bool {
        let seed = combine(Purpose::HeldPairs.seed(self.seed), self.users[pair.row as usize]);
        unit(combine(seed, self.items[pair.column as usize])) < HELD_SHARE
    }

    /// How many pairs it holds.
    pub fn count(self, pairs: &Pairs) -> usize {
        pairs.entries(0..pairs.rows()).filter(|&pair| self.holds(pair)).count()
    }

    /// Where it holds none or all, all are both learned and watched.
    pub fn is_of_use(held: usize, pairs: usize) -> bool {
        (1..pairs).contains(&held)
    }
}

/// The pairs that are learned, and any that are held out. Each side passes over its own copy, so that no two
/// threads write one row.
pub struct PairSplit {
    pub by_user: Pairs,
    pub by_item: Pairs,
    pub held: Option<Pairs>,
}

impl PairSplit {
    pub fn new(mut by_user: Pairs, holdout: Option<PairHoldout>, job: &Job) -> Result<Self> {
        let mut held = None;
        if let Some(holdout) = holdout {
            held = Some(by_user.filter_map(|pair| holdout.holds(pair).then_some(pair.value)));
            by_user = by_user.filter_map(|pair| (!holdout.holds(pair)).then_some(pair.value));
        }
        Ok(Self { by_item: by_user.transposed(job)?, by_user, held })
    }

    /// Those whose likelihood the stopping rule watches.
    pub fn watched(&self) -> &Pairs {
        self.held.as_ref().unwrap_or(&self.by_user)
    }
}
