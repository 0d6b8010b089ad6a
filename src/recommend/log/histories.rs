//! Queries that are not simply the users of a log: its users after some more events, new users, or parts of either.

use std::collections::HashSet;

use super::interactions::Interactions;
use super::query::Queries;
use super::sequences::{Sequences, Step, StepLayout};
use super::timeline::Timeline;
use crate::data::{Pairs, UNSEEN};
use crate::error::Result;
use crate::runtime::Job;

/// The events of one query, oldest first.
#[derive(Default)]
pub struct UserHistory {
    /// The user's position in the log, if it has them.
    pub user: Option<u32>,
    pub steps: Vec<Step>,
    /// How many of the last steps the log does not have.
    pub recent: usize,
}

/// Some histories, in the forms that a [`Queries`] lends.
pub struct Histories {
    pairs: Pairs,
    timeline: Option<Timeline>,
    sequences: Sequences,
    users: Vec<Option<u32>>,
    time: f64,
}

/// Events that a model has not learned, read as its own `log` would have them.
pub struct RecentEvents<'a> {
    log: &'a Interactions,
    pub events: &'a Sequences,
    /// The position in the log of each of their items.
    pub items: Vec<u32>,
    /// Multiplies their values.
    scale: f32,
}

impl Histories {
    /// `histories` have the items and the clock of `log`. No recent event is taken for later than `trusted`.
    pub fn new(log: &Interactions, histories: &[UserHistory], trusted: f64) -> Result<Self> {
        let time = log.queries().time;
        let joined = |steps_of: &dyn Fn(&UserHistory) -> Vec<Step>| {
            let mut starts = vec![0];
            let mut steps = Vec::new();
            for history in histories {
                steps.extend(steps_of(history));
                starts.push(steps.len());
            }
            starts.push(steps.len());
            Sequences::new(starts, steps, log.layout())
        };
        // Recent events that are later than the log move back together, so that they keep their distances.
        let ending_by_now = |history: &UserHistory| {
            let mut steps = history.steps.clone();
            let recent = &mut steps[history.steps.len() - history.recent..];
            let latest = recent.iter().map(|step| step.time).fold(f64::NEG_INFINITY, f64::max);
            let lead = (latest.min(trusted) - time).max(0.0);
            recent.iter_mut().for_each(|step| step.time = step.time.min(trusted) - lead);
            steps
        };
        let timeline = if log.timeline.is_some() { joined(&ending_by_now).timeline()? } else { None };
        let sequences = joined(&|history| history.steps.clone());
        let users = histories.iter().map(|history| history.user).collect();
        Ok(Self { pairs: sequences.sums(log.items.count()), timeline, sequences, users, time })
    }

    pub fn queries(&self) -> Queries<'_> {
        Queries {
            pairs: &self.pairs,
            timeline: self.timeline.as_ref(),
            sequences: Some(&self.sequences),
            users: &self.users,
            time: self.time,
            are_known: false,
        }
    }
}

impl<'a> RecentEvents<'a> {
    /// An event with no value counts as `unit`, which is as much as an ordinary one of the log.
    pub fn new(log: &'a Interactions, recent: &'a Interactions, unit: f32, job: &Job) -> Result<Self> {
        let events = recent.require_sequences()?;
        if let Some((ours, theirs)) = log.layout().clock.zip(events.layout.clock) {
            Timeline::check_same_clock(ours, theirs)?;
        }
        let items = log.items.find(&recent.items.column(), job)?;
        Ok(Self { log, events, items, scale: if recent.has_values { 1.0 } else { unit } })
    }

    /// Whether both they and the log have times. Otherwise they are of the present.
    pub fn have_times(&self) -> bool {
        self.events.layout.clock.is_some() && self.log.timeline.is_some()
    }

    /// The history of a user of the log, or of an [`UNSEEN`] one, after some of these `steps`.
    /// Unknown items are left out.
    pub fn history(&self, user: u32, steps: &[Step]) -> UserHistory {
        let StepLayout { has_sessions, has_kinds, aims, .. } = self.log.layout();
        let theirs = &self.events.layout;
        let now = self.log.end();
        let adopted = |step: &Step| Step {
            time: if self.have_times() { step.time } else { now },
            session: if has_sessions { step.session } else { 0 },
            item: self.items[step.item as usize],
            value: step.value * self.scale,
            kind: if has_kinds && theirs.has_kinds { step.kind } else { aims.default_kind() },
            row: step.row,
        };
        let counts = |step: &&Step| has_kinds || !theirs.aims.is_unwanted(step.kind);
        let recent =
            Vec::from_iter(steps.iter().filter(counts).map(adopted).filter(|step| step.item != UNSEEN));
        let user = (user != UNSEEN).then_some(user);
        let mut steps = user.map_or_else(Vec::new, |user| self.log.steps_of(user));
        // A caller may not know how much of a session the model has learned.
        if self.have_times() && !steps.is_empty() {
            let identity = |step: &Step| (step.time.to_bits(), step.item, step.kind);
            let given: HashSet<_> = recent.iter().map(identity).collect();
            steps.retain(|step| !given.contains(&identity(step)));
        }
        steps.extend(&recent);
        UserHistory { user, steps, recent: recent.len() }
    }

    pub fn histories(&self, histories: &[UserHistory]) -> Result<Histories> {
        Histories::new(self.log, histories, if self.have_times() { self.events.end } else { f64::INFINITY })
    }
}
