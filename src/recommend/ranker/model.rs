//! Fitting, updating and loading a `Ranker`.

use super::calibration::Calibration;
use super::candidates::{CandidateGenerator, MemberWeight, is_weight};
use super::examples::RankingExamples;
use super::member::{MemberLog, MemberSource, NamedMember, TimeScales};
use super::plan::SequencePlan;
use super::reranker::{LEAST_POSITIVES, Reranker};
use super::scoring::{RankerRecord, RankerScorer};
use super::seasonality::Seasonality;
use crate::archive::sound;
use crate::error::{ensure, invalid};
use crate::recommend::algorithm::*;
use crate::recommend::log::{Horizons, Interactions, SMALL_LOG};
use crate::runtime::join;
use crate::settings::{Argument, NamedArgument, Span};
use crate::trees::Forest;

/// Up to so many events, the members that answer are fitted beside those of the examples, so that neither's serial
/// steps leave threads idle. For a larger log that would take too much memory.
const MOST_EVENTS_SIDE_BY_SIDE: usize = 700_000;

/// With so many users, who have fewer pairs each than this, factors take most of a fit and tell next to nothing.
const MANY_USERS: usize = 20_000;
const SHORT_HISTORY: usize = 5;

/// What it ranks for.
#[derive(Clone, Serialize)]
#[serde(rename_all = "lowercase")]
enum Aim {
    /// The next event if there are sessions, and else a period that suits the log.
    Auto,
    Next,
    #[serde(untagged)]
    Period(Span),
}

#[derive(Serialize)]
struct Ranker {
    horizon: Aim,
    seed: u64,
}

/// What a fit chooses before it learns anything.
struct Choices {
    /// Those that are held out in turn, if it ranks for a period and there are times.
    horizons: Option<Horizons>,
    times: Option<TimeScales>,
    plan: Option<SequencePlan>,
}

pub fn settings(arguments: &Arguments) -> Result<RecommenderSettings> {
    RecommenderSettings::read("Ranker", arguments, |given| {
        Ok(Ranker { horizon: Aim::read(&given.or("horizon", "auto"))?, seed: given.seed()? })
    })
}

impl Aim {
    fn read(given: &NamedArgument) -> Result<Self> {
        match &*given.value {
            Argument::Text(word) if word == "auto" => Ok(Self::Auto),
            Argument::Text(word) if word == "next" => Ok(Self::Next),
            other => given.positive_span().map(Self::Period).map_err(|_| {
                invalid!(
                    "horizon must be 'auto', 'next', or a length of time above 0 like '28d', not {other}"
                )
            }),
        }
    }
}

impl Ranker {
    fn log(&self, train: &ScaledLog, times: Option<TimeScales>, plan: Option<SequencePlan>) -> MemberLog {
        MemberLog::new(train.data.clone(), times, plan, train.scaling.unit, self.seed)
    }

    fn horizons(&self, data: &Interactions) -> Result<Option<Horizons>> {
        let Aim::Period(span) = &self.horizon else { return Ok(data.timeline.as_deref().map(Horizons::of)) };
        let lacks_times = || invalid!("horizon={span} needs the column of times; name it in time=");
        let timeline = data.timeline.as_ref().ok_or_else(lacks_times)?;
        let horizons = Horizons::by_length(timeline, span.on(timeline.clock)?);
        let is_held = horizons.length().is_some_and(|length| length > 0.0);
        ensure!(
            is_held,
            "the events must take longer than horizon={span}; pass more of them, or a shorter horizon"
        );
        Ok(Some(horizons))
    }

