//! Each user's events that a recommender has yet to learn.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use crate::data::Key;
use crate::runtime::lock;

/// A request takes no more of a user's latest events, which bounds its work.
const MOST_OF_A_USER: usize = 1000;

#[derive(Default)]
struct UserIndex {
    rows: BTreeMap<(Key, i64), String>,
    oldest_first: VecDeque<(Key, i64)>,
}

#[derive(Default)]
pub struct UnlearnedEvents(Mutex<UserIndex>);

impl UnlearnedEvents {
    pub fn add(&self, user: Key, number: i64, row: String) {
        let mut index = lock(&self.0);
        index.rows.insert((user, number), row);
        index.oldest_first.push_back((user, number));
    }

    /// With their numbers, oldest first.
    pub fn of_user(&self, user: Key) -> Vec<(i64, String)> {
        let index = lock(&self.0);
        let latest = index.rows.range((user, 0)..=(user, i64::MAX)).rev().take(MOST_OF_A_USER);
        let mut rows = Vec::from_iter(latest.map(|(&(_, number), row)| (number, row.clone())));
        rows.reverse();
        rows
    }

    /// It locks for one event at a time, so that no reader waits for them all.
    pub fn drop_up_to(&self, last: i64) {
        loop {
            let mut index = lock(&self.0);
            let Some(&place) = index.oldest_first.front().filter(|(_, number)| *number <= last) else {
                return;
            };
            index.oldest_first.pop_front();
            index.rows.remove(&place);
        }
    }
}
