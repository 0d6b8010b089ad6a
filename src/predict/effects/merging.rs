//! Effects on a cluster. A group's site is the product of its rows' messages, so the workers' changes add up.

use rayon::prelude::*;

use super::inference::Site;
use super::posterior::{MAX_ROWS, Posterior};
use crate::archive::{Archive, Parts};
use crate::data::Key;
use crate::error::Result;
use crate::runtime::{Job, in_order};

impl Posterior {
    /// For each group that has changed, the product of the messages that it has had since.
    pub fn changes_since(&self, before: &Self) -> Parts<'static> {
        let mut parts = Parts::default();
        parts.put("learned", vec![self.learned - before.learned]);
        let [_, latest] = self.residuals.split(self.learned - before.learned);
        latest.save(&mut parts, "residuals");
        for (place, table) in self.tables.iter().enumerate() {
            let old = before.tables.get(place).map_or(&[][..], |table| &table.sites);
            let mut keys = Vec::new();
            let mut messages = Vec::new();
            for (group, &key) in (0..).zip(table.groups.keys()) {
                let sites = &table.sites[table.span(group)];
                let old =
                    |output: usize| old.get(table.span(group).start + output).copied().unwrap_or_default();
                if sites.iter().enumerate().any(|(output, site)| *site != old(output)) {
                    keys.push(key);
                    for (output, &site) in sites.iter().enumerate() {
                        let Site { precision, shift } = site - old(output);
                        messages.extend([precision, shift]);
                    }
                }
            }
            parts.put(&format!("block.{place}.keys"), keys);
            parts.put(&format!("block.{place}.messages"), messages);
        }
        parts
    }

    /// Adds the changes of some workers.
    pub fn merge(&mut self, changes: &[Archive], job: &Job) -> Result<()> {
        let mut rows = 0;
        for archive in changes {
            let [learned] = archive.take_array("learned", |rows: u64| rows < MAX_ROWS)?;
            rows += learned as usize;
            self.residuals.extend_from(archive, "residuals")?;
            in_order(self.tables.par_iter_mut().enumerate().map(|(place, table)| {
                let keys: Vec<Key> = archive.take(&format!("block.{place}.keys"))?;
                let numbers = archive.take_checked(
                    &format!("block.{place}.messages"),
                    2 * keys.len() * table.outputs(),
                    f64::is_finite,
                )?;
                let messages: &[Site] = bytemuck::cast_slice(&numbers);
                for (group, messages) in
                    table.places(&keys, job)?.into_iter().zip(messages.chunks(table.outputs()))
                {
                    let span = table.span(group);
                    table.sites[span]
                        .iter_mut()
                        .zip(messages)
                        .for_each(|(site, &message)| *site = *site + message);
                }
                Ok(())
            }))?;
        }
        self.count_learned(rows);
        Ok(())
    }
}
