//! Examples for the trees: hold some events out, fit the members on the rest, and label the candidates.

use rayon::prelude::*;

use super::candidates::{CandidateGenerator, Candidates, Retrieval};
use super::member::*;
use crate::data::UNSEEN;
use crate::hash::{Purpose, combine, unit};
use crate::recommend::log::{Horizon, Horizons, Interactions, MOST_HORIZONS, Sequences, Timeline, UserStep};
use crate::runtime::in_order;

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
/// Beyond the usual few horizons, more are held out only until there are so many positives.
const ENOUGH_POSITIVES: usize = 3000;
/// Of one split, so that the queries for wanted events in later ones keep their room.
const MOST_EVIDENCE_QUERIES: usize = 1500;
const QUERIES_A_TASK: usize = 96;

/// A row for each of one query's candidates that was kept.
pub struct QueryExamples {
    /// The same for one user in every split.
    pub user_hash: u64,
    /// The user's held-out items, whether they became candidates or not.
    pub held_out: usize,
    /// Whether those are the items of events that are only evidence.
    pub is_for_evidence: bool,
    pub candidates: Candidates,
    /// The rows by which a ranking is judged are the first so many: for a period, the items that the query has not had.
    pub judged: usize,
    /// The chance that each had of being kept, were it negative.
    pub rates: Vec<f32>,
    /// Whether each was held out.
    pub is_positive: Vec<bool>,
    /// Column after column.
    pub features: Box<[f32]>,
}

#[derive(Default)]
pub struct RankingExamples {
    pub feature_names: Vec<String>,
    pub queries: Vec<QueryExamples>,
    /// Whether a query's own items are candidates too. Only a split in time, or by kind, can hold out a pair that it
    /// also keeps.
    pub has_repeats: bool,
    /// For the next event, how many were hidden. Each whose item was a candidate has a query, with that one positive.
    pub hidden_events: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct LabelledRow {
    pub score: f32,
    pub is_positive: bool,
    pub rate: f32,
}

/// The events that the members may see, and the pairs that they should find.
struct EventSplit {
    train: Interactions,
    held_out: Pairs,
    /// Those of the held-out events that are only evidence, if the wanted ones are few.
    evidence: Option<Pairs>,
}

impl EventSplit {
    fn of_steps(
        (data, all): (&Interactions, &Sequences),
        is_kept: impl Fn(&UserStep) -> bool + Clone,
        is_held: impl Fn(&UserStep) -> bool + Clone,
    ) -> Result<Self> {
        let aims = &all.layout.aims;
        let held = |is_wanted: bool| {
            all.filter(|each| is_held(each) && aims.is_wanted(each.step.kind) == is_wanted)
                .map(|held| held.sums(data.items.count()))
        };
        let held_out = held(true)?;
        let evidence =
            (all.layout.has_kinds && held_out.count() < ENOUGH_POSITIVES).then(|| held(false)).transpose()?;
        Ok(Self { train: data.with_sequences(all.filter(is_kept)?)?, held_out, evidence })
    }

    fn at_random(log: &MemberLog, seed: u64) -> Result<Self> {
        let data = &*log.data;
        let draw = |stream: u64, position: u64| unit(combine(combine(seed, stream), position));
        let is_held = |user: u32, item: u32| {
            draw(0, u64::from(user) << 32 | u64::from(item)) < HELD_PAIRS
                || (data.users.features.is_some() && draw(1, user.into()) < HELD_IDS)
                || (data.items.features.is_some() && draw(2, item.into()) < HELD_IDS)
        };
        if let Some((_, all)) = log.sequences() {
            let is_held = |each: &UserStep| each.user != UNSEEN && is_held(each.user, each.step.item);
            // Half of the held-out pairs keep their other events, as a purchase that is still to come has its views.
            let is_evidence = |UserStep { user, step }: &UserStep| {
                !all.layout.aims.is_wanted(step.kind)
                    && draw(3, u64::from(*user) << 32 | u64::from(step.item)) < 0.5
            };
            return Self::of_steps((data, all), |each| !is_held(each) || is_evidence(each), is_held);
        }
        let kept = data.pairs.filter_map(|pair| (!is_held(pair.row, pair.column)).then_some(pair.value));
        let held_out = data.pairs.filter_map(|pair| is_held(pair.row, pair.column).then_some(pair.value));
        let timeline =
            data.timeline.as_ref().map(|all| all.filter(|each| !is_held(each.user, each.event.item)));
        Ok(Self { train: data.with_events(kept, timeline.transpose()?), held_out, evidence: None })
    }

