//! Candidate generation: the members propose items for a query, all score them, and the best are kept.

use serde::{Deserialize, Serialize};

use super::member::*;
use super::members::MEMBERS;
use crate::archive::{damaged, sound};
use crate::error::invalid;
use crate::rank::by_falling;
use crate::recommend::log::Queries;
use crate::runtime::ObjectPool;

/// The most items that the trees rank for a query: new ones, and those that it has had. More raise the recall of
/// this stage, and the next one's time in proportion.
const CANDIDATES: usize = 100;
const REPEAT_CANDIDATES: usize = 60;
/// Repeat candidates go by their count plus this much of their fused score, which so mostly settles ties.
const REPEAT_FUSED_WEIGHT: f32 = 0.3;
/// A member's *scale* for a query is the mean of so many of its best scores. Fewer would follow one outlier.
const SCALE_ITEMS: usize = 20;
/// These keep a normalised score finite.
const LEAST_SCALE: f32 = 1e-30;
const MAX_SCORE: f32 = 1e6;

pub struct CandidateGenerator {
    pub log: Arc<MemberLog>,
    pub members: Vec<NamedMember>,
    /// Those that threads work with.
    clones: ObjectPool<Vec<NamedMember>>,
}

/// A member as a file lists it.
#[derive(Clone, Deserialize, Serialize)]
pub struct MemberWeight {
    pub name: String,
    pub weight: f32,
}

/// Some items, with the members' scores.
pub struct Candidates {
    pub items: Vec<u32>,
    /// For each member, each item's *normalised* score: its score over the member's scale.
    pub scores: Vec<Vec<f32>>,
}

/// The outcome of candidate generation for one query, whose members can still score other items.
pub struct Retrieval<'a> {
    pub query: &'a Query<'a>,
    /// Items that the query has not had, best first.
    pub candidates: Candidates,
    /// Whether no other user links the query's items to a new one.
    pub is_isolated: bool,
    log: &'a MemberLog,
    members: &'a [NamedMember],
    scales: Vec<f32>,
}

impl CandidateGenerator {
    /// With all the members that suit the log.
    pub fn fit(log: Arc<MemberLog>, job: &Job) -> Result<Self> {
        let mut members = Vec::new();
        for &(name, build) in MEMBERS {
            let inputs = MemberInputs { name, log: &log, source: MemberSource::Fit, earlier: &members, job };
            members.extend(build(inputs)?);
        }
        job.advance(1);
        Ok(Self { log, members, clones: ObjectPool::default() })
    }

    /// With the members and the weights that an earlier fit `listed`, since its trees read their features.
    pub fn rebuild(
        log: Arc<MemberLog>,
        listed: &[MemberWeight],
        source: MemberSource,
        job: &Job,
    ) -> Result<Self> {
        let mut members: Vec<NamedMember> = Vec::new();
        for &MemberWeight { ref name, weight } in listed {
            let Some(&(name, build)) = MEMBERS.iter().find(|known| known.0 == name) else {
                return Err(invalid!("it has the unknown member '{name}'; upgrade manyhot"));
            };
            sound(name, is_weight(weight) && members.iter().all(|member| member.name != name))?;
            let member = build(MemberInputs { name, log: &log, source, earlier: &members, job })?;
            members.push(NamedMember { weight, ..member.ok_or_else(|| damaged(name))? });
        }
        job.advance(1);
        Ok(Self { log, members, clones: ObjectPool::default() })
    }

    /// What `work` makes of the retrieval for each of some `rows` of `queries`, and of its place among them.
    pub fn retrieve<T>(
        &self,
        queries: Queries,
        rows: &[u32],
        job: &Job,
        mut work: impl FnMut(usize, &Retrieval) -> T,
    ) -> Result<Vec<T>> {
        let batch = Vec::from_iter(rows.iter().map(|&row| queries.get(row)));
        let retrieve_each = |members: &mut Vec<NamedMember>| {
            members.iter_mut().try_for_each(|member| member.model.start_batch(&batch, job))?;
            let each = |(place, query)| {
                job.check().map(|()| work(place, &Retrieval::new(&self.log, members, query)))
            };
            batch.iter().enumerate().map(each).collect()
        };
        self.clones.lend(|| self.members.clone(), retrieve_each)
    }

    /// The names of all the features, in the order that they are added. Any query tells them.
    pub fn feature_names(&self, job: &Job) -> Result<Vec<String>> {
        let names = |_, retrieval: &Retrieval| retrieval.features(&retrieval.score(Vec::new())).names;
        Ok(self.retrieve(self.log.data.queries(), &[0], job, names)?.remove(0))
    }
}

/// Whether a file's weight keeps a fused score finite.
pub fn is_weight(weight: f32) -> bool {
    (0.0..=1e3).contains(&weight)
}