    fn choose(&self, train: &ScaledLog) -> Result<Choices> {
        let data = &train.data;
        let layout = data.layout();
        let half_life = train.scaling.half_life();
        let is_next = matches!((&self.horizon, layout.has_sessions), (Aim::Next, _) | (Aim::Auto, true));
        let sequences = (is_next || layout.has_sessions_or_kinds()).then(|| data.require_sequences());
        let plan = sequences.transpose()?.map(|sequences| SequencePlan::new(sequences, is_next, half_life));
        let horizons = if is_next { None } else { self.horizons(data)? };
        let times = horizons.as_ref().and_then(Horizons::length).zip(half_life);
        Ok(Choices {
            horizons,
            times: times.map(|(horizon, half_life)| TimeScales { horizon, half_life }),
            plan,
        })
    }

    fn fit_both_stages(&self, train: &ScaledLog, choices: Choices, job: &Job) -> Result<DynScorer> {
        let Choices { horizons, times, plan } = choices;
        let spares_factors = has_many_short_histories(&train.data.pairs);
        let log = Arc::new(MemberLog { spares_factors, ..self.log(train, times, plan.clone()) });
        let hold_out = || examples(&log, horizons, job);
        let fit_members = || CandidateGenerator::fit(log.clone(), job);
        let ((examples, seasonality), generator) = if train.data.events() <= MOST_EVENTS_SIDE_BY_SIDE {
            let (examples, generator) = join(hold_out, fit_members);
            (examples?, generator?)
        } else {
            (hold_out()?, fit_members()?)
        };
        let reranker = Reranker::fit(&examples, &generator.members, self.seed, job)?;
        let listed = |member: &NamedMember| MemberWeight { name: member.name.into(), weight: member.weight };
        let members = generator.members.iter().map(listed).collect();
        let record = RankerRecord { members, times, plan, reranker, seasonality, turnover: 0.0 };
        RankerScorer::boxed(generator, record, job)
    }

    /// Fits the members of `old` again, under its trees.
    fn fit_members(
        &self,
        train: &ScaledLog,
        old: &RankerScorer,
        source: MemberSource,
        job: &Job,
    ) -> Result<DynScorer> {
        let log = self.log(train, old.record.times, old.record.plan.clone());
        let generator = CandidateGenerator::rebuild(log.into(), &old.record.members, source, job)?;
        let record = RankerRecord { turnover: turnover(old, &train.data), ..(*old.record).clone() };
        RankerScorer::boxed(generator, record, job)
    }
}

fn has_many_short_histories(pairs: &Pairs) -> bool {
    pairs.rows() >= MANY_USERS && pairs.count() < SHORT_HISTORY * pairs.rows()
}

/// Those that suit the log, with the seasonality that makes up for any that are held out at random.
fn examples(
    log: &MemberLog,
    horizons: Option<Horizons>,
    job: &Job,
) -> Result<(RankingExamples, Option<Seasonality>)> {
    if let Some(plan) = log.plan.as_ref().filter(|plan| plan.is_next) {
        return Ok((RankingExamples::of_next_events(log, plan, job)?, None));
    }
    let in_time = RankingExamples::in_time(log, horizons, job)?;
    if in_time.positives() >= LEAST_POSITIVES {
        return Ok((in_time, None));
    }
    // There may be no times, or too few users may come back for the last horizons to teach anything.
    Ok((RankingExamples::at_random(log, job)?, Seasonality::fit(log, job)?))
}

/// As in [`RankerRecord`], once the log is `data`.
fn turnover(old: &RankerScorer, data: &Interactions) -> f64 {
    old.record.turnover + (data.events() as f64 / old.generator.log.data.events() as f64).ln().abs()
}

/// The re-ranker serves until the log has changed by a quarter, its horizon has doubled or halved, or its side
/// features have new columns. Renewing it sooner would follow the log more closely, at several times the cost.
fn can_keep_reranker(old: &RankerScorer, data: &Interactions, choices: &Choices) -> bool {
    let schemas = |data: &Interactions| {
        [&data.users, &data.items].map(|ids| ids.features.as_ref().map(|features| features.table.schema()))
    };
    let is_horizon_alike = match (old.record.times, choices.times.map(|times| times.horizon)) {
        (Some(times), Some(horizon)) => (0.5..=2.0).contains(&(horizon / times.horizon)),
        (times, horizon) => times.is_none() && horizon.is_none(),
    };
    is_horizon_alike
        && old.record.plan.iter().zip(&choices.plan).all(|(old, new)| old.is_like(new))
        && schemas(&old.generator.log.data) == schemas(data)
        && old.is_calibrated()
        && turnover(old, data) < 1.25f64.ln()
}

