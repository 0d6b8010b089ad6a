//! What a fit chose to make of the order, the sessions and the kinds of a log's events.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::recommend::log::{Horizons, Kind, Sequences};

/// About the most hidden events that the trees learn the next one from, which bounds their time on any log.
pub const MOST_HIDDEN_EVENTS: usize = 40_000;
/// With a clock, they come from so many windows, so that no one hour's news decides the trees.
const WINDOWS: usize = 3;
/// A window has more events than examples, since some have no earlier event.
const EVENTS_AN_EXAMPLE: f64 = 1.3;
/// The share of the log in one window. A longer one has more examples, whose members are staler and weaker.
const LEAST_WINDOW: f64 = 0.01;
const MOST_WINDOW: f64 = 0.1;
/// Trends are measured in windows, so trees suit a log only while its pace is near that which they learned at.
const MOST_WINDOW_RATIO: f64 = 1.5;
/// With so many events a user, ALS's factors tell enough to be worth their time for the next event.
const LONG_HISTORY: usize = 20;
/// Each kind adds several features.
const MOST_KINDS: usize = 8;

#[derive(Clone, Deserialize, Serialize)]
pub struct SequencePlan {
    /// Whether it ranks for the very next event.
    pub is_next: bool,
    /// Whether the times of different users can be compared.
    pub has_clock: bool,
    pub has_long_histories: bool,
    /// The length of one of the [`windows`], which is the unit in which trends are measured. None if the events of
    /// different users have no order.
    pub window: Option<f64>,
    /// That of the counts of what follows what.
    pub half_life: Option<f64>,
    /// Those that have features of their own: the named ones, and the most frequent.
    pub kinds: Vec<Kind>,
}

/// The most examples that one window gives.
pub fn examples_a_window(has_clock: bool) -> usize {
    MOST_HIDDEN_EVENTS.div_ceil(if has_clock { WINDOWS } else { 1 })
}

/// The last few spans of a log, by time or else by row, whose events are hidden in turn.
pub fn windows(sequences: &Sequences, has_clock: bool) -> Horizons {
    let steps = sequences.steps();
    let share = EVENTS_AN_EXAMPLE * examples_a_window(has_clock) as f64 / steps.len() as f64;
    let times = steps.iter().map(|step| step.time);
    Horizons::by_share(times, sequences.end, share.clamp(LEAST_WINDOW, MOST_WINDOW))
}

fn main_kinds(sequences: &Sequences) -> Vec<Kind> {
    let mut counts: BTreeMap<Kind, usize> = BTreeMap::new();
    sequences.steps().iter().for_each(|step| *counts.entry(step.kind).or_default() += 1);
    counts.extend(sequences.layout.aims.named().map(|kind| (kind, usize::MAX)));
    let mut kinds = Vec::from_iter(counts.keys().copied());
    kinds.sort_by_key(|kind| std::cmp::Reverse(counts[kind]));
    kinds.truncate(MOST_KINDS);
    kinds.sort_unstable();
    kinds
}

impl SequencePlan {
    /// `half_life` is the one that suits the log's times, or was given.
    pub fn new(sequences: &Sequences, is_next: bool, half_life: Option<f64>) -> Self {
        let layout = &sequences.layout;
        let has_clock = sequences.has_common_clock();
        // Sessions with no times are taken to come in the order that they took place.
        let is_in_order = has_clock || (layout.has_sessions && layout.clock.is_none());
        Self {
            is_next,
            has_clock,
            has_long_histories: sequences.steps().len() >= LONG_HISTORY * sequences.each().count(),
            window: (is_next && is_in_order).then(|| windows(sequences, has_clock).length()).flatten(),
            half_life: half_life.filter(|_| has_clock),
            kinds: if layout.has_kinds { main_kinds(sequences) } else { Vec::new() },
        }
    }

    /// Whether trees that learned under this plan suit a log that has the `other`.
    pub fn is_like(&self, other: &Self) -> bool {
        let is_window_alike = match (self.window, other.window) {
            (Some(ours), Some(theirs)) => ours.max(theirs) <= MOST_WINDOW_RATIO * ours.min(theirs),
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        };
        is_window_alike && self.has_clock == other.has_clock && self.kinds == other.kinds
    }

    pub fn is_sound(&self) -> bool {
        self.window.into_iter().chain(self.half_life).all(|length| length > 0.0)
            && self.kinds.len() <= MOST_KINDS
    }
}
