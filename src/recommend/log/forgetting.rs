//! A log without some of its users, items or early events.

use super::ids::{Ids, Renumbering, Side};
use super::interactions::Interactions;
use super::sequences::Sequences;
use super::timeline::Timeline;
use crate::data::{Column, Pairs, Shape, UNSEEN};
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
        let named = |ids: &Ids, named: Option<&Column>| named.map_or(Ok(Vec::new()), |it| ids.known(it, job));
        let users = named(&self.users, forgetting.users)?;
        let items = named(&self.items, forgetting.items)?;
        let start = forgetting.before.map(|before| self.time_of(before)).transpose()?;
        let start = start.unwrap_or(f64::NEG_INFINITY);
        let rest =
            self.keeping(|side, id| side.pick(&users, &items).binary_search(&id).is_err(), start, job)?;
        if users.is_empty() && items.is_empty() && rest.events() == self.events() {
            return Ok(None);
        }
        ensure!(rest.pairs.count() > 0, "no user's events would be left; forget less, or drop the model");
        let active = [Side::Users, Side::Items].map(|side| rest.have_events(side));
        let is_told_of = |side: Side, id: u32| {
            let features = rest.ids(side).features.as_ref();
            active[side as usize][id as usize] || features.is_some_and(|features| features.has(id))
        };
        rest.keeping(is_told_of, start, job).map(Some)
    }

    fn time_of(&self, before: &Column) -> Result<f64> {
        let lacks_times = || invalid!("before needs a model that was fitted with time=");
        let clock = self.timeline.as_ref().ok_or_else(lacks_times)?.clock;
        ensure!(before.rows() == 1, "before must be one time");
        Timeline::check_same_clock(clock, before.clock())?;
        Ok(before.moments()?[0])
    }

    /// How many it holds apart.
    fn events(&self) -> usize {
        match (&self.sequences, &self.timeline) {
            (Some(sequences), _) => sequences.steps().len(),
            (None, Some(timeline)) => timeline.events().len(),
            (None, None) => self.pairs.count(),
        }
    }

    fn have_events(&self, side: Side) -> Vec<bool> {
        let mut have = Vec::from_iter(self.degrees(side).into_iter().map(|pairs| pairs > 0));
        let steps = self.sequences.iter().flat_map(Sequences::all);
        let ids = steps.map(|each| side.pick(each.user, each.step.item));
        ids.filter(|&id| id != UNSEEN).for_each(|id| have[id as usize] = true);
        have
    }

    /// With the ids that `keeps` picks, and their events from `start` on.
    fn keeping(&self, keeps: impl Fn(Side, u32) -> bool, start: f64, job: &Job) -> Result<Self> {
        let (users, user_positions) = self.users.subset(|id| keeps(Side::Users, id))?;
        let (items, item_positions) = self.items.subset(|id| keeps(Side::Items, id))?;
        let to = Renumbering { users: user_positions, items: item_positions };
        let shape = Shape { rows: users.count(), columns: items.count() };
        if let Some(sequences) = &self.sequences {
            let steps = sequences.renumbered(&to).filter(|each| each.step.time >= start);
            let sequences = Sequences::collect(shape.rows, steps, sequences.layout.clone());
            return Ok(Self::of_sequences(users, items, sequences, self.rows, self.has_values));
        }
        let timeline = self.timeline.as_ref().map(|timeline| {
            let events = timeline.renumbered(&to).filter(|each| each.event.time >= start);
            Timeline::collect(shape.rows, events, timeline.clock)
        });
        let pairs = match &timeline {
            Some(timeline) => timeline.sums(shape.columns),
            None => Pairs::merged(&[to.of(&self.pairs)], shape, job)?,
        };
        Ok(Self { users, items, pairs, timeline, sequences: None, ..*self })
    }
}
