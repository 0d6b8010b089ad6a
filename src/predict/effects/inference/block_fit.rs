//! One block during a fit: each group's site, and the last message of each entry.
//!
//! An entry's *cavity* is the belief about its group's effect without that entry's own message.

use std::ops::Range;
use std::sync::Arc;

use super::gaussian::{Belief, Site, least_variance};
use super::monotone::monotone_beliefs;
use crate::error::Result;
use crate::math::Direction;
use crate::memory::{prefaulted, with_capacity};
use crate::predict::effects::block::bin_of_key;
use crate::predict::effects::grouping::Grouping;
use crate::simd::*;

/// The sites of more groups than this, 32 KB, do not stay in the first cache.
const CACHED_GROUPS: usize = 1 << 11;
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
    /// Each entry's last message, in the natural parameters of a [`Site`].
    pub precisions: Vec<f32>,
    pub shifts: Vec<f32>,
}

/// Working memory for one block and one tile: sixteen sites, and then their rows' cavities as means and variances.
pub(super) type TileScratch = [Line; 2];

#[inline(always)]
pub(super) fn load_tile<S: Simd>(simd: S, values: &[f32], tile: usize) -> f32x16<S> {
    f32x16::load_array_ref(simd, &values.as_chunks::<LANES>().0[tile])
}

#[inline(always)]
pub(super) fn store_tile<S: Simd>(values: &mut [f32], tile: usize, vector: f32x16<S>) {
    vector.store_array(&mut values.as_chunks_mut::<LANES>().0[tile]);
}

fn copied<T: Copy>(items: &[T]) -> Result<Vec<T>> {
    let mut copy = with_capacity(items.len())?;
    copy.extend_from_slice(items);
    Ok(copy)
}

impl BlockFit {
    pub fn new(grouping: Arc<Grouping>, variance: f32, direction: Direction) -> Result<Self> {
        let entries = grouping.codes.len();
        Ok(Self {
            sites: prefaulted(grouping.groups().max(1))?,
            precisions: prefaulted(entries)?,
            shifts: prefaulted(entries)?,
            grouping,
            variance,
            direction,
        })
    }

    /// Starts again, beside a new block of coarser groups that has this prior variance. If it kept what it
    /// has learned, the coarser groups would get nothing, and nor would a new value that falls in one.
    pub fn restart_beside(&mut self, coarser_variance: f32, dispersion: f32) {
        self.sites.fill(Site::default());
        self.precisions.fill(0.0);
        self.shifts.fill(0.0);
        let least = (KEPT_VARIANCE * self.variance).max(least_variance(dispersion));
        self.variance = (self.variance - coarser_variance).max(least);
    }

