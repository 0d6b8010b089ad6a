//! Every event in its order, by user, with its session and its kind.

use std::collections::HashMap;
use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::ids::Renumbering;
use super::kinds::{Aims, Kind};
use super::timeline::{Event, Timeline, UserEvent};
use crate::archive::{Archive, Parts, sound};
use crate::data::time::latest_trusted;
use crate::data::{Key, Pairs, Shape, UNSEEN, try_distribute};
use crate::error::{Result, ensure};
use crate::memory::copied;
use crate::runtime::{Cached, Tasks, split_mut};
use crate::settings::Clock;

/// Keeps sums of values, and the kernels' ratios of them, far inside the range of a float.
pub const MAX_VALUE: f64 = 1e15;

/// An event in a sequence.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Step {
    /// In a log with no times, the number of rows that were read before it.
    pub time: f64,
    /// The same for all the steps of a log with no sessions; and so is the kind in one with no kinds.
    pub session: Key,
    pub item: u32,
    pub value: f32,
    pub kind: Kind,
    /// Its row in the table that it came in.
    pub row: u32,
}

#[derive(Clone, Copy)]
pub struct UserStep {
    /// [`UNSEEN`] in a session of no known user.
    pub user: u32,
    pub step: Step,
}

/// What the steps of a log tell.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct StepLayout {
    /// None if they have no times.
    pub clock: Option<Clock>,
    pub has_sessions: bool,
    pub has_kinds: bool,
    pub aims: Aims,
}

/// The steps of one user, or of one anonymous session.
#[derive(Clone, Copy)]
pub struct Sequence<'a> {
    pub user: u32,
    pub steps: &'a [Step],
}

#[derive(Clone)]
pub struct Sequences {
    /// Those of each user's steps, and then of all the anonymous sessions'.
    starts: Vec<usize>,
    /// Session after session, by the time of their last steps; and in each by time. Ties keep their order.
    steps: Vec<Step>,
    pub layout: StepLayout,
    /// The latest time that can be trusted.
    pub end: f64,
    /// See [`Self::excluded`]: without seen items, and with them.
    excluded: [Cached<Pairs>; 2],
}

pub fn by_session(steps: &[Step]) -> impl DoubleEndedIterator<Item = &[Step]> {
    steps.chunk_by(|a, b| a.session == b.session)
}

pub(super) fn put_in_order(steps: &mut [Step]) {
    steps.sort_by(|a, b| a.time.total_cmp(&b.time));
    if by_session(steps).nth(1).is_some() {
        let ends: HashMap<Key, usize> = steps.iter().map(|step| step.session).zip(0..).collect();
        steps.sort_by_cached_key(|step| ends[&step.session]);
    }
}

impl Step {
    /// Some steps of a file, among so many items.
    pub(super) fn load(archive: &Archive, name: &str, items: usize) -> Result<Vec<Self>> {
        let words: Vec<u64> = archive.take(name)?;
        let steps: Vec<Self> = copied(bytemuck::try_cast_slice(&words).unwrap_or_default())?;
        let is_sound = |step: &Self| {
            let has_value = step.value > 0.0 && step.value <= MAX_VALUE as f32;
            step.time.abs() <= 1e30 && (step.item as usize) < items && has_value
        };
        sound(name, steps.iter().all(is_sound))?;
        Ok(steps)
    }
}

impl StepLayout {
    /// Whether the steps tell more than a [`Timeline`] does, but for their order.
    pub fn has_sessions_or_kinds(&self) -> bool {
        self.has_sessions || self.has_kinds
    }

    /// Refuses more events that were read otherwise than these.
    pub fn check_same(&self, new: &Self) -> Result<()> {
        for (ours, theirs, what) in [
            (self.clock.is_some(), new.clock.is_some(), "time"),
            (self.has_sessions, new.has_sessions, "session"),
            (self.has_kinds, new.has_kinds, "kind"),
        ] {
            ensure!(
                ours == theirs,
                "some of the events have {what}s, and some have none; pass {what}= from the first fit on"
            );
        }
        ensure!(self.aims == new.aims, "wanted and unwanted differ from those of the first fit; call fit");
        self.clock.zip(new.clock).map_or(Ok(()), |(ours, theirs)| Timeline::check_same_clock(ours, theirs))
    }
}

impl Sequences {
    /// From steps that are in their order already.
    pub(super) fn new(starts: Vec<usize>, steps: Vec<Step>, layout: StepLayout) -> Self {
        let times = steps.iter().map(|step| step.time);
        let end = if layout.clock.is_some() { latest_trusted(times) } else { times.fold(0.0, f64::max) };
        Self { starts, steps, layout, end, excluded: Default::default() }
    }

    pub fn collect(
        users: usize,
        steps: impl Iterator<Item = UserStep> + Clone,
        layout: StepLayout,
    ) -> Result<Self> {
        let row = |each: &UserStep| users.min(each.user as usize);
        let mut sizes = vec![0; users + 1];
        steps.clone().for_each(|each| sizes[row(&each)] += 1);
        let (mut steps, starts) = try_distribute(&sizes, steps.map(|each| (row(&each), each.step)))?;
        split_mut(&mut steps, sizes).into_par_iter().run_each(put_in_order);
        Ok(Self::new(starts, steps, layout))
    }

