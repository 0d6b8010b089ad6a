//! The weights from item to item, and the recommender that sums them over a history.

use std::borrow::Cow;

use serde::Deserialize;

use super::{cluster, ridge};
use crate::data::{Reindexed, Shape};
use crate::rank::{Accumulator, Scores};
use crate::recommend::algorithm::*;
use crate::recommend::log::Query;
use crate::recommend::sparse::{PopularityFill, listed_similarities, sparse_product};
use crate::runtime::ObjectPool;

/// The default. More come nearer to EASE, and an item's regression costs the cube of their number.
pub const NEIGHBORS: usize = 100;

/// For each item, what having it adds to the score of each other one.
pub struct ItemWeights {
    pub matrix: Pairs,
    symmetric: Cached<Pairs>,
}

impl ItemWeights {
    pub fn fit(pairs: &Pairs, neighbors: usize, job: &Job) -> Result<Self> {
        Ok(Self { matrix: ridge::weights(pairs, neighbors, job)?, symmetric: Cached::default() })
    }

    pub fn fit_on_cluster(log: &ShardedLog, scaling: Scaling, neighbors: usize, job: &Job) -> Result<Self> {
        let matrix = log.cluster.retrying(|| cluster::weights(log, scaling, neighbors, job))?;
        Ok(Self { matrix, symmetric: Cached::default() })
    }

    pub fn load(archive: &Archive, name: &str, items: usize) -> Result<Self> {
        let matrix = Pairs::load(archive, name, Shape { rows: items, columns: items }, f32::is_finite)?;
        Ok(Self { matrix, symmetric: Cached::default() })
    }

    /// The items whose weight for `item` and its weight for them have a positive mean, with that mean.
    pub fn similar(&self, item: u32, job: &Job) -> Result<Vec<(u32, f32)>> {
        let symmetric = self.symmetric.get(|| {
            let same = Vec::from_iter(0..self.matrix.columns as u32);
            let back = self.matrix.transposed(job)?;
            let parts = [&self.matrix, &back].map(|pairs| Reindexed { pairs, rows: &same, columns: &same });
            let sums = Pairs::merged(&parts, self.matrix.shape(), job)?;
            Ok(sums.filter_map(|pair| (pair.value > 0.0).then_some(pair.value / 2.0)))
        })?;
        Ok(symmetric.entries_of(item).collect())
    }

    /// The terms of the score that some items, each with its value, give `item`.
    pub fn terms(&self, history: impl IntoIterator<Item = (u32, f32)>, item: u32) -> Vec<(u32, f32)> {
        let term = |(source, value): (u32, f32)| Some((source, value * self.matrix.get(source, item)?));
        history.into_iter().filter_map(term).collect()
    }
}

#[derive(Serialize)]
struct Neighbors {
    neighbors: usize,
    counts: CountTransform,
    seed: u64,
}

pub fn settings(arguments: &Arguments) -> Result<RecommenderSettings> {
    RecommenderSettings::read("Neighbors", arguments, |given| {
        Ok(Neighbors {
            neighbors: given.or("neighbors", NEIGHBORS).whole(1, 1000)? as usize,
            counts: given.or("counts", "binary").choice(&[CountTransform::Binary, CountTransform::Log])?,
            seed: given.seed()?,
        })
    })
}

#[derive(Deserialize, Serialize)]
struct NeighborsRecord {
    /// Whether the items that nothing speaks for come in order of popularity, and not of id.
    fills_by_popularity: bool,
}

struct NeighborsScorer {
    weights: ItemWeights,
    scaling: Scaling,
    /// The scaled pairs of the training log.
    pairs: Pairs,
    record: NeighborsRecord,
    fill: PopularityFill,
    accumulators: ObjectPool<Accumulator>,
}

fn scorer(weights: ItemWeights, scaling: Scaling, pairs: Pairs, record: NeighborsRecord) -> DynScorer {
    let popularity = if record.fills_by_popularity { pairs.column_sums() } else { vec![0.0; pairs.columns] };
    let fill = PopularityFill::new(&popularity);
    Arc::new(NeighborsScorer { weights, scaling, pairs, record, fill, accumulators: ObjectPool::default() })
}

impl RecommenderAlgorithm for Neighbors {
    fn scaling(&self, pairs: &Pairs, _: bool) -> Scaling {
        Scaling::choose(Auto::Fixed(self.counts), 1.0, pairs)
    }

    fn fit(&self, train: &ScaledLog, _: Option<WarmStart>, job: &Job) -> Result<DynScorer> {
        let pairs = train.pairs();
        let weights = ItemWeights::fit(&pairs, self.neighbors, job)?;
        Ok(scorer(weights, train.scaling, pairs, NeighborsRecord { fills_by_popularity: true }))
    }

    fn fit_on_cluster(&self, log: &ShardedLog, sample: &ScaledLog, job: &Job) -> Result<SavedScorer> {
        let weights = ItemWeights::fit_on_cluster(log, sample.scaling, self.neighbors, job)?;
        let record = NeighborsRecord { fills_by_popularity: true };
        SavedScorer::of(&*scorer(weights, sample.scaling, sample.pairs(), record))
    }

    fn load(&self, train: &ScaledLog, record: Value, archive: &Archive, _: &Job) -> Result<DynScorer> {
        let weights = ItemWeights::load(archive, "links", train.data.items.count())?;
        Ok(scorer(weights, train.scaling, train.pairs(), read_record(record)?))
    }
}

impl ItemScorer for NeighborsScorer {
    fn scores<'a>(&'a self, queries: Queries<'a>, _: Option<&[u32]>, _: &Job) -> Result<Scores<'a>> {
        let Self { weights, scaling, pairs, fill, accumulators, .. } = self;
        let rows = if queries.are_known { Cow::Borrowed(pairs) } else { Cow::Owned(scaling.apply(queries)) };
        Ok(sparse_product(rows, &weights.matrix, Some(fill), accumulators))
    }

    fn similarities(&self, job: &Job) -> Result<Scores<'_>> {
        listed_similarities(self.pairs.columns, |item, job| self.weights.similar(item, job), job)
    }

    fn reasons(&self, query: &Query, item: u32) -> Result<Vec<(u32, f32)>> {
        Ok(self.weights.terms(self.scaling.of_query(query), item))
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.weights.matrix.save(parts, "links");
    }

    fn record(&self) -> Value {
        json!(self.record)
    }
}
