//! Who has had what, and how much.

use serde::{Deserialize, Serialize};

use super::Ids;
use super::events::distinct_ids;
use super::factors::Side;
use super::ids::Union;
use super::matching::{Among, Mismatch};
use super::timeline::Timeline;
use super::traits::Traits;
use crate::archive::{Archive, Parts};
use crate::data::{Key, Pairs, Reindexed, Shape, Table};
use crate::error::{Result, ensure, invalid};
use crate::runtime::Job;
use crate::settings::Name;

/// The columns of the users, the items, the values and the times.
#[derive(Clone, Deserialize, Serialize)]
pub struct Roles {
    pub user: Name,
    pub item: Name,
    pub value: Option<Name>,
    pub time: Option<Name>,
}

impl Default for Roles {
    fn default() -> Self {
        Self { user: Name::Text("user".into()), item: Name::Text("item".into()), value: None, time: None }
    }
}

pub struct Interactions {
    pub users: Ids,
    pub items: Ids,
    /// The summed values, by user.
    pub pairs: Pairs,
    /// The events behind them, if they have times.
    pub timeline: Option<Timeline>,
    pub user_traits: Option<Traits>,
    pub item_traits: Option<Traits>,
    /// The rows that were read.
    pub rows: usize,
    /// Whether they were read with a column of values. It is not saved, since only a history needs it.
    pub has_values: bool,
}

/// What some users have had: those of a fit, or new ones.
#[derive(Clone, Copy)]
pub struct Histories<'a> {
    pub pairs: &'a Pairs,
    pub timeline: Option<&'a Timeline>,
}

impl<'a> From<&'a Pairs> for Histories<'a> {
    fn from(pairs: &'a Pairs) -> Self {
        Self { pairs, timeline: None }
    }
}

/// More events, and where the users and items from before now are.
pub struct Extended {
    pub data: Interactions,
    pub users: Vec<u32>,
    pub items: Vec<u32>,
}

impl Interactions {
    pub(super) fn new(users: Ids, items: Ids, pairs: Pairs, rows: usize) -> Self {
        Self {
            users,
            items,
            pairs,
            timeline: None,
            user_traits: None,
            item_traits: None,
            rows,
            has_values: true,
        }
    }

