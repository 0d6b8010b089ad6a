//! Who has had what, how much, and when.

use serde::{Deserialize, Serialize};

use super::ids::{Ids, Renumbering, Side};
use super::matching::check_spelling;
use super::query::Queries;
use super::sequences::{Sequences, Step, StepLayout, UserStep};
use super::timeline::{Event, Timeline};
use crate::archive::{Archive, Parts};
use crate::data::{Pairs, Shape};
use crate::error::{Result, ensure, invalid};
use crate::runtime::Job;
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

pub struct Interactions {
    pub users: Ids,
    pub items: Ids,
    /// The summed values, by user. A *pair* is a user and an item that have events together.
    pub pairs: Pairs,
    /// The events behind them, if they have times.
    pub timeline: Option<Timeline>,
    /// The events in their order, if it was kept. The pairs and the timeline are then made of these, without the
    /// unwanted events and the anonymous sessions.
    pub sequences: Option<Sequences>,
    /// The rows that were read.
    pub rows: usize,
    /// Whether they were read with a column of values. It is not saved, since only a new user's events need it.
    pub has_values: bool,
}

impl Interactions {
    pub(super) fn of_sequences(users: Ids, items: Ids, of: Sequences, rows: usize, has_values: bool) -> Self {
        let (pairs, timeline) = (of.sums(items.count()), of.timeline());
        Self { users, items, pairs, timeline, sequences: Some(of), rows, has_values }
    }

    pub fn require_sequences(&self) -> Result<&Sequences> {
        self.sequences.as_ref().ok_or_else(|| invalid!("the events were read without their order"))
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
        self.sequences.as_ref().map_or(self.queries().time, |sequences| sequences.end)
    }

    /// All that it has of a user's events. They are in their order only if that was kept.
    pub fn steps_of(&self, user: u32) -> Vec<Step> {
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

    /// The number of pairs of each user, or of each item.
    pub fn degrees(&self, side: Side) -> Vec<u32> {
        side.pick::<fn(&Pairs) -> _>(Pairs::row_sizes, Pairs::column_sizes)(&self.pairs)
    }

    /// A query for each user, at the end of the log.
    pub fn queries(&self) -> Queries<'_> {
        let timeline = self.timeline.as_ref();
        let time = timeline.map_or(0.0, |timeline| timeline.end);
        let sequences = self.sequences.as_ref();
        Queries { pairs: &self.pairs, timeline, sequences, users: &[], time, are_known: true }
    }

    /// The same users and items, with other events.
    pub fn with_events(&self, pairs: Pairs, timeline: Option<Timeline>) -> Self {
        Self {
            users: self.users.clone(),
            items: self.items.clone(),
            pairs,
            timeline,
            sequences: None,
            ..*self
        }
    }

    pub fn with_sequences(&self, sequences: Sequences) -> Self {
        Self::of_sequences(self.users.clone(), self.items.clone(), sequences, self.rows, self.has_values)
    }

    /// Refuses a log with no pairs, and side features whose ids do not match those of the events.
    pub fn check_trainable(&self) -> Result<()> {
        ensure!(
            self.pairs.count() > 0,
            "there are no rows to fit on: none has a user, an item and a value above 0"
        );
        for side in [Side::Users, Side::Items] {
            let ids = self.ids(side);
            let Some(features) = &ids.features else { continue };
            let degrees = self.degrees(side);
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

    /// Both logs together, and where the users and items of this one are in that.
    pub fn plus(&self, other: &Self, job: &Job) -> Result<(Self, Renumbering)> {
        let users = self.users.union(&other.users, job)?;
        let items = self.items.union(&other.items, job)?;
        let old = Renumbering { users: users.old, items: items.old };
        let new = Renumbering { users: users.new, items: items.new };
        let shape = Shape { rows: users.ids.count(), columns: items.ids.count() };
        let rows = self.rows + other.rows;
        let has_values = self.has_values || other.has_values;
        let has_events = other.pairs.count() > 0 || other.sequences.iter().any(|all| !all.steps().is_empty());
        if has_events && (self.sequences.is_some() || other.layout().has_sessions_or_kinds()) {
            self.layout().check_same(&other.layout())?;
        }
        if let Some(ours) = &self.sequences {
            let theirs = has_events.then(|| other.require_sequences()).transpose()?;
            let earlier_rows = if ours.layout.clock.is_some() { 0.0 } else { self.rows as f64 };
            let later = |UserStep { user, step }| UserStep {
                user,
                step: Step { time: step.time + earlier_rows, ..step },
            };
            let theirs = theirs.iter().flat_map(|theirs| theirs.renumbered(&new)).map(later);
            let all =
                Sequences::collect(shape.rows, ours.renumbered(&old).chain(theirs), ours.layout.clone());
            return Ok((Self::of_sequences(users.ids, items.ids, all, rows, has_values), old));
        }
        let pairs = Pairs::merged(&[old.of(&self.pairs), new.of(&other.pairs)], shape, job)?;
        let mut timeline = None;
        if let Some(first) = self.timeline.as_ref().or(other.timeline.as_ref()) {
            ensure!(
                [self, other].iter().all(|log| log.timeline.is_some() || log.pairs.count() == 0),
                "some of the events have times, and some have none; pass time= from the first fit on"
            );
            other
                .timeline
                .iter()
                .try_for_each(|theirs| Timeline::check_same_clock(first.clock, theirs.clock))?;
            let ours = self.timeline.iter().flat_map(|timeline| timeline.renumbered(&old));
            let theirs = other.timeline.iter().flat_map(|timeline| timeline.renumbered(&new));
            timeline = Some(Timeline::collect(shape.rows, ours.chain(theirs), first.clock));
        }
        Ok((
            Self { users: users.ids, items: items.ids, pairs, timeline, sequences: None, rows, has_values },
            old,
        ))
    }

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
            return Ok(Self::of_sequences(users, items, sequences, rows, true));
        }
        let pairs = Pairs::load(archive, "pairs", shape, Pairs::is_count)?;
        let timeline = Timeline::load(archive, &pairs)?;
        Ok(Self { users, items, pairs, timeline, sequences: None, rows, has_values: true })
    }

    /// For a cluster to move.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut parts = Parts::default();
        self.save(&mut parts)?;
        parts.put_json("rows", &self.rows);
        parts.to_bytes()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let archive = Archive::open(&bytes)?;
        Self::load(&archive, archive.take_json("rows")?)
    }
}
