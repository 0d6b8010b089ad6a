//! A log that no node holds: each worker has a [`Shard`] of the users, and all know the same items.
//!
//! A fit is one or more *stages*. The driver starts one, and its requests then go to each worker's [`Stage`].

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::ids::{Ids, Side};
use super::interactions::Interactions;
use super::query::Queries;
use super::scaling::Scaling;
use super::shards::is_sampled;
use crate::archive::{Archive, Parts};
use crate::cluster::{Cluster, OwnMessage};
use crate::data::{Pairs, Shape};
use crate::error::Result;
use crate::linalg::Matrix;
use crate::runtime::Job;

/// The driver's sample has about as many events as a shard, or this many if that is more.
const LEAST_SAMPLE: usize = 250_000;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum StageKind {
    Als,
    Graph,
    Hpf,
    Ridge,
    Transitions,
}

/// A request that is for no stage.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub enum ShardRequest {
    Survey,
    ScaledSum { scaling: Scaling, now: f64 },
    Events { share: f32 },
    Start { stage: StageKind, now: f64 },
}

#[derive(Deserialize, Serialize)]
struct ShardSizes {
    events: usize,
    sum: f64,
}

/// One worker's users, among all the items.
pub struct Shard(pub Interactions);

/// A worker's side of a stage.
pub trait Stage: Send + Sync {
    fn start(inputs: StageInputs, job: &Job) -> Result<Self>
    where
        Self: Sized;

    fn answer(&mut self, request: &Archive, job: &Job) -> Result<Vec<u8>>;
}

#[derive(Clone, Copy)]
pub struct StageInputs<'a> {
    pub data: &'a Interactions,
    pub now: f64,
    pub shared: &'a Archive<'a>,
    pub own: &'a Archive<'a>,
}

/// The driver's side.
pub struct ShardedLog<'a> {
    pub cluster: &'a Cluster,
    /// All the users and items, with their features, and no events.
    pub ids: &'a Interactions,
    /// The positions among those of each shard's users.
    pub users: Vec<Vec<u32>>,
    /// Each item's number of users.
    pub item_users: Vec<u32>,
    pub pairs: usize,
    /// Of all the values.
    pub sum: f64,
    events: usize,
    /// The end of the sample, from which all the shards measure ages.
    now: f64,
}

/// A reply for [`ShardedLog::sum_of_replies`], with a row for each item.
pub fn summand(matrix: &Matrix) -> Parts<'_> {
    let mut parts = Parts::default();
    matrix.save(&mut parts, "summand");
    parts
}

fn scaled_pairs(data: &Interactions, scaling: Scaling, now: f64) -> Pairs {
    scaling.apply(Queries { time: now, ..data.queries() })
}

impl ShardRequest {
    const NAME: &str = "shard_request";

    fn parts<'a>(self) -> Parts<'a> {
        let mut parts = Parts::default();
        parts.put_json(Self::NAME, &self);
        parts
    }

    pub fn of(request: &Archive) -> Result<Option<Self>> {
        request.has(Self::NAME).then(|| request.take_json(Self::NAME)).transpose()
    }
}

impl StageInputs<'_> {
    pub fn settings<T: DeserializeOwned>(self) -> Result<T> {
        self.shared.take_json("settings")
    }

    pub fn item_users(self) -> Result<Vec<u32>> {
        self.shared.take_checked("item_users", self.data.items.count(), |_| true)
    }

    pub fn pairs(self, scaling: Scaling) -> Pairs {
        scaled_pairs(self.data, scaling, self.now)
    }
}

impl Shard {
    /// From its `pieces` of each part of the log, in order, and the log's [`Interactions::catalogue`].
    pub fn new(pieces: Vec<Interactions>, catalogue: Interactions, job: &Job) -> Result<Self> {
        let all = Interactions::united(pieces, job)?;
        // Its events have their places in the whole log by now, so the shards are put together with no delay.
        Ok(Self(Interactions { rows: 0, ..all.among(all.users.clone(), catalogue.items, job)? }))
    }

    pub fn answer(&self, request: ShardRequest, job: &Job) -> Result<Vec<u8>> {
        let data = &self.0;
        let mut reply = Parts::default();
        match request {
            ShardRequest::Survey => {
                data.users.save(&mut reply, "user")?;
                reply.put("user_items", data.degrees(Side::Users));
                reply.put("item_users", data.degrees(Side::Items));
                reply.put_json(
                    "sizes",
                    &ShardSizes { events: data.events(), sum: data.pairs.sum(|value| value) },
                );
            }
            ShardRequest::ScaledSum { scaling, now } => {
                reply.put_json("sum", &scaled_pairs(data, scaling, now).sum(|value| value));
            }
            ShardRequest::Events { share } => {
                return data.of_users(|key| is_sampled(key, share), job)?.to_bytes();
            }
            ShardRequest::Start { .. } => {}
        }
        reply.to_bytes()
    }
}