    pub fn histories(&self) -> Histories<'_> {
        Histories { pairs: &self.pairs, timeline: self.timeline.as_ref() }
    }

    /// The same users and items, with other events.
    pub(super) fn with_events(&self, pairs: Pairs, timeline: Option<Timeline>) -> Self {
        Self {
            users: self.users.clone(),
            items: self.items.clone(),
            pairs,
            timeline,
            user_traits: self.user_traits.clone(),
            item_traits: self.item_traits.clone(),
            rows: self.rows,
            has_values: self.has_values,
        }
    }

    /// With a table of features, whose first column has the ids. Those with no events are added.
    /// Its columns are read as they were for the `earlier` events, to which these will be added.
    pub fn described(
        &self,
        side: Side,
        table: &Table,
        textual: bool,
        earlier: Option<&Self>,
        job: &Job,
    ) -> Result<Self> {
        let (own, columns) =
            table.columns.split_first().ok_or_else(|| invalid!("expected a column of ids"))?;
        let ids = distinct_ids(own, textual, job)?;
        let (users, items) = match side {
            Side::Users => (ids, self.items.clone()),
            Side::Items => (self.users.clone(), ids),
        };
        let no_pairs = Pairs::from_rows(users.count(), items.count(), |_| Vec::new());
        let mut all = self.plus(&Self::new(users, items, no_pairs, 0), job)?.data;
        let earlier = earlier.and_then(|earlier| earlier.traits(side));
        match side {
            Side::Users => all.user_traits = Some(Traits::read(&all.users, own, columns, earlier, job)?),
            Side::Items => all.item_traits = Some(Traits::read(&all.items, own, columns, earlier, job)?),
        }
        Ok(all)
    }

    fn traits(&self, side: Side) -> Option<&Traits> {
        match side {
            Side::Users => self.user_traits.as_ref(),
            Side::Items => self.item_traits.as_ref(),
        }
    }

    /// Refuses a table of features whose ids do not match those of the events.
    pub(super) fn check_features(&self) -> Result<()> {
        for (side, role) in [(Side::Users, "user"), (Side::Items, "item")] {
            let Some(traits) = self.traits(side) else { continue };
            let (ids, sizes) = match side {
                Side::Users => (&self.users, self.pairs.row_sizes()),
                Side::Items => (&self.items, self.pairs.column_sizes()),
            };
            let those = |has_features: bool, has_events: bool| {
                Among::those(ids, |id| {
                    traits.row(id).is_some() == has_features && (sizes[id as usize] > 0) == has_events
                })
            };
            let mismatch = Mismatch {
                role,
                table: &format!("{role}_features"),
                shared: those(true, true).positions.len(),
                only_in_table: those(true, false),
                only_in_events: those(false, true),
            };
            mismatch.check()?;
        }
        Ok(())
    }

    fn joined_timeline(&self, other: &Self, users: &Union, items: &Union) -> Result<Option<Timeline>> {
        let ours = self.timeline.as_ref();
        let theirs = other.timeline.as_ref();
        let lacks_times = |data: &Self| data.timeline.is_none() && data.pairs.count() > 0;
        let Some(first) = ours.or(theirs) else { return Ok(None) };
        ensure!(
            !lacks_times(self) && !lacks_times(other),
            "some of the events have times, and some have none; pass time= from the first fit on"
        );
        theirs.map_or(Ok(()), |theirs| first.check_same_clock(theirs))?;
        let old = ours.into_iter().flat_map(|timeline| timeline.moved(&users.old, &items.old));
        let new = theirs.into_iter().flat_map(|timeline| timeline.moved(&users.new, &items.new));
        Ok(Some(Timeline::collect(users.ids.count(), old.chain(new), first.clock)))
    }

    pub(super) fn keys(&self, side: Side) -> Result<&[Key]> {
        match side {
            Side::Users => self.users.keys(),
            Side::Items => self.items.keys(),
        }
    }

    pub(super) fn moved(&self, users: &[u32], items: &[u32], shape: Shape, job: &Job) -> Result<Pairs> {
        Pairs::merged(&[Reindexed { pairs: &self.pairs, rows: users, columns: items }], shape, job)
    }

    /// These pairs at the positions that `other` has for their ids, but for those that it lacks.
    pub(super) fn aligned_with(&self, other: &Self, job: &Job) -> Result<Pairs> {
        let users = other.users.find(&self.users.column(), job)?;
        self.moved(&users, &other.items.find(&self.items.column(), job)?, other.pairs.shape(), job)
    }

    pub fn plus(&self, other: &Self, job: &Job) -> Result<Extended> {
        let users = self.users.union(&other.users, job)?;
        let items = self.items.union(&other.items, job)?;
        let parts = [
            Reindexed { pairs: &self.pairs, rows: &users.old, columns: &items.old },
            Reindexed { pairs: &other.pairs, rows: &users.new, columns: &items.new },
        ];
        let pairs =
            Pairs::merged(&parts, Shape { rows: users.ids.count(), columns: items.ids.count() }, job)?;
        let traits = |old: &Option<Traits>, new: &Option<Traits>, ids: &Union| {
            let moved =
                |traits: &Option<Traits>, to: &[u32]| Some(traits.as_ref()?.moved(to, ids.ids.count()));
            match (moved(old, &ids.old), moved(new, &ids.new)) {
                (Some(old), Some(new)) => Some(old.updated(&new)),
                (old, new) => old.or(new),
            }
        };
        let data = Self {
            timeline: self.joined_timeline(other, &users, &items)?,
            user_traits: traits(&self.user_traits, &other.user_traits, &users),
            item_traits: traits(&self.item_traits, &other.item_traits, &items),
            users: users.ids,
            items: items.ids,
            pairs,
            rows: self.rows + other.rows,
            has_values: self.has_values || other.has_values,
        };
        Ok(Extended { data, users: users.old, items: items.old })
    }

    pub(super) fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<()> {
        self.pairs.save(parts, "pairs");
        self.timeline.iter().for_each(|timeline| timeline.save(parts));
        self.user_traits.iter().for_each(|traits| traits.save(parts, "user_features"));
        self.item_traits.iter().for_each(|traits| traits.save(parts, "item_features"));
        self.users.save(parts, "users")?;
        self.items.save(parts, "items")
    }

    pub(super) fn load(archive: &Archive, rows: usize) -> Result<Self> {
        let users = Ids::load(archive, "users")?;
        let items = Ids::load(archive, "items")?;
        let pairs = Pairs::load(
            archive,
            "pairs",
            Shape { rows: users.count(), columns: items.count() },
            Pairs::is_count,
        )?;
        Ok(Self {
            timeline: Timeline::load(archive, &pairs)?,
            user_traits: Traits::load(archive, "user_features", users.count())?,
            item_traits: Traits::load(archive, "item_features", items.count())?,
            ..Self::new(users, items, pairs, rows)
        })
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
