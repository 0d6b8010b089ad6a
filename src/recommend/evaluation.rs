//! A recommender's rankings against events that it has not learned.
//!
//! A *trial* is one ranking, with the items that it should find. For a period, each user of the test set has one, for
//! all their wanted events. For the next event, each wanted event has one, which is told the user's earlier events.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::log::{Interactions, RecentEvents, Side, Step, UserHistory, check_spelling};
use super::model::Recommender;
use super::request::Request;
use crate::data::{Pair, Pairs, UNSEEN};
use crate::error::{Result, counted, ensure};
use crate::metrics::{RankingSummary, UserScores, ranking_differences};
use crate::rank::Ranked;
use crate::runtime::Job;

/// Trials are ranked together until their histories have so many steps. More would only take more memory.
const STEPS_AT_ONCE: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct TestRules<'a> {
    /// The length of each ranking.
    pub n: usize,
    pub include_seen: bool,
    /// Another model, which is given the same trials.
    pub against: Option<&'a Recommender>,
    /// The segment of each row of the test set. Without them there is one.
    pub segments: Option<&'a [u32]>,
}

/// The figures of one segment.
#[derive(Serialize)]
pub struct Evaluation {
    pub segment: u32,
    pub summary: RankingSummary,
    /// This model's figures less the other's, with their intervals.
    pub differences: Vec<(String, Option<f64>)>,
}

struct RankingTrial<'a> {
    /// The number of its user, or of its anonymous session, among those of the test set.
    sequence: usize,
    /// The user's position in the test set, or [`UNSEEN`].
    user: u32,
    earlier: &'a [Step],
    targets: Vec<Step>,
    /// The pairs that the model has of the user, and the `earlier` steps.
    activity: usize,
    is_unknown: bool,
}

/// A model, and where it has the users and items of a test set.
struct Contestant<'a> {
    model: &'a Recommender,
    /// Its whole log.
    data: &'a Interactions,
    events: RecentEvents<'a>,
    users: Vec<u32>,
}

impl<'a> Contestant<'a> {
    fn new(model: &'a Recommender, test: &'a Interactions, job: &Job) -> Result<Self> {
        let events = RecentEvents::new(&model.data, test, model.scaling.unit, job)?;
        let data = model.data.whole(job)?;
        Ok(Self { model, data, events, users: data.users.find(&test.users.column(), job)? })
    }

    fn user(&self, in_test: u32) -> u32 {
        self.users.get(in_test as usize).copied().unwrap_or(UNSEEN)
    }

    /// The test events that it has learned, with the same user, item and time.
    fn learned_events(&self) -> usize {
        let Some(timeline) = self.data.timeline.as_ref().filter(|_| self.events.have_times()) else {
            return 0;
        };
        let identity = |time: f64, item: u32| (time.to_bits(), item);
        let anonymous = self.data.sequences.iter().flat_map(|all| all.of_user(all.users()));
        let anonymous: HashSet<_> =
            anonymous.map(|step| (step.session, identity(step.time, step.item))).collect();
        let learned = self.events.events.all().filter(|each| {
            let Step { time, session, .. } = each.step;
            let item = self.events.items[each.step.item as usize];
            match self.user(each.user) {
                UNSEEN => each.user == UNSEEN && anonymous.contains(&(session, identity(time, item))),
                user => {
                    let events = timeline.of_user(user as usize);
                    let found = events
                        .binary_search_by(|event| event.item.cmp(&item).then(event.time.total_cmp(&time)));
                    found.is_ok()
                }
            }
        });
        learned.count()
    }

    /// Events whose items could never be recommended are no targets.
    fn trials(&self, include_seen: bool) -> Result<Vec<RankingTrial<'a>>> {
        let data = self.data;
        let aims = &self.events.events.layout.aims;
        let excluded = data.queries().excluded(include_seen)?;
        let mut trials = Vec::new();
        for (sequence, of_user) in self.events.events.each().enumerate() {
            let user = self.user(of_user.user);
            let is_unknown = user == UNSEEN;
            let row = |pairs: &'a Pairs| if is_unknown { &[] } else { pairs.row(user as usize) };
            let is_new = |step: &Step| {
                let item = self.events.items[step.item as usize];
                aims.is_wanted(step.kind) && excluded.is_none_or(|all| row(all).binary_search(&item).is_err())
            };
            let trial = |earlier: &'a [Step], targets: Vec<Step>| {
                let activity = row(&data.pairs).len() + earlier.len();
                RankingTrial { sequence, user: of_user.user, earlier, targets, activity, is_unknown }
            };
            if self.model.ranks_next() {
                let mut had = HashSet::new();
                for (place, step) in of_user.steps.iter().enumerate().filter(|(_, step)| is_new(step)) {
                    if had.insert(step.item) || include_seen {
                        trials.push(trial(&of_user.steps[..place], vec![*step]));
                    }
                }
            } else if of_user.steps.iter().any(is_new) {
                trials.push(trial(&[], of_user.steps.iter().copied().filter(is_new).collect()));
            }
        }
        Ok(trials)
    }

    /// The ranking of each trial.
    fn rank(&self, trials: &[RankingTrial], request: &Request, job: &Job) -> Result<Ranked> {
        let mut all = Ranked::default();
        let mut histories: Vec<UserHistory> = Vec::new();
        let mut steps = 0;
        for (place, trial) in trials.iter().enumerate() {
            let history = self.events.history(self.user(trial.user), trial.earlier);
            steps += 1 + history.steps.len();
            histories.push(history);
            if steps >= STEPS_AT_ONCE || place + 1 == trials.len() {
                let joined = self.events.histories(&histories)?;
                all.append(self.model.rank_histories(
                    &histories,
                    &joined,
                    request,
                    &job.without_warnings(),
                )?);
                histories.clear();
                steps = 0;
            }
        }
        Ok(all)
    }

    /// How well a ranking finds some of a trial's targets.
    fn scores(&self, trial: &RankingTrial, ranking: &[u32], targets: &[Step], n: usize) -> UserScores {
        // Items that the model never saw go past its own, where they can only be missed.
        let position = |step: &Step| match self.events.items[step.item as usize] {
            UNSEEN => self.data.items.count() as u32 + step.item,
            item => item,
        };
        let mut relevant = Vec::from_iter(targets.iter().map(position));
        relevant.sort_unstable();
        relevant.dedup();
        UserScores::new(ranking, &relevant, n, trial.activity).of_user(trial.sequence, trial.is_unknown)
    }
}

