//! One block during a fit: each group's site, and the last message of each entry.
//!
//! An entry's *cavity* is the belief about its group's effect without that entry's own message.

use std::mem::replace;
use std::slice::Iter;
use std::sync::Arc;

use super::gaussian::{Belief, Site, least_variance};
use super::monotone::monotone_beliefs;
use super::site_changes::SiteChanges;
use crate::error::Result;
use crate::math::Direction;
use crate::memory::{copied, filled};
use crate::predict::effects::block::bin_of_key;
use crate::predict::effects::grouping::Grouping;
use crate::simd::*;

/// A tile's codes are asked for so far ahead, since a batch is too short for the CPU to notice the stream.
const TILES_AHEAD: usize = 6;
/// So few sites of a block stay in the cache.
const CACHED_SITES: usize = 256;
/// Keeps a message finite where one effect holds all of a score's variance.
const LEAST_DIVISOR: f32 = 1e-4;
/// A block that hands its variance to coarser groups keeps this share, so that it can win the rest back.
const KEPT_VARIANCE: f32 = 1.0 / 16.0;

#[derive(Clone)]
pub struct BlockFit {
    pub grouping: Arc<Grouping>,
    /// The prior variance of each effect.
    pub variance: f32,
    pub direction: Direction,
    pub sites: Vec<Site>,
    /// Each entry's last message, in the natural parameters of a [`Site`]. A fit of one pass keeps none.
    pub precisions: Vec<f32>,
    pub shifts: Vec<f32>,
    /// How many rows have sent messages, up to all of them.
    pub(super) rows_sent: usize,
}

/// Two numbers for each row of a tile: a mean and a variance, or a slope and a curvature.
pub type TilePairs = [Line; 2];

/// The cavities of the entries that are about to send, in their order.
#[derive(Default)]
pub(super) struct EntryCavities {
    plain: Vec<TilePairs>,
    ragged: Vec<Belief>,
}

#[inline(always)]
pub(super) fn load_tile<S: Simd>(simd: S, values: &[f32], tile: usize) -> f32x16<S> {
    f32x16::load_array_ref(simd, &values.as_chunks::<LANES>().0[tile])
}

#[inline(always)]
fn last_messages<S: Simd>(simd: S, messages: &[f32], tile: usize) -> f32x16<S> {
    f32x16::load_array_ref(simd, messages.as_chunks::<LANES>().0.get(tile).unwrap_or(&[0.0; LANES]))
}

/// Keeps a tile's new messages, if any are kept, and returns how far they have changed.
#[inline(always)]
fn replace_messages<S: Simd>(messages: &mut [f32], tile: usize, new: f32x16<S>) -> f32x16<S> {
    let change = new - last_messages(new.simd, messages, tile);
    if let Some(kept) = messages.as_chunks_mut::<LANES>().0.get_mut(tile) {
        new.store_array(kept);
    }
    change
}

impl BlockFit {
    pub fn new(grouping: Arc<Grouping>, variance: f32, direction: Direction) -> Result<Self> {
        let entries = grouping.codes.len();
        let sites = filled(Site::default(), grouping.groups().max(1))?;
        let fit = Self::for_one_pass(grouping, sites, variance, direction);
        Ok(Self { precisions: filled(0.0, entries)?, shifts: filled(0.0, entries)?, ..fit })
    }

    /// There must be a site for each group, and at least one.
    pub fn for_one_pass(
        grouping: Arc<Grouping>,
        sites: Vec<Site>,
        variance: f32,
        direction: Direction,
    ) -> Self {
        Self {
            grouping,
            variance,
            direction,
            sites,
            precisions: Vec::new(),
            shifts: Vec::new(),
            rows_sent: 0,
        }
    }

    /// Starts again, beside a new block of coarser groups that has this prior variance. If it kept what it
    /// has learned, the coarser groups would get nothing, and nor would a new value that falls in one.
    pub fn restart_beside(&mut self, coarser_variance: f32, dispersion: f32) {
        self.sites.fill(Site::default());
        self.precisions.fill(0.0);
        self.shifts.fill(0.0);
        self.rows_sent = 0;
        let least = (KEPT_VARIANCE * self.variance).max(least_variance(dispersion));
        self.variance = (self.variance - coarser_variance).max(least);
    }

    /// A copy with the messages of only the first `tiles`.
    pub(super) fn first_tiles(&self, tiles: usize) -> Result<Self> {
        let entries = self.grouping.entries_before(tiles * LANES);
        Ok(Self {
            grouping: self.grouping.clone(),
            sites: copied(&self.sites)?,
            precisions: copied(&self.precisions[..entries])?,
            shifts: copied(&self.shifts[..entries])?,
            ..*self
        })
    }

    /// Frees the messages of all but the first `tiles`.
    pub(super) fn keep_first(&mut self, tiles: usize) {
        for messages in [&mut self.precisions, &mut self.shifts] {
            messages.truncate(self.grouping.entries_before(tiles * LANES));
            messages.shrink_to_fit();
        }
    }

