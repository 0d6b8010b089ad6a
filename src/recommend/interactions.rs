//! Who has had what, and how much.

use serde::{Deserialize, Serialize};

use super::Ids;
use super::factors::Side;
use crate::archive::{Archive, Parts};
use crate::data::{Key, Moved, Pairs, Shape};
use crate::error::Result;
use crate::runtime::Job;
use crate::settings::Name;

/// The columns of the users, the items and the values.
#[derive(Clone, Deserialize, Serialize)]
pub struct Roles {
    pub user: Name,
    pub item: Name,
    pub value: Option<Name>,
}

impl Default for Roles {
    fn default() -> Self {
        Self { user: Name::Text("user".into()), item: Name::Text("item".into()), value: None }
    }
}

pub struct Interactions {
    pub users: Ids,
    pub items: Ids,
    /// The summed values, by user.
    pub pairs: Pairs,
    /// The rows that were read.
    pub rows: usize,
}

/// More events, and where the users and items from before now are.
pub struct Extended {
    pub data: Interactions,
    pub users: Vec<u32>,
    pub items: Vec<u32>,
}

impl Interactions {
    pub(super) fn keys(&self, side: Side) -> Result<&[Key]> {
        match side {
            Side::Users => self.users.keys(),
            Side::Items => self.items.keys(),
        }
    }

    pub(super) fn moved(&self, users: &[u32], items: &[u32], shape: Shape, job: &Job) -> Result<Pairs> {
        Pairs::merged(&[Moved { pairs: &self.pairs, rows: users, columns: items }], shape, job)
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
            Moved { pairs: &self.pairs, rows: &users.old, columns: &items.old },
            Moved { pairs: &other.pairs, rows: &users.new, columns: &items.new },
        ];
        let pairs =
            Pairs::merged(&parts, Shape { rows: users.ids.count(), columns: items.ids.count() }, job)?;
        let data = Self { users: users.ids, items: items.ids, pairs, rows: self.rows + other.rows };
        Ok(Extended { data, users: users.old, items: items.old })
    }

    pub(super) fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<()> {
        self.pairs.save(parts);
        self.users.save(parts, "users")?;
        self.items.save(parts, "items")
    }

    pub(super) fn load(archive: &Archive, rows: usize) -> Result<Self> {
        let users = Ids::load(archive, "users")?;
        let items = Ids::load(archive, "items")?;
        let pairs = Pairs::load(archive, Shape { rows: users.count(), columns: items.count() })?;
        Ok(Self { users, items, pairs, rows })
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