impl RecommenderAlgorithm for Ranker {
    fn scaling(&self, pairs: &Pairs, _: bool) -> Scaling {
        Scaling::choose(Auto::Fixed(CountTransform::Log), 1.0, pairs)
    }

    fn fit(&self, train: &ScaledLog, warm: Option<WarmStart>, job: &Job) -> Result<DynScorer> {
        let choices = self.choose(train)?;
        if let Some(warm) = warm
            && let old = warm.scorer_as::<RankerScorer>()?
            && can_keep_reranker(old, &train.data, &choices)
        {
            let source = MemberSource::Update { members: &old.generator.members, positions: warm.positions };
            return self.fit_members(train, old, source, job);
        }
        self.fit_both_stages(train, choices, job)
    }

    /// The trees stay, since they name no user or item; but not where one may split at a user's own feature.
    fn fit_to_rest(&self, train: &ScaledLog, old: &dyn ItemScorer, job: &Job) -> Result<DynScorer> {
        let (data, old) = (&train.data, scorer_as::<RankerScorer>(old)?);
        let choices = self.choose(train)?;
        if data.events() >= SMALL_LOG
            && data.users.features.is_none()
            && can_keep_reranker(old, data, &choices)
        {
            return self.fit_members(train, old, MemberSource::Fit, job);
        }
        self.fit_both_stages(train, choices, job)
    }

    /// The trees learn from the sample. The members then learn again, from all the events.
    fn fit_on_cluster(&self, log: &ShardedLog, sample: &ScaledLog, job: &Job) -> Result<SavedScorer> {
        let mut scorer = scorer_as::<RankerScorer>(&*self.fit(sample, None, job)?)?.clone();
        let CandidateGenerator { members, log: sample, .. } = &mut scorer.generator;
        for member in Arc::make_mut(members) {
            member.model.fit_on_cluster(log, sample, job)?;
        }
        SavedScorer::of(&scorer)
    }

    fn load(&self, train: &ScaledLog, record: Value, archive: &Archive, job: &Job) -> Result<DynScorer> {
        let mut record: RankerRecord = read_record(record)?;
        let Reranker { trees, weights, calibration, ranks_repeats, recall } = &mut record.reranker;
        let is_sound =
            |times: TimeScales| train.data.timeline.is_some() && times.horizon > 0.0 && times.half_life > 0.0;
        sound("times", record.times.map_or(!*ranks_repeats || record.plan.is_some(), is_sound))?;
        sound(
            "plan",
            record.plan.as_ref().is_none_or(|plan| plan.is_sound() && train.data.sequences.is_some()),
        )?;
        sound("turnover", record.turnover >= 0.0)?;
        sound("recall", recall.is_none_or(|recall| recall > 0.0 && recall <= 1.0))?;
        sound("weights", weights.len() == record.members.len() && weights.iter().copied().all(is_weight))?;
        sound("calibration", calibration.is_none_or(Calibration::is_sound))?;
        sound("seasonality", record.seasonality.is_none_or(Seasonality::is_sound))?;
        if let Some(trees) = trees {
            sound("bias", trees.bias.is_finite())?;
            trees.forest = Forest::load(archive, "trees", trees.features.len())?;
        }
        let log = self.log(train, record.times, record.plan.clone());
        let generator = CandidateGenerator::rebuild(
            log.into(),
            &record.members,
            MemberSource::Load(archive),
            &job.silent(),
        )?;
        RankerScorer::boxed(generator, record, job)
    }
}
