//! Expectation propagation (Minka 2001, "Expectation Propagation for Approximate Bayesian Inference").
//!
//! Each row sends a Gaussian message to each of its groups. It works out new ones from its *cavity*: its score
//! without its own last messages. That score has not learned from the row's label, so it also serves as a
//! leave-one-out prediction. Rows lie in *tiles* of sixteen.
//!
//! Rows that send together do not see each other's messages, and every block that they share makes the same
//! correction. So a sweep takes them one by one at first, and in ever larger `batches` as the common groups settle.

use std::sync::Arc;

use rayon::prelude::*;

use super::batches::{self, MOST_TILES};
use super::block_fit::{BlockFit, EntryCavities, TilePairs, load_tile};
use super::gaussian::Belief;
use super::outliers::Outlier;
use super::rows::{Likelihood, PaddedLabels, RowCavities};
use super::site_changes::{INTERLEAVED_BLOCKS, add_to_sites};
use crate::error::Result;
use crate::loss::UncertainRows;
use crate::memory::zeroed;
use crate::predict::effects::drift::filter::FilterPass;
use crate::predict::effects::events::{LEAST_DISPERSION, Observations};
use crate::runtime::{Job, Tasks};
use crate::simd::*;

/// All of a batch's blocks together may correct this share of its rows' common error. Beyond 1 they would overshoot.
const MOST_MOVEMENT: f32 = 0.5;

/// The fit of one output.
pub struct Propagation {
    pub likelihood: Likelihood,
    /// One for each block, the bias first.
    pub fits: Vec<BlockFit>,
    pub(super) padded: Arc<PaddedLabels>,
    pub cavities: RowCavities,
}

impl Propagation {
    /// For the first `count` observations.
    pub fn new(
        likelihood: Likelihood,
        fits: Vec<BlockFit>,
        observations: &Observations,
        output: usize,
        count: usize,
    ) -> Result<Self> {
        let length = count.next_multiple_of(LANES);
        let mut rows = PaddedLabels { labels: zeroed(length)?, weights: zeroed(length)?, rows: count };
        rows.labels[..count].copy_from_slice(&observations.labels.of_output(output, count));
        rows.weights[..count].copy_from_slice(&observations.labels.weights[..count]);
        let cavities = RowCavities::new(length)?;
        Ok(Self { likelihood, fits, padded: rows.into(), cavities })
    }

    fn tiles(&self) -> usize {
        self.cavities.means.len() / LANES
    }

    /// A copy in which only the first `tiles` can send or take back messages.
    pub fn first_tiles(&self, tiles: usize) -> Result<Self> {
        Ok(Self {
            fits: self.fits.iter().map(|fit| fit.first_tiles(tiles)).collect::<Result<_>>()?,
            padded: self.padded.clone(),
            cavities: RowCavities::new(tiles * LANES)?,
            ..*self
        })
    }

    /// Frees what it holds for all but the first `rows`.
    pub fn keep_first(&mut self, rows: usize) {
        let tiles = rows.div_ceil(LANES).min(self.tiles());
        self.fits.iter_mut().for_each(|fit| fit.keep_first(tiles));
        let RowCavities { means, variances, slopes, curvatures } = &mut self.cavities;
        let PaddedLabels { labels, weights, .. } = Arc::make_mut(&mut self.padded);
        for values in [means, variances, slopes, curvatures, labels, weights] {
            values.truncate(tiles * LANES);
            values.shrink_to_fit();
        }
    }

    /// Goes back to a fit that this one is a whole copy of, in the same memory. `cavities` stays as it is.
    pub fn reset_to(&mut self, original: &Self) {
        self.fits.iter_mut().zip(&original.fits).for_each(|(own, original)| own.copy_from(original));
    }

    /// The rows whose labels their last messages limited.
    pub fn outliers(&self) -> Vec<Outlier> {
        let mut outliers = Vec::new();
        let tiles = if self.likelihood.loss.has_classes() { 0 } else { self.tiles() };
        vectorised!(simd => for tile in 0..tiles {
            let mean = load_tile(simd, &self.cavities.means, tile);
            let rows = self.padded.of_tile(tile, mean, load_tile(simd, &self.cavities.variances, tile));
            for (row, label) in (tile * LANES..).zip(self.likelihood.learned(rows).label.to_array()) {
                if label != self.padded.labels[row] && self.padded.weights[row] > 0.0 {
                    outliers.push(Outlier { row, label });
                }
            }
        });
        outliers
    }

    fn chosen_tiles(&self, chosen: impl Fn(usize) -> bool) -> Vec<usize> {
        (0..self.tiles()).filter(|&tile| chosen(tile)).collect()
    }

