//! Examples for the trees: hold some events out, fit the members on the rest, and label the candidates.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::candidates::{CandidateGenerator, Candidates, Retrieval};
use super::features::FeatureColumns;
use super::member::{MemberLog, MemberSource};
use crate::data::Pairs;
use crate::error::Result;
use crate::hash::{Purpose, combine, unit};
use crate::recommend::log::{Horizon, Horizons, Interactions, Timeline};
use crate::runtime::{Job, in_order};

/// The share of the pairs that a random split holds out. More give more positives, and weaker members than
/// those that will answer.
pub const HELD_PAIRS: f32 = 0.15;
/// With side features, this share of the users or items lose all their events, so that the trees meet cold starts.
const HELD_IDS: f32 = 0.03;
/// Each split costs a fit of the members.
const MOST_RANDOM_SPLITS: u64 = 3;
/// About the most queries that the trees learn from, which bounds their time on any log.
const MOST_QUERIES: usize = 12_000;
/// The share of the negatives that is kept. They far outnumber the positives, so this saves time and loses little.
pub const NEGATIVE_RATE: f32 = 0.25;
const QUERIES_A_TASK: usize = 96;

/// The rows of one query.
#[derive(Clone)]
pub struct QueryGroup {
    /// The same for one user in every split.
    pub user_hash: u64,
    /// The user's held-out items, whether they became candidates or not.
    pub held_out: usize,
    pub rows: Range<usize>,
}

/// A row for each candidate that was kept.
#[derive(Default)]
pub struct RankingExamples {
    pub feature_names: Vec<String>,
    /// Row after row.
    pub features: Vec<f32>,
    pub candidates: Candidates,
    /// Whether its item was held out.
    pub is_positive: Vec<bool>,
    /// Whether its query has had the item before.
    pub is_repeat: Vec<bool>,
    pub groups: Vec<QueryGroup>,
    /// Whether a query's own items are candidates too. Only a split in time can hold out a pair that it also keeps.
    pub has_repeats: bool,
}

/// The events that the members may see, and the pairs that they should find.
struct EventSplit {
    train: Interactions,
    held_out: Pairs,
}

impl EventSplit {
    fn at_random(data: &Interactions, seed: u64) -> Self {
        let draw = |stream: u64, position: u64| unit(combine(combine(seed, stream), position));
        let is_held = |user: u32, item: u32| {
            draw(0, u64::from(user) << 32 | u64::from(item)) < HELD_PAIRS
                || (data.users.features.is_some() && draw(1, user.into()) < HELD_IDS)
                || (data.items.features.is_some() && draw(2, item.into()) < HELD_IDS)
        };
        let kept = data.pairs.filter_map(|pair| (!is_held(pair.row, pair.column)).then_some(pair.value));
        let held_out = data.pairs.filter_map(|pair| is_held(pair.row, pair.column).then_some(pair.value));
        let timeline =
            data.timeline.as_ref().map(|all| all.filter(|each| !is_held(each.user, each.event.item)));
        Self { train: data.with_events(kept, timeline), held_out }
    }

    /// Holds out the events of a horizon, and drops those after it.
    fn in_time(data: &Interactions, timeline: &Timeline, horizon: Horizon) -> Self {
        let items = data.items.count();
        let past = timeline.filter(|each| each.event.time <= horizon.start);
        let held_out = timeline.filter(|each| horizon.holds(each.event.time)).sums(items);
        Self { train: data.with_events(past.sums(items), Some(past)), held_out }
    }
}

impl RankingExamples {
    /// With pairs held out at random; on a small log, several times over.
    pub fn at_random(log: &MemberLog, job: &Job) -> Result<Self> {
        let mut examples = Self::default();
        for number in 0..MOST_RANDOM_SPLITS {
            if examples.groups.len() < MOST_QUERIES / 2 {
                let split =
                    EventSplit::at_random(&log.data, combine(Purpose::HeldPairs.seed(log.seed), number));
                examples.add_split(log, split, MOST_QUERIES - examples.groups.len(), job)?;
            }
        }
        Ok(examples)
    }

    /// With each of the last few horizons held out in turn, until there are enough.
    pub fn in_time(log: &MemberLog, timeline: &Timeline, horizons: &Horizons, job: &Job) -> Result<Self> {
        let mut examples = Self { has_repeats: true, ..Self::default() };
        for horizon in horizons.each() {
            if examples.groups.len() < MOST_QUERIES {
                let split = EventSplit::in_time(&log.data, timeline, horizon);
                examples.add_split(log, split, MOST_QUERIES / 2, job)?;
            }
        }
        Ok(examples)
    }

    pub fn positives(&self) -> usize {
        self.is_positive.iter().filter(|&&is_positive| is_positive).count()
    }

