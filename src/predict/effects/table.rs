//! The fitted effects of one block, looked up by the key of a group.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::block::Block;
use super::encoded::EncodedRows;
use super::grouping::Grouping;
use super::inference::{Belief, BlockFit, Site};
use crate::archive::{Archive, Parts};
use crate::data::{Interner, Key};
use crate::error::Result;
use crate::memory::{reserve, zeroed};
use crate::predict::scorer::Detail;
use crate::runtime::Job;

#[derive(Clone, Deserialize, Serialize)]
pub struct BlockPrior {
    pub block: Block,
    /// The prior variance of each effect, which is all that is known of a group never seen.
    pub variance: f32,
    /// The log Bayes factor for the block beside all the others, summed over the fits and reviews so far.
    pub gain: f32,
}

#[derive(Clone)]
pub struct EffectTable {
    pub prior: BlockPrior,
    pub groups: Interner,
    /// What the rows have said of each group's effect.
    pub sites: Vec<Site>,
}

/// One group of one row.
#[derive(Clone, Copy)]
pub struct RowEffect {
    pub row: usize,
    pub key: Key,
    /// What the effect is multiplied by.
    pub value: f32,
    pub effect: Belief,
}

impl EffectTable {
    #[inline(always)]
    pub fn each_effect(
        &self,
        rows: &impl EncodedRows,
        range: Range<usize>,
        mut visit: impl FnMut(RowEffect),
    ) -> Result<()> {
        let BlockPrior { block, variance, .. } = &self.prior;
        let find = self.groups.finder();
        let effect = |key| self.sites.get(find(key) as usize).copied().unwrap_or_default().belief(*variance);
        if block.is_plain(rows) {
            for row in range {
                let key = block.key(rows, row);
                visit(RowEffect { row, key, value: 1.0, effect: effect(key) });
            }
        } else {
            block.check(rows, range.end)?;
            for row in range {
                block.each_key(rows, row, |key, value| {
                    visit(RowEffect { row, key, value, effect: effect(key) })
                });
            }
        }
        Ok(())
    }

    /// Where each of some groups is. New ones are added, with nothing learned.
    pub fn places(&mut self, keys: &[Key], job: &Job) -> Result<Vec<u32>> {
        reserve(&mut self.sites, self.groups.keys().len() + keys.len())?;
        let places = self.groups.intern_slice(keys, job)?;
        self.sites.resize(self.groups.keys().len(), Site::default());
        Ok(places)
    }

    /// Takes the sites that a fit has reached, given the `places` of its groups.
    pub fn store(&mut self, places: &[u32], fit: &BlockFit) {
        places.iter().zip(&fit.sites).for_each(|(&place, &site)| self.sites[place as usize] = site);
    }

    /// A fit of more rows that starts from these effects. The groups that those rows lack are appended to
    /// their sites, since they too bear on the block's variance.
    pub fn as_prior_for(&self, grouping: Arc<Grouping>) -> Result<BlockFit> {
        let places = self.groups.find_each(&grouping.keys);
        let mut fit = BlockFit::new(grouping, self.prior.variance)?;
        let mut is_lacking = vec![true; self.sites.len()];
        for (site, place) in fit.sites.iter_mut().zip(places) {
            if let Some(&known) = self.sites.get(place as usize) {
                *site = known;
                is_lacking[place as usize] = false;
            }
        }
        let groups = fit.sites.len() + self.sites.len();
        reserve(&mut fit.sites, groups)?;
        fit.sites.extend(
            self.sites.iter().zip(is_lacking).filter_map(|(site, is_lacking)| is_lacking.then_some(site)),
        );
        Ok(fit)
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

    pub fn load(prior: BlockPrior, archive: &Archive, name: &str, detail: Detail) -> Result<Self> {
        let groups = Interner::load(archive, name)?;
        let mut sites: Vec<Site> = zeroed(groups.keys().len())?;
        let name = format!("{name}.sites");
        let numbers: &mut [f64] = bytemuck::cast_slice_mut(&mut sites);
        let shape = [numbers.len(), 1];
        if detail == Detail::Compact {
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
