//! The latest events of a log, which are held apart so that adding one copies none of the others.
//!
//! Those events are *fresh*, and the earlier ones *settled*. A log with fresh events shares the settled ones with the
//! log that it came from, and its new users and items follow the old ones, whose positions stay as they were.
//! `interactions` has the type, and settles the fresh events whenever it adds another log.

use rpds::{RedBlackTreeMapSync, VectorSync};

use super::sequences::{Step, UserStep};
use crate::data::{Key, UNSEEN};

/// One event in so many may be fresh. With more, the parts of a model that wait for them would grow stale; with
/// fewer, those would be fitted more often.
const ONE_IN: usize = 64;
/// A smaller log is fitted again in a few hundredths of a second, so nothing is put off.
pub const SMALL_LOG: usize = 10_000;
/// So many events may lie beyond the reach, as from one device with a wrong clock. After more, time has moved on.
const MOST_BEYOND_REACH: usize = 30;

/// Whose sequence a step is in.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Owner {
    User(u32),
    AnonymousSession(Key),
}

/// Says when the fresh events must be settled. It goes by their number and times alone, and not by their batches.
#[derive(Clone, Copy)]
pub struct FreshRoom {
    /// The events that may still come.
    left: usize,
    /// The latest time that is taken as it is. Later events count as of `now`.
    limit: f64,
    beyond: usize,
    pub now: f64,
}

/// To clone it takes constant time.
#[derive(Clone)]
pub struct FreshSteps {
    /// In the order that they came.
    all: VectorSync<UserStep>,
    by_owner: RedBlackTreeMapSync<Owner, Vec<Step>>,
    pub room: FreshRoom,
}

impl Owner {
    fn of(UserStep { user, step }: UserStep) -> Self {
        if user == UNSEEN { Self::AnonymousSession(step.session) } else { Self::User(user) }
    }
}

impl FreshRoom {
    /// How many fresh events a log of so many settled ones may have.
    pub fn capacity(settled: usize) -> usize {
        if settled < SMALL_LOG { 0 } else { settled / ONE_IN }
    }

    pub fn is_full(self) -> bool {
        self.left == 0 || self.beyond > MOST_BEYOND_REACH
    }

    fn take(&mut self, time: f64) {
        self.left = self.left.saturating_sub(1);
        if time <= self.limit {
            self.now = self.now.max(time);
        } else {
            self.beyond += 1;
        }
    }

    /// How many of some events it takes to be full; or all of them.
    pub fn holds(mut self, events: &[UserStep]) -> usize {
        let fills = |each: &UserStep| {
            self.take(each.step.time);
            self.is_full()
        };
        events.iter().position(fills).map_or(events.len(), |place| place + 1)
    }
}

impl FreshSteps {
    /// None yet, after so many `settled` events. Those that come may lie up to `reach` past the `end` of those.
    pub fn new(settled: usize, end: f64, reach: f64) -> Self {
        let room = FreshRoom { left: FreshRoom::capacity(settled), limit: end + reach, beyond: 0, now: end };
        Self { all: VectorSync::new_sync(), by_owner: RedBlackTreeMapSync::new_sync(), room }
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = UserStep> {
        self.all.iter().copied()
    }

    fn of(&self, owner: Owner) -> &[Step] {
        self.by_owner.get(&owner).map_or(&[], Vec::as_slice)
    }

    pub fn of_user(&self, user: u32) -> &[Step] {
        self.of(Owner::User(user))
    }

    /// Those of the same user, or of the same anonymous session.
    pub fn beside(&self, event: UserStep) -> &[Step] {
        self.of(Owner::of(event))
    }

    pub fn push(&mut self, event: UserStep) {
        match self.by_owner.get_mut(&Owner::of(event)) {
            Some(steps) => steps.push(event.step),
            None => self.by_owner.insert_mut(Owner::of(event), vec![event.step]),
        }
        self.all.push_back_mut(event);
        self.room.take(event.step.time);
    }
}
