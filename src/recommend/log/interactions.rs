//! Who has had what, how much, and when.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fresh::FreshSteps;
use super::ids::{Ids, Renumbering, Side};
use super::matching::check_spelling;
use super::query::Queries;
use super::sequences::{Sequences, Step, StepLayout, UserStep, put_in_order};
use super::timeline::{Event, Timeline};
use crate::archive::{Archive, Parts};
use crate::data::{Pairs, Shape, UNSEEN};
use crate::error::{Result, ensure, invalid};
use crate::runtime::{Cached, Job, join};
use crate::settings::Name;

/// The columns of a table of events.
#[derive(Clone, Deserialize, Serialize)]
pub struct EventColumns {
    pub user: Name,
    pub item: Name,
    pub value: Option<Name>,
    pub time: Option<Name>,
    pub session: Option<Name>,
    pub kind: Option<Name>,
}

impl Default for EventColumns {
    fn default() -> Self {
        let [user, item] = ["user", "item"].map(|name| Name::Text(name.into()));
        Self { user, item, value: None, time: None, session: None, kind: None }
    }
}

/// To clone it copies no event.
#[derive(Clone)]
pub struct Interactions {
    pub users: Ids,
    pub items: Ids,
    /// The summed values, by user. A *pair* is a user and an item that have events together.
    pub pairs: Arc<Pairs>,
    /// The events behind them, if they have times.
    pub timeline: Option<Arc<Timeline>>,
    /// The events in their order, if it was kept. The pairs and the timeline are then made of these, without the
    /// unwanted events and the anonymous sessions.
    pub sequences: Option<Arc<Sequences>>,
    /// Later events, which those three lack, as they lack the users and items that came with them.
    /// [`Self::steps_of`] and [`Self::whole`] have all.
    pub(super) fresh: Option<FreshPart>,
    /// The rows that were read.
    pub rows: usize,
    /// Whether they were read with a column of values. It is not saved, since only a new user's events need it.
    pub has_values: bool,
}

#[derive(Clone)]
pub(super) struct FreshPart {
    /// The log as it was before them.
    pub settled: Arc<Interactions>,
    pub steps: FreshSteps,
    pub whole: Cached<Arc<Interactions>>,
}

impl Interactions {
    pub(super) fn of_pairs(users: Ids, items: Ids, pairs: Pairs, timeline: Option<Timeline>) -> Self {
        let (pairs, timeline) = (Arc::new(pairs), timeline.map(Arc::new));
        Self { users, items, pairs, timeline, sequences: None, fresh: None, rows: 0, has_values: true }
    }

    pub(super) fn of_sequences(
        users: Ids,
        items: Ids,
        of: Sequences,
        rows: usize,
        has_values: bool,
    ) -> Result<Self> {
        let (pairs, timeline) = join(|| of.sums(items.count()), || of.timeline());
        Ok(Self {
            sequences: Some(Arc::new(of)),
            rows,
            has_values,
            ..Self::of_pairs(users, items, pairs, timeline?)
        })
    }

    pub(super) fn without_events(users: Ids, items: Ids) -> Self {
        let pairs = Pairs::from_rows(users.count(), items.count(), |_| Vec::new());
        Self::of_pairs(users, items, pairs, None)
    }

    pub fn empty() -> Self {
        Self::without_events(Ids::none(), Ids::none())
    }

    pub fn require_sequences(&self) -> Result<&Sequences> {
        self.sequences.as_deref().ok_or_else(|| invalid!("the events were read without their order"))
    }

    pub fn layout(&self) -> StepLayout {
        let clock = self.timeline.as_ref().map(|timeline| timeline.clock);
        let plain = || StepLayout { clock, ..StepLayout::default() };
        self.sequences.as_ref().map_or_else(plain, |sequences| sequences.layout.clone())
    }

    pub fn has_kinds(&self) -> bool {
        self.sequences.as_ref().is_some_and(|sequences| sequences.layout.has_kinds)
    }

    /// The time of its last step that can be trusted.
    pub fn end(&self) -> f64 {
        match (&self.fresh, &self.sequences) {
            (Some(fresh), _) => fresh.steps.room.now,
            (None, Some(sequences)) => sequences.end,
            (None, None) => self.timeline.as_ref().map_or(0.0, |timeline| timeline.end),
        }
    }

    /// How many settled events it holds apart.
    pub fn events(&self) -> usize {
        match (&self.sequences, &self.timeline) {
            (Some(sequences), _) => sequences.steps().len(),
            (None, Some(timeline)) => timeline.events().len(),
            (None, None) => self.pairs.count(),
        }
    }

    /// Whether each user, or each item, has a settled event.
    pub(super) fn have_events(&self, side: Side) -> Vec<bool> {
        let mut have = vec![false; self.ids(side).count()];
        let ids = self.all_steps().map(|each| side.pick(each.user, each.step.item));
        ids.filter(|&id| id != UNSEEN).for_each(|id| have[id as usize] = true);
        have
    }

    pub fn has_fresh_events(&self) -> bool {
        self.fresh.is_some()
    }

