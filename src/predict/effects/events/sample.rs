//! On a cluster: a random sample of all the workers' patterns, which are those of the lowest hashes.
//!
//! Every copy of a pattern is then in it, or none is, wherever the copies lie.

use super::patterns::PatternRows;
use crate::archive::{Archive, Parts};
use crate::error::Result;
use crate::predict::effects::EffectsConfig;

pub struct PatternSample {
    pub patterns: PatternRows,
    /// It has all the patterns up to this hash.
    pub last_hash: u64,
    size: usize,
}

impl PatternSample {
    pub fn new(size: usize) -> Self {
        Self { patterns: PatternRows::default(), last_hash: u64::MAX, size }
    }

    pub fn add(&mut self, patterns: PatternRows) -> Result<()> {
        self.patterns.append(patterns.merged_up_to(self.last_hash)?);
        if self.patterns.len() > 2 * self.size { self.shrink() } else { Ok(()) }
    }

    /// Down to its size.
    pub fn shrink(&mut self) -> Result<()> {
        let mut patterns = std::mem::take(&mut self.patterns).merged_up_to(self.last_hash)?;
        if patterns.len() > self.size {
            self.last_hash = patterns.hashes_of(&[self.size as u32 - 1])[0];
            patterns = patterns.merged_up_to(self.last_hash)?;
        }
        self.patterns = patterns;
        Ok(())
    }

    /// About how many patterns it lacks.
    pub fn others(&self) -> usize {
        let share = (self.last_hash as f64 + 1.0) / (u64::MAX as f64 + 1.0);
        (self.patterns.len() as f64 * (share.recip() - 1.0)).ceil() as usize
    }

    pub fn saved(&self) -> Result<Parts<'_>> {
        let mut parts = self.patterns.saved()?;
        parts.put("last_hash", vec![self.last_hash]);
        Ok(parts)
    }

    /// That of all the rows, from those that the workers saved.
    pub fn of_all(saved: &[Archive], config: &EffectsConfig, size: usize) -> Result<Self> {
        let mut all = Self::new(size);
        for archive in saved {
            let [last_hash] = archive.take_array("last_hash", |_: u64| true)?;
            all.last_hash = all.last_hash.min(last_hash);
            all.add(PatternRows::load(archive, config)?)?;
        }
        all.shrink().map(|()| all)
    }
}
