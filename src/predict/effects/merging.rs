//! Effects on a cluster. A group's site is the product of its rows' messages, so the workers' changes add up.

use rayon::prelude::*;

use super::inference::Site;
use super::posterior::Posterior;
use super::table::EffectTable;
use crate::archive::{Archive, Parts};
use crate::data::{Interner, Key};
use crate::error::Result;
use crate::runtime::{Job, in_order};

impl Posterior {
    /// For each group that has changed, the product of the messages that it has had since.
    pub fn changes_since(&self, before: &Self) -> Parts<'static> {
        let mut parts = Parts::default();
        self.save_priors(&mut parts);
        for (place, table) in self.tables.iter().enumerate() {
            let old = before.tables.get(place).map_or(&[][..], |table| &table.sites);
            let mut keys = Vec::new();
            let mut messages = Vec::new();
            for (group, (&key, site)) in table.groups.keys().iter().zip(&table.sites).enumerate() {
                let old = old.get(group).copied().unwrap_or_default();
                if *site != old {
                    keys.push(key);
                    messages.extend([site.precision - old.precision, site.shift - old.shift]);
                }
            }
            parts.put(&format!("block.{place}.keys"), keys);
            parts.put(&format!("block.{place}.messages"), messages);
        }
        parts
    }

    /// Adds the changes of workers that learned so many `rows` in all. The first of all brings the blocks.
    pub fn merge(&mut self, changes: &[Archive], rows: usize, job: &Job) -> Result<()> {
        for archive in changes {
            if self.is_blank() {
                let blank = |prior| EffectTable { prior, groups: Interner::default(), sites: Vec::new() };
                self.tables = self.load_priors(archive)?.into_iter().map(blank).collect();
            }
            in_order(self.tables.par_iter_mut().enumerate().map(|(place, table)| {
                let keys: Vec<Key> = archive.take(&format!("block.{place}.keys"))?;
                let numbers = archive.take_checked(
                    &format!("block.{place}.messages"),
                    2 * keys.len(),
                    f64::is_finite,
                )?;
                let messages: &[Site] = bytemuck::cast_slice(&numbers);
                for (group, message) in table.places(&keys, job)?.into_iter().zip(messages) {
                    let site = &mut table.sites[group as usize];
                    site.precision += message.precision;
                    site.shift += message.shift;
                }
                Ok(())
            }))?;
        }
        self.count_learned(rows);
        Ok(())
    }
}
