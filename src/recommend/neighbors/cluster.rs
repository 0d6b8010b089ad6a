//! The regressions on a cluster. Each worker has some of the targets, and is shown every shard's pairs in turn: once
//! to find the neighbours, and once for each batch of small matrices.

use std::ops::Range;

use serde::Deserialize;

use super::ridge::{
    BATCH_ENTRIES, Filling, Gram, ItemNumbers, Neighborhood, solve, triangle, with_penalties,
};
use crate::cluster::{REQUEST, request};
use crate::data::Shape;
use crate::linalg::Matrix;
use crate::memory::zeroed;
use crate::recommend::algorithm::*;
use crate::recommend::log::{Stage, StageInputs, StageKind, summand};
use crate::runtime::spans;

/// Until the last shard, a target keeps so many times its neighbours. An item that is dropped loses its sum so far.
const SPARE_NEIGHBORS: usize = 8;

#[derive(Clone, Deserialize, Serialize)]
enum RidgeRequest {
    /// For its part of each item's entry of the diagonal, and of the sum of its values.
    Sums,
    Pairs,
    /// This and the next come with a shard's pairs, and with the whole diagonal.
    FindNearest {
        size: usize,
    },
    /// `batch` is some of its targets.
    Fill {
        batch: Range<usize>,
        is_first: bool,
    },
    /// For the weights of that batch.
    Solve {
        batch: Range<usize>,
    },
}

pub struct RidgeStage {
    /// By the items' numbers.
    pairs: Pairs,
    item_sums: Vec<f32>,
    targets: Vec<Neighborhood>,
    /// For a batch's small matrices.
    room: Vec<f32>,
}

fn save_rows<'a>(pairs: &'a Pairs, parts: &mut Parts<'a>) {
    parts.put_json("rows", &pairs.rows());
    pairs.save(parts, "pairs");
}

fn load_rows(message: &Archive, items: usize) -> Result<Pairs> {
    Pairs::load(message, "pairs", Shape { rows: message.take_json("rows")?, columns: items }, f32::is_finite)
}

impl Stage for RidgeStage {
    fn start(inputs: StageInputs, job: &Job) -> Result<Self> {
        let scaled = inputs.pairs(inputs.settings()?);
        Ok(Self {
            pairs: ItemNumbers::new(&inputs.item_users()?).numbered(&scaled, job)?,
            item_sums: scaled.column_sums(),
            targets: Neighborhood::of_each(inputs.own.take("targets")?.into_iter())?,
            room: Vec::new(),
        })
    }

    fn answer(&mut self, request: &Archive, job: &Job) -> Result<Vec<u8>> {
        let items = self.pairs.columns;
        let shown = || Gram::new(load_rows(&request.member("shard")?, items)?, job);
        let diagonal = || request.take_checked("diagonal", items, f32::is_finite);
        let count = self.targets.len();
        let within = |batch: Range<usize>| batch.start.min(count)..batch.end.min(count);
        let weights;
        let mut reply = Parts::default();
        match request.take_json(REQUEST)? {
            RidgeRequest::Sums => {
                let diagonal = Gram::new(self.pairs.clone(), job)?.diagonal;
                let both = |item: usize, out: &mut [f32]| {
                    out.copy_from_slice(&[diagonal[item], self.item_sums[item]])
                };
                return summand(&Matrix::build(items, 2, both)?).to_bytes();
            }
            RidgeRequest::Pairs => save_rows(&self.pairs, &mut reply),
            RidgeRequest::FindNearest { size } => {
                shown()?.find_nearest(&mut self.targets, size, &diagonal()?, job)?
            }
            RidgeRequest::Fill { batch, is_first } => {
                let targets = &self.targets[within(batch)];
                let diagonal = &diagonal()?;
                if is_first {
                    self.room = zeroed(targets.iter().map(|near| triangle(near.items.len())).sum())?;
                }
                let filling = if is_first { Filling::First { diagonal } } else { Filling::Later };
                shown()?.fill(targets, &mut self.room, filling, job)?;
            }
            RidgeRequest::Solve { batch } => {
                let targets = &mut self.targets[within(batch)];
                solve(targets, &mut std::mem::take(&mut self.room), job)?;
                let row = |nth: usize| {
                    targets[nth].items.iter().copied().zip(targets[nth].values.clone()).collect()
                };
                weights = Pairs::from_rows(targets.len(), items, row);
                save_rows(&weights, &mut reply);
                reply.put("targets", Vec::from_iter(targets.iter().map(|near| near.target)));
            }
        }
        reply.to_bytes()
    }
}

/// As [`ItemNumbers::links`].
pub fn weights(log: &ShardedLog, scaling: Scaling, neighbors: usize, job: &Job) -> Result<Pairs> {
    let cluster = log.cluster;
    let items = log.item_users.len();
    // Dealt in turn, so that each worker has as many popular ones.
    let own_targets = |worker: usize| {
        let mut own = Parts::default();
        own.put("targets", Vec::from_iter((worker as u32..items as u32).step_by(cluster.workers)));
        own.to_bytes()
    };
    log.start_with(StageKind::Ridge, &scaling, own_targets, job)?;
    let sums = log.sum_of_replies(&request(&RidgeRequest::Sums), 2, job)?;
    let [diagonal, item_sums] = [0, 1].map(|column| sums.view().column(column).to_vec());
    let diagonal = with_penalties(&diagonal);
    let show = |shard: usize, what: RidgeRequest| {
        let mut shown = request(&what);
        shown.put("shard", cluster.ask_one(shard, &request(&RidgeRequest::Pairs), job)?);
        shown.put("diagonal", &diagonal);
        cluster.ask_all(&shown, job, |_| Ok(()))
    };

    for shard in 0..cluster.workers {
        let spare = if shard + 1 < cluster.workers { SPARE_NEIGHBORS } else { 1 };
        show(shard, RidgeRequest::FindNearest { size: spare * neighbors })?;
    }
    let mut solved = Vec::with_capacity(items);
    for batch in spans(0..items.div_ceil(cluster.workers), BATCH_ENTRIES.end / triangle(neighbors)) {
        for shard in 0..cluster.workers {
            show(shard, RidgeRequest::Fill { batch: batch.clone(), is_first: shard == 0 })?;
        }
        cluster.ask_all(&request(&RidgeRequest::Solve { batch }), job, |reply| {
            let weights = load_rows(reply, items)?;
            let targets =
                reply.take_checked("targets", weights.rows(), |target: u32| (target as usize) < items)?;
            solved.extend(targets.into_iter().enumerate().map(|(row, target)| Neighborhood {
                target,
                items: weights.row(row).to_vec(),
                values: weights.values_of(row).to_vec(),
            }));
            Ok(())
        })?;
    }
    ItemNumbers::new(&log.item_users).links(&solved, &item_sums, job)
}