    /// If it has a direction, sites that give the effects which its table would.
    pub(super) fn monotone_sites(&self) -> Option<Vec<Site>> {
        (self.direction != Direction::Any).then_some(())?;
        let binned =
            self.grouping.keys.iter().zip(0..).filter_map(|(&key, group)| Some((bin_of_key(key)?, group)));
        let mut binned: Vec<(usize, usize)> = binned.collect();
        binned.sort_unstable();
        let ordered = Vec::from_iter(binned.iter().map(|&(_, group)| self.sites[group]));
        let mut sites = self.sites.clone();
        for (&(_, group), belief) in
            binned.iter().zip(monotone_beliefs(&ordered, self.variance, self.direction))
        {
            sites[group] = Site::giving(belief, self.variance);
        }
        Some(sites)
    }

    pub(super) fn copy_from(&mut self, other: &Self) {
        self.variance = other.variance;
        self.sites.copy_from_slice(&other.sites);
        self.precisions.copy_from_slice(&other.precisions);
        self.shifts.copy_from_slice(&other.shifts);
    }

    #[inline(always)]
    fn cavity(&self, entry: usize) -> Belief {
        let mut site = self.sites[self.grouping.codes[entry] as usize];
        if let (Some(&precision), Some(&shift)) = (self.precisions.get(entry), self.shifts.get(entry)) {
            site = site - Site::of_message(precision, shift);
        }
        site.belief(self.variance)
    }

    /// Replaces an entry's message. For a cavity of mean m and variance v, and a row of slope g and curvature h, the
    /// message has the precision h / (1 − h·v) and the shift (g + h·m) / (1 − h·v).
    #[inline(always)]
    fn send_entry(&mut self, entry: usize, Belief { mean, variance }: Belief, slope: f32, curvature: f32) {
        let factor = (1.0 - curvature * variance).max(LEAST_DIVISOR).recip();
        let (precision, shift) = (curvature * factor, (slope + curvature * mean) * factor);
        let mut change = Site::of_message(precision, shift);
        if let (Some(last_precision), Some(last_shift)) =
            (self.precisions.get_mut(entry), self.shifts.get_mut(entry))
        {
            change =
                change - Site::of_message(replace(last_precision, precision), replace(last_shift, shift));
        }
        let site = &mut self.sites[self.grouping.codes[entry] as usize];
        *site = *site + change;
    }

    /// Asks for the sites of a tile, and for the codes of the next. A CPU follows too few streams to foresee those.
    #[inline(always)]
    pub(super) fn prefetch_tile(&self, tile: usize) {
        let codes = self.grouping.codes.as_chunks::<LANES>().0;
        prefetch(codes, tile + 2);
        if let Some(codes) = codes.get(tile).filter(|_| self.sites.len() > CACHED_SITES) {
            codes.iter().for_each(|&code| prefetch(&self.sites, code as usize));
        }
    }

    /// What this block adds to one row's score, without that row's messages. A ragged block appends its entries' cavities.
    #[inline(always)]
    pub(super) fn row_cavity(&self, row: usize, entries: &mut Vec<Belief>) -> Belief {
        let Some(ragged) = &self.grouping.ragged else { return self.cavity(row) };
        let mut sum = Belief::default();
        for entry in ragged.entries(row) {
            let cavity = self.cavity(entry);
            entries.push(cavity);
            sum.add(cavity, ragged.values[entry]);
        }
        sum
    }

    /// Replaces the messages of one row, given what [`Self::row_cavity`] returned and appended.
    #[inline(always)]
    pub(super) fn send_row(
        &mut self,
        row: usize,
        cavity: Belief,
        entries: &mut Iter<Belief>,
        slope: f32,
        curvature: f32,
    ) {
        let Some(ragged) = &self.grouping.ragged else {
            return self.send_entry(row, cavity, slope, curvature);
        };
        for (entry, &cavity) in ragged.entries(row).zip(entries) {
            let value = self.grouping.ragged.as_ref().map_or(1.0, |ragged| ragged.values[entry]);
            self.send_entry(entry, cavity, slope * value, curvature * value * value);
        }
    }