    /// A copy with the messages of only the first `tiles`.
    pub(super) fn first_tiles(&self, tiles: usize) -> Result<Self> {
        let entries = self.grouping.entries_before(tiles * LANES);
        Ok(Self {
            grouping: self.grouping.clone(),
            variance: self.variance,
            direction: self.direction,
            sites: copied(&self.sites)?,
            precisions: copied(&self.precisions[..entries])?,
            shifts: copied(&self.shifts[..entries])?,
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
        let site = self.sites[self.grouping.codes[entry] as usize];
        let precision = site.precision - f64::from(self.precisions[entry]);
        Site { precision, shift: site.shift - f64::from(self.shifts[entry]) }.belief(self.variance)
    }

    #[inline(always)]
    fn replace_message(&mut self, entry: usize, precision: f32, shift: f32) {
        let site = &mut self.sites[self.grouping.codes[entry] as usize];
        site.precision += f64::from(precision) - f64::from(self.precisions[entry]);
        site.shift += f64::from(shift) - f64::from(self.shifts[entry]);
        self.precisions[entry] = precision;
        self.shifts[entry] = shift;
    }

    /// What this block adds to one row's score, without that row's messages.
    #[inline(always)]
    pub(super) fn row_cavity(&self, row: usize) -> Belief {
        let Some(ragged) = &self.grouping.ragged else { return self.cavity(row) };
        let mut sum = Belief::default();
        ragged.entries(row).for_each(|entry| sum.add(self.cavity(entry), ragged.values[entry]));
        sum
    }

    /// Replaces the messages of one row, given its [`Self::row_cavity`].
    #[inline(always)]
    pub(super) fn send_row(&mut self, row: usize, cavity: Belief, slope: f32, curvature: f32) {
        match self.grouping.is_plain() {
            true => self.send_entry(row, cavity, slope, curvature),
            false => self.send_ragged(row, slope, curvature),
        }
    }

    #[inline(always)]
    fn send_entry(&mut self, entry: usize, Belief { mean, variance }: Belief, slope: f32, curvature: f32) {
        let factor = (1.0 - curvature * variance).max(LEAST_DIVISOR).recip();
        self.replace_message(entry, curvature * factor, (slope + curvature * mean) * factor);
    }

    /// Takes back the messages of a tile.
    pub(super) fn retract(&mut self, tile: usize) {
        let entries =
            self.grouping.entries_before(tile * LANES)..self.grouping.entries_before((tile + 1) * LANES);
        let messages = self.precisions[entries.clone()].iter_mut().zip(&mut self.shifts[entries.clone()]);
        let sites = &mut self.sites[..];
        for (&code, (precision, shift)) in self.grouping.codes[entries].iter().zip(messages) {
            let site = &mut sites[code as usize];
            site.precision -= f64::from(std::mem::take(precision));
            site.shift -= f64::from(std::mem::take(shift));
        }
    }

    /// Copies a tile's sites, and prefetches for the next tiles. All blocks do this before any computes, so
    /// that their cache misses overlap.
    #[inline(always)]
    pub(super) fn fetch_sites(&self, tile: usize, scratch: &mut TileScratch) {
        if !self.grouping.is_plain() {
            return;
        }
        let (tiles, _) = self.grouping.codes.as_chunks::<LANES>();
        let sites = &self.sites[..];
        for (pair, code) in floats_mut(scratch).as_chunks_mut::<2>().0.iter_mut().zip(tiles[tile]) {
            let site = sites[code as usize];
            *pair = [site.precision as f32, site.shift as f32];
        }
        prefetch(tiles, tile + 4);
        prefetch(&self.precisions, (tile + 2) * LANES);
        prefetch(&self.shifts, (tile + 2) * LANES);
        if let Some(next) = tiles.get(tile + 1).filter(|_| self.sites.len() > CACHED_GROUPS) {
            next.iter().for_each(|&code| prefetch(&self.sites, code as usize));
        }
    }

    /// Turns the fetched sites into what this block adds to each row's score, without that row's messages.
    #[inline(always)]
    pub(super) fn compute_cavities<S: Simd>(&self, simd: S, tile: usize, scratch: &mut TileScratch) {
        let [means, variances] = scratch;
        if !self.grouping.is_plain() {
            for lane in 0..LANES {
                let sum = self.row_cavity(tile * LANES + lane);
                means.0[lane] = sum.mean;
                variances.0[lane] = sum.variance;
            }
            return;
        }
        let (precision, shift) = means.load(simd).deinterleave(variances.load(simd));
        let others = (precision - load_tile(simd, &self.precisions, tile)).max(0.0);
        let variance = f32x16::splat(simd, 1.0) / (others + self.variance.recip());
        means.store((shift - load_tile(simd, &self.shifts, tile)) * variance);
        variances.store(variance);
    }

    /// Replaces the messages of some of a tile's rows. For a cavity of mean m and variance v, and a row of slope
    /// g and curvature h, the message has the precision h / (1 − h·v) and the shift (g + h·m) / (1 − h·v).
    #[inline(always)]
    pub(super) fn send<S: Simd>(
        &mut self,
        tile: usize,
        lanes: Range<usize>,
        slopes: f32x16<S>,
        curvatures: f32x16<S>,
        [means, variances]: &TileScratch,
    ) {
        if !self.grouping.is_plain() {
            return lanes
                .for_each(|lane| self.send_ragged(tile * LANES + lane, slopes[lane], curvatures[lane]));
        }
        let simd = slopes.simd;
        let factor =
            f32x16::splat(simd, 1.0) / (-curvatures).mul_add(variances.load(simd), 1.0).max(LEAST_DIVISOR);
        let precisions = curvatures * factor;
        let shifts = curvatures.mul_add(means.load(simd), slopes) * factor;
        if lanes.len() < LANES {
            return lanes
                .for_each(|lane| self.replace_message(tile * LANES + lane, precisions[lane], shifts[lane]));
        }
        let more_precision = precisions - load_tile(simd, &self.precisions, tile);
        let (low, high) = more_precision.interleave(shifts - load_tile(simd, &self.shifts, tile));
        let mut changes = [Line::default(); 2];
        changes[0].store(low);
        changes[1].store(high);
        store_tile(&mut self.precisions, tile, precisions);
        store_tile(&mut self.shifts, tile, shifts);
        let sites = &mut self.sites[..];
        let codes = &self.grouping.codes.as_chunks::<LANES>().0[tile];
        for (&code, &[precision, shift]) in codes.iter().zip(floats(&changes).as_chunks::<2>().0) {
            let site = &mut sites[code as usize];
            *site = Site {
                precision: site.precision + f64::from(precision),
                shift: site.shift + f64::from(shift),
            };
        }
    }

    /// The same for one row of a ragged block, where an entry's value scales the slope and the curvature.
    #[inline(always)]
    fn send_ragged(&mut self, row: usize, slope: f32, curvature: f32) {
        let entries = self.grouping.ragged.as_ref().map_or(0..0, |ragged| ragged.entries(row));
        for entry in entries {
            let value = self.grouping.ragged.as_ref().map_or(1.0, |ragged| ragged.values[entry]);
            self.send_entry(entry, self.cavity(entry), slope * value, curvature * value * value);
        }
    }
}
