//! `ALS`, on the logarithms of the values.

use std::any::Any;
use std::borrow::Cow;
use std::collections::VecDeque;

use crate::linalg::length;
use crate::rank::{Filter, Shortlist};
use crate::recommend::algorithm::{RecommenderSettings, ScaledLog, WarmStart};
use crate::recommend::als::{self, Als, AlsScorer};
use crate::recommend::log::{CountTransform, Scaling};
use crate::recommend::ranker::member::*;
use crate::recommend::scorer::ItemScorer;
use crate::settings::Arguments;
use crate::simd::Line;

/// Saved models have so many.
const FACTORS: usize = 64;
/// Fewer than ALS takes alone, since a `Ranker` fits it up to four times.
const ITERATIONS: usize = 10;
/// Its scan of the items stops sooner for a short list.
const ALS_PROPOSALS: usize = 20;

#[derive(Clone)]
struct AlsMember {
    als: Arc<AlsScorer>,
    item_lengths: Arc<[f32]>,
    /// The factors and the proposals of each query of the batch that is still to come.
    pending: VecDeque<(Vec<Line>, Vec<u32>)>,
    user: Vec<Line>,
}

fn settings(seed: u64) -> Result<RecommenderSettings> {
    als::settings(
        &Arguments::default().with("seed", seed).with("iterations", ITERATIONS).with("factors", FACTORS),
    )
}

pub fn build(inputs: MemberInputs) -> Result<Option<NamedMember>> {
    let log = inputs.log;
    if log.spares_factors || log.plan.as_ref().is_some_and(|plan| plan.is_next && !plan.has_long_histories) {
        return Ok(None);
    }
    let job = &inputs.job.silent();
    let algorithm = settings(log.seed)?.algorithm;
    // Its events decay twice as fast as the other members', so it follows what is current.
    let half_life = log.half_life().map(|half_life| half_life / 2.0);
    let scaling = Scaling::new(CountTransform::Log, log.unit).decaying(log.data.queries(), half_life);
    let train = ScaledLog { data: log.data.clone(), scaling };
    let scorer: Arc<dyn Any + Send + Sync> = match inputs.source {
        MemberSource::Fit => algorithm.fit(&train, None, job)?,
        MemberSource::Update { members, positions } => {
            let old = find_member::<AlsMember>(members);
            algorithm.fit(&train, old.map(|old| WarmStart { scorer: &*old.als, positions }), job)?
        }
        MemberSource::Load(archive) => algorithm.load(&train, archive.take_json("als")?, archive, job)?,
    };
    let als: Arc<AlsScorer> = scorer.downcast().expect("ALS fits its own scorer");
    let item_lengths = als.factors.items.row_lengths().into();
    let member = AlsMember { als, item_lengths, pending: VecDeque::new(), user: Vec::new() };
    inputs.member(MemberKind::Latent, 1.0, member)
}

impl Member for AlsMember {
    /// One scan of the items serves the whole batch.
    fn start_batch(&mut self, queries: &[Query], job: &Job) -> Result<()> {
        let AlsScorer { factors, scaling, .. } = &*self.als;
        let (users, rows) = match queries
            .iter()
            .map(|query| query.user.filter(|_| query.is_learned))
            .collect::<Option<Vec<u32>>>()
        {
            Some(known) => (Cow::Borrowed(&factors.users), known),
            None => {
                let pairs = Pairs::from_rows(queries.len(), factors.items.rows(), |row| {
                    scaling.of_query(&queries[row])
                });
                (Cow::Owned(self.als.solve_users(&pairs, job)?), (0..queries.len() as u32).collect())
            }
        };
        let unseen = queries.iter().map(|query| Filter { seen: query.items, ..Filter::default() });
        let mut best = Vec::from_iter(unseen.map(|filter| Shortlist::new(ALS_PROPOSALS, filter)));
        (factors.scores(Cow::Borrowed(&users), None)?.offer)(&rows, &mut best, job)?;
        let pending = |(row, best): (u32, Shortlist)| {
            let proposals = best.into_unordered().filter(|&(_, score)| score > 0.0).map(|(item, _)| item);
            (users.row(row as usize).to_vec(), proposals.collect())
        };
        self.pending = rows.into_iter().zip(best).map(pending).collect();
        Ok(())
    }

    fn propose(&mut self, _: &Query) -> Vec<u32> {
        let (user, proposals) = self.pending.pop_front().expect("the query is of the batch");
        self.user = user;
        proposals
    }

    fn scores(&self, items: &[u32]) -> Vec<f32> {
        self.als.factors.items.dots(&self.user, items)
    }

    /// A cosine tells a close fit from a popular item.
    fn add_features(&self, _: &Query, scores: MemberScores, features: &mut FeatureMatrix) {
        let user_length = length(&self.user);
        let cosine = |(&item, score): (&u32, &f32)| score / (user_length * self.item_lengths[item as usize]);
        features.add_values("cosine", features.items.iter().zip(scores.raw).map(cosine));
    }

    fn fit_on_cluster(&mut self, log: &ShardedLog, sample: &MemberLog, job: &Job) -> Result<()> {
        let settings = settings(sample.seed)?;
        self.als = settings.algorithm_as::<Als>()?.scorer_on_cluster(log, self.als.scaling, &job.silent())?;
        Ok(())
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        self.als.save(parts);
        parts.put_json("als", &self.als.record());
    }
}