    /// How many tiles may send together, once so many `more` rows have sent.
    fn tiles_at_once(&self, more: usize) -> usize {
        let rows = self.padded.rows;
        // A row moves each of its groups by about its share of all the rows that the group has heard from.
        let movement = |fit: &BlockFit| {
            let entries_a_row = fit.grouping.entries_before(rows) as f32 / rows as f32;
            entries_a_row.max(1.0) / (fit.rows_sent + more).min(rows) as f32
        };
        let rows_at_once = MOST_MOVEMENT / self.fits.iter().map(movement).sum::<f32>();
        (rows_at_once as usize / LANES).min(MOST_TILES)
    }

    /// Sends new messages from the tiles that are `chosen`.
    pub fn sweep(&mut self, chosen: impl Fn(usize) -> bool, job: &Job) -> Result<()> {
        let tiles = self.chosen_tiles(chosen);
        let one_by_one = (0..tiles.len()).take_while(|sent| self.tiles_at_once(sent * LANES) == 0).count();
        self.send_one_by_one(&tiles[..one_by_one], None, job)?;
        let mut batches = Vec::new();
        let mut rest = &tiles[one_by_one..];
        while !rest.is_empty() {
            let size = self.tiles_at_once((tiles.len() - rest.len()) * LANES);
            batches.extend(rest.split_off(..size.clamp(1, rest.len())));
        }
        batches::send(&mut self.fits, self.likelihood, &self.padded, &mut self.cavities, &batches, job)?;
        let rows = self.padded.rows;
        self.fits.iter_mut().for_each(|fit| fit.rows_sent = rows.min(fit.rows_sent + tiles.len() * LANES));
        Ok(())
    }

    /// Sends new messages from all the rows, in their order. A `filter` adds its effects to theirs.
    pub fn sweep_in_time(&mut self, filter: FilterPass, job: &Job) -> Result<()> {
        self.send_one_by_one(&self.chosen_tiles(|_| true), Some(filter), job)
    }

    fn send_one_by_one(&mut self, tiles: &[usize], mut filter: Option<FilterPass>, job: &Job) -> Result<()> {
        let Self { likelihood, fits, padded, cavities } = self;
        let mut by_block = vec![Belief::default(); fits.len()];
        let mut by_entry = Vec::new();
        let mut loadings = vec![1.0; fits.len()];
        vectorised!(simd => {
            let mut fading = Vec::new();
            for &tile in tiles {
                job.check()?;
                fits.iter().for_each(|fit| fit.prefetch_tile(tile + 1));
                for row in tile * LANES..padded.rows.min((tile + 1) * LANES) {
                    let mut sum = Belief::default();
                    by_entry.clear();
                    for (cavity, fit) in by_block.iter_mut().zip(&*fits) {
                        *cavity = fit.row_cavity(row, &mut by_entry);
                        sum.add(*cavity, 1.0);
                    }
                    if let Some(filter) = &mut filter {
                        sum.add(filter.belief(simd, row, &by_block, &mut loadings, &mut fading), 1.0);
                        sum.variance = sum.variance.max(0.0);
                    }
                    let found = likelihood.loss.marginal_derivatives(likelihood.learned(UncertainRows {
                        mean: f32x16::splat(simd, sum.mean),
                        variance: f32x16::splat(simd, sum.variance),
                        label: f32x16::splat(simd, padded.labels[row]),
                        weight: f32x16::splat(simd, padded.weights[row]),
                    }));
                    let (slope, curvature) = (-found.gradient[0], found.hessian[0]);
                    if let Some(filter) = &mut filter {
                        filter.learn(simd, &fading, slope, curvature);
                    }
                    let entries = &mut by_entry.iter();
                    for ((&cavity, &loading), fit) in by_block.iter().zip(&loadings).zip(&mut *fits) {
                        fit.send_row(row, cavity, entries, slope * loading, curvature * loading * loading);
                    }
                    cavities.means[row] = sum.mean;
                    cavities.variances[row] = sum.variance;
                    cavities.slopes[row] = slope;
                    cavities.curvatures[row] = curvature;
                }
            }
            Ok(())
        })
    }

    /// For each row of the tiles that are `chosen`, what the blocks at some `places` add to its score. That is without
    /// its own messages, and once its tile has taken all back, it is like a new row's.
    pub fn predict(&mut self, chosen: &dyn Fn(usize) -> bool, places: &[usize]) -> Vec<Belief> {
        let tiles = self.chosen_tiles(chosen);
        let mut sums = vec![TilePairs::default(); tiles.len()];
        let cavities = &mut EntryCavities::default();
        for &place in places {
            let fit = &mut self.fits[place];
            let free_sites = fit.monotone_sites().map(|sites| std::mem::replace(&mut fit.sites, sites));
            vectorised!(simd => for (tiles, sums) in tiles.chunks(MOST_TILES).zip(sums.chunks_mut(MOST_TILES)) {
                fit.add_cavities(simd, tiles, cavities, sums);
            });
            fit.sites = free_sites.unwrap_or_else(|| std::mem::take(&mut fit.sites));
        }
        let rows = sums.into_iter().flat_map(|[means, variances]| means.0.into_iter().zip(variances.0));
        rows.map(|(mean, variance)| Belief { mean, variance }).collect()
    }

