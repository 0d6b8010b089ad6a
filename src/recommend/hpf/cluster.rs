//! HPF on a cluster, exactly: each worker updates its own users, and the driver adds up their parts of the items.

use serde::Deserialize;

use super::bound::log_likelihood;
use super::gammas::{Gammas, array_name};
use super::posterior::{Hpf, HpfPosterior};
use super::stopping::{HpfProgress, LikelihoodCheck, PairHoldout, PairSplit};
use crate::archive::sound;
use crate::cluster::{OwnMessage, REQUEST, request};
use crate::error::invalid;
use crate::linalg::sum_in_order;
use crate::recommend::algorithm::*;
use crate::recommend::log::{Ids, Side, Stage, StageInputs, StageKind};

#[derive(Clone, Copy, Deserialize, Serialize)]
enum HpfRequest {
    CountHeld,
    /// For the worker's part of the items' new shapes, and its users' totals.
    Iterate {
        is_holding: bool,
    },
    /// For its users, and the log-likelihood of the pairs that it watches.
    EndRound,
}

pub struct HpfStage {
    hpf: Hpf,
    ids: [Ids; 2],
    all: Pairs,
    users: Gammas,
    split: Option<PairSplit>,
}

/// A side as a message has it, or else as it starts.
fn side_in(hpf: &Hpf, message: &Archive, side: Side, ids: &Ids, job: &Job) -> Result<Gammas> {
    match message.has(&array_name(side, "shapes")) {
        true => hpf.load_side(message, side, ids.count(), job),
        false => hpf.cold_start(side, ids.keys()?, job),
    }
}

impl Stage for HpfStage {
    /// Its own message is its reply at the end of the last round, if there was one.
    fn start(inputs: StageInputs, job: &Job) -> Result<Self> {
        let (hpf, scaling): (Hpf, Scaling) = inputs.settings()?;
        let ids = [inputs.data.users.clone(), inputs.data.items.clone()];
        let users = side_in(&hpf, inputs.own, Side::Users, &inputs.data.users, job)?;
        Ok(Self { hpf, ids, all: inputs.pairs(scaling), users, split: None })
    }

    fn answer(&mut self, request: &Archive, job: &Job) -> Result<Vec<u8>> {
        let [users, items] = &self.ids;
        let holdout = PairHoldout { users: users.keys()?, items: items.keys()?, seed: self.hpf.shared.seed };
        let sent_items = || side_in(&self.hpf, request, Side::Items, items, job);
        let mut items;
        let mut reply = Parts::default();
        match request.take_json(REQUEST)? {
            HpfRequest::CountHeld => reply.put_json("held", &holdout.count(&self.all)),
            HpfRequest::Iterate { is_holding } => {
                let split_anew = || PairSplit::new(self.all.clone(), is_holding.then_some(holdout), job);
                let split = self.split.take().filter(|split| split.held.is_some() == is_holding);
                let pairs = self.split.insert(split.map_or_else(split_anew, Ok)?);
                items = sent_items()?;
                items.update_shapes(&self.users, &pairs.by_item, job)?;
                self.users.update(&items, Some(&pairs.by_user), job)?;
                items.shapes.save(&mut reply, "shapes");
                reply.put("totals", &self.users.totals);
            }
            HpfRequest::EndRound => {
                let watched = self.split.as_ref().map_or(&self.all, PairSplit::watched);
                reply.put("likelihood", vec![log_likelihood(&self.users, &sent_items()?, watched, job)?]);
                self.users.save(&mut reply, Side::Users);
            }
        }
        reply.to_bytes()
    }
}

/// The state after a whole round, from which the workers can start again.
struct HpfRound {
    progress: HpfProgress,
    items: Gammas,
    /// Each worker's last reply.
    users: Vec<Vec<u8>>,
}

struct HpfDriver<'a> {
    hpf: &'a Hpf,
    log: &'a ShardedLog<'a>,
    scaling: Scaling,
}

fn with_items(what: HpfRequest, items: &Gammas) -> Parts<'_> {
    let mut parts = request(&what);
    items.save(&mut parts, Side::Items);
    parts
}

impl HpfRound {
    fn parts(&self) -> Parts<'_> {
        let mut parts = Parts::default();
        parts.put_json("progress", &self.progress);
        self.items.save(&mut parts, Side::Items);
        self.users
            .iter()
            .enumerate()
            .for_each(|(worker, reply)| parts.put(&format!("users.{worker}"), reply));
        parts
    }
}

