//! The effects of one block: a Gaussian for each of its groups.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::blocks::{Block, Coded, Features};
use super::propagation::{Belief, Factor, Site};
use crate::archive::{Archive, Parts};
use crate::data::{Interner, Key};
use crate::error::Result;
use crate::memory::{reserve, zeroed};
use crate::predict::Detail;
use crate::runtime::Job;

#[derive(Clone, Deserialize, Serialize)]
pub struct Prior {
    pub block: Block,
    pub variance: f32,
    /// The log Bayes factor for the block, in the rows that blocks were chosen on.
    pub gain: f32,
}

#[derive(Clone)]
pub struct Table {
    pub prior: Prior,
    pub groups: Interner,
    pub sites: Vec<Site>,
}

impl Table {
    pub fn blank(prior: Prior) -> Self {
        Self { prior, groups: Interner::default(), sites: Vec::new() }
    }

    /// Visits the key, the value and the effect of each group of some rows.
    #[inline(always)]
    pub fn each_effect(
        &self,
        rows: &impl Features,
        range: Range<usize>,
        mut visit: impl FnMut(usize, Key, f32, Belief),
    ) -> Result<()> {
        let Prior { block, variance, .. } = &self.prior;
        let find = self.groups.finder();
        let effect = |key| self.sites.get(find(key) as usize).copied().unwrap_or_default().belief(*variance);
        if block.is_plain(rows) {
            for row in range {
                let key = block.key(rows, row);
                visit(row, key, 1.0, effect(key));
            }
        } else {
            block.check(rows, range.end)?;
            range.for_each(|row| block.each_key(rows, row, |key, value| visit(row, key, value, effect(key))));
        }
        Ok(())
    }

    /// Where each of some groups is. New ones are added.
    pub fn places(&mut self, keys: &[Key], job: &Job) -> Result<Vec<u32>> {
        reserve(&mut self.sites, self.groups.keys().len() + keys.len())?;
        let places = self.groups.intern_slice(keys, job)?;
        self.sites.resize(self.groups.keys().len(), Site::default());
        Ok(places)
    }

    /// A factor for more rows that starts from these effects. The groups that those rows lack follow their
    /// own, and have their say in the variance.
    pub fn factor(&self, coded: Arc<Coded>) -> Result<Factor> {
        let places = self.groups.find_each(&coded.keys);
        let mut factor = Factor::new(coded, self.prior.variance)?;
        let mut is_met = vec![false; self.sites.len()];
        for (site, place) in factor.sites.iter_mut().zip(places) {
            if let Some(&known) = self.sites.get(place as usize) {
                *site = known;
                is_met[place as usize] = true;
            }
        }
        let groups = factor.sites.len() + self.sites.len();
        reserve(&mut factor.sites, groups)?;
        factor
            .sites
            .extend(self.sites.iter().zip(is_met).filter(|(_, is_met)| !is_met).map(|(site, _)| site));
        Ok(factor)
    }

    pub fn save<'a>(&'a self, parts: &mut Parts<'a>, name: &str, detail: Detail) {
        self.groups.save(parts, name);
        let name = format!("{name}.sites");
        let numbers: &[f64] = bytemuck::cast_slice(&self.sites);
        match detail {
            Detail::Compact => {
                parts.stream(&name, numbers.len(), || numbers.iter().map(|&number| number as f32))
            }
            Detail::Full | Detail::Weights => parts.put(&name, numbers),
        }
    }

    pub fn load(prior: Prior, archive: &Archive, name: &str, compact: bool) -> Result<Self> {
        let groups = Interner::load(archive, name)?;
        let mut sites: Vec<Site> = zeroed(groups.keys().len())?;
        let name = format!("{name}.sites");
        let numbers: &mut [f64] = bytemuck::cast_slice_mut(&mut sites);
        let shape = [numbers.len(), 1];
        if compact {
            archive.each_chunk(&name, shape, f32::is_finite, |first, chunk| {
                numbers[first..].iter_mut().zip(chunk).for_each(|(number, &saved)| *number = saved.into());
            })?;
        } else {
            archive.each_chunk(&name, shape, Site::is_sound_number, |first, chunk| {
                numbers[first..][..chunk.len()].copy_from_slice(chunk);
            })?;
        }
        Ok(Self { prior, groups, sites })
    }
}