pub fn weights_of(members: &[NamedMember]) -> Vec<f32> {
    members.iter().map(|member| member.weight).collect()
}

impl Candidates {
    /// Each item's fused score, under a weight for each member.
    pub fn fused(&self, weights: &[f32]) -> Vec<f32> {
        let mut sums = vec![0.0; self.items.len()];
        for (scores, weight) in self.scores.iter().zip(weights) {
            sums.iter_mut().zip(scores).for_each(|(sum, score)| *sum += score * weight);
        }
        sums
    }
}

fn normalised(mut scores: Vec<f32>, scale: f32) -> Vec<f32> {
    for score in &mut scores {
        *score = if scale > LEAST_SCALE { (*score / scale).clamp(-MAX_SCORE, MAX_SCORE) } else { 0.0 };
    }
    scores
}

fn mean_of_best(mut scores: Vec<f32>) -> f32 {
    if scores.len() > SCALE_ITEMS {
        scores.select_nth_unstable_by(SCALE_ITEMS, |a, b| b.total_cmp(a));
        scores.truncate(SCALE_ITEMS);
    }
    scores.iter().sum::<f32>() / scores.len().max(1) as f32
}

impl<'a> Retrieval<'a> {
    fn new(log: &'a MemberLog, members: &'a mut [NamedMember], query: &'a Query<'a>) -> Self {
        let mut proposed = Vec::new();
        let mut cold_items: Vec<u32> = Vec::new();
        let mut is_isolated = true;
        for member in members.iter_mut() {
            let items = member.model.propose(query);
            is_isolated &= member.kind != MemberKind::CoOccurrence || items.is_empty();
            if member.kind == MemberKind::SideFeatures {
                cold_items.extend(items.iter().filter(|&&item| log.item_users[item as usize] == 0));
            }
            proposed.extend(items);
        }
        proposed.sort_unstable();
        proposed.dedup();
        let raw = Vec::from_iter(members.iter().map(|member| member.model.scores(&proposed)));
        let scales = Vec::from_iter(raw.iter().cloned().map(mean_of_best));
        let scores = raw.into_iter().zip(&scales).map(|(raw, &scale)| normalised(raw, scale)).collect();
        let proposed = Candidates { items: proposed, scores };
        let mut best = by_falling(&proposed.fused(&weights_of(members)));
        let rest = best.split_off(CANDIDATES.min(best.len()));
        best.extend(rest.into_iter().filter(|&place| cold_items.contains(&proposed.items[place as usize])));
        let select = |scores: &Vec<f32>| best.iter().map(|&place| scores[place as usize]).collect();
        let items = best.iter().map(|&place| proposed.items[place as usize]).collect();
        let candidates = Candidates { items, scores: proposed.scores.iter().map(select).collect() };
        Self { query, candidates, is_isolated, log, members, scales }
    }

    pub fn score(&self, items: Vec<u32>) -> Candidates {
        let scores = |(member, &scale): (&NamedMember, _)| normalised(member.model.scores(&items), scale);
        Candidates { scores: self.members.iter().zip(&self.scales).map(scores).collect(), items }
    }

    /// The candidates, and after them those of the query's own items that are most likely to come again.
    pub fn with_repeats(&self) -> Vec<u32> {
        let own = self.score(self.query.items.to_vec());
        let counts = self.log.repeat_counts(self.query).into_iter().zip(own.fused(&weights_of(self.members)));
        let strengths = Vec::from_iter(counts.map(|(count, fused)| count + REPEAT_FUSED_WEIGHT * fused));
        let best = by_falling(&strengths).into_iter().take(REPEAT_CANDIDATES);
        self.candidates.items.iter().copied().chain(best.map(|place| own.items[place as usize])).collect()
    }

    /// The features of any items. Ranks are always among `self.candidates`.
    pub fn features<'b>(&self, rows: &'b Candidates) -> FeatureMatrix<'b> {
        let mut features = FeatureMatrix { items: &rows.items, member: "fused", ..Default::default() };
        let weights = weights_of(self.members);
        features.add_score_and_rank(&rows.fused(&weights), &self.candidates.fused(&weights));
        for (place, (member, &scale)) in self.members.iter().zip(&self.scales).enumerate() {
            let raw = &Vec::from_iter(rows.scores[place].iter().map(|score| score * scale));
            features.member = member.name;
            if member.kind != MemberKind::FeaturesOnly {
                features.add_score_and_rank(&rows.scores[place], &self.candidates.scores[place]);
            }
            // Raw popularity would grow with the log.
            if !matches!(member.kind, MemberKind::FeaturesOnly | MemberKind::Popularity) {
                features.add_values("raw_score", raw.iter().copied());
            }
            member.model.add_features(self.query, MemberScores { raw, scale }, &mut features);
        }
        features
    }
}
