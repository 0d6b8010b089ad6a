//! What every recommender, and every member of a `Ranker`, is asked to score items for.

use super::sequences::{Sequences, Step};
use super::timeline::{Event, Timeline, decay};
use crate::data::Pairs;
use crate::error::Result;

/// Keeps an old item in a query, so that its neighbours still come before unrelated items.
const LEAST_RECENCY: f64 = 1e-9;

/// A user, their events, and the time.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// The user's position in the training log; none for a new user.
    pub user: Option<u32>,
    /// Whether its events are just those that the log has for that user.
    pub is_learned: bool,
    /// The history: the distinct items of the events, sorted.
    pub items: &'a [u32],
    /// The summed value of each.
    pub values: &'a [f32],
    /// By item, and then by time. Empty if the log has no times.
    pub events: &'a [Event],
    /// In their order, the unwanted ones too. It may be empty if the log keeps no order.
    pub steps: &'a [Step],
    /// The present, from which ages are measured. A later event has the age 0.
    pub time: f64,
}

/// Many queries, as the rows of a sparse matrix.
#[derive(Clone, Copy)]
pub struct Queries<'a> {
    pub pairs: &'a Pairs,
    pub timeline: Option<&'a Timeline>,
    pub sequences: Option<&'a Sequences>,
    /// Each one's position in the training log, unless they `are_known`.
    pub users: &'a [Option<u32>],
    pub time: f64,
    /// Whether they are the users of the training log, for whom a model may have stored its results.
    pub are_known: bool,
}

impl<'a> Query<'a> {
    pub fn has(&self, item: u32) -> bool {
        self.items.binary_search(&item).is_ok()
    }

    /// The events of each of `items`, oldest first.
    pub fn events_by_item(&self) -> impl Iterator<Item = &'a [Event]> + Clone + use<'a> {
        self.events.chunk_by(|a, b| a.item == b.item)
    }

    /// A weight for each of `items`: 1 for the latest, and halved for each half-life that one is older.
    pub fn recency(&self, half_life: Option<f64>) -> Vec<f32> {
        let Some(half_life) = half_life else { return vec![1.0; self.items.len()] };
        let times = self.events_by_item().map(|events| events[events.len() - 1].time.min(self.time));
        let latest = times.clone().fold(f64::NEG_INFINITY, f64::max);
        times.map(|time| decay(time, latest, half_life).max(LEAST_RECENCY) as f32).collect()
    }
}

impl<'a> Queries<'a> {
    pub fn get(&self, row: u32) -> Query<'a> {
        Query {
            user: if self.are_known { Some(row) } else { self.users[row as usize] },
            is_learned: self.are_known,
            items: self.pairs.row(row as usize),
            values: self.pairs.values_of(row as usize),
            events: self.timeline.map_or(&[], |timeline| timeline.of_user(row as usize)),
            steps: self.sequences.map_or(&[], |sequences| sequences.of_user(row as usize)),
            time: self.time,
        }
    }

    /// The items that each must not get, if there are any.
    pub fn excluded(&self, include_seen: bool) -> Result<Option<&'a Pairs>> {
        match self.sequences.filter(|sequences| sequences.layout.has_kinds) {
            Some(sequences) => sequences.excluded(self.pairs.columns, include_seen).map(Some),
            None => Ok((!include_seen).then_some(self.pairs)),
        }
    }
}
