//! Candidate generation: the members propose items for a query, all score them, and the best are kept.

use std::borrow::Cow;
use std::sync::Weak;

use serde::{Deserialize, Serialize};

use super::member::*;
use super::members::MEMBERS;
use crate::archive::{damaged, sound};
use crate::error::invalid;
use crate::rank::by_falling;
use crate::recommend::log::{Appended, Queries, Step};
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

/// Its clones share the members.
#[derive(Clone)]
pub struct CandidateGenerator {
    pub log: Arc<MemberLog>,
    pub members: Arc<[NamedMember]>,
    fresh: Arc<FreshState>,
    workers: Arc<ObjectPool<Worker>>,
}

/// What the fresh events have added to the members' log.
struct FreshState {
    /// Each member's.
    counts: Vec<FreshCounts>,
    items: usize,
    now: f64,
}

/// The clones of the members that one thread works with, and the counts that they follow.
struct Worker {
    members: Vec<NamedMember>,
    fresh: Weak<FreshState>,
}

/// The events of a query whose items the members were fitted on.
struct SettledEvents {
    items: usize,
    events: usize,
    steps: Vec<Step>,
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
    /// The same, for the members that are not live.
    settled: &'a Query<'a>,
    /// Items that the query has not had, best first.
    pub candidates: Candidates,
    /// Whether no other user links the query's items to a new one.
    pub is_isolated: bool,
    log: &'a MemberLog,
    members: &'a [NamedMember],
    scales: Vec<f32>,
}

impl SettledEvents {
    /// None if that is all of them. New items follow the others, so theirs come last in the lists by item.
    fn of(query: &Query, log: &MemberLog) -> Option<Self> {
        let is_settled = |item: u32| (item as usize) < log.items();
        let steps = query.steps.iter().copied().filter(|step| is_settled(step.item));
        (steps.clone().count() < query.steps.len()).then(|| Self {
            items: query.items.partition_point(|&item| is_settled(item)),
            events: query.events.partition_point(|event| is_settled(event.item)),
            steps: steps.collect(),
        })
    }

    /// `query` as the members that are not live see it.
    fn query<'a>(of: &'a Option<Self>, query: &Query<'a>, log: &MemberLog) -> Query<'a> {
        let query =
            Query { user: query.user.filter(|&user| (user as usize) < log.data.users.count()), ..*query };
        let Some(Self { items, events, steps }) = of else { return query };
        let (items, values) = (&query.items[..*items], &query.values[..*items]);
        Query { items, values, events: &query.events[..*events], steps, ..query }
    }
}

impl NamedMember {
    /// The one of two forms of a query that it may see.
    fn pick<T>(&self, whole: T, settled: T) -> T {
        if self.model.is_live() { whole } else { settled }
    }

    /// The places of the items that it does not know.
    fn unknown(&self, items: &[u32], log: &MemberLog) -> Vec<usize> {
        let known = self.pick(u32::MAX, log.items() as u32);
        if items.iter().fold(0, |a, &b| a.max(b)) < known {
            return Vec::new();
        }
        (0..items.len()).filter(|&place| items[place] >= known).collect()
    }

    /// Those of any items, for the current query.
    pub fn scores(&self, items: &[u32], log: &MemberLog) -> Vec<f32> {
        let unknown = self.unknown(items, log);
        let mut scores = self.model.scores(&with_stand_ins(items, &unknown));
        unknown.into_iter().for_each(|place| scores[place] = 0.0);
        scores
    }
}

/// With the first item, which every member knows, at some places.
fn with_stand_ins<'a>(items: &'a [u32], places: &[usize]) -> Cow<'a, [u32]> {
    let mut items = Cow::Borrowed(items);
    places.iter().for_each(|&place| items.to_mut()[place] = 0);
    items
}

impl CandidateGenerator {
    fn new(log: Arc<MemberLog>, members: Vec<NamedMember>) -> Self {
        let counts = vec![FreshCounts::default(); members.len()];
        let fresh = Arc::new(FreshState { counts, items: log.items(), now: log.data.end() });
        Self { log, members: members.into(), fresh, workers: Arc::default() }
    }

