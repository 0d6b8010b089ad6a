//! HPF on a cluster, exactly: each worker has some users, and all meet over the items.
//!
//! Every message is bytes in the container of a model file, so a scheduler only moves them.

use std::any::Any;
use std::ops::Range;

use super::bound::log_likelihood;
use super::gammas::{Gammas, array_name};
use super::inference::HpfScorer;
use super::posterior::{Hpf, HpfPosterior};
use super::stopping::{HpfProgress, PairHoldout, PairSplit};
use crate::archive::sound;
use crate::data::{Key, Shape};
use crate::error::{ensure, invalid};
use crate::linalg::sum_in_order;
use crate::recommend::algorithm::*;
use crate::recommend::log::{EventColumns, Interactions, Side};
use crate::recommend::model::{Composition, Recommender};

fn hpf_of(settings: &RecommenderSettings) -> Result<Hpf> {
    (&*settings.algorithm as &dyn Any).downcast_ref().copied().ok_or_else(|| invalid!("the model is no HPF"))
}

/// A side as a message has it, or else as it starts.
fn side_in(hpf: &Hpf, message: &Archive, side: Side, keys: &[Key], job: &Job) -> Result<Gammas> {
    match message.has(&array_name(side, "shapes")) {
        true => hpf.load_side(message, side, keys.len(), job),
        false => hpf.cold_start(side, keys, job),
    }
}

/// One worker's users.
pub struct HpfShard {
    hpf: Hpf,
    user_keys: Vec<Key>,
    item_keys: Vec<Key>,
    all: Pairs,
    users: Gammas,
    split: Option<PairSplit>,
}

impl HpfShard {
    /// From the driver's [`HpfRounds::shard`].
    pub fn new(settings: &RecommenderSettings, message: &[u8], job: &Job) -> Result<Self> {
        let hpf = hpf_of(settings)?;
        let message = Archive::open(&message)?;
        let user_keys = message.take("user_keys")?;
        let item_keys = message.take("item_keys")?;
        let shape = Shape { rows: user_keys.len(), columns: item_keys.len() };
        let all = Pairs::load(&message, "pairs", shape, Pairs::is_count)?;
        let users = side_in(&hpf, &message, Side::Users, &user_keys, job)?;
        Ok(Self { hpf, user_keys, item_keys, all, users, split: None })
    }

    /// From the driver's [`HpfRounds::items`]: this worker's part of their new shapes, and its users' totals.
    pub fn iterate(&mut self, message: &[u8], job: &Job) -> Result<Vec<u8>> {
        let message = Archive::open(&message)?;
        let is_holding: bool = message.take_json("is_holding")?;
        let holdout =
            PairHoldout { users: &self.user_keys, items: &self.item_keys, seed: self.hpf.shared.seed };
        let split_anew = || PairSplit::new(self.all.clone(), is_holding.then_some(holdout), job);
        let split = self.split.take().filter(|split| split.held.is_some() == is_holding);
        let pairs = self.split.insert(split.map_or_else(split_anew, Ok)?);
        let mut items = side_in(&self.hpf, &message, Side::Items, &self.item_keys, job)?;
        items.update_shapes(&self.users, &pairs.by_item, job)?;
        self.users.update(&items, Some(&pairs.by_user), job)?;
        let mut parts = Parts::default();
        items.shapes.save(&mut parts, "shapes");
        parts.put("totals", &self.users.totals);
        parts.to_bytes()
    }

    /// This worker's users, and the log-likelihood of the pairs that it watches.
    pub fn finish_round(&self, message: &[u8], job: &Job) -> Result<Vec<u8>> {
        let items = side_in(&self.hpf, &Archive::open(&message)?, Side::Items, &self.item_keys, job)?;
        let watched = self.split.as_ref().map_or(&self.all, PairSplit::watched);
        let mut parts = Parts::default();
        self.users.save(&mut parts, Side::Users);
        parts.put("likelihood", vec![log_likelihood(&self.users, &items, watched, job)?]);
        parts.to_bytes()
    }
}