    /// Holds out the events of a horizon, and drops those after it.
    fn in_time(log: &MemberLog, timeline: &Timeline, horizon: Horizon) -> Result<Self> {
        let data = &*log.data;
        if let Some((_, all)) = log.sequences() {
            let is_past = |each: &UserStep| each.step.time <= horizon.start;
            return Self::of_steps((data, all), is_past, |each| horizon.holds(each.step.time));
        }
        let items = data.items.count();
        let past = timeline.filter(|each| each.event.time <= horizon.start)?;
        let held_out = timeline.filter(|each| horizon.holds(each.event.time))?.sums(items);
        Ok(Self { train: data.with_events(past.sums(items), Some(past)), held_out, evidence: None })
    }
}

impl QueryExamples {
    /// `rows` has each item that was kept, with its rate.
    pub fn new(
        retrieval: &Retrieval,
        rows: impl Iterator<Item = (u32, f32)>,
        held_out: &[u32],
        user_hash: u64,
    ) -> Self {
        let (items, rates) = rows.unzip();
        let kept = retrieval.score(items);
        Self {
            user_hash,
            held_out: held_out.len(),
            is_for_evidence: false,
            judged: kept.items.partition_point(|&item| !retrieval.query.has(item)),
            rates,
            is_positive: kept.items.iter().map(|item| held_out.binary_search(item).is_ok()).collect(),
            features: retrieval.features(&kept).values.as_slice().into(),
            candidates: kept,
        }
    }

    pub fn rows(&self) -> usize {
        self.is_positive.len()
    }

    /// With the positives among `items`, and a sample of the rest.
    fn sampled(retrieval: &Retrieval, items: Vec<u32>, held_out: &[u32], user_hash: u64) -> Self {
        let seed = combine(user_hash, retrieval.query.items.len() as u64);
        let is_kept = |item: &u32| {
            held_out.binary_search(item).is_ok() || unit(combine(seed, (*item).into())) < NEGATIVE_RATE
        };
        Self::new(
            retrieval,
            items.into_iter().filter(is_kept).map(|item| (item, NEGATIVE_RATE)),
            held_out,
            user_hash,
        )
    }

    fn for_evidence(mut self) -> Self {
        let rows = self.rows();
        self.features[..rows].fill(1.0);
        Self { is_for_evidence: true, ..self }
    }

    /// The rows that are judged, from the scores of all.
    pub fn labelled(&self, scores: Vec<f32>) -> impl Iterator<Item = LabelledRow> {
        let rows = scores.into_iter().zip(&self.is_positive).zip(&self.rates).take(self.judged);
        rows.map(|((score, &is_positive), &rate)| LabelledRow { score, is_positive, rate })
    }
}

impl RankingExamples {
    /// With pairs held out at random; on a small log, several times over.
    pub fn at_random(log: &MemberLog, job: &Job) -> Result<Self> {
        let mut examples = Self { has_repeats: log.data.has_kinds(), ..Self::default() };
        for number in 0..MOST_RANDOM_SPLITS {
            if examples.queries.len() < MOST_QUERIES / 2 {
                let split = EventSplit::at_random(log, combine(Purpose::HeldPairs.seed(log.seed), number))?;
                examples.add_split(log, split, MOST_QUERIES - examples.queries.len(), job)?;
            }
        }
        Ok(examples)
    }

    /// With each of the last few horizons held out in turn, until there are enough. Without times there are none.
    pub fn in_time(log: &MemberLog, horizons: Option<Horizons>, job: &Job) -> Result<Self> {
        let mut examples = Self { has_repeats: true, ..Self::default() };
        let Some((timeline, horizons)) = log.data.timeline.as_ref().zip(horizons) else {
            return Ok(examples);
        };
        for (nth, horizon) in horizons.each().enumerate() {
            let needs_more = nth < MOST_HORIZONS || positives(examples.wanted()) < ENOUGH_POSITIVES;
            if examples.queries.len() < MOST_QUERIES && needs_more {
                let split = EventSplit::in_time(log, timeline, horizon)?;
                examples.add_split(log, split, MOST_QUERIES / 2, job)?;
            }
        }
        Ok(examples)
    }

    pub fn positives(&self) -> usize {
        positives(self.queries.iter())
    }

    /// The queries for wanted events, by which a ranking is judged.
    pub fn wanted(&self) -> impl Iterator<Item = &QueryExamples> {
        self.queries.iter().filter(|query| !query.is_for_evidence)
    }