    /// Whether all of a user's events are settled.
    pub fn is_settled(&self, user: u32) -> bool {
        let has_fresh = self.fresh.as_ref().is_some_and(|fresh| !fresh.steps.of_user(user).is_empty());
        (user as usize) < self.pairs.rows() && !has_fresh
    }

    /// All that it has of a user's events. They are in their order only if that was kept.
    pub fn steps_of(&self, user: u32) -> Vec<Step> {
        let mut steps =
            if (user as usize) < self.pairs.rows() { self.settled_steps(user) } else { Vec::new() };
        if let Some(fresh) = self.fresh.as_ref().filter(|_| !self.is_settled(user)) {
            steps.extend(fresh.steps.of_user(user));
            put_in_order(&mut steps);
        }
        steps
    }

    /// Every settled event, with its user.
    pub(super) fn all_steps(&self) -> impl Iterator<Item = UserStep> {
        let of_user = |user| self.settled_steps(user).into_iter().map(move |step| UserStep { user, step });
        let anonymous = self.sequences.iter().flat_map(|all| all.of_user(all.users()));
        let anonymous = anonymous.map(|&step| UserStep { user: UNSEEN, step });
        (0..self.pairs.rows() as u32).flat_map(of_user).chain(anonymous)
    }

    fn settled_steps(&self, user: u32) -> Vec<Step> {
        let step = |Event { time, item, value }| Step { time, item, value, ..Step::default() };
        match (&self.sequences, &self.timeline) {
            (Some(sequences), _) => sequences.of_user(user as usize).to_vec(),
            (None, Some(timeline)) => timeline.of_user(user as usize).iter().copied().map(step).collect(),
            (None, None) => {
                let pairs = self.pairs.entries_of(user);
                pairs.map(|(item, value)| step(Event { time: 0.0, item, value })).collect()
            }
        }
    }

    pub fn ids(&self, side: Side) -> &Ids {
        side.pick(&self.users, &self.items)
    }

    /// The number of settled pairs of each user, or of each item.
    pub fn degrees(&self, side: Side) -> Vec<u32> {
        side.pick::<fn(&Pairs) -> _>(Pairs::row_sizes, Pairs::column_sizes)(&self.pairs)
    }

