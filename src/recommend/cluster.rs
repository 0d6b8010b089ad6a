//! A recommender's fit on a cluster. It yields what a file would hold. Only then does the driver gather the log,
//! which every recommender keeps, and load the model.

use super::algorithm::*;
use super::als::AlsStage;
use super::hpf::HpfStage;
use super::log::{EventColumns, Interactions, Shard, ShardRequest, Stage, StageInputs, StageKind};
use super::model::{Composition, Recommender};
use super::neighbors::RidgeStage;
use super::ranker::{TransitionCounter, UserItemGraph};
use crate::cluster::Cluster;
use crate::error::invalid;

/// `ids` has all the users and items, and no events.
pub fn fit(
    settings: RecommenderSettings,
    columns: EventColumns,
    ids: &Interactions,
    cluster: &Cluster,
    job: &Job,
) -> Result<Recommender> {
    let (log, sample) = ShardedLog::open(cluster, ids, job)?;
    let sample = settings.scaled(sample.into(), columns.value.is_some())?;
    let SavedScorer { record, arrays } = settings.algorithm.fit_on_cluster(&log, &sample, job)?;
    let chosen = sample.scaling;
    drop(sample);
    let data = Arc::new(log.events_of(1.0, job)?);
    let train = ScaledLog { scaling: chosen.decaying(data.queries(), chosen.half_life()), data };
    let scorer = settings.algorithm.load(&train, record, &Archive::open(&arrays)?, job)?;
    Ok(Recommender::new(Composition::Single(settings), columns, train, scorer))
}

pub struct RecommenderWorker {
    shard: Shard,
    stage: Option<Box<dyn Stage>>,
}

fn start(stage: StageKind, inputs: StageInputs, job: &Job) -> Result<Box<dyn Stage>> {
    Ok(match stage {
        StageKind::Als => Box::new(AlsStage::start(inputs, job)?),
        StageKind::Graph => Box::new(UserItemGraph::start(inputs, job)?),
        StageKind::Hpf => Box::new(HpfStage::start(inputs, job)?),
        StageKind::Ridge => Box::new(RidgeStage::start(inputs, job)?),
        StageKind::Transitions => Box::new(TransitionCounter::start(inputs, job)?),
    })
}

impl RecommenderWorker {
    /// As [`Shard::new`].
    pub fn new(pieces: Vec<Interactions>, catalogue: Interactions, job: &Job) -> Result<Self> {
        Ok(Self { shard: Shard::new(pieces, catalogue, job)?, stage: None })
    }

    pub fn answer(&mut self, shared: &[u8], own: &[u8], job: &Job) -> Result<Vec<u8>> {
        let [shared, own] = [&Archive::open(&shared)?, &Archive::open(&own)?];
        let Some(request) = ShardRequest::of(shared)? else {
            return self.stage.as_mut().ok_or_else(|| invalid!("no stage has started"))?.answer(shared, job);
        };
        self.stage = None;
        if let ShardRequest::Start { stage, now } = request {
            self.stage = Some(start(stage, StageInputs { data: &self.shard.0, now, shared, own }, job)?);
        }
        self.shard.answer(request, job)
    }
}
