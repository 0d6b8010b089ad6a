//! Effects on a cluster. A group's site is the sum of its rows' messages, so those of the shards add up.

use rayon::prelude::*;

use super::posterior::Posterior;
use super::propagation::Site;
use super::table::Table;
use crate::archive::{Archive, Parts};
use crate::data::Key;
use crate::error::Result;
use crate::runtime::{Job, in_order};

impl Posterior {
    pub fn changes_since(&self, before: &Self) -> Result<Parts<'static>> {
        let mut parts = Parts::default();
        self.save_form(&mut parts);
        for (place, table) in self.tables.iter().enumerate() {
            let old = before.tables.get(place).map_or(&[][..], |table| &table.sites);
            let mut keys = Vec::new();
            let mut messages = Vec::new();
            for (group, (&key, site)) in table.groups.keys().iter().zip(&table.sites).enumerate() {
                let old = old.get(group).copied().unwrap_or_default();
                let message = [site.precision - old.precision, site.shift - old.shift];
                if message != [0.0; 2] {
                    keys.push(key);
                    messages.extend(message);
                }
            }
            parts.put(&format!("block.{place}.keys"), keys);
            parts.put(&format!("block.{place}.messages"), messages);
        }
        Ok(parts)
    }

    pub fn merge(&mut self, changes: &[Archive], rows: usize, job: &Job) -> Result<()> {
        for archive in changes {
            if self.tables.is_empty() {
                self.tables = self.load_form(archive)?.into_iter().map(Table::blank).collect();
            }
            in_order(self.tables.par_iter_mut().enumerate().map(|(place, table)| {
                let keys: Vec<Key> = archive.take(&format!("block.{place}.keys"))?;
                let messages = archive.take_checked(
                    &format!("block.{place}.messages"),
                    2 * keys.len(),
                    f64::is_finite,
                )?;
                for (group, message) in
                    table.places(&keys, job)?.into_iter().zip(bytemuck::cast_slice::<_, Site>(&messages))
                {
                    let site = &mut table.sites[group as usize];
                    site.precision += message.precision;
                    site.shift += message.shift;
                }
                Ok(())
            }))?;
        }
        self.count_rows(rows);
        Ok(())
    }
}
