//! The fitted effects of one block, looked up by the key of a group.

use std::ops::{Add, Range};
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::block::{Block, Reading, bin_of_key, extended_key};
use super::encoded::EncodedRows;
use super::grouping::Grouping;
use super::inference::{Belief, BlockFit, EffectSquares, Site, monotone_beliefs, next_variances};
use crate::archive::{Archive, Parts};
use crate::data::{Interner, Key};
use crate::error::Result;
use crate::math::Direction;
use crate::memory::{reserve, with_capacity, zeroed};
use crate::predict::scorer::Detail;
use crate::runtime::{Job, Tasks};
use crate::simd::prefetch;

/// After online passes the variances take so many steps. Each gets about half of the way.
const VARIANCE_STEPS: usize = 3;
/// Sums are cut after so many, so that they are the same on any thread count.
const GROUPS_A_TASK: usize = 1 << 16;

#[derive(Clone, Deserialize, Serialize)]
pub struct BlockPrior {
    pub block: Block,
    /// For each output, the prior variance of an effect, which is all that is known of a group never seen.
    pub variances: Vec<f32>,
    pub direction: Direction,
    /// The log Bayes factor for the block beside all the others, summed over the fits and reviews so far.
    pub gain: f32,
}

impl BlockPrior {
    pub fn mean_variance(&self) -> f32 {
        (self.variances.iter().copied().map(f64::from).sum::<f64>() / self.variances.len() as f64) as f32
    }
}

#[derive(Clone)]
pub struct EffectTable {
    pub prior: BlockPrior,
    pub groups: Interner,
    /// What the rows have said of each group's effects. Those of all its outputs lie together.
    pub sites: Vec<Site>,
}

/// One group of one row, in one output.
#[derive(Clone, Copy)]
pub struct RowEffect {
    pub row: usize,
    pub output: usize,
    pub key: Key,
    /// Its place in the table, or one beyond it.
    pub group: u32,
    /// What the effect is multiplied by.
    pub value: f32,
    pub effect: Belief,
}

impl EffectTable {
    pub fn blank(prior: BlockPrior) -> Self {
        Self { prior, groups: Interner::default(), sites: Vec::new() }
    }

    pub fn outputs(&self) -> usize {
        self.prior.variances.len()
    }

    pub fn group_count(&self) -> usize {
        self.groups.keys().len()
    }

    /// Where a group's sites are.
    #[inline(always)]
    pub fn span(&self, group: u32) -> Range<usize> {
        group as usize * self.outputs()..(group as usize + 1) * self.outputs()
    }

    /// Each group's site in one output.
    pub fn sites_of(&self, output: usize) -> impl Iterator<Item = &Site> {
        self.sites.iter().skip(output).step_by(self.outputs())
    }

    /// Nothing, for a group that is unknown.
    #[inline(always)]
    fn site(&self, group: u32, output: usize) -> Site {
        self.sites.get(self.span(group).start + output).copied().unwrap_or_default()
    }

    /// If the block has a direction, the effect of each of its bins. It then has one output.
    fn monotone_effects(&self) -> Option<Vec<Belief>> {
        let BlockPrior { block, variances, direction, .. } = &self.prior;
        let variable = block.only_variable().filter(|_| *direction != Direction::Any)?;
        let Reading::Bins(edges) = &variable.reading else { return None };
        let find = self.groups.finder();
        let sites =
            Vec::from_iter((0..=edges.len() as u64).map(|bin| self.site(find(extended_key(0, bin)), 0)));
        Some(monotone_beliefs(&sites, variances[0], *direction))
    }

    #[inline(always)]
    pub fn each_effect(
        &self,
        rows: &impl EncodedRows,
        range: Range<usize>,
        mut visit: impl FnMut(RowEffect),
    ) -> Result<()> {
        let BlockPrior { block, variances, .. } = &self.prior;
        let monotone = self.monotone_effects();
        let mut visit_group = |row, key, group, value| {
            if let Some(&effect) = monotone.as_ref().and_then(|effects| effects.get(bin_of_key(key)?)) {
                return visit(RowEffect { row, output: 0, key, group, value, effect });
            }
            for (output, &variance) in variances.iter().enumerate() {
                visit(RowEffect {
                    row,
                    output,
                    key,
                    group,
                    value,
                    effect: self.site(group, output).belief(variance),
                });
            }
        };
        if block.is_plain(rows) {
            let fetch = |group| prefetch(&self.sites, self.span(group).start);
            block.each_group(&self.groups, rows, range, fetch, |row, key, group| {
                visit_group(row, key, group, 1.0)
            });
        } else {
            block.check(rows, range.end)?;
            let find = self.groups.finder();
            range.for_each(|row| {
                block.each_key(rows, row, |key, value| visit_group(row, key, find(key), value))
            });
        }
        Ok(())
    }

