//! What is kept of rows that are older than every window.

use super::run::{RowSums, SortedRun, is_time};
use crate::archive::{Archive, Parts};
use crate::data::time::MAX_TICKS;
use crate::data::{Interner, Key};
use crate::encode::WeightDivisor;
use crate::error::Result;

/// The groups of one block.
#[derive(Clone, Default)]
pub struct GroupTotals {
    keys: Interner,
    tallies: Vec<RowSums>,
    /// The time of each group's last row.
    latest: Vec<i128>,
}

#[derive(Clone, Default)]
pub struct ExpiredTotals {
    pub overall: RowSums,
    pub divisor: WeightDivisor,
    /// None are kept if no feature needs them.
    pub blocks: Vec<GroupTotals>,
}

impl GroupTotals {
    /// A group's sums, and the time of its last row.
    #[inline]
    pub fn find(&self, key: Key) -> Option<(RowSums, i128)> {
        let group = self.keys.finder()(key) as usize;
        Some((*self.tallies.get(group)?, self.latest[group]))
    }

    fn add(&mut self, keys: &[Key], row: impl Fn(usize) -> (RowSums, i128)) {
        // Saving comes here too, and runs on no thread pool.
        let mut groups = vec![0; keys.len()];
        self.keys.insert_each(keys, &mut groups);
        self.tallies.resize(self.keys.keys().len(), RowSums::default());
        self.latest.resize(self.tallies.len(), -MAX_TICKS);
        for (place, group) in groups.into_iter().enumerate() {
            let (tally, time) = row(place);
            self.tallies[group as usize] += tally;
            self.latest[group as usize] = time.max(self.latest[group as usize]);
        }
    }
}

impl ExpiredTotals {
    /// Takes in the first `rows` of a run.
    pub fn add(&mut self, run: &SortedRun, rows: usize) -> Result<()> {
        (0..rows).for_each(|row| self.overall += run.tally(row));
        self.divisor = self.divisor.join(run.divisor_of_first(rows)?);
        for (groups, grouping) in self.blocks.iter_mut().zip(&run.blocks) {
            let keys = Vec::from_iter((0..rows).map(|row| grouping.key(row)));
            groups.add(&keys, |row| (run.tally(row), run.times[row]));
        }
        Ok(())
    }

    pub fn merge(&mut self, other: &Self) {
        self.overall += other.overall;
        self.divisor = self.divisor.join(other.divisor);
        for (ours, theirs) in self.blocks.iter_mut().zip(&other.blocks) {
            ours.add(theirs.keys.keys(), |group| (theirs.tallies[group], theirs.latest[group]));
        }
    }

    pub fn save(self, parts: &mut Parts) {
        parts.put("overall", bytemuck::cast::<_, [f64; 3]>(self.overall).to_vec());
        parts.put("grain", bytemuck::cast::<_, [f64; 2]>(self.divisor).to_vec());
        for (block, groups) in self.blocks.into_iter().enumerate() {
            parts.put(&format!("totals.{block}.keys"), groups.keys.into_keys());
            parts.put::<f64>(&format!("totals.{block}.tallies"), bytemuck::cast_vec(groups.tallies));
            parts.put(&format!("totals.{block}.latest"), groups.latest);
        }
    }

    /// Fills new totals.
    pub fn load(&mut self, archive: &Archive) -> Result<()> {
        let is_sum = |sum: f64| sum.abs() < 1e200;
        self.overall = bytemuck::cast(archive.take_array::<f64, 3>("overall", is_sum)?);
        self.divisor = bytemuck::cast(archive.take_array::<f64, 2>("grain", WeightDivisor::is_sound)?);
        for (block, groups) in self.blocks.iter_mut().enumerate() {
            let name = format!("totals.{block}");
            groups.keys = Interner::load(archive, &name)?;
            let count = groups.keys.keys().len();
            let sums = archive.take_checked(&format!("{name}.tallies"), 3 * count, is_sum)?;
            groups.tallies = bytemuck::cast_slice(&sums).to_vec();
            groups.latest = archive.take_checked(&format!("{name}.latest"), count, is_time)?;
        }
        Ok(())
    }
}
