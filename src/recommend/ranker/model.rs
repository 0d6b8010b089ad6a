//! Fitting, updating, saving and loading a `Ranker`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::calibration::Calibration;
use super::candidates::{CandidateGenerator, is_weight};
use super::examples::RankingExamples;
use super::features::FeatureColumns;
use super::member::{MemberLog, MemberSource, MemberWeight, NamedMember};
use super::reranker::{LEAST_POSITIVES, Reranker};
use super::scoring::{RankerScores, TwoStageScorer};
use super::seasonality::Seasonality;
use super::trends::TimeScales;
use crate::archive::{Archive, Parts, sound};
use crate::data::Pairs;
use crate::error::Result;
use crate::rank::DynScores;
use crate::recommend::algorithm::{
    RecommenderAlgorithm, RecommenderSettings, ScaledLog, WarmStart, read_record,
};
use crate::recommend::log::{CountTransform, Horizons, Ids, Interactions, Queries, Query, Scaling};
use crate::recommend::scorer::{DynScorer, ItemScorer};
use crate::recommend::sparse::ListedSimilarities;
use crate::runtime::Job;
use crate::settings::{Arguments, Auto};
use crate::trees::Forest;

#[derive(Serialize)]
struct Ranker {
    seed: u64,
}

pub fn settings(arguments: &Arguments) -> Result<RecommenderSettings> {
    RecommenderSettings::read("Ranker", arguments, |given| Ok(Ranker { seed: given.seed()? }))
}

/// All that a full fit chose. An update keeps it, and fits only the members again.
#[derive(Clone, Deserialize, Serialize)]
struct RankerRecord {
    members: Vec<MemberWeight>,
    times: Option<TimeScales>,
    reranker: Reranker,
    /// Only where there are times, and yet the examples were held out at random.
    seasonality: Option<Seasonality>,
    /// The pairs that there were.
    pairs: usize,
}

struct RankerScorer {
    record: RankerRecord,
    stages: TwoStageScorer,
}

fn scorer(generator: CandidateGenerator, record: RankerRecord, job: &Job) -> Result<DynScorer> {
    let wanted = record.reranker.trees.as_ref().map_or(&[][..], |trees| &trees.features);
    let columns = FeatureColumns::new(&generator.feature_names(job)?, wanted)?;
    let offsets = record.seasonality.and_then(|seasonality| seasonality.offsets(&generator.log));
    let stages = TwoStageScorer { generator, reranker: record.reranker.clone(), columns, offsets };
    Ok(Arc::new(RankerScorer { record, stages }))
}

impl Ranker {
    fn log(&self, train: &ScaledLog, times: Option<TimeScales>) -> Arc<MemberLog> {
        MemberLog::new(train.data.clone(), times, train.scaling.unit, self.seed)
    }

    fn fit_both_stages(&self, train: &ScaledLog, job: &Job) -> Result<DynScorer> {
        let mut log = self.log(train, None);
        let mut in_time = None;
        let mut seasonality = None;
        if let Some(timeline) = &train.data.timeline
            && let horizons = Horizons::of(timeline)
            && let Some((horizon, half_life)) = horizons.length().zip(train.scaling.half_life())
        {
            log = self.log(train, Some(TimeScales { horizon, half_life }));
            let examples = RankingExamples::in_time(&log, timeline, &horizons, job)?;
            // Too few users may come back for the last horizons to teach anything.
            if examples.positives() >= LEAST_POSITIVES {
                in_time = Some(examples);
            } else {
                seasonality = Some(Seasonality::fit(timeline, log.items(), &horizons, horizon, job)?);
            }
        }
        let examples = in_time.map_or_else(|| RankingExamples::at_random(&log, job), Ok)?;
        let generator = CandidateGenerator::new(log, MemberSource::Fit, job)?;
        let reranker = Reranker::fit(&examples, &generator.members, self.seed, job)?;
        let listed = |member: &NamedMember| MemberWeight { name: member.name.into(), weight: member.weight };
        let members = generator.members.iter().map(listed).collect();
        let times = generator.log.times;
        let record = RankerRecord { members, times, reranker, seasonality, pairs: train.data.pairs.count() };
        scorer(generator, record, job)
    }
}