    /// Takes back the messages of the tiles that are `chosen`.
    pub fn retract(&mut self, chosen: impl Fn(usize) -> bool) {
        let tiles = self.chosen_tiles(chosen);
        self.fits.par_chunks_mut(INTERLEAVED_BLOCKS).run_each(|fits| {
            let mut memory: [EntryCavities; INTERLEAVED_BLOCKS] = Default::default();
            vectorised!(simd => for tiles in tiles.chunks(MOST_TILES) {
                let mut changes = Vec::new();
                for (fit, memory) in fits.iter_mut().zip(&mut memory) {
                    changes.extend(fit.retract(simd, tiles, memory));
                }
                add_to_sites(&mut changes, tiles);
            });
        });
    }

    /// After a sweep over all the rows. If the dispersion is right, a slope's expected square is its curvature.
    pub fn learn_dispersion(&mut self) {
        if self.likelihood.loss.has_classes() {
            return;
        }
        let squares: f64 = self.cavities.slopes.iter().map(|&slope| f64::from(slope).powi(2)).sum();
        let curvatures: f64 = self.cavities.curvatures.iter().copied().map(f64::from).sum();
        let dispersion = &mut self.likelihood.dispersion;
        let learned = (f64::from(*dispersion) * squares / curvatures) as f32;
        if learned.is_finite() {
            *dispersion = learned.max(LEAST_DISPERSION);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::{combine, unit};
    use crate::loss::Loss;
    use crate::math::Direction;
    use crate::predict::effects::Grouping;
    use crate::predict::effects::inference::Site;
    use crate::runtime::run;

    const ROWS: usize = 20_000;

    fn blank_fit() -> Propagation {
        let code = |block: u64, row: usize| combine(block, row as u64) % (1 + 7 * block * block);
        let block = |block: u64| {
            let codes = (0..ROWS).map(|row| code(block, row) as u32).collect();
            let grouping = Grouping::plain(codes, (0..=7 * block * block).collect());
            BlockFit::new(grouping.into(), 0.1, Direction::Any).unwrap()
        };
        let chance =
            |row| 0.1 + 0.3 * unit(combine(98, code(1, row))) + 0.3 * unit(combine(97, code(9, row)));
        let labels = (0..ROWS).map(|row| f32::from(unit(combine(99, row as u64)) < chance(row))).collect();
        Propagation {
            likelihood: Likelihood { loss: Loss::Logistic, dispersion: 1.0, outlier_limit: f32::MAX },
            fits: (0..20).map(block).collect(),
            padded: PaddedLabels { labels, weights: vec![1.0; ROWS], rows: ROWS }.into(),
            cavities: RowCavities::new(ROWS).unwrap(),
        }
    }

    /// Each row's cavity mean after some sweeps.
    fn means_after(threads: usize, sweep: fn(&mut Propagation, &Job) -> Result<()>) -> Vec<f32> {
        let mut fit = blank_fit();
        run(threads, &Job::default(), || true, |job| (0..12).try_for_each(|_| sweep(&mut fit, job))).unwrap();
        fit.cavities.means
    }

    #[test]
    fn sites_are_the_sums_of_the_messages_that_were_not_taken_back() {
        let is_taken_back = |tile| tile % 3 == 1;
        let mut fit = blank_fit();
        let work = |job: &Job| {
            (0..3).try_for_each(|_| fit.sweep(|_| true, job))?;
            fit.retract(is_taken_back);
            Ok(())
        };
        run(2, &Job::default(), || true, work).unwrap();
        for BlockFit { grouping, sites, precisions, shifts, .. } in &fit.fits {
            let mut wanted = vec![Site::default(); sites.len()];
            for row in 0..ROWS {
                assert_eq!(precisions[row] == 0.0, is_taken_back(row / LANES));
                let site = &mut wanted[grouping.codes[row] as usize];
                *site = *site + Site::of_message(precisions[row], shifts[row]);
            }
            let error = |(&site, wanted): (&Site, Site)| {
                (site - wanted).precision.abs() + (site - wanted).shift.abs()
            };
            assert!(sites.iter().zip(wanted).map(error).all(|error| error < 1e-3));
        }
    }

    #[test]
    fn batches_reach_what_rows_one_by_one_do_with_the_same_bits_on_any_threads() {
        let plain = means_after(1, |fit, job| fit.send_one_by_one(&fit.chosen_tiles(|_| true), None, job));
        let [alone, shared] = [1, 3].map(|threads| means_after(threads, |fit, job| fit.sweep(|_| true, job)));
        assert_eq!(alone, shared);
        assert_ne!(alone, plain);
        assert!(alone.iter().zip(plain).all(|(batched, plain)| (batched - plain).abs() < 0.02));
    }
}
