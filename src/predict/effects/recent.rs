//! The rows that `partial_fit` has lately learned in one pass, kept so that they can be fitted properly.
//!
//! A *review* takes the effects back to where they were before those rows, and fits them as `fit` would:
//! with a search for blocks, and several passes. So no first batch decides the model's form for good.

use serde::{Deserialize, Serialize};

use super::dispersion::WeightScale;
use super::learning::Pass;
use super::patterns::Patterns;
use super::posterior::Posterior;
use super::propagation::{BIAS_VARIANCE, Site, VARIANCES};
use super::table::{Prior, Table};
use crate::archive::{Archive, Parts, sound};
use crate::data::Interner;
use crate::error::Result;

/// The most patterns, and ids of them, that are kept. They are saved with the model, and a review of them
/// takes about a second.
const MOST_PATTERNS: usize = 1 << 17;
const MOST_IDS: usize = 1 << 22;

/// What a table was before the recent rows.
#[derive(Clone, Deserialize, Serialize)]
struct Before {
    groups: usize,
    variance: f32,
    gain: f32,
}

/// The groups that a table had before the recent rows, and that those have changed.
#[derive(Clone, Default)]
struct Changed {
    places: Interner,
    sites: Vec<Site>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Counts {
    tables: Vec<Before>,
    scale: WeightScale,
    /// The observations that the posterior had learned before.
    rows_before: u64,
    /// The recent rows, and how many of them the last review saw.
    rows: u64,
    reviewed: u64,
}

#[derive(Clone)]
pub struct Recent {
    pub patterns: Patterns,
    counts: Counts,
    changed: Vec<Changed>,
}

impl Changed {
    /// Notes the sites at these places, unless they are of new groups or have been noted.
    fn note(&mut self, table: &Table, groups: usize, places: impl Iterator<Item = usize>) {
        for place in places.filter(|&place| place < groups) {
            if self.places.insert(place as u64) as usize == self.sites.len() {
                self.sites.push(table.sites[place]);
            }
        }
    }
}

impl Recent {
    /// For the rows that come next.
    pub fn after(posterior: &Posterior) -> Self {
        let before = |Table { prior, sites, .. }: &Table| Before {
            groups: sites.len(),
            variance: prior.variance,
            gain: prior.gain,
        };
        let tables = Vec::from_iter(posterior.tables.iter().map(before));
        Self {
            patterns: Patterns::default(),
            changed: vec![Changed::default(); tables.len()],
            counts: Counts {
                tables,
                scale: posterior.scale,
                rows_before: posterior.rows,
                rows: 0,
                reviewed: 0,
            },
        }
    }

    /// How much of the room for recent rows these take, with some `more`.
    pub fn fullness(&self, more: &Patterns) -> f64 {
        let patterns = (self.patterns.len() + more.len()) as f64 / MOST_PATTERNS as f64;
        patterns.max((self.patterns.size() + more.size()) as f64 / MOST_IDS as f64)
    }

    /// Reviews come as the recent rows grow by a share, so all of them cost a fixed multiple of the last.
    pub fn is_due(&self, batch: usize) -> bool {
        let Counts { rows_before, reviewed, .. } = self.counts;
        let rows = self.counts.rows + batch as u64;
        let has_grown = 4 * rows >= 5 * reviewed || 10 * batch as u64 >= rows;
        // A review also goes through every group that the model has, which a few rows do not pay for.
        has_grown && 64 * rows >= rows_before
    }

    /// Notes a batch whose pass is about to be kept.
    pub fn add(&mut self, batch: Patterns, posterior: &Posterior, pass: &Pass) {
        for (place, (changed, before)) in self.changed.iter_mut().zip(&self.counts.tables).enumerate() {
            let places = pass.places[place].iter().map(|&place| place as usize);
            changed.note(&posterior.tables[place], before.groups, places);
        }
        self.counts.rows += batch.len() as u64;
        self.patterns.append(batch);
    }

    /// The posterior as it was before the recent rows.
    pub fn undone(&self, posterior: &Posterior) -> Posterior {
        let table = |((table, before), changed): ((&Table, &Before), &Changed)| {
            let mut sites = table.sites[..before.groups].to_vec();
            for (&place, &site) in changed.places.keys().iter().zip(&changed.sites) {
                sites[place as usize] = site;
            }
            Table {
                prior: Prior {
                    block: table.prior.block.clone(),
                    variance: before.variance,
                    gain: before.gain,
                },
                groups: Interner::from_keys(table.groups.keys()[..before.groups].to_vec()),
                sites,
            }
        };
        Posterior {
            plan: posterior.plan.clone(),
            tables: posterior.tables.iter().zip(&self.counts.tables).zip(&self.changed).map(table).collect(),
            scale: self.counts.scale,
            rows: self.counts.rows_before,
            rows_at_variances: self.counts.rows_before,
        }
    }

    /// The record after a review of `patterns`, which hold a `batch` of more rows, took `undone` to `reviewed`.
    pub fn reviewed(
        &self,
        patterns: Patterns,
        batch: usize,
        undone: &Posterior,
        reviewed: &Posterior,
    ) -> Self {
        let mut recent = Self { patterns, ..Self::after(undone) };
        recent.counts.rows = self.counts.rows + batch as u64;
        recent.counts.reviewed = recent.counts.rows;
        for ((changed, old), new) in recent.changed.iter_mut().zip(&undone.tables).zip(&reviewed.tables) {
            let places = (0..old.sites.len()).filter(|&place| old.sites[place] != new.sites[place]);
            changed.note(old, old.sites.len(), places);
        }
        recent
    }

    /// How many groups each of the older tables had before the recent rows.
    pub fn groups_before(&self) -> Vec<usize> {
        self.counts.tables.iter().map(|before| before.groups).collect()
    }

    pub fn saved(&self) -> Result<Parts<'_>> {
        let mut parts = self.patterns.saved()?;
        parts.put_json("counts", &self.counts);
        for (place, changed) in self.changed.iter().enumerate() {
            changed.places.save(&mut parts, &format!("changed.{place}"));
            parts.put::<f64>(&format!("changed.{place}.sites"), bytemuck::cast_slice(&changed.sites));
        }
        Ok(parts)
    }

    pub fn load(archive: &Archive, posterior: &Posterior) -> Result<Self> {
        let counts: Counts = archive.take_json("counts")?;
        let are_small = [counts.rows_before, counts.rows, counts.reviewed].iter().all(|&rows| rows < 1 << 56);
        sound(
            "counts",
            are_small && counts.scale.is_sound() && counts.tables.len() <= posterior.tables.len(),
        )?;
        let mut changed = Vec::new();
        for (place, (before, table)) in counts.tables.iter().zip(&posterior.tables).enumerate() {
            let name = format!("changed.{place}");
            let places = Interner::load(archive, &name)?;
            let are_known = places.keys().iter().all(|&place| place < before.groups as u64);
            let is_bounded = (VARIANCES.start..=BIAS_VARIANCE).contains(&before.variance);
            sound(&name, are_known && is_bounded && before.groups <= table.sites.len())?;
            let numbers = archive.take_checked(
                &format!("{name}.sites"),
                2 * places.keys().len(),
                Site::is_sound_number,
            )?;
            changed.push(Changed { places, sites: bytemuck::cast_slice(&numbers).to_vec() });
        }
        Ok(Self { patterns: Patterns::load(archive, posterior.plan.fields.len())?, counts, changed })
    }
}
