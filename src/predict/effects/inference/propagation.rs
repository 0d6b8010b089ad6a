//! Expectation propagation (Minka 2001, "Expectation Propagation for Approximate Bayesian Inference").
//!
//! Each row sends a Gaussian message to each of its groups. It works out new ones from its *cavity*: its score
//! without its own last messages. That score has not learned from the row's label, so it also serves as a
//! leave-one-out prediction. Rows go a *tile* of sixteen at a time.

use std::ops::Range;
use std::sync::Arc;

use super::block_fit::{BlockFit, TileScratch, load_tile, store_tile};
use super::gaussian::Belief;
use super::outliers::{Outlier, limited_labels};
use crate::error::Result;
use crate::loss::{Loss, UncertainRows};
use crate::memory::zeroed;
use crate::predict::effects::drift::filter::FilterPass;
use crate::predict::effects::events::{LEAST_DISPERSION, Observations};
use crate::runtime::Job;
use crate::simd::*;

/// Is shown a tile, and what the block at each place adds to its rows' means.
type TileVisitor<'a> = &'a mut dyn FnMut(usize, &dyn Fn(usize) -> Line);

/// For each row, what it last sent its messages from.
pub struct RowCavities {
    means: Vec<f32>,
    variances: Vec<f32>,
    /// The slope in that mean of its log marginal likelihood, and the negated curvature. They act as its
    /// residual and its weight.
    pub slopes: Vec<f32>,
    pub curvatures: Vec<f32>,
}