impl HpfDriver<'_> {
    fn first_round(&self, job: &Job) -> Result<HpfRound> {
        Ok(HpfRound {
            progress: HpfProgress { done: 0, last: self.hpf.iterations, checks: Vec::new() },
            items: self.hpf.cold_start(Side::Items, self.log.ids.items.keys()?, job)?,
            users: vec![Parts::default().to_bytes()?; self.log.cluster.workers],
        })
    }

    fn saved_round(&self, saved: &Archive, job: &Job) -> Result<HpfRound> {
        let progress: HpfProgress = saved.take_json("progress")?;
        sound("progress", progress.done < 1 << 32)?;
        let users = (0..self.log.cluster.workers).map(|worker| saved.take(&format!("users.{worker}")));
        let items = self.hpf.load_side(saved, Side::Items, self.log.ids.items.count(), job)?;
        Ok(HpfRound { progress, items, users: users.collect::<Result<_>>()? })
    }

    /// Starts the workers from a `round`. Returns how many pairs the stopping rule would hold out, if that is of use.
    fn start(&self, round: &HpfRound, job: &Job) -> Result<Option<usize>> {
        let own = |worker: usize| Ok(round.users[worker].clone());
        self.log.start_with(StageKind::Hpf, &(self.hpf, self.scaling), own, job)?;
        let mut held = 0;
        let count = |reply: &Archive| reply.take_json("held").map(|theirs: usize| held += theirs);
        self.log.cluster.ask_all(&request(&HpfRequest::CountHeld), job, count)?;
        Ok(PairHoldout::is_of_use(held, self.log.pairs).then_some(held))
    }

    fn iterate(&self, items: &Gammas, asked: Parts, job: &Job) -> Result<Gammas> {
        let cluster = self.log.cluster;
        let factors = self.hpf.shared.factors;
        // Each worker's shapes include the prior, which counts once.
        let surplus = (cluster.workers - 1) as f32 * items.prior.shape;
        let mut shapes = Matrix::filled(items.shapes.rows(), factors, -surplus)?;
        let mut totals = Vec::new();
        cluster.ask_all(&asked, job, |reply| {
            totals.push(reply.take("totals")?);
            shapes.add_saved(reply, "shapes")
        })?;
        job.advance(1);
        Gammas::restore(items.prior, shapes, items.next_row_rates(), sum_in_order(factors, &totals), job)
    }

    fn next_round(&self, last: &HpfRound, held: Option<usize>, job: &Job) -> Result<HpfRound> {
        let is_holding = last.progress.last.is_none() && held.is_some();
        let iterate = HpfRequest::Iterate { is_holding };
        // A cold start cannot be saved exactly, so each worker makes its own.
        let first =
            if last.progress.done == 0 { request(&iterate) } else { with_items(iterate, &last.items) };
        let mut items = self.iterate(&last.items, first, job)?;
        for _ in 1..last.progress.round() {
            items = self.iterate(&items, with_items(iterate, &items), job)?;
        }
        let everyone = (0..self.log.cluster.workers).map(OwnMessage::empty).collect::<Result<_>>()?;
        let replies = self.log.cluster.ask(&with_items(HpfRequest::EndRound, &items), everyone, job)?;
        let users = replies.collect::<Result<Vec<_>>>()?;
        let mut likelihood = 0.0;
        for reply in &users {
            likelihood += Archive::open(reply)?.take::<f64>("likelihood")?.iter().sum::<f64>();
        }
        let mut progress = last.progress.clone();
        progress.end_round(likelihood / held.unwrap_or(self.log.pairs) as f64);
        Ok(HpfRound { progress, items, users })
    }

    fn all_users(&self, replies: Vec<Vec<u8>>, job: &Job) -> Result<Gammas> {
        let mut shapes = Matrix::zeros(self.log.ids.users.count(), self.hpf.shared.factors)?;
        let mut row_rates = vec![0.0; shapes.rows()];
        let mut factor_rates = None;
        for (reply, places) in replies.into_iter().zip(&self.log.users) {
            let theirs = self.hpf.load_side(&Archive::open(&reply)?, Side::Users, places.len(), job)?;
            shapes.place(&theirs.shapes, places.iter().copied());
            places.iter().zip(&theirs.row_rates).for_each(|(&place, &rate)| row_rates[place as usize] = rate);
            factor_rates = Some(theirs.factor_rates);
        }
        let factor_rates = factor_rates.ok_or_else(|| invalid!("a cluster needs a worker"))?;
        Gammas::restore(self.hpf.prior(Side::Users), shapes, row_rates, factor_rates, job)
    }
}

pub fn fit(
    hpf: &Hpf,
    log: &ShardedLog,
    scaling: Scaling,
    job: &Job,
) -> Result<(HpfPosterior, Vec<LikelihoodCheck>)> {
    let driver = HpfDriver { hpf, log, scaling };
    let sizes = [log.ids.users.count(), log.ids.items.count(), log.pairs];
    let checkpoint = log.cluster.checkpoint(json!([hpf, scaling, sizes, log.sum]))?;
    let resumed = checkpoint.resume(|saved| driver.saved_round(saved, job))?;
    let mut round = resumed.map_or_else(|| driver.first_round(job), Ok)?;
    // What `start` returned, for as long as the workers are at `round`.
    let mut started = None;
    while round.progress.round() > 0 {
        round = log.cluster.retrying(|| {
            let held = started.take().map_or_else(|| driver.start(&round, job), Ok)?;
            driver.next_round(&round, held, job).inspect(|_| started = Some(held))
        })?;
        checkpoint.save(|| Ok(round.parts()))?;
    }
    let users = driver.all_users(round.users, job)?;
    checkpoint.finish()?;
    Ok((HpfPosterior { users, items: round.items }, round.progress.checks))
}
