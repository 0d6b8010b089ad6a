//! HPF on a cluster, exactly: each worker has some users, and all meet over the items.
//!
//! Every message is bytes in the container of a model file, so a scheduler only moves them.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::inference::{BothWays, CHECK_EVERY, LAST_ITERATIONS, Split, should_stop};
use super::posterior::part_name;
use super::{Check, Gammas, Hpf, HpfRecipe, Posterior};
use crate::archive::{Archive, Parts, sound};
use crate::data::{Key, Pairs, Shape};
use crate::error::{Result, ensure, invalid};
use crate::linalg::{Matrix, sum_in_order};
use crate::recommend::counts::Scaling;
use crate::recommend::factors::Side;
use crate::recommend::model::check_any_pairs;
use crate::recommend::{Interactions, Recommender, Roles, Settings};
use crate::runtime::Job;

impl HpfRecipe {
    /// A side as a message has it, or else as it starts.
    fn side_in(&self, message: &Archive, side: Side, keys: &[Key], job: &Job) -> Result<Gammas> {
        match message.has(&part_name(side, "shapes")) {
            true => self.load_side(message, side, keys.len(), job),
            false => self.start(side, keys, job),
        }
    }
}

/// The pairs that a worker learns for now, and those that it holds out.
struct Working {
    pairs: BothWays,
    held: Option<Pairs>,
}

/// One worker's users.
pub struct Shard {
    recipe: HpfRecipe,
    user_keys: Vec<Key>,
    item_keys: Vec<Key>,
    all: Pairs,
    users: Gammas,
    working: Option<Working>,
}

impl Shard {
    /// From the driver's [`Rounds::shard`].
    pub fn new(settings: &Settings, message: &[u8], job: &Job) -> Result<Self> {
        let recipe = HpfRecipe::of(settings)?;
        let message = Archive::open(&message)?;
        let user_keys = message.take("user_keys")?;
        let item_keys = message.take("item_keys")?;
        let all = Pairs::load(
            &message,
            "pairs",
            Shape { rows: user_keys.len(), columns: item_keys.len() },
            Pairs::is_count,
        )?;
        let users = recipe.side_in(&message, Side::Users, &user_keys, job)?;
        Ok(Self { recipe, user_keys, item_keys, all, users, working: None })
    }

    fn working(&self, is_holding: bool, job: &Job) -> Result<Working> {
        if !is_holding {
            return Ok(Working { pairs: BothWays::new(self.all.clone(), job)?, held: None });
        }
        let Split { kept, held } =
            Split::new(&self.all, &self.user_keys, &self.item_keys, self.recipe.factoring.seed);
        Ok(Working { pairs: BothWays::new(kept, job)?, held: Some(held) })
    }

    /// From the driver's [`Rounds::items`]: this worker's part of their new shapes, and its users' totals.
    pub fn iterate(&mut self, message: &[u8], job: &Job) -> Result<Vec<u8>> {
        let message = Archive::open(&message)?;
        let is_holding: bool = message.take_json("is_holding")?;
        let working = self.working.take().filter(|working| working.held.is_some() == is_holding);
        let working = working.map_or_else(|| self.working(is_holding, job), Ok)?;
        let pairs = &self.working.insert(working).pairs;
        let mut items = self.recipe.side_in(&message, Side::Items, &self.item_keys, job)?;
        items.update_shapes(&self.users, &pairs.by_item, job)?;
        self.users.update(&items, Some(&pairs.by_user), job)?;
        let mut parts = Parts::default();
        items.shapes.save(&mut parts, "shapes");
        parts.put("totals", &self.users.totals);
        parts.to_bytes()
    }

    /// This worker's users, and the log-likelihood of the pairs that it watches.
    pub fn finish_round(&self, message: &[u8], job: &Job) -> Result<Vec<u8>> {
        let items = self.recipe.side_in(&Archive::open(&message)?, Side::Items, &self.item_keys, job)?;
        let watched = self.working.as_ref().and_then(|working| working.held.as_ref()).unwrap_or(&self.all);
        let mut parts = Parts::default();
        self.users.save(&mut parts, Side::Users);
        parts.put("likelihood", vec![self.users.likelihood_of(&items, watched, job)?]);
        parts.to_bytes()
    }
}