/// The outcomes of the trials that have targets in one segment.
#[derive(Default)]
struct SegmentScores {
    ours: Vec<UserScores>,
    theirs: Vec<UserScores>,
    recommended: HashSet<u32>,
}

impl Recommender {
    /// Refuses a test set whose ids do not match the model's, or whose rows it has learned. It says if some of the
    /// pairs are left out.
    pub fn check_test_set(&self, test: &Interactions, include_seen: bool, job: &Job) -> Result<()> {
        // A model of sessions is there for visitors that it has never seen.
        let may_all_be_new = self.ranks_next() || self.columns.session.is_some();
        for side in [Side::Users, Side::Items] {
            let [known, tested] = [self.data.ids(side), test.ids(side)];
            let found = known.find(&tested.column(), job)?;
            let shared = known.known(&tested.column(), job)?;
            let only_tested = tested.filter(|id| found[id as usize] == UNSEEN)?;
            let only_known = known.filter(|id| shared.binary_search(&id).is_err())?;
            let shares_any = !shared.is_empty() || side.pick(may_all_be_new, false);
            check_spelling(side, "the test set", shares_any, &only_tested, &only_known)?;
        }
        const CURE: &str = "test on later events, or split with manyhot.split_interactions";
        let contestant = Contestant::new(self, test, job)?;
        let learned = contestant.learned_events();
        ensure!(
            learned == 0,
            "the model has learned {} of the test rows, with the same user, item and time; {CURE}",
            counted(learned)
        );
        if contestant.events.have_times() {
            return Ok(());
        }
        let was_seen = |pair: &Pair| {
            let user = contestant.user(pair.row);
            user != UNSEEN
                && contestant.data.pairs.get(user, contestant.events.items[pair.column as usize]).is_some()
        };
        let seen = test.pairs.entries(0..test.pairs.rows()).filter(was_seen).count();
        // With kinds, a pair's views may be in training and its purchase in the test set.
        let is_plain = !self.data.has_kinds();
        ensure!(
            seen == 0 || seen < test.pairs.count() || !is_plain,
            "the model has learned all the test pairs, so there is nothing to evaluate; {CURE}"
        );
        if seen > 0 && !include_seen && is_plain && self.data.timeline.is_none() {
            job.warn(format!(
                "{} of the {} test pairs were in training, so are never recommended and are left out; \
                 count them with include_seen=True, or split with manyhot.split_interactions",
                counted(seen),
                counted(test.pairs.count())
            ));
        }
        Ok(())
    }

    /// The figures of each segment that has a trial, in the order of their numbers.
    pub fn evaluate(&self, test: &Interactions, rules: TestRules, job: &Job) -> Result<Vec<Evaluation>> {
        let TestRules { n, include_seen, against, segments } = rules;
        ensure!(segments.is_none_or(|of_rows| of_rows.len() == test.rows), "expected a segment for each row");
        let ours = Contestant::new(self, test, job)?;
        let theirs = against.map(|model| Contestant::new(model, test, job)).transpose()?;
        let mut trials = ours.trials(include_seen)?;
        ensure!(
            !trials.is_empty(),
            "no user of the test set has a wanted item there that is new to them, so there is nothing to evaluate"
        );
        let segment = |step: &Step| segments.map_or(0, |of_rows| of_rows[step.row as usize]);
        trials.iter_mut().for_each(|trial| trial.targets.sort_by_key(segment));
        let request = Request { n, include_seen, ..Request::default() };
        let our_lists = ours.rank(&trials, &request, job)?;
        let their_lists = theirs.as_ref().map(|theirs| theirs.rank(&trials, &request, job)).transpose()?;
        let mut their_rankings = their_lists.iter().flat_map(Ranked::rankings);

        let mut by_segment: BTreeMap<u32, SegmentScores> = BTreeMap::new();
        for (trial, ranking) in trials.iter().zip(our_lists.rankings()) {
            let other = theirs.as_ref().zip(their_rankings.next());
            for targets in trial.targets.chunk_by(|a, b| segment(a) == segment(b)) {
                let scores = by_segment.entry(segment(&targets[0])).or_default();
                scores.ours.push(ours.scores(trial, ranking.items, targets, n));
                scores
                    .theirs
                    .extend(other.map(|(theirs, ranking)| theirs.scores(trial, ranking.items, targets, n)));
                scores.recommended.extend(ranking.items);
            }
        }
        let evaluation = |(segment, scores): (u32, SegmentScores)| {
            let coverage = scores.recommended.len() as f64 / self.data.items.count() as f64;
            let differences = ranking_differences(&scores.ours, &scores.theirs);
            Evaluation { segment, summary: RankingSummary::new(scores.ours, n, coverage), differences }
        };
        Ok(by_segment.into_iter().map(evaluation).collect())
    }
}