    /// Adds a query for each of a sample of the users who have held-out items.
    fn add_split(&mut self, log: &MemberLog, split: EventSplit, queries: usize, job: &Job) -> Result<()> {
        let EventSplit { train, held_out } = split;
        let user_hash = |user: u32| combine(Purpose::Examples.seed(log.seed), user.into());
        let is_known = |user: usize| !train.pairs.row(user).is_empty() || train.users.features.is_some();
        let users = (0..held_out.rows()).filter(|&user| is_known(user) && !held_out.row(user).is_empty());
        let mut users = Vec::from_iter(users.map(|user| user as u32));
        users.sort_by_cached_key(|&user| combine(user_hash(user), self.groups.len() as u64));
        users.truncate(queries);
        if users.is_empty() || train.pairs.count() == 0 {
            return Ok(());
        }
        let train = MemberLog::new(Arc::new(train), log.times, log.unit, log.seed);
        let generator = CandidateGenerator::new(train.clone(), MemberSource::Fit, job)?;
        let offered = generator.feature_names(job)?;
        self.feature_names = in_column_order(offered.clone());
        let columns = FeatureColumns::new(&offered, &self.feature_names)?;
        let parts = in_order(users.par_chunks(QUERIES_A_TASK).with_max_len(1).map(|users| {
            let mut part = Self { has_repeats: self.has_repeats, ..Self::default() };
            let add = |place: usize, retrieval: &Retrieval| {
                part.add_query(
                    retrieval,
                    &columns,
                    held_out.row(users[place] as usize),
                    user_hash(users[place]),
                );
            };
            generator.retrieve(train.data.queries(), users, job, add).map(|()| part)
        }))?;
        parts.into_iter().for_each(|part| self.append(part));
        job.check()
    }

    fn add_query(
        &mut self,
        retrieval: &Retrieval,
        columns: &FeatureColumns,
        held_out: &[u32],
        user_hash: u64,
    ) {
        let candidates = if self.has_repeats { &retrieval.with_repeats() } else { &retrieval.candidates };
        let is_positive = |item: u32| held_out.binary_search(&item).is_ok();
        let seed = combine(user_hash, retrieval.query.items.len() as u64);
        let is_kept = |item: u32| is_positive(item) || unit(combine(seed, item.into())) < NEGATIVE_RATE;
        let kept = (0..).zip(&candidates.items).filter(|&(_, &item)| is_kept(item)).map(|(place, _)| place);
        let kept = candidates.select(&Vec::from_iter(kept));
        let features = retrieval.features(&kept, columns);
        let first = self.is_positive.len();
        for (row, &item) in kept.items.iter().enumerate() {
            self.features.extend(features.row(row));
            self.is_positive.push(is_positive(item));
            self.is_repeat.push(retrieval.query.has(item));
        }
        self.groups.push(QueryGroup {
            user_hash,
            held_out: held_out.len(),
            rows: first..self.is_positive.len(),
        });
        self.candidates.append(kept);
    }

    fn append(&mut self, other: Self) {
        let first = self.is_positive.len();
        let moved = |group: QueryGroup| QueryGroup {
            rows: first + group.rows.start..first + group.rows.end,
            ..group
        };
        self.groups.extend(other.groups.into_iter().map(moved));
        self.features.extend(other.features);
        self.candidates.append(other.candidates);
        self.is_positive.extend(other.is_positive);
        self.is_repeat.extend(other.is_repeat);
    }
}

/// Each tree samples columns by their places, so any order gives other trees of the same quality. This is the
/// one that the manual's figures were measured with.
fn in_column_order(mut names: Vec<String>) -> Vec<String> {
    if let Some(place) = names.iter().position(|name| name == "spectral.cosine") {
        names.swap(place, place + 1);
    }
    names
}

#[cfg(test)]
mod tests {
    use arrow_array::{ArrayRef, Int64Array, RecordBatch};

    use super::*;
    use crate::data::{Column, Table};
    use crate::recommend::log::InteractionsBuilder;
    use crate::recommend::ranker::trends::TimeScales;

    /// The examples of the days 30 to 39 of 50, where the items from `day` on are others.
    fn examples_with_other_items_from(day: i64) -> RankingExamples {
        let job = &Job::default();
        let column = |cell: &dyn Fn(i64) -> i64| {
            Arc::new(Int64Array::from_iter_values((0..2000).map(cell))) as ArrayRef
        };
        let item = |row: i64| (combine(u64::from(row / 40 >= day), row as u64) % 90) as i64;
        let rows =
            RecordBatch::try_from_iter([("user", column(&|row| row % 40)), ("item", column(&item))]).unwrap();
        let mut builder = InteractionsBuilder::default();
        builder.add(&Table::from(&rows), Some(&Column::of("day", column(&|row| row / 40))), job).unwrap();
        let data = Arc::new(builder.finish(false, job).unwrap());
        let split =
            EventSplit::in_time(&data, data.timeline.as_ref().unwrap(), Horizon { start: 29.0, end: 39.0 });
        let log = MemberLog::new(data, Some(TimeScales { horizon: 10.0, half_life: 40.0 }), 1.0, 0);
        let mut examples = RankingExamples { has_repeats: true, ..Default::default() };
        examples.add_split(&log, split, usize::MAX, job).unwrap();
        examples
    }

    /// The bits of the features of each query and item.
    fn features(examples: &RankingExamples) -> std::collections::HashMap<(u64, u32), Vec<u32>> {
        let users = examples.groups.iter().flat_map(|group| group.rows.clone().map(|_| group.user_hash));
        let rows = examples.features.chunks(examples.feature_names.len());
        users
            .zip(examples.candidates.items.clone())
            .zip(rows.map(|row| bytemuck::cast_slice(row).to_vec()))
            .collect()
    }

    #[test]
    fn a_horizon_changes_only_its_labels_and_later_events_change_nothing() {
        let [plain, later, within, before] = [50, 40, 30, 29].map(examples_with_other_items_from);
        assert!(features(&plain) == features(&later) && plain.is_positive == later.is_positive);
        assert_ne!(plain.is_positive, within.is_positive);
        // Other positives are kept, so only the rows that both have can be compared.
        let agree = |other: &RankingExamples| {
            let other = features(other);
            features(&plain).iter().all(|(key, row)| other.get(key).is_none_or(|other| other == row))
        };
        assert!(agree(&within) && !agree(&before));
    }
}
