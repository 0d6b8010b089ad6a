//! Expectation propagation (Minka 2001), on a tile of sixteen rows at a time.
//!
//! Each row sends a Gaussian message to each of its groups. To send new ones it first takes its last
//! ones back, so the score that it sees has not learned from its own label.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::blocks::Coded;
use super::evidence::{Residual, evidence, group_sums};
use super::likelihood::Tile;
use crate::error::Result;
use crate::memory::{touched, with_capacity, zeroed};
use crate::runtime::Job;
use crate::simd::*;

pub const BIAS_VARIANCE: f32 = 10.0;
pub const FIRST_VARIANCE: f32 = 0.03;
pub const VARIANCES: Range<f32> = 1e-4..3.0;
/// Tables of more groups than this do not stay in the cache.
const CACHED_GROUPS: usize = 1 << 11;

/// The sum of a group's messages. A float would stop counting at a few million rows.
#[derive(Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Site {
    pub precision: f64,
    pub shift: f64,
}

/// A Gaussian belief about an effect or a score.
#[derive(Clone, Copy, Default)]
pub struct Belief {
    pub mean: f32,
    pub variance: f32,
}

impl Site {
    pub fn is_sound_number(number: f64) -> bool {
        number.abs() < 1e30
    }

    /// It goes through floats, so that a compact model, which keeps no more, believes the same.
    #[inline(always)]
    pub fn belief(self, prior_variance: f32) -> Belief {
        let variance = ((self.precision as f32).max(0.0) + prior_variance.recip()).recip();
        Belief { mean: self.shift as f32 * variance, variance }
    }
}

impl Belief {
    /// Adds an effect, times a value.
    #[inline(always)]
    pub fn add(&mut self, effect: Self, value: f32) {
        self.mean += value * effect.mean;
        self.variance += value * value * effect.variance;
    }

    /// For a score: the probit of the chance of a positive label.
    pub fn probit(self) -> f32 {
        self.mean / (1.0 + self.variance).sqrt()
    }
}

/// The prior variance that fits some groups better than this one, by one step of MacKay's rule.
pub fn next_variance(sites: &[Site], variance: f32) -> f32 {
    let mut squares = 0.0;
    let mut known = 0.0;
    for chunk in sites.chunks(1024) {
        let beliefs = chunk.iter().map(|site| site.belief(variance));
        let (chunk_squares, chunk_known) = beliefs.fold((0.0, 0.0), |(squares, known), belief| {
            (squares + belief.mean * belief.mean, known + (1.0 - belief.variance / variance))
        });
        squares += f64::from(chunk_squares);
        known += f64::from(chunk_known);
    }
    (((squares + 0.01) / (known + 1.0)) as f32).clamp(VARIANCES.start, VARIANCES.end)
}

/// One block's part of the fit.
#[derive(Clone)]
pub struct Factor {
    pub coded: Arc<Coded>,
    pub variance: f32,
    pub sites: Vec<Site>,
    /// The last message for each of the codes.
    pub precisions: Vec<f32>,
    pub shifts: Vec<f32>,
}

impl Factor {
    pub fn new(coded: Arc<Coded>, variance: f32) -> Result<Self> {
        let entries = coded.codes.len();
        Ok(Self {
            sites: touched(coded.keys.len().max(1))?,
            precisions: touched(entries)?,
            shifts: touched(entries)?,
            coded,
            variance,
        })
    }

    /// Starts again, beside coarser groups with this prior variance. Had it kept what it has learned, they
    /// would be left nothing, and a new value would get nothing from its neighbours.
    pub fn yield_to(&mut self, coarser: f32) {
        self.sites.fill(Site::default());
        self.precisions.fill(0.0);
        self.shifts.fill(0.0);
        self.variance = (self.variance - coarser).max(self.variance / 16.0).max(VARIANCES.start);
    }

    fn entries(&self, tile: usize) -> Range<usize> {
        self.coded.entries(tile * LANES)..self.coded.entries((tile + 1) * LANES)
    }

    /// The belief about an entry's group without that entry's message.
    #[inline(always)]
    fn cavity(&self, entry: usize) -> Belief {
        let site = self.sites[self.coded.codes[entry] as usize];
        let precision = site.precision - f64::from(self.precisions[entry]);
        Site { precision, shift: site.shift - f64::from(self.shifts[entry]) }.belief(self.variance)
    }

