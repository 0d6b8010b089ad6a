//! Every event with its time, by user.

use rayon::prelude::*;

use super::ids::Renumbering;
use crate::archive::{Archive, Parts, sound};
use crate::data::time::latest_trusted;
use crate::data::{Pairs, UNSEEN, try_distribute};
use crate::error::{Result, ensure};
use crate::runtime::{Tasks, split_mut};
use crate::settings::Clock;

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Event {
    pub time: f64,
    pub item: u32,
    pub value: f32,
}

#[derive(Clone, Copy)]
pub struct UserEvent {
    pub user: u32,
    pub event: Event,
}

#[derive(Clone)]
pub struct Timeline {
    starts: Vec<usize>,
    /// Each user's, by item and then by time.
    events: Vec<Event>,
    pub clock: Clock,
    /// The latest time that can be trusted. Later events come from a wrong clock, and count as of this time.
    pub end: f64,
}

impl Timeline {
    fn new(starts: Vec<usize>, events: Vec<Event>, clock: Clock) -> Self {
        let end = latest_trusted(events.iter().map(|event| event.time));
        Self { starts, events, clock, end }
    }

    pub fn collect(
        users: usize,
        events: impl Iterator<Item = UserEvent> + Clone,
        clock: Clock,
    ) -> Result<Self> {
        let mut sizes = vec![0; users];
        events.clone().for_each(|each| sizes[each.user as usize] += 1);
        let (mut events, starts) =
            try_distribute(&sizes, events.map(|each| (each.user as usize, each.event)))?;
        split_mut(&mut events, sizes).into_par_iter().run_each(|events| {
            events.sort_unstable_by(|a, b| {
                a.item.cmp(&b.item).then(a.time.total_cmp(&b.time)).then(a.value.total_cmp(&b.value))
            });
        });
        Ok(Self::new(starts, events, clock))
    }

    pub fn users(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    pub fn of_user(&self, user: usize) -> &[Event] {
        &self.events[self.starts[user]..self.starts[user + 1]]
    }

    /// The events of each of a user's pairs.
    pub fn by_pair(&self, user: usize) -> impl Iterator<Item = &[Event]> {
        self.of_user(user).chunk_by(|a, b| a.item == b.item)
    }

    fn all(&self) -> impl Iterator<Item = UserEvent> + Clone {
        let of_user =
            |user| self.of_user(user).iter().map(move |&event| UserEvent { user: user as u32, event });
        (0..self.users()).flat_map(of_user)
    }

    /// The events of the users and items that have new positions, at those.
    pub fn renumbered(&self, to: &Renumbering) -> impl Iterator<Item = UserEvent> + Clone {
        let moved = |UserEvent { user, event }| UserEvent {
            user: to.users[user as usize],
            event: Event { item: to.items[event.item as usize], ..event },
        };
        self.all().map(moved).filter(|each| each.user != UNSEEN && each.event.item != UNSEEN)
    }

    pub fn filter(&self, keeps: impl Fn(&UserEvent) -> bool + Clone) -> Result<Self> {
        Self::collect(self.users(), self.all().filter(keeps), self.clock)
    }

    /// The summed value of each pair.
    pub fn sums(&self, items: usize) -> Pairs {
        let sum = |events: &[Event]| events.iter().map(|event| f64::from(event.value)).sum::<f64>() as f32;
        Pairs::from_rows(self.users(), items, |user| {
            self.by_pair(user).map(|events| (events[0].item, sum(events))).collect()
        })
    }

    pub fn check_same_clock(ours: Clock, theirs: Clock) -> Result<()> {
        ensure!(
            ours == theirs,
            "the times are dates in one table and plain numbers in the other; pass them as in fit"
        );
        Ok(())
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.stream("events.starts", self.starts.len(), || self.starts.iter().map(|&start| start as u64));
        parts.put::<u64>("events", bytemuck::cast_slice(&self.events));
        parts.put_json("events.clock", &self.clock);
    }

    /// The events of these pairs, if the file has any.
    pub fn load(archive: &Archive, pairs: &Pairs) -> Result<Option<Self>> {
        if !archive.has("events") {
            return Ok(None);
        }
        let starts = archive.take_checked("events.starts", pairs.rows() + 1, |_: u64| true)?;
        let starts = Vec::from_iter(starts.into_iter().map(|start| start as usize));
        let words: Vec<u64> = archive.take("events")?;
        let events: Vec<Event> = bytemuck::try_cast_slice(&words).unwrap_or_default().to_vec();
        sound("events.starts", starts[0] == 0 && starts.is_sorted() && starts[pairs.rows()] == events.len())?;
        let is_sound =
            |event: &Event| event.time.abs() <= 1e30 && event.value > 0.0 && event.value.is_finite();
        sound("events", events.iter().all(is_sound))?;
        let timeline = Self::new(starts, events, archive.take_json("events.clock")?);
        let agrees =
            |user| timeline.by_pair(user).map(|events| events[0].item).eq(pairs.row(user).iter().copied());
        sound("events", (0..pairs.rows()).all(agrees))?;
        Ok(Some(timeline))
    }
}

/// The weight that an event at `time` has at `now`, under exponential decay.
pub fn decay(time: f64, now: f64, half_life: f64) -> f64 {
    ((time - now).min(0.0) / half_life).exp2()
}