/// The driver's side.
pub struct HpfRounds {
    settings: RecommenderSettings,
    hpf: Hpf,
    train: ScaledLog,
    pairs: Pairs,
    /// The users of each worker.
    shards: Vec<Range<usize>>,
    /// How many pairs the stopping rule watches.
    watched: usize,
    progress: HpfProgress,
    /// After the last whole round, from which workers can be rebuilt.
    posterior: Option<HpfPosterior>,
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

impl HpfRounds {
    pub fn new(settings: RecommenderSettings, data: Arc<Interactions>, workers: usize) -> Result<Self> {
        data.check_trainable()?;
        let hpf = hpf_of(&settings)?;
        let train = settings.scaled(data.clone(), true)?;
        let pairs = train.pairs();
        let holdout =
            PairHoldout { users: data.users.keys()?, items: data.items.keys()?, seed: hpf.shared.seed };
        Ok(Self {
            shards: user_ranges(&pairs, workers),
            watched: holdout.count(&pairs).unwrap_or(pairs.count()),
            progress: HpfProgress { done: 0, last: hpf.iterations, checks: Vec::new() },
            posterior: None,
            items: None,
            settings,
            hpf,
            train,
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
        parts.put("user_keys", &self.train.data.users.keys()?[users.clone()]);
        parts.put("item_keys", self.train.data.items.keys()?);
        if let Some(posterior) = &self.posterior {
            posterior.users.save_rows(&mut parts, Side::Users, users.clone());
        }
        parts.to_bytes()
    }

    /// Starts the next round, or starts it again, and returns its iterations; none when the fit is done.
    pub fn start_round(&mut self) -> usize {
        self.items = None;
        self.progress.round()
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

    /// Adds up what each worker's [`HpfShard::iterate`] returned.
    pub fn end_iteration(&mut self, messages: &[&[u8]], job: &Job) -> Result<()> {
        let row_rates = match self.current_items() {
            Some(items) => items.next_row_rates(),
            None => self.hpf.cold_start(Side::Items, self.train.data.items.keys()?, job)?.next_row_rates(),
        };
        let prior = self.hpf.prior(Side::Items);
        let factors = self.hpf.shared.factors;
        let mut shapes = Matrix::filled(row_rates.len(), factors, prior.shape)?;
        let mut totals = Vec::new();
        for message in messages {
            let message = Archive::open(message)?;
            message.each_chunk("shapes", [row_rates.len(), factors], f32::is_finite, |first, chunk| {
                for (item, theirs) in (first..).zip(chunk.chunks(factors)) {
                    // Each worker's shapes include the prior, which counts once.
                    let sums = shapes.values_mut(item).iter_mut();
                    sums.zip(theirs).for_each(|(sum, part)| *sum += part - prior.shape);
                }
            })?;
            totals.push(message.take("totals")?);
        }
        self.items = Some(Gammas::restore(prior, shapes, row_rates, sum_in_order(factors, &totals), job)?);
        job.advance(1);
        Ok(())
    }

    /// Gathers what each worker's [`HpfShard::finish_round`] returned, and applies the stopping rule.
    pub fn end_round(&mut self, messages: &[&[u8]], job: &Job) -> Result<()> {
        ensure!(messages.len() == self.workers(), "expected a message from each worker");
        let items = self.items.take().ok_or_else(|| invalid!("the round has had no iteration"))?;
        let mut shapes = Matrix::zeros(self.pairs.rows(), self.hpf.shared.factors)?;
        let mut row_rates = Vec::new();
        let mut factor_rates = Vec::new();
        let mut likelihood = 0.0;
        for (message, users) in messages.iter().zip(&self.shards) {
            let message = Archive::open(message)?;
            let theirs =
                Matrix::load(&message, &array_name(Side::Users, "shapes"), users.len(), shapes.factors)?;
            shapes.place(&theirs, users.start as u32..);
            row_rates.extend(message.take::<f32>(&array_name(Side::Users, "row_rates"))?);
            factor_rates = message.take(&array_name(Side::Users, "factor_rates"))?;
            likelihood += message.take::<f64>("likelihood")?.iter().sum::<f64>();
        }
        let users = Gammas::restore(self.hpf.prior(Side::Users), shapes, row_rates, factor_rates, job)?;
        self.posterior = Some(HpfPosterior { users, items });
        self.progress.end_round(likelihood / self.watched as f64);
        Ok(())
    }

    /// All that must be the same for a run to be resumed.
    pub fn identity(&self) -> String {
        let pairs = &self.train.data.pairs;
        let sums = [pairs.sum(|value| value), pairs.sum(|value| value * value)];
        serde_json::json!([self.settings.description.values, pairs.rows(), pairs.columns, sums]).to_string()
    }

    pub fn checkpoint(&self) -> Result<Parts<'_>> {
        let mut parts = Parts::default();
        self.posterior.as_ref().ok_or_else(|| invalid!("no round is done yet"))?.save(&mut parts);
        parts.put_json("progress", &self.progress);
        Ok(parts)
    }

    pub fn resume(&mut self, checkpoint: &Archive, job: &Job) -> Result<()> {
        self.progress = checkpoint.take_json("progress")?;
        sound("progress", self.progress.done < 1 << 32)?;
        self.posterior = Some(self.hpf.load_posterior(checkpoint, &self.train.data, job)?);
        Ok(())
    }

    /// Hands over the posterior.
    pub fn finish(&mut self, columns: EventColumns) -> Result<Recommender> {
        let posterior = self.posterior.take().ok_or_else(|| invalid!("no round is done yet"))?;
        let scorer = HpfScorer::shared(posterior, self.train.scaling, self.progress.checks.clone());
        Ok(Recommender::new(Composition::Single(self.settings.clone()), columns, self.train.clone(), scorer))
    }
}
