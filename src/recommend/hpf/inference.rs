//! HPF's fit, by coordinate ascent, and the scorer that the posterior's means are.

use super::bound::log_likelihood;
use super::cluster;
use super::gammas::Gammas;
use super::posterior::{Hpf, HpfPosterior};
use super::stopping::{HpfProgress, LAST_ITERATIONS, LikelihoodCheck, PairHoldout, PairSplit};
use crate::recommend::algorithm::*;

/// After a warm start. More come nearer to a refit, and to its cost.
const UPDATE_ITERATIONS: usize = 20;
/// Each is a pass over the new users' pairs. With fewer, a user's tastes stay nearer the prior.
const FOLD_IN_ITERATIONS: usize = 50;

pub fn settings(arguments: &Arguments) -> Result<RecommenderSettings> {
    RecommenderSettings::read("HPF", arguments, Hpf::read)
}

fn iterate(posterior: &mut HpfPosterior, pairs: &PairSplit, iterations: usize, job: &Job) -> Result<()> {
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

impl RecommenderAlgorithm for Hpf {
    fn scaling(&self, pairs: &Pairs, _: bool) -> Scaling {
        self.shared.scaling(pairs)
    }

    fn iterations(&self, is_update: bool) -> Option<usize> {
        if is_update { Some(UPDATE_ITERATIONS) } else { self.iterations }
    }

    fn fit(&self, train: &ScaledLog, warm: Option<WarmStart>, job: &Job) -> Result<DynScorer> {
        let iterations = self.iterations(warm.is_some());
        let [users, items] = [train.data.users.keys()?, train.data.items.keys()?];
        let pairs = train.pairs();
        let holdout = PairHoldout { users, items, seed: self.shared.seed };
        let is_holding = iterations.is_none() && PairHoldout::is_of_use(holdout.count(&pairs), pairs.count());
        // Pairs are transposed before a posterior is made, so that their peaks of memory do not add up.
        let mut pairs = PairSplit::new(pairs, is_holding.then_some(holdout), job)?;
        let mut posterior = HpfPosterior::of(|side| {
            let keys = side.pick(users, items);
            let Some(warm) = warm else { return self.cold_start(side, keys, job) };
            let old = &warm.scorer_as::<HpfScorer>()?.posterior;
            let places = side.pick(&warm.positions.users, &warm.positions.items);
            self.warm_start(side, keys, side.pick(&old.users, &old.items), places, job)
        })?;
        let mut progress = HpfProgress { done: 0, last: iterations, checks: Vec::new() };
        while progress.last.is_none() {
            iterate(&mut posterior, &pairs, progress.round(), job)?;
            let sum = log_likelihood(&posterior.users, &posterior.items, pairs.watched(), job)?;
            progress.end_round(sum / pairs.watched().count() as f64);
        }
        if is_holding {
            drop(pairs);
            pairs = PairSplit::new(train.pairs(), None, job)?;
        }
        iterate(&mut posterior, &pairs, iterations.unwrap_or(LAST_ITERATIONS), job)?;
        Ok(HpfScorer::shared(posterior, train.scaling, progress.checks))
    }

    fn fit_on_cluster(&self, log: &ShardedLog, sample: &ScaledLog, job: &Job) -> Result<SavedScorer> {
        let (posterior, checks) = cluster::fit(self, log, sample.scaling, job)?;
        SavedScorer::of(&*HpfScorer::shared(posterior, sample.scaling, checks))
    }

    fn load(&self, train: &ScaledLog, record: Value, archive: &Archive, job: &Job) -> Result<DynScorer> {
        let posterior = self.load_posterior(archive, &train.data, job)?;
        Ok(HpfScorer::shared(posterior, train.scaling, read_record(record["checks"].clone())?))
    }
}

pub struct HpfScorer {
    pub posterior: HpfPosterior,
    scaling: Scaling,
    checks: Vec<LikelihoodCheck>,
    means: Cached<Factors>,
}

impl HpfScorer {
    fn shared(posterior: HpfPosterior, scaling: Scaling, checks: Vec<LikelihoodCheck>) -> DynScorer {
        Arc::new(Self { posterior, scaling, checks, means: Cached::default() })
    }
}

impl ItemScorer for HpfScorer {
    fn factors(&self) -> Result<Option<&Factors>> {
        let HpfPosterior { users, items } = &self.posterior;
        self.means.get(|| Ok(Factors::new(users.means()?, items.means()?))).map(Some)
    }

    fn fold_in(&self, queries: Queries, job: &Job) -> Result<Matrix> {
        let items = &self.posterior.items;
        let prior = self.posterior.users.prior;
        let pairs = self.scaling.apply(queries);
        let shapes = Matrix::filled(pairs.rows(), items.shapes.factors, prior.shape)?;
        let mut users = Gammas::restore(prior, shapes, vec![1.0; pairs.rows()], items.totals.clone(), job)?;
        for _ in 0..FOLD_IN_ITERATIONS {
            users.update(items, Some(&pairs), job)?;
        }
        users.means()
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.posterior.save(parts);
    }

    fn record(&self) -> Value {
        json!({ "checks": self.checks })
    }
}
