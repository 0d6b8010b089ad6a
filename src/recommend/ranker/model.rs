//! Fitting, updating and loading a `Ranker`.

use super::calibration::Calibration;
use super::candidates::{CandidateGenerator, MemberWeight, is_weight};
use super::examples::RankingExamples;
use super::member::{MemberLog, MemberSource, NamedMember, TimeScales};
use super::reranker::{LEAST_POSITIVES, Reranker};
use super::scoring::{RankerRecord, RankerScorer};
use super::seasonality::Seasonality;
use crate::archive::sound;
use crate::recommend::algorithm::*;
use crate::recommend::log::{Horizons, Interactions};
use crate::trees::Forest;

#[derive(Serialize)]
struct Ranker {
    seed: u64,
}

pub fn settings(arguments: &Arguments) -> Result<RecommenderSettings> {
    RecommenderSettings::read("Ranker", arguments, |given| Ok(Ranker { seed: given.seed()? }))
}

fn horizon_of(data: &Interactions) -> Option<f64> {
    Horizons::of(data.timeline.as_ref()?).length()
}

impl Ranker {
    fn log(&self, train: &ScaledLog, times: Option<TimeScales>) -> Arc<MemberLog> {
        MemberLog::new(train.data.clone(), times, train.scaling.unit, self.seed)
    }

    fn fit_both_stages(&self, train: &ScaledLog, job: &Job) -> Result<DynScorer> {
        let times = horizon_of(&train.data).zip(train.scaling.half_life());
        let times = times.map(|(horizon, half_life)| TimeScales { horizon, half_life });
        let log = self.log(train, times);
        let mut examples = RankingExamples::in_time(&log, job)?;
        let mut seasonality = None;
        // There may be no times, or too few users may come back for the last horizons to teach anything.
        if examples.positives() < LEAST_POSITIVES {
            examples = RankingExamples::at_random(&log, job)?;
            seasonality = Seasonality::fit(&log, job)?;
        }
        let generator = CandidateGenerator::fit(log, job)?;
        let reranker = Reranker::fit(&examples, &generator.members, self.seed, job)?;
        let listed = |member: &NamedMember| MemberWeight { name: member.name.into(), weight: member.weight };
        let members = generator.members.iter().map(listed).collect();
        let record = RankerRecord { members, times, reranker, seasonality, pairs: train.data.pairs.count() };
        RankerScorer::boxed(generator, record, job)
    }
}

/// The re-ranker serves until the log has grown by half, its horizon has doubled or halved, or its side
/// features have new columns. Renewing it sooner would follow the log more closely, at several times the cost.
fn can_keep_reranker(old: &RankerScorer, data: &Interactions) -> bool {
    let schemas = |data: &Interactions| {
        [&data.users, &data.items].map(|ids| ids.features.as_ref().map(|features| features.table.schema()))
    };
    let is_horizon_alike = match (old.record.times, horizon_of(data)) {
        (Some(times), Some(horizon)) => (0.5..=2.0).contains(&(horizon / times.horizon)),
        (times, horizon) => times.is_none() && horizon.is_none(),
    };
    is_horizon_alike
        && schemas(&old.generator.log.data) == schemas(data)
        && old.is_calibrated()
        && (data.pairs.count() as f64) < 1.5 * old.record.pairs as f64
}

impl RecommenderAlgorithm for Ranker {
    fn scaling(&self, pairs: &Pairs, _: bool) -> Scaling {
        Scaling::choose(Auto::Fixed(CountTransform::Log), 1.0, pairs)
    }

    fn fit(&self, train: &ScaledLog, warm: Option<WarmStart>, job: &Job) -> Result<DynScorer> {
        if let Some(warm) = warm
            && let old = warm.scorer_as::<RankerScorer>()?
            && can_keep_reranker(old, &train.data)
        {
            let source = MemberSource::Update { members: &old.generator.members, positions: warm.positions };
            let log = self.log(train, old.record.times);
            let generator = CandidateGenerator::rebuild(log, &old.record.members, source, job)?;
            return RankerScorer::boxed(generator, old.record.clone(), job);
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
            trees.forest = Forest::load(archive, "trees", trees.features.len())?;
        }
        let log = self.log(train, record.times);
        let generator =
            CandidateGenerator::rebuild(log, &record.members, MemberSource::Load(archive), &job.silent())?;
        RankerScorer::boxed(generator, record, job)
    }
}
