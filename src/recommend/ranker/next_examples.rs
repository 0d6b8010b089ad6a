//! Examples of the next event: hide some events, fit the members on the rest, and ask for each hidden one, given
//! all that came before it.

use rayon::prelude::*;

use super::candidates::{CandidateGenerator, Retrieval};
use super::examples::{QueryExamples, RankingExamples};
use super::member::*;
use super::plan::{MOST_HIDDEN_EVENTS, SequencePlan, examples_a_window, windows};
use crate::data::UNSEEN;
use crate::hash::{Purpose, combine, unit};
use crate::memory::with_capacity;
use crate::recommend::log::{Histories, Horizon, Sequence, Sequences, Step, UserHistory, UserStep};
use crate::runtime::in_order;

/// Where the users' events have no common order, they are dealt into so many folds, whose last events are hidden in
/// turn. More would leave the members more to learn from, and each costs a fit of them.
const FOLDS: u64 = 3;
/// The most events that are hidden of one user, where there are few users. Earlier ones are less like a next one.
const MOST_A_USER: usize = 8;
/// And at most one in so many of a user's, or the last alone, so that the members keep most of a short history.
const ONE_IN: usize = 5;
/// All of the first so many candidates are kept, and ever fewer of the later ones, which are easy to tell from the
/// positive. More would teach a little more, and the trees' time grows with them.
/// Windows have more queries than users' last events do, so each keeps half as many; and so do repeats.
const KEPT_CANDIDATES: f32 = 8.0;
/// With a clock, a window stops at about so many queries whose item was a candidate. Three times as many rank about
/// 1% better, and the fit takes over twice as long.
const FOUND_A_WINDOW: usize = 3500;
/// That is checked after each so many.
const QUERIES_A_ROUND: usize = 16 * QUERIES_A_TASK;
const QUERIES_A_TASK: usize = 64;

/// An event that the members have not seen, and the user's steps before it.
struct HiddenEvent<'a> {
    user: u32,
    /// The same for all the events of a user, or of an anonymous session.
    user_hash: u64,
    earlier: &'a [Step],
    item: u32,
}

/// The events that the members may see, and those that they should find.
struct NextSplit<'a> {
    train: Sequences,
    hidden: Vec<HiddenEvent<'a>>,
}

fn user_hash(seed: u64, sequence: usize) -> u64 {
    combine(Purpose::Examples.seed(seed), sequence as u64)
}

impl<'a> NextSplit<'a> {
    /// Hides the events of a window, and drops those after it. The members are then as stale for its later events
    /// as a model is between two updates.
    fn in_time(all: &'a Sequences, window: Horizon, seed: u64) -> Result<Self> {
        let mut hidden = Vec::new();
        for (number, sequence) in all.each().enumerate() {
            for (place, pair) in (1..).zip(sequence.steps.windows(2)) {
                let [before, step] = [&pair[0], &pair[1]];
                // A request that brings recent events is for their own session.
                let is_asked_for = before.session == step.session || before.time <= window.start;
                if window.holds(step.time) && is_asked_for && all.layout.aims.is_wanted(step.kind) {
                    let earlier = &sequence.steps[..place];
                    let user_hash = user_hash(seed, number);
                    hidden.push(HiddenEvent { user: sequence.user, user_hash, earlier, item: step.item });
                }
            }
        }
        Ok(Self { train: all.filter(|each| each.step.time <= window.start)?, hidden })
    }

    /// Hides the last wanted events of the users of one fold, and the step before them, as a request's last step
    /// often is. It hides no more than it needs for so many `examples`.
    fn last_of_users(all: &'a Sequences, fold: u64, examples: usize, seed: u64) -> Result<Self> {
        let sequences = all.each().count();
        let depth = (MOST_HIDDEN_EVENTS / sequences).clamp(1, MOST_A_USER);
        let mut train = with_capacity(sequences)?;
        let mut hidden = Vec::new();
        let share = (examples * FOLDS as usize) as f32 / (depth * sequences) as f32;
        for (number, sequence) in all.each().enumerate() {
            let (user, steps) = (sequence.user, sequence.steps);
            let user_hash = user_hash(seed, number);
            let mut kept = steps.len();
            if combine(user_hash, 0) % FOLDS == fold && unit(combine(user_hash, 1)) < share {
                let wanted =
                    (1..steps.len()).rev().filter(|&place| all.layout.aims.is_wanted(steps[place].kind));
                for place in wanted.take((steps.len() / ONE_IN).clamp(1, depth)) {
                    hidden.push(HiddenEvent {
                        user,
                        user_hash,
                        earlier: &steps[..place],
                        item: steps[place].item,
                    });
                    kept = (place - 1).max(1);
                }
            }
            train.push(Sequence { user, steps: &steps[..kept] });
        }
        let steps = train
            .iter()
            .flat_map(|&Sequence { user, steps }| steps.iter().map(move |&step| UserStep { user, step }));
        Ok(Self { train: Sequences::collect(all.users(), steps, all.layout.clone())?, hidden })
    }
}

