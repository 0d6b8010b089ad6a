//! Cutting a log by its users, and putting logs together. An anonymous session goes whole, as a user does.

use super::ids::{Ids, Renumbering, Side};
use super::interactions::Interactions;
use crate::archive::{Archive, Parts};
use crate::data::Key;
use crate::error::Result;
use crate::hash::{Purpose, combine, unit};
use crate::runtime::Job;

/// Whether a user or a session is in a sample of that `share`.
pub fn is_sampled(key: Key, share: f32) -> bool {
    unit(combine(Purpose::SampledUsers.seed(0), key)) < share
}

impl Interactions {
    /// With the users and the anonymous sessions whose keys `keeps` picks, and their items.
    pub(super) fn of_users(&self, keeps: impl Fn(Key) -> bool, job: &Job) -> Result<Self> {
        let keys = self.users.keys()?;
        let is_kept = |side: Side, id: u32| matches!(side, Side::Items) || keeps(keys[id as usize]);
        let part = self.keeping(is_kept, &keeps, f64::NEG_INFINITY, job)?;
        let has_events = part.have_events(Side::Items);
        let is_kept = |side: Side, id: u32| matches!(side, Side::Users) || has_events[id as usize];
        part.keeping(is_kept, |_| true, f64::NEG_INFINITY, job)
    }

    /// The events that belong to one of so many shards.
    pub fn piece(&self, shard: usize, shards: usize, job: &Job) -> Result<Self> {
        self.of_users(|key| combine(Purpose::Shards.seed(0), key) % shards as u64 == shard as u64, job)
    }

    /// Its users and items, and no events.
    pub fn only_ids(&self) -> Self {
        Self { rows: self.rows, ..Self::without_events(self.users.clone(), self.items.clone()) }
    }

    /// Its items, as a message.
    pub fn catalogue(&self) -> Result<Vec<u8>> {
        let mut items = self.items.clone();
        items.features = None;
        Self::without_events(Ids::none(), items).to_bytes()
    }

    /// The same events among other ids, which include its own.
    pub(super) fn among(&self, users: Ids, items: Ids, job: &Job) -> Result<Self> {
        let to = Renumbering {
            users: users.find_all("users", &self.users.column(), job)?,
            items: items.find_all("items", &self.items.column(), job)?,
        };
        let nowhere = Renumbering { users: Vec::new(), items: Vec::new() };
        self.merged(&Self::empty(), [users, items], [&to, &nowhere], 0.0, job)
    }

    /// Some logs, one after another. Merging in pairs touches each event only a few times.
    pub fn united(mut logs: Vec<Self>, job: &Job) -> Result<Self> {
        if logs.len() <= 1 {
            return Ok(logs.pop().unwrap_or_else(Self::empty));
        }
        let later = Self::united(logs.split_off(logs.len() / 2), job)?;
        Ok(Self::united(logs, job)?.plus(&later, job)?.0)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut parts = Parts::default();
        self.save(&mut parts)?;
        parts.put_json("rows", &self.rows);
        parts.to_bytes()
    }

    pub fn of_message(message: &Archive) -> Result<Self> {
        Self::load(message, message.take_json("rows")?)
    }
}