impl RowCavities {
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

/// Padded to whole tiles with rows of no weight.
#[derive(Clone)]
struct PaddedLabels {
    labels: Vec<f32>,
    weights: Vec<f32>,
}

/// How labels bear on their scores.
#[derive(Clone, Copy)]
pub struct Likelihood {
    pub loss: Loss,
    /// It divides every weight.
    pub dispersion: f32,
    /// For numbers: see [`super::outlier_limit`].
    pub outlier_limit: f32,
}

impl Likelihood {
    /// Rows as they are learned.
    #[inline(always)]
    pub fn learned<S: Simd>(self, given: UncertainRows<S>) -> UncertainRows<S> {
        if self.loss.has_classes() {
            return given;
        }
        let rows = UncertainRows { weight: given.weight * self.dispersion.recip(), ..given };
        UncertainRows { label: limited_labels(self.loss, rows, self.outlier_limit), ..rows }
    }
}

/// The fit of one output.
pub struct Propagation {
    pub likelihood: Likelihood,
    /// One for each block, the bias first.
    pub fits: Vec<BlockFit>,
    padded: Arc<PaddedLabels>,
    pub cavities: RowCavities,
    /// How many rows have sent messages, up to all of them.
    rows_sent: usize,
    scratch: Vec<TileScratch>,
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
        let mut rows = PaddedLabels { labels: zeroed(length)?, weights: zeroed(length)? };
        rows.labels[..count].copy_from_slice(&observations.labels.of_output(output, count));
        rows.weights[..count].copy_from_slice(&observations.labels.weights[..count]);
        let cavities = RowCavities::new(length)?;
        Ok(Self { likelihood, fits, padded: rows.into(), cavities, rows_sent: 0, scratch: Vec::new() })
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
            scratch: Vec::new(),
            ..*self
        })
    }

    /// Frees what it holds for all but the first `rows`.
    pub fn keep_first(&mut self, rows: usize) {
        let tiles = rows.div_ceil(LANES).min(self.tiles());
        self.fits.iter_mut().for_each(|fit| fit.keep_first(tiles));
        let RowCavities { means, variances, slopes, curvatures } = &mut self.cavities;
        let PaddedLabels { labels, weights } = Arc::make_mut(&mut self.padded);
        for values in [means, variances, slopes, curvatures, labels, weights] {
            values.truncate(tiles * LANES);
            values.shrink_to_fit();
        }
    }

    /// Goes back to a fit that this one is a whole copy of, in the same memory. `cavities` stays as it is.
    pub fn reset_to(&mut self, original: &Self) {
        self.fits.iter_mut().zip(&original.fits).for_each(|(own, original)| own.copy_from(original));
        self.rows_sent = original.rows_sent;
    }

    /// Sums the blocks' cavities into those of a tile's rows, and leaves each block's in `scratch`.
    #[inline(always)]
    fn compute_cavities<S: Simd>(&mut self, simd: S, tile: usize) {
        for (fit, scratch) in self.fits.iter().zip(&mut self.scratch) {
            fit.fetch_sites(tile, scratch);
        }
        let mut means = f32x16::splat(simd, 0.0);
        let mut variances = means;
        for (fit, scratch) in self.fits.iter().zip(&mut self.scratch) {
            fit.compute_cavities(simd, tile, scratch);
            means += scratch[0].load(simd);
            variances += scratch[1].load(simd);
        }
        store_tile(&mut self.cavities.means, tile, means);
        store_tile(&mut self.cavities.variances, tile, variances);
    }

    /// A tile's rows with their last cavities.
    #[inline(always)]
    fn rows<S: Simd>(&self, simd: S, tile: usize) -> UncertainRows<S> {
        self.likelihood.learned(UncertainRows {
            mean: load_tile(simd, &self.cavities.means, tile),
            variance: load_tile(simd, &self.cavities.variances, tile),
            label: load_tile(simd, &self.padded.labels, tile),
            weight: load_tile(simd, &self.padded.weights, tile),
        })
    }

    /// The rows whose labels their last messages limited.
    pub fn outliers(&self) -> Vec<Outlier> {
        let mut outliers = Vec::new();
        let tiles = if self.likelihood.loss.has_classes() { 0 } else { self.tiles() };
        vectorised!(simd => for tile in 0..tiles {
            for (row, label) in (tile * LANES..).zip(self.rows(simd, tile).label.to_array()) {
                if label != self.padded.labels[row] && self.padded.weights[row] > 0.0 {
                    outliers.push(Outlier { row, label });
                }
            }
        });
        outliers
    }

    /// Updates the messages of the `lanes` of a tile.
    #[inline(always)]
    fn update<S: Simd>(&mut self, simd: S, tile: usize, lanes: Range<usize>) {
        self.compute_cavities(simd, tile);
        let RowCavities { means, variances, slopes, curvatures } = &self.cavities;
        let PaddedLabels { labels, weights } = &*self.padded;
        // The blocks are more streams than the CPU's prefetcher follows, so it loses these too.
        for stream in [labels, weights, means, variances, slopes, curvatures] {
            prefetch(stream, (tile + 2) * LANES);
        }
        let found = self.likelihood.loss.marginal_derivatives(self.rows(simd, tile));
        let slopes = -found.gradient;
        store_tile(&mut self.cavities.slopes, tile, slopes);
        store_tile(&mut self.cavities.curvatures, tile, found.hessian);
        for (fit, scratch) in self.fits.iter_mut().zip(&self.scratch) {
            fit.send(tile, lanes.clone(), slopes, found.hessian, scratch);
        }
    }

    /// Rows that send together do not see each other's messages, and every block that they share makes the
    /// same correction. So they go one by one at first, and more at a time as the common groups settle.
    fn rows_at_once(&self) -> usize {
        (1 + self.rows_sent / (2 * self.fits.len())).min(LANES)
    }

    /// Sends new messages from the tiles that are `chosen`.
    pub fn sweep(&mut self, chosen: impl Fn(usize) -> bool, job: &Job) -> Result<()> {
        self.sweep_tiles(&Vec::from_iter((0..self.tiles()).filter(|&tile| chosen(tile))), job)
    }

    /// Apart from [`Self::sweep`], so that the kernel is compiled once.
    fn sweep_tiles(&mut self, tiles: &[usize], job: &Job) -> Result<()> {
        self.scratch.resize(self.fits.len(), TileScratch::default());
        vectorised!(simd => {
            for &tile in tiles {
                job.check()?;
                let at_once = self.rows_at_once();
                for first in (0..LANES).step_by(at_once) {
                    self.update(simd, tile, first..LANES.min(first + at_once));
                }
                self.rows_sent = self.padded.labels.len().min(self.rows_sent + LANES);
            }
            Ok(())
        })
    }

    /// Sends new messages from all the rows, one by one in their order. A `filter` adds its effects to theirs.
    pub fn sweep_in_time(&mut self, mut filter: FilterPass, job: &Job) -> Result<()> {
        let mut by_block = vec![Belief::default(); self.fits.len()];
        let mut loadings = vec![1.0; self.fits.len()];
        vectorised!(simd => {
            for row in 0..filter.rows() {
                if row % LANES == 0 {
                    job.check()?;
                }
                let mut sum = Belief::default();
                for (cavity, fit) in by_block.iter_mut().zip(&self.fits) {
                    *cavity = fit.row_cavity(row);
                    sum.add(*cavity, 1.0);
                }
                sum.add(filter.belief(simd, row, &by_block, &mut loadings), 1.0);
                sum.variance = sum.variance.max(0.0);
                let found = self.likelihood.loss.marginal_derivatives(self.likelihood.learned(UncertainRows {
                    mean: f32x16::splat(simd, sum.mean),
                    variance: f32x16::splat(simd, sum.variance),
                    label: f32x16::splat(simd, self.padded.labels[row]),
                    weight: f32x16::splat(simd, self.padded.weights[row]),
                }));
                let (slope, curvature) = (-found.gradient[0], found.hessian[0]);
                filter.learn(slope, curvature);
                for ((&cavity, &loading), fit) in by_block.iter().zip(&loadings).zip(&mut self.fits) {
                    fit.send_row(row, cavity, slope * loading, curvature * loading * loading);
                }
                self.cavities.means[row] = sum.mean;
                self.cavities.variances[row] = sum.variance;
                self.cavities.slopes[row] = slope;
                self.cavities.curvatures[row] = curvature;
            }
            Ok(())
        })
    }

    /// Updates the `cavities` of the tiles that are `chosen`, which have taken back their messages, as if they were
    /// new rows.
    pub fn predict(&mut self, chosen: &dyn Fn(usize) -> bool, visit: TileVisitor) {
        self.scratch.resize(self.fits.len(), TileScratch::default());
        let replace =
            |fit: &mut BlockFit| fit.monotone_sites().map(|sites| std::mem::replace(&mut fit.sites, sites));
        let replaced = Vec::from_iter(self.fits.iter_mut().map(replace));
        vectorised!(simd => for tile in (0..self.tiles()).filter(|&tile| chosen(tile)) {
            self.compute_cavities(simd, tile);
            visit(tile, &|place| self.scratch[place][0]);
        });
        for (fit, sites) in self.fits.iter_mut().zip(replaced) {
            fit.sites = sites.unwrap_or_else(|| std::mem::take(&mut fit.sites));
        }
    }

    /// Takes back the messages of the tiles that are `chosen`.
    pub fn retract(&mut self, chosen: impl Fn(usize) -> bool) {
        let tiles = Vec::from_iter((0..self.tiles()).filter(|&tile| chosen(tile)));
        for fit in &mut self.fits {
            tiles.iter().for_each(|&tile| fit.retract(tile));
        }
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