/// The rows of a query, unless the hidden item is no candidate. The first `kept` candidates all have one.
fn query_examples(retrieval: &Retrieval, event: &HiddenEvent, kept: f32) -> Option<QueryExamples> {
    let new_items = retrieval.candidates.items.len();
    let items = retrieval.with_repeats();
    items.contains(&event.item).then_some(())?;
    let rate = |place: usize| match place.checked_sub(new_items) {
        None => (kept / (place + 1) as f32).min(1.0),
        Some(place) => (kept / 2.0 / (place + 1) as f32).min(1.0),
    };
    let seed = combine(event.user_hash, event.earlier.len() as u64);
    let is_kept = |&(item, rate): &(u32, f32)| item == event.item || unit(combine(seed, item.into())) < rate;
    let rows = items.into_iter().zip((0..).map(rate)).filter(is_kept);
    let examples = QueryExamples::new(retrieval, rows, &[event.item], event.user_hash);
    Some(QueryExamples { judged: examples.rows(), ..examples })
}

impl RankingExamples {
    pub fn of_next_events(log: &MemberLog, plan: &SequencePlan, job: &Job) -> Result<Self> {
        let all = log.data.require_sequences()?;
        let mut examples = Self { has_repeats: true, hidden_events: Some(0), ..Self::default() };
        let windows = plan.window.map(|_| Vec::from_iter(windows(all, plan.has_clock).each()));
        for nth in 0..windows.as_ref().map_or(FOLDS as usize, Vec::len) {
            let lacking = MOST_HIDDEN_EVENTS.saturating_sub(examples.hidden_events.unwrap_or(0));
            // A last split for a few more examples is not worth a fit of the members.
            if 4 * lacking <= MOST_HIDDEN_EVENTS {
                break;
            }
            let split = match &windows {
                Some(windows) => NextSplit::in_time(all, windows[nth], log.seed)?,
                None => NextSplit::last_of_users(all, nth as u64, lacking, log.seed)?,
            };
            examples.add_hidden(log, plan, split, lacking.min(examples_a_window(plan.has_clock)), job)?;
        }
        Ok(examples)
    }

    /// Adds a query for each of a sample of the hidden events.
    fn add_hidden(
        &mut self,
        log: &MemberLog,
        plan: &SequencePlan,
        split: NextSplit,
        most: usize,
        job: &Job,
    ) -> Result<()> {
        let NextSplit { train, mut hidden } = split;
        hidden.sort_by_cached_key(|event| combine(event.user_hash, event.earlier.len() as u64));
        hidden.truncate(most);
        let features = log.data.items.features.as_ref();
        let has_features = |item: u32| features.is_some_and(|features| features.has(item));
        let mut is_known = Vec::from_iter((0..log.items() as u32).map(has_features));
        train.steps().iter().for_each(|step| is_known[step.item as usize] = true);
        // No member of this ranker reads the timeline.
        let train = log.data.with_untimed_sequences(train);
        if hidden.is_empty() || train.pairs.count() == 0 {
            return Ok(());
        }
        let train = log.with_data(train);
        let generator = CandidateGenerator::fit(train.clone(), job)?;
        self.feature_names = generator.feature_names(job)?;
        // As in a request, unknown items are left out, and a query of nothing else is never ranked by the trees.
        let history = |event: &HiddenEvent| UserHistory {
            user: (event.user != UNSEEN).then_some(event.user),
            steps: event.earlier.iter().copied().filter(|step| is_known[step.item as usize]).collect(),
            recent: 0,
        };
        hidden.retain(|event| event.earlier.iter().any(|step| is_known[step.item as usize]));
        let kept = if plan.window.is_some() { KEPT_CANDIDATES / 2.0 } else { KEPT_CANDIDATES };
        let ask = |events: &[HiddenEvent]| {
            let histories = Vec::from_iter(events.iter().map(history));
            let histories = Histories::new(&train.data, &histories, f64::INFINITY)?;
            let rows = Vec::from_iter(0..events.len() as u32);
            let examples = |place: usize, found: &Retrieval| query_examples(found, &events[place], kept);
            generator.retrieve(histories.queries(), &rows, job, examples)
        };
        let enough = if plan.has_clock { self.queries.len() + FOUND_A_WINDOW } else { usize::MAX };
        for round in hidden.chunks(QUERIES_A_ROUND) {
            if self.queries.len() < enough {
                let parts = in_order(round.par_chunks(QUERIES_A_TASK).with_max_len(1).map(ask))?;
                self.queries.extend(parts.into_iter().flatten().flatten());
                self.hidden_events = self.hidden_events.map(|events| events + round.len());
            }
        }
        Ok(())
    }
}