    #[inline(always)]
    fn send(&mut self, entry: usize, precision: f32, shift: f32) {
        let site = &mut self.sites[self.coded.codes[entry] as usize];
        site.precision +=
            f64::from(precision) - f64::from(std::mem::replace(&mut self.precisions[entry], precision));
        site.shift += f64::from(shift) - f64::from(std::mem::replace(&mut self.shifts[entry], shift));
    }

    fn retract(&mut self, tile: usize) {
        let entries = self.entries(tile);
        let messages = self.precisions[entries.clone()].iter_mut().zip(&mut self.shifts[entries.clone()]);
        let sites = &mut self.sites[..];
        for (&code, (precision, shift)) in self.coded.codes[entries].iter().zip(messages) {
            let site = &mut sites[code as usize];
            site.precision -= f64::from(std::mem::take(precision));
            site.shift -= f64::from(std::mem::take(shift));
        }
    }

    /// Copies the sites of a plain block's tile, and asks for those of the next one.
    #[inline(always)]
    fn gather(&self, tile: usize, out: &mut [Line; 2]) {
        let (tiles, _) = self.coded.codes.as_chunks::<LANES>();
        let sites = &self.sites[..];
        for (pair, code) in floats_mut(out).as_chunks_mut::<2>().0.iter_mut().zip(tiles[tile]) {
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
}

fn copied<T: Copy>(items: &[T]) -> Result<Vec<T>> {
    let mut copy = with_capacity(items.len())?;
    copy.extend_from_slice(items);
    Ok(copy)
}

#[inline(always)]
fn tile_of<S: Simd>(simd: S, values: &[f32], tile: usize) -> f32x16<S> {
    f32x16::load_array_ref(simd, &values.as_chunks::<LANES>().0[tile])
}

#[inline(always)]
fn set_tile<S: Simd>(values: &mut [f32], tile: usize, vector: f32x16<S>) {
    vector.store_array(&mut values.as_chunks_mut::<LANES>().0[tile]);
}

/// For each row, what it saw when it last sent its messages.
#[derive(Clone)]
pub struct Seen {
    /// Its score without its own label.
    pub means: Vec<f32>,
    pub variances: Vec<f32>,
    /// The slope and the curvature of its log-likelihood in that score: its residual, and its weight.
    pub slopes: Vec<f32>,
    pub curvatures: Vec<f32>,
}

impl Seen {
    fn new(rows: usize) -> Result<Self> {
        Ok(Self {
            means: zeroed(rows)?,
            variances: zeroed(rows)?,
            slopes: zeroed(rows)?,
            curvatures: zeroed(rows)?,
        })
    }

    pub fn score(&self, row: usize) -> Belief {
        Belief { mean: self.means[row], variance: self.variances[row] }
    }
}

pub struct Propagation {
    /// The bias first.
    pub factors: Vec<Factor>,
    /// Each row's weight in each class, padded with zeros to whole tiles.
    weights: Arc<[Vec<f32>; 2]>,
    pub seen: Seen,
    /// The rows that have sent messages, up to all of them.
    warm_rows: usize,
    /// For each factor, a tile's sites, and then its means and variances.
    scratch: Vec<[Line; 2]>,
}

impl Propagation {
    /// Of the first `rows`, which must be in random order.
    pub fn new(factors: Vec<Factor>, weights: &[Vec<f32>; 2], rows: usize) -> Result<Self> {
        let padded = rows.next_multiple_of(LANES);
        let mut own = [zeroed(padded)?, zeroed(padded)?];
        own.iter_mut().zip(weights).for_each(|(own, given)| own[..rows].copy_from_slice(&given[..rows]));
        Ok(Self { factors, seen: Seen::new(padded)?, weights: own.into(), warm_rows: 0, scratch: Vec::new() })
    }

    pub fn tiles(&self) -> usize {
        self.seen.means.len() / LANES
    }

    /// A copy in which only the first `tiles` can send or take back messages.
    pub fn first_tiles(&self, tiles: usize) -> Result<Self> {
        let factor = |factor: &Factor| {
            let entries = factor.coded.entries(tiles * LANES);
            Ok(Factor {
                coded: factor.coded.clone(),
                variance: factor.variance,
                sites: copied(&factor.sites)?,
                precisions: copied(&factor.precisions[..entries])?,
                shifts: copied(&factor.shifts[..entries])?,
            })
        };
        Ok(Self {
            factors: self.factors.iter().map(factor).collect::<Result<_>>()?,
            weights: self.weights.clone(),
            seen: Seen::new(tiles * LANES)?,
            warm_rows: self.warm_rows,
            scratch: Vec::new(),
        })
    }

    /// Goes back to a fit that this one is a whole copy of, in the same memory. `seen` stays as it is.
    pub fn reset_to(&mut self, original: &Self) {
        for (own, original) in self.factors.iter_mut().zip(&original.factors) {
            own.variance = original.variance;
            own.sites.copy_from_slice(&original.sites);
            own.precisions.copy_from_slice(&original.precisions);
            own.shifts.copy_from_slice(&original.shifts);
        }
        self.warm_rows = original.warm_rows;
    }

    /// Notes the mean and the variance of each of a tile's scores, and leaves each factor's in `scratch`.
    #[inline(always)]
    fn look<S: Simd>(&mut self, simd: S, tile: usize) {
        for (factor, sites) in self.factors.iter().zip(&mut self.scratch) {
            if factor.coded.lists.is_none() {
                factor.gather(tile, sites);
            }
        }
        let mut means = f32x16::splat(simd, 0.0);
        let mut variances = means;
        for (factor, [first, second]) in self.factors.iter().zip(&mut self.scratch) {
            if let Some(lists) = &factor.coded.lists {
                for lane in 0..LANES {
                    let mut sum = Belief::default();
                    lists
                        .span(tile * LANES + lane)
                        .for_each(|entry| sum.add(factor.cavity(entry), lists.values[entry]));
                    first.0[lane] = sum.mean;
                    second.0[lane] = sum.variance;
                }
            } else {
                let (precision, shift) = first.load(simd).deinterleave(second.load(simd));
                let others = (precision - tile_of(simd, &factor.precisions, tile)).max(0.0);
                let variance = f32x16::splat(simd, 1.0) / (others + factor.variance.recip());
                first.store((shift - tile_of(simd, &factor.shifts, tile)) * variance);
                second.store(variance);
            }
            means += first.load(simd);
            variances += second.load(simd);
        }
        set_tile(&mut self.seen.means, tile, means);
        set_tile(&mut self.seen.variances, tile, variances);
    }

    /// Works out the slope and the curvature of each of a tile's rows.
    #[inline(always)]
    fn find_slopes<S: Simd>(&mut self, simd: S, tile: usize) {
        // The factors are more streams than the CPU follows, so it loses sight of these too.
        let Seen { means, variances, slopes, curvatures } = &self.seen;
        let [negatives, positives] = &*self.weights;
        for stream in [negatives, positives, means, variances, slopes, curvatures] {
            prefetch(stream, (tile + 2) * LANES);
        }
        let rows = Tile {
            mean: tile_of(simd, means, tile),
            variance: tile_of(simd, variances, tile),
            negative: tile_of(simd, negatives, tile),
            positive: tile_of(simd, positives, tile),
        };
        let found = rows.slopes();
        set_tile(&mut self.seen.slopes, tile, found.slope);
        set_tile(&mut self.seen.curvatures, tile, found.curvature);
    }

    /// Replaces the messages of some of a tile's rows.
    #[inline(always)]
    fn send<S: Simd>(&mut self, simd: S, tile: usize, lanes: Range<usize>) {
        /// Keeps a message finite where one group holds all of a score's doubt.
        const LEAST_SHARE: f32 = 1e-4;
        let slopes = tile_of(simd, &self.seen.slopes, tile);
        let curvatures = tile_of(simd, &self.seen.curvatures, tile);
        for (factor, [first, second]) in self.factors.iter_mut().zip(&mut self.scratch) {
            if factor.coded.lists.is_some() {
                let coded = factor.coded.clone();
                let lists = coded.lists.as_ref().expect("just seen");
                for row in lanes.clone().map(|lane| tile * LANES + lane) {
                    for entry in lists.span(row) {
                        let value = lists.values[entry];
                        let Belief { mean, variance } = factor.cavity(entry);
                        let curvature = self.seen.curvatures[row] * value * value;
                        let scale = (1.0 - curvature * variance).max(LEAST_SHARE).recip();
                        factor.send(
                            entry,
                            curvature * scale,
                            (self.seen.slopes[row] * value + curvature * mean) * scale,
                        );
                    }
                }
                continue;
            }
            let scale =
                f32x16::splat(simd, 1.0) / (-curvatures).mul_add(second.load(simd), 1.0).max(LEAST_SHARE);
            let precisions = curvatures * scale;
            let shifts = curvatures.mul_add(first.load(simd), slopes) * scale;
            if lanes.len() < LANES {
                lanes
                    .clone()
                    .for_each(|lane| factor.send(tile * LANES + lane, precisions[lane], shifts[lane]));
                continue;
            }
            let more_precision = precisions - tile_of(simd, &factor.precisions, tile);
            let (low, high) = more_precision.interleave(shifts - tile_of(simd, &factor.shifts, tile));
            let mut changes = [Line::default(); 2];
            changes[0].store(low);
            changes[1].store(high);
            set_tile(&mut factor.precisions, tile, precisions);
            set_tile(&mut factor.shifts, tile, shifts);
            let sites = &mut factor.sites[..];
            for (&code, change) in factor.coded.codes.as_chunks::<LANES>().0[tile]
                .iter()
                .zip(floats(&changes).as_chunks::<2>().0)
            {
                let site = &mut sites[code as usize];
                *site = Site {
                    precision: site.precision + f64::from(change[0]),
                    shift: site.shift + f64::from(change[1]),
                };
            }
        }
    }

    /// Rows that send together do not see each other's messages, and every block that they share makes the
    /// same correction. So they go one by one at first, and more at a time as the common groups settle.
    fn rows_at_once(&self) -> usize {
        (1 + self.warm_rows / (2 * self.factors.len())).min(LANES)
    }

    /// Sends new messages from the tiles that are `chosen`.
    pub fn sweep(&mut self, chosen: impl Fn(usize) -> bool, job: &Job) -> Result<()> {
        self.scratch.resize(self.factors.len(), [Line::default(); 2]);
        vectorised!(simd => {
            for tile in (0..self.tiles()).filter(|&tile| chosen(tile)) {
                job.check()?;
                let at_once = self.rows_at_once();
                for first in (0..LANES).step_by(at_once) {
                    self.look(simd, tile);
                    self.find_slopes(simd, tile);
                    self.send(simd, tile, first..LANES.min(first + at_once));
                }
                self.warm_rows = self.weights[0].len().min(self.warm_rows + LANES);
            }
            Ok(())
        })
    }

    /// Notes the scores of the tiles that are `chosen`, and sends nothing.
    pub fn predict(&mut self, chosen: impl Fn(usize) -> bool) {
        self.scratch.resize(self.factors.len(), [Line::default(); 2]);
        vectorised!(simd => for tile in (0..self.tiles()).filter(|&tile| chosen(tile)) {
            self.look(simd, tile);
        });
    }

    /// Takes back the messages of the tiles that are `chosen`.
    pub fn retract(&mut self, chosen: impl Fn(usize) -> bool) {
        let tiles = Vec::from_iter((0..self.tiles()).filter(|&tile| chosen(tile)));
        for factor in &mut self.factors {
            tiles.iter().for_each(|&tile| factor.retract(tile));
        }
    }

    /// The residuals of the first rows.
    pub fn residuals(&self, rows: usize) -> Vec<Residual> {
        let seen = self.seen.slopes[..rows].iter().zip(&self.seen.curvatures);
        seen.map(|(&slope, &curvature)| Residual::new(slope, curvature)).collect()
    }

    /// The log Bayes factor of each block in the first rows, beside all the others.
    pub fn gains(&self, rows: usize) -> Vec<f32> {
        let gain = |factor: &Factor| {
            let entries = if factor.coded.lists.is_some() { factor.shifts.len() } else { rows };
            let messages = factor.shifts[..entries].iter().zip(&factor.precisions);
            evidence(&group_sums(
                &factor.coded,
                messages.map(|(&shift, &precision)| Residual::new(shift, precision)),
            ))
            .gain
        };
        self.factors.par_iter().with_max_len(1).map(gain).collect()
    }

    /// Passes over all the rows, after each of which the prior variances are learned.
    pub fn fit(&mut self, passes: usize, job: &Job) -> Result<()> {
        for _ in 0..passes {
            self.sweep(|_| true, job)?;
            self.learn_variances();
        }
        Ok(())
    }

    pub fn learn_variances(&mut self) {
        self.factors[1..]
            .par_iter_mut()
            .for_each(|factor| factor.variance = next_variance(&factor.sites, factor.variance));
    }
}
