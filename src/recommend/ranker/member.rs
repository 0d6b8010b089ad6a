//! What a member does, and what it is built from. The Ranker's other files import all of this.

use std::any::Any;
pub use std::sync::Arc;

use dyn_clone::DynClone;
use serde::{Deserialize, Serialize};

pub use super::counts::{Fresh, FreshCounts};
pub use super::features::FeatureMatrix;
use super::plan::SequencePlan;
use crate::archive::Archive;
pub use crate::archive::Parts;
pub use crate::data::Pairs;
pub use crate::error::Result;
pub use crate::rank::Accumulator;
use crate::recommend::log::{CountTransform, Interactions, Renumbering, Scaling, Sequences, decay};
pub use crate::recommend::log::{Event, FreshEvent, Query, ShardedLog};
pub use crate::runtime::Job;

/// How many items a member proposes: usually, and if its best are rarely the best of all. More miss fewer good
/// items, and each costs every member a score.
pub const PROPOSALS: usize = 60;
pub const FEW_PROPOSALS: usize = 25;
/// The half-life, in horizons, of [`MemberLog::repeat_counts`]. It is long, since a habit outlasts a trend.
pub const REPEAT_HALF_LIFE: f64 = 8.0;
/// Likewise for the next event: what is left of an event's count after each later one.
const REPEAT_DECAY: f32 = 0.95;

/// A model that proposes and scores items, one query at a time.
///
/// Each thread works with a clone. So a member keeps what it has learned behind an `Arc`, and what it has worked
/// out for the current query in plain fields.
pub trait Member: Any + DynClone + Send + Sync {
    /// Work that is quicker for many queries at once. `propose` is then called for each, in this order.
    fn start_batch(&mut self, _queries: &[Query], _job: &Job) -> Result<()> {
        Ok(())
    }

    /// Makes `query` the current one, for `scores` and `add_features`. Returns any items to propose that it has not had.
    fn propose(&mut self, _query: &Query) -> Vec<u32> {
        Vec::new()
    }

    /// The current query's score for any items. Higher is better, 0 is no evidence, and the unit does not matter.
    fn scores(&self, items: &[u32]) -> Vec<f32> {
        vec![0.0; items.len()]
    }

    /// Features beside its score and rank, which every member has. It must add the same names for every query.
    fn add_features(&self, _query: &Query, _scores: MemberScores, _features: &mut FeatureMatrix) {}

    /// The items of a query that speak for `item`, with their weights. The first member that has any explains.
    fn reasons(&mut self, _query: &Query, _item: u32) -> Vec<(u32, f32)> {
        Vec::new()
    }

    /// Items like `item`, with their similarities. The first member that has any answers.
    fn similar_items(&self, _item: u32, _job: &Job) -> Result<Vec<(u32, f32)>> {
        Ok(Vec::new())
    }

    /// Whether it has `count` and `follow`. Any other member never meets an item or a user that came with the fresh
    /// events: a query is without them, such an item's score is 0, and its features are missing.
    fn is_live(&self) -> bool {
        false
    }

    /// Adds a fresh event to its counts of them.
    fn count(&self, _event: &FreshEvent, _counts: &mut FreshCounts) {}

    /// Answers with these counts from now on, in place of any earlier ones.
    fn follow(&mut self, _fresh: Fresh) {}

    /// Replaces what `save` writes with the same for all of a `log`, of which it was fitted on a `sample`.
    fn fit_on_cluster(&mut self, _log: &ShardedLog, _sample: &MemberLog, _job: &Job) -> Result<()> {
        Ok(())
    }

    /// Saves what takes long to learn, under names of its own. The rest is built again from the log.
    fn save<'a>(&'a self, _parts: &mut Parts<'a>) {}
}

dyn_clone::clone_trait_object!(Member);

/// A member's scores of the candidates, and the scale that they were divided by when they were normalised.
#[derive(Clone, Copy)]
pub struct MemberScores<'a> {
    pub raw: &'a [f32],
    pub scale: f32,
}

/// What a member's scores rest on.
#[derive(Clone, Copy, PartialEq)]
pub enum MemberKind {
    /// Items that other users had together with those of the query. If none of these members proposes anything,
    /// the query is *isolated*.
    CoOccurrence,
    /// Factors. Those of an isolated query hold only rounding errors, so they are left out of its fused score.
    Latent,
    /// The same for every query. It breaks the others' ties, and ranks for unknown users.
    Popularity,
    /// Side features. An item with no events that such a member proposes is always a candidate.
    SideFeatures,
    /// Nothing: it only adds features.
    FeaturesOnly,
}

#[derive(Clone)]
pub struct NamedMember {
    pub name: &'static str,
    pub kind: MemberKind,
    /// Its weight in the fused score; 1 for the strongest members. The trees make up for a poor choice.
    pub weight: f32,
    pub model: Box<dyn Member>,
}

/// The lengths of time that suit a log.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct TimeScales {
    /// How far ahead the trees learned to look. Features measure time in this unit.
    pub horizon: f64,
    /// That of the members for which events decay.
    pub half_life: f64,
}

/// The log that members learn from, with what several of them need of it.
pub struct MemberLog {
    pub data: Arc<Interactions>,
    /// None unless the events have two times or more, and it ranks for a period.
    pub times: Option<TimeScales>,
    /// None unless it ranks for the next event, or the events have sessions or kinds.
    pub plan: Option<SequencePlan>,
    /// The value that stands for one event.
    pub unit: f32,
    pub seed: u64,
    /// Whether a first choice of members leaves out those that fit factors to every user.
    pub spares_factors: bool,
    /// Each item's number of users.
    pub item_users: Vec<u32>,
}

