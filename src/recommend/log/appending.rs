//! Adding a few events to a log as `fresh` ones, in time that does not grow with its events.

use std::sync::Arc;

use super::fresh::{FreshRoom, FreshSteps};
use super::ids::{Ids, Side};
use super::interactions::{FreshPart, Interactions};
use super::sequences::{Step, UserStep};
use crate::archive::{Archive, Parts, sound};
use crate::data::{UNSEEN, arrays};
use crate::error::Result;
use crate::runtime::{Cached, Job};

/// The steps before a fresh event that a model is told of.
pub const STEPS_BEFORE: usize = 6;

/// What a model needs to count a fresh event. An unwanted one is not counted.
pub struct FreshEvent {
    pub item: u32,
    /// Never later than the present.
    pub time: f64,
    /// The last items before it in its session, latest first.
    pub before: Vec<u32>,
    /// Whether it is a user's first of the item.
    pub is_new_pair: bool,
}

/// A log after more fresh events, and those.
pub struct Appended {
    pub log: Interactions,
    pub events: Vec<FreshEvent>,
}

/// The events of a small batch that a log has still to take, in the order of their rows.
pub struct SmallBatch<'a> {
    /// Has their ids.
    source: &'a Interactions,
    events: Vec<UserStep>,
    /// The rows of the log and the batch together.
    rows: usize,
}

impl<'a> SmallBatch<'a> {
    /// None unless `new` tells nothing but its events, and they are fewer than `log` may have fresh.
    pub fn of(new: &'a Interactions, log: &Interactions) -> Result<Option<Self>> {
        let is_plain = |side| new.ids(side).features.is_none() && !new.have_events(side).contains(&false);
        if new.events() >= FreshRoom::capacity(log.events())
            || !is_plain(Side::Users)
            || !is_plain(Side::Items)
        {
            return Ok(None);
        }
        log.check_addable(new)?;
        let mut events = Vec::from_iter(new.all_steps());
        events.sort_by_key(|each| each.step.row);
        for UserStep { step, .. } in &mut events {
            *step = Step { time: step.time + log.earlier_rows(), row: 0, ..*step };
        }
        Ok(Some(Self { source: new, events, rows: log.rows + new.rows }))
    }

    pub fn is_done(&self) -> bool {
        self.events.is_empty()
    }

    /// Moves its events to `log` until that is full. `reach` is as in [`FreshSteps::new`].
    pub fn append_to(&mut self, log: &Arc<Interactions>, reach: f64, job: &Job) -> Result<Appended> {
        let fresh = log.fresh_part(reach);
        let events = Vec::from_iter(self.events.drain(..fresh.steps.room.holds(&self.events)));
        let named = |side: Side| {
            let ids = events.iter().map(|each| side.pick(each.user, each.step.item));
            log.ids(side).including(self.source.ids(side), ids.filter(|&id| id != UNSEEN), job)
        };
        let ((users, user_positions), (items, item_positions)) = (named(Side::Users)?, named(Side::Items)?);
        let moved = |&UserStep { user, step }: &UserStep| UserStep {
            user: user_positions.get(user as usize).copied().unwrap_or(UNSEEN),
            step: Step { item: item_positions[step.item as usize], ..step },
        };
        Ok(fresh.with(events.iter().map(moved), users, items, self.rows))
    }
}

impl FreshPart {
    /// What `event` adds to the counts, if it is the next.
    fn describe(&self, event: UserStep) -> FreshEvent {
        let UserStep { user, step } = event;
        let settled = &*self.settled;
        let is_settled_user = (user as usize) < settled.users.count();
        let sequences = settled.sequences.as_deref();
        let counts = |other: &&Step| sequences.is_none_or(|all| !all.layout.aims.is_unwanted(other.kind));
        let fresh = self.steps.beside(event).iter().filter(counts);
        // The settled steps of an anonymous session would take a search of them all.
        let earlier = sequences.filter(|_| is_settled_user).map_or(&[][..], |all| all.of_user(user as usize));
        let leads_to_it = |other: &&Step| other.session == step.session && other.time <= step.time;
        let before = earlier.iter().filter(counts).chain(fresh.clone()).rev().filter(leads_to_it);
        let was_had = (is_settled_user && settled.pairs.get(user, step.item).is_some())
            || fresh.clone().any(|other| other.item == step.item);
        FreshEvent {
            item: step.item,
            time: step.time,
            before: before.take(STEPS_BEFORE).map(|other| other.item).collect(),
            is_new_pair: user != UNSEEN && !was_had,
        }
    }

    /// The log that has these events too, among these ids.
    fn with(mut self, more: impl Iterator<Item = UserStep>, users: Ids, items: Ids, rows: usize) -> Appended {
        let aims = self.settled.layout().aims;
        let mut events = Vec::new();
        for each in more {
            let event = self.describe(each);
            self.steps.push(each);
            if !aims.is_unwanted(each.step.kind) {
                events.push(FreshEvent { time: event.time.min(self.steps.room.now), ..event });
            }
        }
        let settled = (*self.settled).clone();
        Appended { log: Interactions { users, items, rows, fresh: Some(self), ..settled }, events }
    }
}

impl Interactions {
    fn fresh_part(self: &Arc<Self>, reach: f64) -> FreshPart {
        let (settled, steps) = match &self.fresh {
            Some(fresh) => (fresh.settled.clone(), fresh.steps.clone()),
            None => (self.clone(), FreshSteps::new(self.events(), self.end(), reach)),
        };
        FreshPart { settled, steps, whole: Cached::default() }
    }

    /// Whether its fresh events must now be settled.
    pub fn is_full(&self) -> bool {
        self.fresh.as_ref().is_some_and(|fresh| fresh.steps.room.is_full())
    }

    /// Saves the settled events as any log's, and then the fresh ones.
    pub fn save_with_fresh<'a>(&'a self, parts: &mut Parts<'a>) -> Result<()> {
        let Some(FreshPart { settled, steps, .. }) = &self.fresh else { return self.save(parts) };
        parts.put("fresh.owners", Vec::from_iter(steps.all().map(|each| each.user)));
        let steps = Vec::from_iter(steps.all().map(|each| each.step));
        parts.put::<u64>("fresh.steps", bytemuck::cast_slice(&steps).to_vec());
        for (side, name) in [(Side::Users, "fresh.users"), (Side::Items, "fresh.items")] {
            let known = settled.ids(side).count() as u32;
            arrays::save(parts, name, &self.ids(side).filter(|id| id >= known)?)?;
        }
        settled.save(parts)
    }

    /// With the fresh events of the file that it was loaded from, if that has any.
    pub fn load_fresh(
        self: &Arc<Self>,
        archive: &Archive,
        reach: Option<f64>,
        job: &Job,
    ) -> Result<Option<Appended>> {
        if !archive.has("fresh.steps") {
            return Ok(None);
        }
        let users = self.users.appended(&arrays::load(archive, "fresh.users")?, job)?;
        let items = self.items.appended(&arrays::load(archive, "fresh.items")?, job)?;
        let steps = Step::load(archive, "fresh.steps", items.count())?;
        sound("fresh.steps", reach.is_some() && steps.len() < FreshRoom::capacity(self.events()))?;
        let has_sessions = self.layout().has_sessions;
        let is_owner = |user: u32| (user as usize) < users.count() || (user == UNSEEN && has_sessions);
        let owners = archive.take_checked("fresh.owners", steps.len(), is_owner)?;
        let events = owners.into_iter().zip(steps).map(|(user, step)| UserStep { user, step });
        Ok(reach.map(|reach| self.fresh_part(reach).with(events, users, items, self.rows)))
    }
}