impl<'a> ShardedLog<'a> {
    /// Also returns a sample of the users, among all the items.
    pub fn open(cluster: &'a Cluster, ids: &'a Interactions, job: &Job) -> Result<(Self, Interactions)> {
        let log = cluster.retrying(|| Self::surveyed(cluster, ids, job))?;
        let mut share = (LEAST_SAMPLE as f32 / log.events as f32).max(1.0 / cluster.workers as f32);
        let mut sample = log.events_of(share, job)?;
        while sample.pairs.count() == 0 {
            share *= 2.0;
            sample = log.events_of(share, job)?;
        }
        Ok((Self { now: sample.end(), ..log }, sample))
    }

    fn surveyed(cluster: &'a Cluster, ids: &'a Interactions, job: &Job) -> Result<Self> {
        let item_users = vec![0; ids.items.count()];
        let mut log =
            Self { cluster, ids, users: Vec::new(), item_users, pairs: 0, sum: 0.0, events: 0, now: 0.0 };
        let mut user_items = vec![0; ids.users.count()];
        cluster.ask_all(&ShardRequest::Survey.parts(), job, |reply| {
            let users = ids.users.find_all("users", &Ids::load(reply, "user")?.column(), job)?;
            for (&user, items) in users.iter().zip(reply.take("user_items")?) {
                user_items[user as usize] = items;
                log.pairs += items as usize;
            }
            log.users.push(users);
            log.item_users
                .iter_mut()
                .zip(reply.take::<u32>("item_users")?)
                .for_each(|(sum, users)| *sum += users);
            let ShardSizes { events, sum } = reply.take_json("sizes")?;
            log.events += events;
            log.sum += sum;
            Ok(())
        })?;
        ids.check_trainable_with(log.pairs, |side| side.pick(&user_items, &log.item_users).clone())?;
        Ok(log)
    }

    pub fn shape(&self) -> Shape {
        self.ids.pairs.shape()
    }

    /// The events of a `share` of the users, among all the items. With a share of 1 it is the whole log.
    pub fn events_of(&self, share: f32, job: &Job) -> Result<Interactions> {
        let parts = self.replies(ShardRequest::Events { share }, job, Interactions::of_message)?;
        let keys = self.ids.users.keys()?;
        let (users, _) = self.ids.users.subset(|user| is_sampled(keys[user as usize], share))?;
        let events = Interactions::united(parts, job)?.among(users, self.ids.items.clone(), job)?;
        Ok(Interactions { rows: self.ids.rows, ..events })
    }

    /// The sum of all the pairs' scaled values.
    pub fn scaled_sum(&self, scaling: Scaling, job: &Job) -> Result<f64> {
        let request = ShardRequest::ScaledSum { scaling, now: self.now };
        Ok(self.replies(request, job, |reply| reply.take_json::<f64>("sum"))?.into_iter().sum())
    }

    fn replies<T>(
        &self,
        request: ShardRequest,
        job: &Job,
        read: impl Fn(&Archive) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.cluster.retrying(|| {
            let mut replies = Vec::new();
            self.cluster
                .ask_all(&request.parts(), job, |reply| read(reply).map(|read| replies.push(read)))?;
            Ok(replies)
        })
    }

    /// Starts a stage on every worker, in place of the last.
    pub fn start(&self, stage: StageKind, settings: &impl Serialize, job: &Job) -> Result<()> {
        self.start_with(stage, settings, |_| Parts::default().to_bytes(), job)
    }

    /// Likewise, with a message of its `own` for each worker.
    pub fn start_with(
        &self,
        stage: StageKind,
        settings: &impl Serialize,
        own: impl Fn(usize) -> Result<Vec<u8>>,
        job: &Job,
    ) -> Result<()> {
        let mut shared = ShardRequest::Start { stage, now: self.now }.parts();
        shared.put_json("settings", settings);
        shared.put("item_users", &self.item_users);
        let own = (0..self.cluster.workers).map(|worker| Ok(OwnMessage { worker, bytes: own(worker)? }));
        self.cluster.ask(&shared, own.collect::<Result<_>>()?, job)?.try_for_each(|reply| reply.map(drop))
    }

    /// Adds up each worker's [`summand`], which has so many `factors`.
    pub fn sum_of_replies(&self, request: &Parts, factors: usize, job: &Job) -> Result<Matrix> {
        let mut sum = Matrix::zeros(self.item_users.len(), factors)?;
        self.cluster.ask_all(request, job, |reply| sum.add_saved(reply, "summand"))?;
        Ok(sum)
    }
}