/// What a member's `build` is given.
#[derive(Clone, Copy)]
pub struct MemberInputs<'a> {
    pub name: &'static str,
    pub log: &'a Arc<MemberLog>,
    pub source: MemberSource<'a>,
    /// The members before it in the list.
    pub earlier: &'a [NamedMember],
    pub job: &'a Job,
}

#[derive(Clone, Copy)]
pub enum MemberSource<'a> {
    /// A fit from nothing.
    Fit,
    /// A fit of the same members as the last one, from which they may start. Its users and items are at `positions`.
    Update { members: &'a [NamedMember], positions: &'a Renumbering },
    /// A file that has what their `save` wrote.
    Load(&'a Archive<'a>),
}

impl TimeScales {
    /// In horizons.
    pub fn age(self, event: &Event, now: f64) -> f32 {
        ((now - event.time).max(0.0) / self.horizon).min(1e30) as f32
    }

    /// The number of events, decayed under a half-life in horizons.
    pub fn count(self, events: &[Event], half_life: f64, now: f64) -> f32 {
        events.iter().map(|event| decay(event.time, now, half_life * self.horizon)).sum::<f64>() as f32
    }
}

impl MemberLog {
    pub fn new(
        data: Arc<Interactions>,
        times: Option<TimeScales>,
        plan: Option<SequencePlan>,
        unit: f32,
        seed: u64,
    ) -> Self {
        Self { item_users: data.pairs.column_sizes(), data, times, plan, unit, seed, spares_factors: false }
    }

    /// The same choices, for other events.
    pub fn with_data(&self, data: Interactions) -> Arc<Self> {
        let log = Self::new(Arc::new(data), self.times, self.plan.clone(), self.unit, self.seed);
        Arc::new(Self { spares_factors: self.spares_factors, ..log })
    }

    pub fn is_next(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.is_next)
    }

    pub fn sequences(&self) -> Option<(&SequencePlan, &Sequences)> {
        self.plan.as_ref().zip(self.data.sequences.as_deref())
    }

    /// Those, if their order tells something.
    pub fn order(&self) -> Option<(&SequencePlan, &Sequences)> {
        self.sequences().filter(|(plan, sequences)| plan.is_next || sequences.layout.has_sessions)
    }

    pub fn items(&self) -> usize {
        self.item_users.len()
    }

    /// The horizon or the window, in which trends are measured.
    pub fn time_unit(&self) -> Option<f64> {
        self.times.map(|times| times.horizon).or(self.plan.as_ref().and_then(|plan| plan.window))
    }

    pub fn half_life(&self) -> Option<f64> {
        self.times.map(|times| times.half_life)
    }

    /// Each pair counted once, and decayed if there is a half-life.
    pub fn binary_scaling(&self, half_life: Option<f64>) -> Scaling {
        Scaling::new(CountTransform::Binary, 1.0).decaying(self.data.queries(), half_life)
    }

    pub fn binary_pairs(&self, half_life: Option<f64>) -> Pairs {
        self.binary_scaling(half_life).apply(self.data.queries())
    }

    /// How often a query has had each of its items: of late, if there are times or an order.
    pub fn repeat_counts(&self, query: &Query) -> Vec<f32> {
        if self.is_next() {
            let mut counts = vec![0.0; query.items.len()];
            let mut weight = 1.0;
            for step in query.steps.iter().rev() {
                query.items.binary_search(&step.item).into_iter().for_each(|place| counts[place] += weight);
                weight = (REPEAT_DECAY * weight).max(1e-3);
            }
            return counts;
        }
        let Some(times) = self.times else { return query.values.to_vec() };
        query.events_by_item().map(|events| times.count(events, REPEAT_HALF_LIFE, query.time)).collect()
    }
}

impl MemberInputs<'_> {
    /// What `build` returns for a member that suits the log.
    pub fn member(self, kind: MemberKind, weight: f32, model: impl Member) -> Result<Option<NamedMember>> {
        Ok(Some(NamedMember { name: self.name, kind, weight, model: Box::new(model) }))
    }
}

/// The first member of a type.
pub fn find_member<T: Member>(members: &[NamedMember]) -> Option<&T> {
    members.iter().find_map(|member| (&*member.model as &dyn Any).downcast_ref())
}

/// The `n` items with the highest sums that a query has not had.
pub fn best_new(sums: &Accumulator, n: usize, query: &Query) -> Vec<u32> {
    sums.best(n, |_, sum| sum, |item| !query.has(item))
}

/// Likewise of some items with their scores, of which those above 0 count.
pub fn best_new_of(scores: impl Iterator<Item = (u32, f32)>, n: usize, query: &Query) -> Vec<u32> {
    let mut best = best_of(scores, n + query.items.len());
    best.retain(|&(item, _)| !query.has(item));
    best_of(best.into_iter(), n).into_iter().map(|(item, _)| item).collect()
}

/// The `n` items with the highest scores above 0, in no order.
pub fn best_of(scores: impl Iterator<Item = (u32, f32)>, n: usize) -> Vec<(u32, f32)> {
    // The bits of floats above 0 are in their order.
    let packed = |(item, score): (u32, f32)| u64::from(!score.to_bits()) << 32 | u64::from(item);
    let mut all = Vec::from_iter(scores.filter(|&(_, score)| score > 0.0).map(packed));
    if all.len() > n {
        all.select_nth_unstable(n);
    }
    all.iter().take(n).map(|&bits| (bits as u32, f32::from_bits(!(bits >> 32) as u32))).collect()
}
