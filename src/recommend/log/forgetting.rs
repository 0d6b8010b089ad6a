//! A log without some of its users, items or early events.

use super::ids::{Ids, Renumbering, Side};
use super::interactions::Interactions;
use super::sequences::{Sequences, UserStep};
use super::timeline::Timeline;
use crate::data::{Column, Key, Pairs, Shape, UNSEEN};
use crate::error::{Result, ensure, invalid};
use crate::runtime::Job;

/// What to forget. Unknown ids are ignored.
#[derive(Clone, Copy, Default)]
pub struct Forgetting<'a> {
    pub users: Option<&'a Column>,
    pub items: Option<&'a Column>,
    /// One time: all earlier events go.
    pub before: Option<&'a Column>,
}

impl Interactions {
    /// The log without what is to be forgotten, and without the ids that it then tells nothing of.
    /// None if it has none of that.
    pub fn without(&self, forgetting: Forgetting, job: &Job) -> Result<Option<Self>> {
        if self.has_fresh_events() {
            return self.plus(&Self::empty(), job)?.0.without(forgetting, job);
        }
        let named = |ids: &Ids, named: Option<&Column>| named.map_or(Ok(Vec::new()), |it| ids.known(it, job));
        let named = [named(&self.users, forgetting.users)?, named(&self.items, forgetting.items)?];
        let is_named = |side: Side, id: u32| named[side as usize].binary_search(&id).is_ok();
        let start = forgetting.before.map(|before| self.time_of(before)).transpose()?;
        let start = start.unwrap_or(f64::NEG_INFINITY);
        let mut is_active = [&self.users, &self.items].map(|ids| vec![false; ids.count()]);
        let mut loses_any = named.iter().any(|ids| !ids.is_empty());
        for UserStep { user, step } in self.all_steps() {
            if step.time < start || is_named(Side::Users, user) || is_named(Side::Items, step.item) {
                loses_any = true;
                continue;
            }
            is_active[Side::Items as usize][step.item as usize] = true;
            if user != UNSEEN {
                is_active[Side::Users as usize][user as usize] = true;
            }
        }
        if !loses_any {
            return Ok(None);
        }
        let is_told_of = |side: Side, id: u32| {
            let has_features = self.ids(side).features.as_ref().is_some_and(|features| features.has(id));
            is_active[side as usize][id as usize] || (has_features && !is_named(side, id))
        };
        let rest = self.keeping(is_told_of, |_| true, start, job)?;
        ensure!(rest.pairs.count() > 0, "no user's events would be left; forget less, or drop the model");
        Ok(Some(rest))
    }

    fn time_of(&self, before: &Column) -> Result<f64> {
        let lacks_times = || invalid!("before needs a model that was fitted with time=");
        let clock = self.timeline.as_ref().ok_or_else(lacks_times)?.clock;
        ensure!(before.rows() == 1, "before must be one time");
        Timeline::check_same_clock(clock, before.clock())?;
        Ok(before.moments()?[0])
    }

    /// With the ids that `keeps` picks and the anonymous sessions that `keeps_session` does, from `start` on.
    pub(super) fn keeping(
        &self,
        keeps: impl Fn(Side, u32) -> bool,
        keeps_session: impl Fn(Key) -> bool,
        start: f64,
        job: &Job,
    ) -> Result<Self> {
        let (users, user_positions) = self.users.subset(|id| keeps(Side::Users, id))?;
        let (items, item_positions) = self.items.subset(|id| keeps(Side::Items, id))?;
        let to = Renumbering { users: user_positions, items: item_positions };
        let shape = Shape { rows: users.count(), columns: items.count() };
        if let Some(sequences) = &self.sequences {
            let is_kept = |UserStep { user, step }: &UserStep| {
                step.time >= start && (*user != UNSEEN || keeps_session(step.session))
            };
            let steps = sequences.renumbered(&to).filter(is_kept);
            let sequences = Sequences::collect(shape.rows, steps, sequences.layout.clone())?;
            return Self::of_sequences(users, items, sequences, self.rows, self.has_values);
        }
        let timeline = self.timeline.as_ref().map(|timeline| {
            let events = timeline.renumbered(&to).filter(|each| each.event.time >= start);
            Timeline::collect(shape.rows, events, timeline.clock)
        });
        let timeline = timeline.transpose()?;
        let pairs = match &timeline {
            Some(timeline) => timeline.sums(shape.columns),
            None => Pairs::merged(&[to.of(&self.pairs)], shape, job)?,
        };
        Ok(Self { users, items, ..self.with_events(pairs, timeline) })
    }
}