impl RankerScorer {
    /// The re-ranker serves until the log has grown by half, its horizon has doubled or halved, or its side
    /// features have new columns. Renewing it sooner would follow the log more closely, at several times the cost.
    fn can_update_to(&self, data: &Interactions) -> bool {
        let schema = |ids: &Ids| ids.features.as_ref().map(|features| features.table.schema());
        let old = &self.stages.generator.log.data;
        let horizon = data.timeline.as_ref().and_then(|timeline| Horizons::of(timeline).length());
        let is_horizon_alike = match (self.record.times, horizon) {
            (Some(times), Some(horizon)) => (0.5..=2.0).contains(&(horizon / times.horizon)),
            (times, horizon) => times.is_none() && horizon.is_none(),
        };
        is_horizon_alike
            && schema(&old.users) == schema(&data.users)
            && schema(&old.items) == schema(&data.items)
            && self.record.reranker.calibration.is_some()
            && 2 * data.pairs.count() / 3 < self.record.pairs
    }
}

impl RecommenderAlgorithm for Ranker {
    fn scaling(&self, pairs: &Pairs, _: bool) -> Scaling {
        Scaling::choose(Auto::Fixed(CountTransform::Log), 1.0, pairs)
    }

    fn fit(&self, train: &ScaledLog, warm: Option<WarmStart>, job: &Job) -> Result<DynScorer> {
        if let Some(warm) = warm
            && let old = warm.scorer_as::<RankerScorer>()?
            && old.can_update_to(&train.data)
        {
            let source =
                MemberSource::Update { members: &old.stages.generator.members, positions: warm.positions };
            let generator = CandidateGenerator::new(self.log(train, old.record.times), source, job)?;
            return scorer(generator, old.record.clone(), job);
        }
        self.fit_both_stages(train, job)
    }

    fn load(&self, train: &ScaledLog, record: Value, archive: &Archive, job: &Job) -> Result<DynScorer> {
        let mut record: RankerRecord = read_record(record)?;
        let Reranker { trees, weights, calibration, ranks_repeats } = &mut record.reranker;
        let is_sound =
            |times: TimeScales| train.data.timeline.is_some() && times.horizon > 0.0 && times.half_life > 0.0;
        sound("times", record.times.map_or(!*ranks_repeats, is_sound))?;
        sound("weights", weights.len() == record.members.len() && weights.iter().copied().all(is_weight))?;
        sound("calibration", calibration.is_none_or(Calibration::is_sound))?;
        sound("seasonality", record.seasonality.is_none_or(Seasonality::is_sound))?;
        if let Some(trees) = trees {
            sound("bias", trees.bias.is_finite())?;
            trees.forest = Forest::load(archive, trees.features.len())?;
        }
        let source = MemberSource::Load { archive, members: &record.members };
        let generator = CandidateGenerator::new(self.log(train, record.times), source, &job.silent())?;
        scorer(generator, record, job)
    }
}

impl ItemScorer for RankerScorer {
    fn scores<'a>(&'a self, queries: Queries<'a>, _: Option<&[u32]>, _: &Job) -> Result<DynScores<'a>> {
        Ok(Box::new(RankerScores { scorer: &self.stages, queries }))
    }

    fn similarities(&self, job: &Job) -> Result<DynScores<'_>> {
        let generator = &self.stages.generator;
        let similar = |item: u32, job: &Job| {
            let mut lists = generator.members.iter().map(|member| member.model.similar_items(item, job));
            lists.find(|list| !list.as_ref().is_ok_and(Vec::is_empty)).unwrap_or(Ok(Vec::new()))
        };
        ListedSimilarities::boxed(generator.log.items(), similar, job)
    }

    fn reasons(&self, query: &Query, item: u32) -> Result<Vec<(u32, f32)>> {
        let mut lists = self.stages.generator.members.iter().map(|member| member.model.reasons(query, item));
        Ok(lists.find(|reasons| !reasons.is_empty()).unwrap_or_default())
    }

    fn popularity(&self) -> Option<Vec<f32>> {
        Some(self.stages.popularity())
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.record.reranker.trees.iter().for_each(|trees| trees.forest.save(parts));
        self.stages.generator.members.iter().for_each(|member| member.model.save(parts));
    }

    fn record(&self) -> Value {
        json!(self.record)
    }
}
