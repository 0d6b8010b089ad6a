//! Who has had what, how much, and when.

use serde::{Deserialize, Serialize};

use super::ids::{Ids, Renumbering, Side};
use super::matching::check_spelling;
use super::query::Queries;
use super::timeline::Timeline;
use crate::archive::{Archive, Parts};
use crate::data::{Pairs, Shape};
use crate::error::{Result, ensure};
use crate::runtime::Job;
use crate::settings::Name;

/// The columns of a table of events.
#[derive(Clone, Deserialize, Serialize)]
pub struct EventColumns {
    pub user: Name,
    pub item: Name,
    pub value: Option<Name>,
    pub time: Option<Name>,
}

impl Default for EventColumns {
    fn default() -> Self {
        Self { user: Name::Text("user".into()), item: Name::Text("item".into()), value: None, time: None }
    }
}

pub struct Interactions {
    pub users: Ids,
    pub items: Ids,
    /// The summed values, by user. A *pair* is a user and an item that have events together.
    pub pairs: Pairs,
    /// The events behind them, if they have times.
    pub timeline: Option<Timeline>,
    /// The rows that were read.
    pub rows: usize,
    /// Whether they were read with a column of values. It is not saved, since only a new user's events need it.
    pub has_values: bool,
}

impl Interactions {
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
        Queries { pairs: &self.pairs, timeline, time, are_known: true }
    }

    /// The same users and items, with other events.
    pub fn with_events(&self, pairs: Pairs, timeline: Option<Timeline>) -> Self {
        Self { users: self.users.clone(), items: self.items.clone(), pairs, timeline, ..*self }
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
        let pairs = Pairs::merged(&[old.of(&self.pairs), new.of(&other.pairs)], shape, job)?;
        let mut timeline = None;
        if let Some(first) = self.timeline.as_ref().or(other.timeline.as_ref()) {
            ensure!(
                [self, other].iter().all(|log| log.timeline.is_some() || log.pairs.count() == 0),
                "some of the events have times, and some have none; pass time= from the first fit on"
            );
            other.timeline.iter().try_for_each(|theirs| first.check_same_clock(theirs))?;
            let ours = self.timeline.iter().flat_map(|timeline| timeline.renumbered(&old));
            let theirs = other.timeline.iter().flat_map(|timeline| timeline.renumbered(&new));
            timeline = Some(Timeline::collect(shape.rows, ours.chain(theirs), first.clock));
        }
        let rows = self.rows + other.rows;
        let has_values = self.has_values || other.has_values;
        Ok((Self { users: users.ids, items: items.ids, pairs, timeline, rows, has_values }, old))
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<()> {
        self.pairs.save(parts, "pairs");
        self.timeline.iter().for_each(|timeline| timeline.save(parts));
        self.users.save(parts, "user")?;
        self.items.save(parts, "item")
    }

    pub fn load(archive: &Archive, rows: usize) -> Result<Self> {
        let users = Ids::load(archive, "user")?;
        let items = Ids::load(archive, "item")?;
        let shape = Shape { rows: users.count(), columns: items.count() };
        let pairs = Pairs::load(archive, "pairs", shape, Pairs::is_count)?;
        Ok(Self { timeline: Timeline::load(archive, &pairs)?, users, items, pairs, rows, has_values: true })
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