    /// A query for each user's settled events, at the end of the log.
    pub fn queries(&self) -> Queries<'_> {
        let timeline = self.timeline.as_deref();
        let time =
            timeline.map_or(0.0, |timeline| if self.fresh.is_some() { self.end() } else { timeline.end });
        let sequences = self.sequences.as_deref();
        Queries { pairs: &self.pairs, timeline, sequences, users: &[], time, are_known: true }
    }

    /// The same users and items, with other events.
    pub fn with_events(&self, pairs: Pairs, timeline: Option<Timeline>) -> Self {
        Self { pairs: Arc::new(pairs), timeline: timeline.map(Arc::new), sequences: None, ..self.clone() }
    }

    pub fn with_sequences(&self, sequences: Sequences) -> Result<Self> {
        Self::of_sequences(self.users.clone(), self.items.clone(), sequences, self.rows, self.has_values)
    }

    /// Likewise, with no timeline.
    pub fn with_untimed_sequences(&self, sequences: Sequences) -> Self {
        let pairs = Arc::new(sequences.sums(self.items.count()));
        Self { pairs, timeline: None, sequences: Some(Arc::new(sequences)), ..self.clone() }
    }

    /// Refuses a log with no pairs, and side features whose ids do not match those of the events.
    pub fn check_trainable(&self) -> Result<()> {
        self.check_trainable_with(self.pairs.count(), |side| self.degrees(side))
    }

    /// Likewise for these ids, whose `pairs` and `degrees` are elsewhere.
    pub(super) fn check_trainable_with(
        &self,
        pairs: usize,
        degrees: impl Fn(Side) -> Vec<u32>,
    ) -> Result<()> {
        ensure!(pairs > 0, "there are no rows to fit on: none has a user, an item and a value above 0");
        for side in [Side::Users, Side::Items] {
            let ids = self.ids(side);
            let Some(features) = &ids.features else { continue };
            let degrees = degrees(side);
            let has_events = |id: u32| degrees[id as usize] > 0;
            check_spelling(
                side,
                side.pick("user_features", "item_features"),
                (0..ids.count() as u32).any(|id| features.has(id) && has_events(id)),
                &ids.filter(|id| features.has(id) && !has_events(id))?,
                &ids.filter(|id| !features.has(id) && has_events(id))?,
            )?;
        }
        Ok(())
    }

    /// The positions that `other` has for these users and items.
    pub fn positions_in(&self, other: &Self, job: &Job) -> Result<Renumbering> {
        let users = other.users.find(&self.users.column(), job)?;
        Ok(Renumbering { users, items: other.items.find(&self.items.column(), job)? })
    }

    /// Refuses events that were read otherwise than its own.
    pub(super) fn check_addable(&self, other: &Self) -> Result<()> {
        if other.events() == 0 {
            return Ok(());
        }
        let [ours, theirs] = [self.layout(), other.layout()];
        if self.sequences.is_some() || theirs.has_sessions_or_kinds() {
            ours.check_same(&theirs)?;
            return other.require_sequences().map(drop);
        }
        ensure!(
            ours.clock.is_some() == theirs.clock.is_some() || (self.events() == 0 && ours.clock.is_none()),
            "some of the events have times, and some have none; pass time= from the first fit on"
        );
        ours.clock.zip(theirs.clock).map_or(Ok(()), |(ours, theirs)| Timeline::check_same_clock(ours, theirs))
    }

    /// What is added to the times of later steps: with no clock, those number the rows.
    pub(super) fn earlier_rows(&self) -> f64 {
        if self.timeline.is_some() { 0.0 } else { self.rows as f64 }
    }

    /// The settled events of both logs among these ids, at the positions `to`. The steps of `other` come `later`.
    pub(super) fn merged(
        &self,
        other: &Self,
        [users, items]: [Ids; 2],
        [old, new]: [&Renumbering; 2],
        later: f64,
        job: &Job,
    ) -> Result<Self> {
        let shape = Shape { rows: users.count(), columns: items.count() };
        let rows = self.rows + other.rows;
        let has_values = self.has_values || other.has_values;
        if let Some(ours) = &self.sequences {
            let delayed =
                |UserStep { user, step }| UserStep { user, step: Step { time: step.time + later, ..step } };
            let theirs = other.sequences.iter().flat_map(|theirs| theirs.renumbered(new)).map(delayed);
            let all =
                Sequences::collect(shape.rows, ours.renumbered(old).chain(theirs), ours.layout.clone())?;
            return Self::of_sequences(users, items, all, rows, has_values);
        }
        let pairs = Pairs::merged(&[old.of(&self.pairs), new.of(&other.pairs)], shape, job)?;
        let ours = self.timeline.iter().flat_map(|timeline| timeline.renumbered(old));
        let theirs = other.timeline.iter().flat_map(|timeline| timeline.renumbered(new));
        let first = self.timeline.as_ref().or(other.timeline.as_ref().filter(|_| self.events() == 0));
        let timeline = first.map(|first| Timeline::collect(shape.rows, ours.chain(theirs), first.clock));
        Ok(Self { rows, has_values, ..Self::of_pairs(users, items, pairs, timeline.transpose()?) })
    }

    /// The same log, with the same positions, and no fresh events apart. It is worked out on first use.
    pub fn whole(&self, job: &Job) -> Result<&Self> {
        let Some(FreshPart { settled, steps, whole }) = &self.fresh else { return Ok(self) };
        let unmoved = |log: &Self| {
            let [users, items] = [&log.users, &log.items].map(|ids| (0..ids.count() as u32).collect());
            Renumbering { users, items }
        };
        let merge = || {
            let steps = Vec::from_iter(steps.all());
            let steps = Sequences::collect(self.users.count(), steps.into_iter(), self.layout())?;
            let fresh = Self::of_sequences(self.users.clone(), self.items.clone(), steps, 0, false)?;
            let ids = [self.users.clone(), self.items.clone()];
            let all = settled.merged(&fresh, ids, [&unmoved(settled), &unmoved(self)], 0.0, job)?;
            Ok(Arc::new(Self { rows: self.rows, ..all }))
        };
        whole.get(merge).map(Arc::as_ref)
    }

    /// Both logs together, all settled, and where the settled users and items of this one are in that.
    pub fn plus(&self, other: &Self, job: &Job) -> Result<(Self, Renumbering)> {
        let users = self.users.union(&other.users, job)?;
        let items = self.items.union(&other.items, job)?;
        self.check_addable(other)?;
        let mut old = Renumbering { users: users.old, items: items.old };
        let new = Renumbering { users: users.new, items: items.new };
        let ids = [users.ids, items.ids];
        let all = self.whole(job)?.merged(other.whole(job)?, ids, [&old, &new], self.earlier_rows(), job)?;
        old.users.truncate(self.pairs.rows());
        old.items.truncate(self.pairs.columns);
        Ok((all, old))
    }

    /// Its settled events.
    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<()> {
        if let Some(sequences) = &self.sequences {
            sequences.save(parts);
        } else {
            self.pairs.save(parts, "pairs");
            self.timeline.iter().for_each(|timeline| timeline.save(parts));
        }
        self.users.save(parts, "user")?;
        self.items.save(parts, "item")
    }

    pub fn load(archive: &Archive, rows: usize) -> Result<Self> {
        let users = Ids::load(archive, "user")?;
        let items = Ids::load(archive, "item")?;
        let shape = Shape { rows: users.count(), columns: items.count() };
        if let Some(sequences) = Sequences::load(archive, shape)? {
            return Self::of_sequences(users, items, sequences, rows, true);
        }
        let pairs = Pairs::load(archive, "pairs", shape, Pairs::is_count)?;
        let timeline = Timeline::load(archive, &pairs)?;
        Ok(Self { rows, ..Self::of_pairs(users, items, pairs, timeline) })
    }
}