    /// Takes back the messages of some tiles. A plain block leaves its sites to the caller.
    #[inline(always)]
    pub(super) fn retract<'a, S: Simd>(
        &'a mut self,
        simd: S,
        tiles: &[usize],
        cavities: &'a mut EntryCavities,
    ) -> Option<SiteChanges<'a>> {
        if !self.grouping.is_plain() {
            for &tile in tiles {
                let [first, end] = [tile, tile + 1].map(|tile| self.grouping.entries_before(tile * LANES));
                (first..end).for_each(|entry| self.send_entry(entry, Belief::default(), 0.0, 0.0));
            }
            return None;
        }
        tiles.iter().for_each(|&tile| self.prefetch_entries(tile));
        cavities.plain.resize(tiles.len(), TilePairs::default());
        let zero = f32x16::splat(simd, 0.0);
        for (&tile, changes) in tiles.iter().zip(&mut cavities.plain) {
            self.replace_tile(tile, zero, zero, changes);
        }
        Some(self.site_changes(cavities))
    }

    #[inline(always)]
    fn prefetch_entries(&self, tile: usize) {
        prefetch(&self.grouping.codes, tile * LANES);
        prefetch(&self.precisions, tile * LANES);
        prefetch(&self.shifts, tile * LANES);
    }

    /// Adds what this block gives the rows of some tiles, without their messages, to their means and variances.
    #[inline(always)]
    pub(super) fn add_cavities<S: Simd>(
        &self,
        simd: S,
        tiles: &[usize],
        cavities: &mut EntryCavities,
        sums: &mut [TilePairs],
    ) {
        if !self.grouping.is_plain() {
            cavities.ragged.clear();
            for (&tile, [means, variances]) in tiles.iter().zip(sums) {
                for lane in 0..LANES {
                    let sum = self.row_cavity(tile * LANES + lane, &mut cavities.ragged);
                    means.0[lane] += sum.mean;
                    variances.0[lane] += sum.variance;
                }
            }
            return;
        }
        let (codes, sites) = (self.grouping.codes.as_chunks::<LANES>().0, &self.sites[..]);
        cavities.plain.resize(tiles.len(), TilePairs::default());
        // All the sites are fetched before any is used, so that their cache misses overlap.
        for (&tile, fetched) in tiles.iter().zip(&mut cavities.plain) {
            prefetch(codes, tile + TILES_AHEAD);
            prefetch(&self.precisions, tile * LANES);
            prefetch(&self.shifts, tile * LANES);
            for (pair, &code) in floats_mut(fetched).as_chunks_mut::<2>().0.iter_mut().zip(&codes[tile]) {
                let site = sites[code as usize];
                *pair = [site.precision as f32, site.shift as f32];
            }
        }
        let prior_precision = self.variance.recip();
        for ((&tile, own), sums) in tiles.iter().zip(&mut cavities.plain).zip(sums) {
            let (precision, shift) = own[0].load(simd).deinterleave(own[1].load(simd));
            let others = (precision - last_messages(simd, &self.precisions, tile)).max(0.0);
            let variance = f32x16::splat(simd, 1.0) / (others + prior_precision);
            let mean = (shift - last_messages(simd, &self.shifts, tile)) * variance;
            own[0].store(mean);
            own[1].store(variance);
            sums[0].store(sums[0].load(simd) + mean);
            sums[1].store(sums[1].load(simd) + variance);
        }
    }

    /// Replaces the messages of those tiles, given their `cavities`, and each row's slope and curvature. A plain block
    /// leaves its sites to the caller.
    #[inline(always)]
    pub(super) fn send<'a, S: Simd>(
        &'a mut self,
        simd: S,
        tiles: &[usize],
        cavities: &'a mut EntryCavities,
        rows: &[TilePairs],
    ) -> Option<SiteChanges<'a>> {
        if !self.grouping.is_plain() {
            let entries = &mut cavities.ragged.iter();
            for (&tile, [slopes, curvatures]) in tiles.iter().zip(rows) {
                for lane in 0..LANES {
                    self.send_row(
                        tile * LANES + lane,
                        Belief::default(),
                        entries,
                        slopes.0[lane],
                        curvatures.0[lane],
                    );
                }
            }
            return None;
        }
        for ((&tile, own), [slopes, curvatures]) in tiles.iter().zip(&mut cavities.plain).zip(rows) {
            let curvatures = curvatures.load(simd);
            let divisor = (-curvatures).mul_add(own[1].load(simd), 1.0).max(LEAST_DIVISOR);
            let factor = f32x16::splat(simd, 1.0) / divisor;
            let shifts = curvatures.mul_add(own[0].load(simd), slopes.load(simd)) * factor;
            self.replace_tile(tile, curvatures * factor, shifts, own);
        }
        Some(self.site_changes(cavities))
    }

    /// Keeps a tile's new messages, and notes how far they have changed.
    #[inline(always)]
    fn replace_tile<S: Simd>(
        &mut self,
        tile: usize,
        precisions: f32x16<S>,
        shifts: f32x16<S>,
        changes: &mut TilePairs,
    ) {
        let more_precision = replace_messages(&mut self.precisions, tile, precisions);
        let (low, high) = more_precision.interleave(replace_messages(&mut self.shifts, tile, shifts));
        changes[0].store(low);
        changes[1].store(high);
    }

    /// Those that have taken the place of the `cavities`.
    fn site_changes<'a>(&'a mut self, cavities: &'a EntryCavities) -> SiteChanges<'a> {
        SiteChanges { sites: &mut self.sites, codes: &self.grouping.codes, changes: &cavities.plain }
    }
}