    /// With all the members that suit the log.
    pub fn fit(log: Arc<MemberLog>, job: &Job) -> Result<Self> {
        let mut members = Vec::new();
        for &(name, build) in MEMBERS {
            job.check()?;
            let inputs = MemberInputs { name, log: &log, source: MemberSource::Fit, earlier: &members, job };
            members.extend(build(inputs)?);
        }
        job.advance(1);
        Ok(Self::new(log, members))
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
            job.check()?;
            let Some(&(name, build)) = MEMBERS.iter().find(|known| known.0 == name) else {
                return Err(invalid!("it has the unknown member '{name}'; upgrade manyhot"));
            };
            sound(name, is_weight(weight) && members.iter().all(|member| member.name != name))?;
            let member = build(MemberInputs { name, log: &log, source, earlier: &members, job })?;
            members.push(NamedMember { weight, ..member.ok_or_else(|| damaged(name))? });
        }
        job.advance(1);
        Ok(Self::new(log, members))
    }

    /// The same members, with more fresh events in their counts.
    pub fn following(&self, Appended { log, events }: &Appended) -> Self {
        let mut counts = self.fresh.counts.clone();
        for (member, counts) in self.members.iter().zip(&mut counts) {
            events.iter().for_each(|event| member.model.count(event, counts));
        }
        Self {
            fresh: Arc::new(FreshState { counts, items: log.items.count(), now: log.end() }),
            ..self.clone()
        }
    }

    /// How many there are, with those of the fresh events.
    pub fn items(&self) -> usize {
        self.fresh.items
    }

    /// Lends `work` clones of the members that follow the fresh events.
    pub fn with_members<T>(&self, work: impl FnOnce(&mut [NamedMember]) -> T) -> T {
        let FreshState { ref counts, items, now } = *self.fresh;
        let new = || Worker { members: self.members.to_vec(), fresh: Weak::new() };
        self.workers.lend(new, |Worker { members, fresh }| {
            if fresh.as_ptr() != Arc::as_ptr(&self.fresh) {
                for (member, counts) in members.iter_mut().zip(counts) {
                    member.model.follow(Fresh { counts, items, now });
                }
                *fresh = Arc::downgrade(&self.fresh);
            }
            work(members)
        })
    }

    /// Those of the first member that has any.
    pub fn reasons(&self, query: &Query, item: u32) -> Vec<(u32, f32)> {
        let events = SettledEvents::of(query, &self.log);
        let settled = &SettledEvents::query(&events, query, &self.log);
        self.with_members(|members| {
            let knowing = members.iter_mut().filter(|member| member.unknown(&[item], &self.log).is_empty());
            let mut lists = knowing.map(|member| {
                let query = member.pick(query, settled);
                member.model.reasons(query, item)
            });
            lists.find(|reasons| !reasons.is_empty()).unwrap_or_default()
        })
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
        let events = Vec::from_iter(batch.iter().map(|query| SettledEvents::of(query, &self.log)));
        let settled =
            events.iter().zip(&batch).map(|(events, query)| SettledEvents::query(events, query, &self.log));
        let settled = Vec::from_iter(settled);
        self.with_members(|members| {
            for member in members.iter_mut() {
                let batch = member.pick(&batch, &settled);
                member.model.start_batch(batch, job)?;
            }
            let each = |(place, (query, settled))| {
                job.check().map(|()| work(place, &Retrieval::new(&self.log, members, query, settled)))
            };
            batch.iter().zip(&settled).enumerate().map(each).collect()
        })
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
    fn new(
        log: &'a MemberLog,
        members: &'a mut [NamedMember],
        query: &'a Query<'a>,
        settled: &'a Query<'a>,
    ) -> Self {
        let mut proposed = Vec::new();
        let mut cold_items: Vec<u32> = Vec::new();
        let mut is_isolated = true;
        for member in members.iter_mut() {
            let query = member.pick(query, settled);
            let items = member.model.propose(query);
            is_isolated &= member.kind != MemberKind::CoOccurrence || items.is_empty();
            if member.kind == MemberKind::SideFeatures {
                cold_items.extend(items.iter().filter(|&&item| log.item_users[item as usize] == 0));
            }
            proposed.extend(items);
        }
        proposed.sort_unstable();
        proposed.dedup();
        let raw = Vec::from_iter(members.iter().map(|member| member.scores(&proposed, log)));
        let scales = Vec::from_iter(raw.iter().cloned().map(mean_of_best));
        let scores = raw.into_iter().zip(&scales).map(|(raw, &scale)| normalised(raw, scale)).collect();
        let proposed = Candidates { items: proposed, scores };
        let mut best = by_falling(&proposed.fused(&weights_of(members)));
        let rest = best.split_off(CANDIDATES.min(best.len()));
        best.extend(rest.into_iter().filter(|&place| cold_items.contains(&proposed.items[place as usize])));
        let select = |scores: &Vec<f32>| best.iter().map(|&place| scores[place as usize]).collect();
        let items = best.iter().map(|&place| proposed.items[place as usize]).collect();
        let candidates = Candidates { items, scores: proposed.scores.iter().map(select).collect() };
        Self { query, settled, candidates, is_isolated, log, members, scales }
    }

    pub fn score(&self, items: Vec<u32>) -> Candidates {
        let scores = |(member, &scale): (&NamedMember, _)| normalised(member.scores(&items, self.log), scale);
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

    /// The features of any items. Ranks are always among `self.candidates`. With kinds, the first says that the
    /// query is for a wanted event; some examples are not.
    pub fn features<'b>(&self, rows: &'b Candidates) -> FeatureMatrix<'b> {
        let mut features = FeatureMatrix { items: &rows.items, member: "fused", ..Default::default() };
        if self.log.data.has_kinds() {
            features.add_constant("is_for_evidence", 0.0);
        }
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
            let unknown = &member.unknown(&rows.items, self.log);
            let items = &with_stand_ins(&rows.items, unknown);
            let mut own = FeatureMatrix { items, unknown, ..features };
            member.model.add_features(
                member.pick(self.query, self.settled),
                MemberScores { raw, scale },
                &mut own,
            );
            features = FeatureMatrix { items: &rows.items, unknown: &[], ..own };
        }
        features
    }
}
