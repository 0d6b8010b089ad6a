//! HPF's iterations, and when to stop.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Gammas, Hpf, HpfRecipe, Posterior};
use crate::archive::Archive;
use crate::data::{Key, Pair, Pairs};
use crate::error::Result;
use crate::hash::{Purpose, combine, unit};
use crate::recommend::counts::Scaling;
use crate::recommend::factors::Side;
use crate::recommend::scorer::Previous;
use crate::recommend::{Interactions, ItemScorer, Recipe, Record, noise};
use crate::runtime::Job;

const HELD_SHARE: f32 = 0.01;
/// The held-out likelihood dips at first, so it is looked at only from here on, and not every time.
const FIRST_CHECK: usize = 30;
pub(super) const CHECK_EVERY: usize = 10;
const MAX_ITERATIONS: usize = 1000;
const TOLERANCE: f64 = 1e-6;
/// On all the pairs, once the rule has stopped.
pub(super) const LAST_ITERATIONS: usize = 10;
const UPDATE_ITERATIONS: usize = 20;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Check {
    pub iteration: usize,
    /// The mean over the held-out pairs.
    pub held_out_log_likelihood: f64,
}

/// Notes a look at the held-out pairs, and applies the stopping rule.
pub(super) fn should_stop(checks: &mut Vec<Check>, check: Check) -> bool {
    if check.iteration < FIRST_CHECK {
        return false;
    }
    checks.push(check);
    let values = Vec::from_iter(checks.iter().map(|check| check.held_out_log_likelihood));
    let is_flat = matches!(values[..], [.., before, now] if (now - before).abs() < TOLERANCE * before.abs());
    let is_falling = matches!(values[..], [.., earlier, before, now] if earlier > before && before > now);
    is_flat || is_falling || check.iteration >= MAX_ITERATIONS
}

/// The pairs that are learned while the stopping rule watches, and those that it watches.
pub(super) struct Split {
    pub kept: Pairs,
    pub held: Pairs,
}

impl Split {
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

    /// Where a hundredth is nothing, all the pairs are learned and watched instead.
    pub fn is_usable(&self) -> bool {
        self.kept.count() > 0 && self.held.count() > 0
    }
}

/// Pairs by user and by item.
pub(super) struct BothWays {
    pub by_user: Pairs,
    pub by_item: Pairs,
}

impl BothWays {
    pub fn new(by_user: Pairs, job: &Job) -> Result<Self> {
        Ok(Self { by_item: by_user.transposed(job)?, by_user })
    }
}

impl Posterior {
    fn iterate(&mut self, pairs: &BothWays, iterations: usize, job: &Job) -> Result<()> {
        for _ in 0..iterations {
            // In this order both sides split each count alike, and the items' rates see the new users.
            self.items.update_shapes(&self.users, &pairs.by_item, job)?;
            self.users.update(&self.items, Some(&pairs.by_user), job)?;
            self.items.update(&self.users, None, job)?;
            job.advance(1);
        }
        Ok(())
    }
}

fn median(values: &[f32]) -> f32 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f32::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

impl HpfRecipe {
    pub(super) fn start(&self, side: Side, keys: &[Key], job: &Job) -> Result<Gammas> {
        Gammas::start(self.prior(side), keys, self.factoring.factors, side.seed(self.factoring.seed), job)
    }

    /// The old rows as they were; new rows at the prior, with the old rows' rates.
    fn resume(&self, side: Side, keys: &[Key], old: &Gammas, places: &[u32], job: &Job) -> Result<Gammas> {
        let range = self.shape(side) as f32..(self.shape(side) + 0.01) as f32;
        let mut shapes = noise(keys, self.factoring.factors, range, self.factoring.seed)?;
        shapes.place(&old.shapes, places.iter().copied());
        let mut row_rates = vec![median(&old.row_rates); keys.len()];
        places.iter().zip(&old.row_rates).for_each(|(&place, &rate)| row_rates[place as usize] = rate);
        Gammas::restore(self.prior(side), shapes, row_rates, old.factor_rates.clone(), job)
    }

    fn first_posterior(
        &self,
        data: &Interactions,
        previous: Option<Previous>,
        job: &Job,
    ) -> Result<Posterior> {
        let users = data.users.keys()?;
        let items = data.items.keys()?;
        let Some(previous) = previous else {
            return Ok(Posterior {
                users: self.start(Side::Users, users, job)?,
                items: self.start(Side::Items, items, job)?,
            });
        };
        let old = &previous.parameters::<Hpf>()?.posterior;
        Ok(Posterior {
            users: self.resume(Side::Users, users, &old.users, previous.users, job)?,
            items: self.resume(Side::Items, items, &old.items, previous.items, job)?,
        })
    }

    fn learn_until_flat(
        &self,
        data: &Interactions,
        scaling: Scaling,
        checks: &mut Vec<Check>,
        job: &Job,
    ) -> Result<Posterior> {
        let mut split = Split::new(
            &scaling.apply(data.histories()),
            data.users.keys()?,
            data.items.keys()?,
            self.factoring.seed,
        );
        if !split.is_usable() {
            split = Split { kept: scaling.apply(data.histories()), held: scaling.apply(data.histories()) };
        }
        let pairs = BothWays::new(split.kept, job)?;
        let mut posterior = self.first_posterior(data, None, job)?;
        for iteration in (CHECK_EVERY..).step_by(CHECK_EVERY) {
            posterior.iterate(&pairs, CHECK_EVERY, job)?;
            let sum = posterior.users.likelihood_of(&posterior.items, &split.held, job)?;
            if should_stop(
                checks,
                Check { iteration, held_out_log_likelihood: sum / split.held.count() as f64 },
            ) {
                break;
            }
        }
        Ok(posterior)
    }
}

impl Recipe for HpfRecipe {
    fn scaling(&self, pairs: &Pairs, _: bool) -> Scaling {
        self.factoring.scaling(pairs)
    }

    fn iterations(&self, is_update: bool) -> Option<usize> {
        if is_update { Some(UPDATE_ITERATIONS) } else { self.iterations }
    }

    fn learn(
        &self,
        data: &Arc<Interactions>,
        scaling: Scaling,
        previous: Option<Previous>,
        job: &Job,
    ) -> Result<Box<dyn ItemScorer>> {
        let iterations = Recipe::iterations(self, previous.is_some());
        let mut checks = Vec::new();
        let stopped = iterations
            .is_none()
            .then(|| self.learn_until_flat(data, scaling, &mut checks, job))
            .transpose()?;
        // Pairs are transposed before a posterior is made, so that their peaks of memory do not add up.
        let pairs = BothWays::new(scaling.apply(data.histories()), job)?;
        let mut posterior = stopped.map_or_else(|| self.first_posterior(data, previous, job), Ok)?;
        posterior.iterate(&pairs, iterations.unwrap_or(LAST_ITERATIONS), job)?;
        Ok(Box::new(Hpf::new(posterior, scaling, checks)))
    }

    fn load(
        &self,
        data: &Arc<Interactions>,
        scaling: Scaling,
        record: Record,
        archive: &Archive,
        job: &Job,
    ) -> Result<Box<dyn ItemScorer>> {
        Ok(Box::new(Hpf::new(self.load_posterior(archive, data, job)?, scaling, record.checks)))
    }
}