    pub fn users(&self) -> usize {
        self.starts.len() - 2
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    fn span(&self, row: usize) -> Range<usize> {
        self.starts[row]..self.starts[row + 1]
    }

    pub fn of_user(&self, user: usize) -> &[Step] {
        &self.steps[self.span(user)]
    }

    /// Those that have steps: the users', and then the anonymous sessions.
    pub fn each(&self) -> impl Iterator<Item = Sequence<'_>> {
        let known = (0..self.users()).map(|user| Sequence { user: user as u32, steps: self.of_user(user) });
        let anonymous = by_session(self.of_user(self.users())).map(|steps| Sequence { user: UNSEEN, steps });
        known.filter(|sequence| !sequence.steps.is_empty()).chain(anonymous)
    }

    pub fn all(&self) -> impl Iterator<Item = UserStep> + Clone {
        (0..=self.users()).flat_map(|row| {
            let user = if row < self.users() { row as u32 } else { UNSEEN };
            self.of_user(row).iter().map(move |&step| UserStep { user, step })
        })
    }

    /// The steps of the users and items that have new positions, at those. Anonymous ones stay so.
    pub fn renumbered(&self, to: &Renumbering) -> impl Iterator<Item = UserStep> + Clone {
        self.all().filter_map(|UserStep { user, step }| {
            let item = to.items[step.item as usize];
            let moved = to.users.get(user as usize).copied();
            (item != UNSEEN && moved != Some(UNSEEN))
                .then_some(UserStep { user: moved.unwrap_or(UNSEEN), step: Step { item, ..step } })
        })
    }

    pub fn filter(&self, keeps: impl Fn(&UserStep) -> bool + Clone) -> Result<Self> {
        Self::collect(self.users(), self.all().filter(keeps), self.layout.clone())
    }

    /// For each user and item, what `value` makes of their steps, oldest first.
    fn by_pair(&self, items: usize, value: impl Fn(&[Step]) -> Option<f32> + Sync) -> Pairs {
        Pairs::from_rows(self.users(), items, |user| {
            let mut steps = self.of_user(user).to_vec();
            steps.sort_by(|a, b| a.item.cmp(&b.item).then(a.time.total_cmp(&b.time)));
            let pairs = steps.chunk_by(|a, b| a.item == b.item);
            pairs.filter_map(|steps| Some((steps[0].item, value(steps)?))).collect()
        })
    }

    /// The summed value of each pair, without the unwanted events.
    pub fn sums(&self, items: usize) -> Pairs {
        self.by_pair(items, |steps| {
            let counted = steps.iter().filter(|step| !self.layout.aims.is_unwanted(step.kind));
            counted.map(|step| f64::from(step.value)).reduce(|a, b| a + b).map(|sum| sum as f32)
        })
    }

    /// The events behind those sums, if they have times.
    pub fn timeline(&self) -> Result<Option<Timeline>> {
        let counts = |each: &UserStep| each.user != UNSEEN && !self.layout.aims.is_unwanted(each.step.kind);
        let event = |UserStep { user, step: Step { time, item, value, .. } }| UserEvent {
            user,
            event: Event { time, item, value },
        };
        let events = self.all().filter(counts).map(event);
        self.layout.clock.map(|clock| Timeline::collect(self.users(), events, clock)).transpose()
    }

    /// The items that each user must not get: any that they rejected, and did not want again after that;
    /// and, unless `include_seen`, any with a wanted event.
    pub fn excluded(&self, items: usize, include_seen: bool) -> Result<&Pairs> {
        let aims = &self.layout.aims;
        let is_excluded = |steps: &[Step]| {
            let last = steps.iter().rfind(|step| aims.is_wanted(step.kind) || aims.is_unwanted(step.kind))?;
            (!include_seen || aims.is_unwanted(last.kind)).then_some(1.0)
        };
        self.excluded[usize::from(include_seen)].get(|| Ok(self.by_pair(items, is_excluded)))
    }

    /// Whether the times of different users can be compared. They cannot if they just number each user's events:
    /// most users then start at the same one, and most steps come 1 after the last.
    pub fn has_common_clock(&self) -> bool {
        let mut firsts = Vec::from_iter(self.each().map(|sequence| sequence.steps[0].time));
        firsts.sort_unstable_by(f64::total_cmp);
        let most_alike = firsts.chunk_by(|a, b| a == b).map(<[f64]>::len).max().unwrap_or(0);
        let moves = self.each().flat_map(|sequence| sequence.steps.windows(2));
        let by_one = moves.filter(|pair| pair[1].time - pair[0].time == 1.0).count();
        let are_numbered = 2 * most_alike > firsts.len() && 2 * by_one > self.steps.len() - firsts.len();
        self.layout.clock.is_some() && !are_numbered
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.stream("steps.starts", self.starts.len(), || self.starts.iter().map(|&start| start as u64));
        parts.put::<u64>("steps", bytemuck::cast_slice(&self.steps));
        parts.put_json("steps.layout", &self.layout);
    }

    /// The steps of so many users and items, if the file has any.
    pub fn load(archive: &Archive, Shape { rows, columns }: Shape) -> Result<Option<Self>> {
        if !archive.has("steps") {
            return Ok(None);
        }
        let starts = archive.take_checked("steps.starts", rows + 2, |_: u64| true)?;
        let starts = Vec::from_iter(starts.into_iter().map(|start| start as usize));
        let steps = Step::load(archive, "steps", columns)?;
        sound("steps.starts", starts[0] == 0 && starts.is_sorted() && starts[rows + 1] == steps.len())?;
        Ok(Some(Self::new(starts, steps, archive.take_json("steps.layout")?)))
    }
}
