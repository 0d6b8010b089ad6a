//! HPF's fit, by coordinate ascent.

use std::sync::Arc;

use serde_json::Value;

use super::bound::log_likelihood;
use super::posterior::{HpfPosterior, HpfScorer};
use super::settings::Hpf;
use super::stopping::{CHECK_EVERY, LAST_ITERATIONS, LikelihoodHistory, PairSplit};
use crate::archive::Archive;
use crate::data::Pairs;
use crate::error::Result;
use crate::recommend::algorithm::{
    RecommenderAlgorithm, RecommenderSettings, ScaledLog, WarmStart, read_record,
};
use crate::recommend::log::{Interactions, Scaling, Side};
use crate::recommend::scorer::DynScorer;
use crate::runtime::Job;
use crate::settings::Arguments;

/// After a warm start. More come nearer to a refit, and to its cost.
const UPDATE_ITERATIONS: usize = 20;

pub fn settings(arguments: &Arguments) -> Result<RecommenderSettings> {
    RecommenderSettings::read("HPF", arguments, Hpf::read)
}

/// Each side passes over its own copy of the pairs, so that no two threads write one row.
pub struct PairsBySide {
    pub by_user: Pairs,
    pub by_item: Pairs,
}

impl PairsBySide {
    pub fn new(by_user: Pairs, job: &Job) -> Result<Self> {
        Ok(Self { by_item: by_user.transposed(job)?, by_user })
    }
}

fn iterate(posterior: &mut HpfPosterior, pairs: &PairsBySide, iterations: usize, job: &Job) -> Result<()> {
    let HpfPosterior { users, items } = posterior;
    for _ in 0..iterations {
        // In this order both sides split each count alike, and the items' rates see the new users.
        items.update_shapes(users, &pairs.by_item, job)?;
        users.update(items, Some(&pairs.by_user), job)?;
        items.update(users, None, job)?;
        job.advance(1);
    }
    Ok(())
}

fn first_posterior(
    hpf: &Hpf,
    data: &Interactions,
    warm: Option<WarmStart>,
    job: &Job,
) -> Result<HpfPosterior> {
    HpfPosterior::of(|side: Side| {
        let keys = data.ids(side).keys()?;
        let Some(warm) = warm else { return hpf.cold_start(side, keys, job) };
        let old = &warm.scorer_as::<HpfScorer>()?.posterior;
        let places = side.pick(&warm.positions.users, &warm.positions.items);
        hpf.warm_start(side, keys, side.pick(&old.users, &old.items), places, job)
    })
}

fn fit_until_flat(
    hpf: &Hpf,
    train: &ScaledLog,
    history: &mut LikelihoodHistory,
    job: &Job,
) -> Result<HpfPosterior> {
    let data = &train.data;
    let mut split = PairSplit::new(&train.pairs(), data.users.keys()?, data.items.keys()?, hpf.shared.seed);
    if !split.is_usable() {
        split = PairSplit { kept: train.pairs(), held: train.pairs() };
    }
    let pairs = PairsBySide::new(split.kept, job)?;
    let mut posterior = first_posterior(hpf, data, None, job)?;
    for iteration in (CHECK_EVERY..).step_by(CHECK_EVERY) {
        iterate(&mut posterior, &pairs, CHECK_EVERY, job)?;
        let sum = log_likelihood(&posterior.users, &posterior.items, &split.held, job)?;
        if history.should_stop(iteration, sum / split.held.count() as f64) {
            break;
        }
    }
    Ok(posterior)
}

impl RecommenderAlgorithm for Hpf {
    fn scaling(&self, pairs: &Pairs, _: bool) -> Scaling {
        self.shared.scaling(pairs)
    }

    fn iterations(&self, is_update: bool) -> Option<usize> {
        if is_update { Some(UPDATE_ITERATIONS) } else { self.iterations }
    }

    fn fit(&self, train: &ScaledLog, warm: Option<WarmStart>, job: &Job) -> Result<DynScorer> {
        let iterations = self.iterations(warm.is_some());
        let mut history = LikelihoodHistory::default();
        let stopped =
            iterations.is_none().then(|| fit_until_flat(self, train, &mut history, job)).transpose()?;
        // Pairs are transposed before a posterior is made, so that their peaks of memory do not add up.
        let pairs = PairsBySide::new(train.pairs(), job)?;
        let mut posterior = stopped.map_or_else(|| first_posterior(self, &train.data, warm, job), Ok)?;
        iterate(&mut posterior, &pairs, iterations.unwrap_or(LAST_ITERATIONS), job)?;
        Ok(Arc::new(HpfScorer::new(posterior, train.scaling, history)))
    }

    fn load(&self, train: &ScaledLog, record: Value, archive: &Archive, job: &Job) -> Result<DynScorer> {
        let posterior = self.load_posterior(archive, &train.data, job)?;
        Ok(Arc::new(HpfScorer::new(posterior, train.scaling, read_record(record)?)))
    }
}