    /// Adds a query for each of a sample of the users who have held-out items.
    ///
    /// Where wanted events are few, the trees also learn to find the others. They are told which they look for, so
    /// they learn from all what the two have in common, such as how fast an item ages.
    fn add_split(&mut self, log: &MemberLog, split: EventSplit, queries: usize, job: &Job) -> Result<()> {
        let EventSplit { train, held_out, evidence } = split;
        let user_hash = |user: u32| combine(Purpose::Examples.seed(log.seed), user.into());
        let is_known = |user: usize| !train.pairs.row(user).is_empty() || train.users.features.is_some();
        let sample = |held_out: &Pairs, most: usize| {
            let users = (0..held_out.rows()).filter(|&user| is_known(user) && !held_out.row(user).is_empty());
            let mut users = Vec::from_iter(users.map(|user| user as u32));
            users.sort_by_cached_key(|&user| combine(user_hash(user), self.queries.len() as u64));
            users.truncate(most);
            users
        };
        let users = sample(&held_out, queries);
        let evidence = evidence.map(|evidence| {
            (sample(&evidence, (queries - users.len()).min(MOST_EVIDENCE_QUERIES)), evidence)
        });
        if users.is_empty() || train.pairs.count() == 0 {
            return Ok(());
        }
        let train = log.with_data(train);
        let generator = CandidateGenerator::fit(train.clone(), job)?;
        self.feature_names = generator.feature_names(job)?;
        let ask = |users: &[u32], held_out: &Pairs, has_repeats: bool| {
            let parts = in_order(users.par_chunks(QUERIES_A_TASK).with_max_len(1).map(|users| {
                generator.retrieve(train.data.queries(), users, job, |place, retrieval| {
                    let user = users[place];
                    let items = if has_repeats {
                        retrieval.with_repeats()
                    } else {
                        retrieval.candidates.items.clone()
                    };
                    QueryExamples::sampled(retrieval, items, held_out.row(user as usize), user_hash(user))
                })
            }));
            parts.map(|parts| parts.into_iter().flatten())
        };
        self.queries.extend(ask(&users, &held_out, self.has_repeats)?);
        // A second view of an item says little of whether a first leads to a purchase.
        if let Some((users, evidence)) = evidence {
            self.queries.extend(ask(&users, &evidence, false)?.map(QueryExamples::for_evidence));
        }
        Ok(())
    }
}

fn positives<'a>(queries: impl Iterator<Item = &'a QueryExamples>) -> usize {
    queries.flat_map(|query| &query.is_positive).filter(|&&is_positive| is_positive).count()
}

#[cfg(test)]
mod tests {
    use arrow_array::{ArrayRef, Int64Array, RecordBatch};

    use super::*;
    use crate::data::{Column, Table};
    use crate::recommend::log::{EventDetails, InteractionsBuilder};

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
        let days = Column::of("day", column(&|row| row / 40));
        builder
            .add(&Table::from(&rows), EventDetails { times: Some(&days), ..Default::default() }, job)
            .unwrap();
        let data = Arc::new(builder.finish(false, None, job).unwrap());
        let log = MemberLog::new(data, Some(TimeScales { horizon: 10.0, half_life: 40.0 }), None, 1.0, 0);
        let split = EventSplit::in_time(
            &log,
            log.data.timeline.as_ref().unwrap(),
            Horizon { start: 29.0, end: 39.0 },
        )
        .unwrap();
        let mut examples = RankingExamples { has_repeats: true, ..Default::default() };
        examples.add_split(&log, split, usize::MAX, job).unwrap();
        examples
    }

    /// The bits of the features of each query and item.
    fn features(examples: &RankingExamples) -> std::collections::HashMap<(u64, u32), Vec<u32>> {
        let rows = examples.queries.iter().flat_map(|query| {
            let bits =
                |row| query.features.iter().skip(row).step_by(query.rows()).map(|value| value.to_bits());
            let items = query.candidates.items.iter().enumerate();
            items.map(move |(row, &item)| ((query.user_hash, item), bits(row).collect()))
        });
        rows.collect()
    }

    #[test]
    fn a_horizon_changes_only_its_labels_and_later_events_change_nothing() {
        let [plain, later, within, before] = [50, 40, 30, 29].map(examples_with_other_items_from);
        let labels =
            |of: &RankingExamples| Vec::from_iter(of.queries.iter().map(|query| query.is_positive.clone()));
        assert!(features(&plain) == features(&later) && labels(&plain) == labels(&later));
        assert_ne!(labels(&plain), labels(&within));
        // Other positives are kept, so only the rows that both have can be compared.
        let agree = |other: &RankingExamples| {
            let other = features(other);
            features(&plain).iter().all(|(key, row)| other.get(key).is_none_or(|other| other == row))
        };
        assert!(agree(&within) && !agree(&before));
    }
}