#[derive(Deserialize, Serialize)]
struct Progress {
    done: usize,
    /// The final iteration, once that is known.
    last: Option<usize>,
    checks: Vec<Check>,
}

/// The driver's side.
pub struct Rounds {
    settings: Settings,
    recipe: HpfRecipe,
    data: Arc<Interactions>,
    scaling: Scaling,
    pairs: Pairs,
    /// The users of each worker.
    shards: Vec<Range<usize>>,
    /// How many pairs the stopping rule watches.
    watched: usize,
    progress: Progress,
    /// After the last whole round, from which workers can be rebuilt.
    posterior: Option<Posterior>,
    /// Within a round.
    items: Option<Gammas>,
}

/// Ranges of users with about as many pairs each.
fn user_ranges(pairs: &Pairs, workers: usize) -> Vec<Range<usize>> {
    let cut = |worker| pairs.starts.partition_point(|&start| start < worker * pairs.count() / workers);
    let mut cuts = Vec::from_iter((0..workers).map(cut).chain([pairs.rows()]));
    cuts.dedup();
    cuts.windows(2).map(|ends| ends[0]..ends[1]).collect()
}

impl Rounds {
    pub fn new(settings: Settings, data: Arc<Interactions>, workers: usize) -> Result<Self> {
        check_any_pairs(&data)?;
        let recipe = HpfRecipe::of(&settings)?;
        let scaling = settings.scaling(&data, true)?;
        let pairs = scaling.apply(data.histories());
        let split = Split::new(&pairs, data.users.keys()?, data.items.keys()?, recipe.factoring.seed);
        Ok(Self {
            shards: user_ranges(&pairs, workers),
            watched: if split.is_usable() { split.held.count() } else { pairs.count() },
            progress: Progress { done: 0, last: recipe.iterations, checks: Vec::new() },
            posterior: None,
            items: None,
            settings,
            recipe,
            data,
            scaling,
            pairs,
        })
    }

    pub fn workers(&self) -> usize {
        self.shards.len()
    }

    /// What a worker is built from.
    pub fn shard(&self, worker: usize) -> Result<Vec<u8>> {
        let users = self.shards.get(worker).ok_or_else(|| invalid!("there is no worker {worker}"))?;
        let pairs = self.pairs.slice(users.clone());
        let mut parts = Parts::default();
        pairs.save(&mut parts, "pairs");
        parts.put("user_keys", &self.data.users.keys()?[users.clone()]);
        parts.put("item_keys", self.data.items.keys()?);
        if let Some(posterior) = &self.posterior {
            posterior.users.save_rows(&mut parts, Side::Users, users.clone());
        }
        parts.to_bytes()
    }

    /// Starts the next round, or starts it again, and returns its iterations; none when the fit is done.
    pub fn start_round(&mut self) -> usize {
        self.items = None;
        self.iterations()
    }

    fn iterations(&self) -> usize {
        self.progress
            .last
            .map_or(CHECK_EVERY, |last| CHECK_EVERY.min(last.saturating_sub(self.progress.done)))
    }

    fn current_items(&self) -> Option<&Gammas> {
        self.items.as_ref().or(self.posterior.as_ref().map(|posterior| &posterior.items))
    }

    /// What every worker is sent for an iteration, and at the end of a round.
    pub fn items(&self) -> Result<Vec<u8>> {
        let mut parts = Parts::default();
        self.current_items().into_iter().for_each(|items| items.save(&mut parts, Side::Items));
        parts.put_json("is_holding", &(self.progress.last.is_none() && self.watched < self.pairs.count()));
        parts.to_bytes()
    }