    /// Where each of some groups is. New ones are added, with nothing learned.
    pub fn places(&mut self, keys: &[Key], job: &Job) -> Result<Vec<u32>> {
        let most = (self.group_count() + keys.len()) * self.outputs();
        reserve(&mut self.sites, most)?;
        let places = self.groups.intern_slice(keys, job)?;
        self.sites.resize(self.group_count() * self.outputs(), Site::default());
        Ok(places)
    }

    /// Takes the sites that each output's fit has reached, given the `places` of its groups.
    pub fn store<'a>(
        &mut self,
        places: impl Iterator<Item = u32> + Clone,
        fits: impl Iterator<Item = &'a BlockFit>,
    ) {
        for (output, fit) in fits.enumerate() {
            for (place, &site) in places.clone().zip(&fit.sites) {
                let at = self.span(place).start + output;
                self.sites[at] = site;
            }
        }
    }

    fn squares(&self, output: usize, variance: f32) -> EffectSquares {
        let of_some =
            |sites: &[Site]| EffectSquares::of(sites[output..].iter().step_by(self.outputs()), variance);
        let parts = self.sites.par_chunks(GROUPS_A_TASK * self.outputs()).map(of_some).collect_vec();
        parts.into_iter().fold(EffectSquares::default(), Add::add)
    }

    /// The prior variances that the sites speak for.
    pub fn learned_variances(&self, dispersion: f32) -> Vec<f32> {
        (0..VARIANCE_STEPS).fold(self.prior.variances.clone(), |variances, _| {
            let of_output = |(output, variance)| self.squares(output, variance);
            next_variances(&Vec::from_iter(variances.into_iter().enumerate().map(of_output)), dispersion)
        })
    }

    fn sites_at(&self, places: &[u32], output: usize) -> impl Iterator<Item = Site> {
        places.iter().map(move |&place| self.site(place, output))
    }

    /// One output's fit of more rows in one pass. Their groups are at these `places`, and start from these effects.
    pub fn for_one_pass(&self, grouping: Arc<Grouping>, places: &[u32], output: usize) -> Result<BlockFit> {
        let mut sites = with_capacity(places.len() + 1)?;
        sites.extend(self.sites_at(places, output));
        sites.resize(places.len().max(1), Site::default());
        Ok(BlockFit::for_one_pass(grouping, sites, self.prior.variances[output], self.prior.direction))
    }

    /// Likewise in several. The groups that those rows lack are appended, since they too bear on the block's variance.
    pub fn as_prior_for(&self, grouping: Arc<Grouping>, output: usize) -> Result<BlockFit> {
        let places = self.groups.find_each(&grouping.keys);
        let mut fit = BlockFit::new(grouping, self.prior.variances[output], self.prior.direction)?;
        fit.sites.iter_mut().zip(self.sites_at(&places, output)).for_each(|(own, site)| *own = site);
        let mut is_lacking = vec![true; self.group_count()];
        for &place in places.iter().filter(|&&place| (place as usize) < self.group_count()) {
            is_lacking[place as usize] = false;
        }
        let groups = fit.sites.len() + self.group_count();
        reserve(&mut fit.sites, groups)?;
        fit.sites.extend(
            self.sites_of(output).zip(is_lacking).filter_map(|(site, is_lacking)| is_lacking.then_some(site)),
        );
        Ok(fit)
    }

    /// The table for more classes. Nothing is known of the new ones.
    pub fn widened(&self, classes: usize) -> Result<Self> {
        let mut variances = self.prior.variances.clone();
        variances.resize(classes, self.prior.mean_variance());
        let mut sites: Vec<Site> = zeroed(self.group_count() * classes)?;
        for (new, old) in sites.chunks_mut(classes).zip(self.sites.chunks(self.outputs())) {
            match *old {
                // What speaks for the second of two classes speaks against the first.
                [only] => new[..2].copy_from_slice(&[Site { shift: -only.shift, ..only }, only]),
                _ => new[..old.len()].copy_from_slice(old),
            }
        }
        Ok(Self { prior: BlockPrior { variances, ..self.prior.clone() }, groups: self.groups.clone(), sites })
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
        let mut sites: Vec<Site> = zeroed(groups.keys().len() * prior.variances.len())?;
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