    /// Adds up what each worker's [`Shard::iterate`] returned.
    pub fn end_iteration(&mut self, messages: &[&[u8]], job: &Job) -> Result<()> {
        let row_rates = match self.current_items() {
            Some(items) => items.next_row_rates(),
            None => self.recipe.start(Side::Items, self.data.items.keys()?, job)?.next_row_rates(),
        };
        let prior = self.recipe.prior(Side::Items);
        let factors = self.recipe.factoring.factors;
        let mut shapes = Matrix::filled(row_rates.len(), factors, prior.shape)?;
        let mut totals = Vec::new();
        for message in messages {
            let message = Archive::open(message)?;
            message.each_chunk("shapes", [row_rates.len(), factors], f32::is_finite, |first, chunk| {
                for (item, theirs) in (first..).zip(chunk.chunks(factors)) {
                    // Each worker's shapes include the prior, which counts once.
                    shapes
                        .values_mut(item)
                        .iter_mut()
                        .zip(theirs)
                        .for_each(|(sum, part)| *sum += part - prior.shape);
                }
            })?;
            totals.push(message.take("totals")?);
        }
        self.items = Some(Gammas::restore(prior, shapes, row_rates, sum_in_order(factors, &totals), job)?);
        job.advance(1);
        Ok(())
    }

    /// Gathers what each worker's [`Shard::finish_round`] returned, and applies the stopping rule.
    pub fn end_round(&mut self, messages: &[&[u8]], job: &Job) -> Result<()> {
        ensure!(messages.len() == self.workers(), "expected a message from each worker");
        let items = self.items.take().ok_or_else(|| invalid!("the round has had no iteration"))?;
        let mut shapes = Matrix::zeros(self.pairs.rows(), self.recipe.factoring.factors)?;
        let mut row_rates = Vec::new();
        let mut factor_rates = Vec::new();
        let mut likelihood = 0.0;
        for (message, users) in messages.iter().zip(&self.shards) {
            let message = Archive::open(message)?;
            let theirs =
                Matrix::load(&message, &part_name(Side::Users, "shapes"), users.len(), shapes.factors)?;
            shapes.place(&theirs, users.start as u32..);
            row_rates.extend(message.take::<f32>(&part_name(Side::Users, "row_rates"))?);
            factor_rates = message.take(&part_name(Side::Users, "factor_rates"))?;
            likelihood += message.take::<f64>("likelihood")?.iter().sum::<f64>();
        }
        let users = Gammas::restore(self.recipe.prior(Side::Users), shapes, row_rates, factor_rates, job)?;
        self.posterior = Some(Posterior { users, items });
        self.progress.done += self.iterations();
        let check = Check {
            iteration: self.progress.done,
            held_out_log_likelihood: likelihood / self.watched as f64,
        };
        if self.progress.last.is_none() && should_stop(&mut self.progress.checks, check) {
            self.progress.last = Some(self.progress.done + LAST_ITERATIONS);
        }
        Ok(())
    }

    /// All that must be the same for a run to be resumed.
    pub fn identity(&self) -> String {
        let pairs = &self.data.pairs;
        let sums = [pairs.sum(|value| value), pairs.sum(|value| value * value)];
        serde_json::json!([self.settings.description.values, pairs.rows(), pairs.columns, sums]).to_string()
    }

    pub fn checkpoint(&self) -> Result<Parts<'_>> {
        let posterior = self.posterior.as_ref().ok_or_else(|| invalid!("no round is done yet"))?;
        let mut parts = Parts::default();
        posterior.users.save(&mut parts, Side::Users);
        posterior.items.save(&mut parts, Side::Items);
        parts.put_json("progress", &self.progress);
        Ok(parts)
    }

    pub fn resume(&mut self, checkpoint: &Archive, job: &Job) -> Result<()> {
        self.progress = checkpoint.take_json("progress")?;
        sound("progress", self.progress.done < 1 << 32)?;
        self.posterior = Some(self.recipe.load_posterior(checkpoint, &self.data, job)?);
        Ok(())
    }

    pub fn finish(self, roles: Roles) -> Result<Recommender> {
        let posterior = self.posterior.ok_or_else(|| invalid!("no round is done yet"))?;
        let hpf = Hpf::new(posterior, self.scaling, self.progress.checks);
        Ok(Recommender::new(self.settings, roles, self.data, self.scaling, Box::new(hpf)))
    }
}
