//! The rows that each tree learns from: minimal variance sampling (Ibragimov and Gusev 2019, "Minimal Variance Sampling
//! in Stochastic Gradient Boosting").
//!
//! A row is drawn with a chance in proportion to its gradient, and weighs one over that chance. So every sum is right on
//! average, and the many rows that are predicted well cost little. The sample only chooses the splits: the leaves'
//! steps come from all the rows.

use super::sums::{FixedPoint, PackedSums};
use crate::hash::{combine, unit};
use crate::loss::Loss;
use crate::simd::*;

/// A row is sure to be drawn if its gradient is so many times the root mean square. Sampling then adds about half to the
/// variance of a sum, and that evens out over the trees.
const SURE_GRADIENT: f32 = 2.5;
/// But a few huge gradients cannot push the mean chance below this.
const LEAST_MEAN_CHANCE: f32 = 0.1;
/// The mean Hessian counts for this share of the mean gradient, which bounds the weight of a row that has no gradient.
const HESSIAN_SHARE: f32 = 0.25;
/// Up to so many rows are all drawn, since they take less time than the search for splits does.
const UNSAMPLED_ROWS: f32 = 4000.0;
/// Each tree shifts the rows' draws by the golden ratio, so a row's turns are evenly spread.
const SHIFT_A_TREE: f32 = 0.618_034;

/// Sums over all the training rows.
#[derive(Default)]
struct GradientTotals {
    absolute: f32,
    squares: f32,
    hessians: f32,
}

pub(super) struct RowSampler {
    /// Those of the held rows are 0.
    weights: Vec<Line>,
    /// From 0 to 1.
    draws: Vec<Line>,
    shift: f32,
    training_rows: f32,
    /// Each row's gradient and Hessian.
    derivatives: Vec<[Line; 2]>,
    /// The first so many are the rows that were drawn.
    rows: Vec<u32>,
    drawn_count: usize,
    /// Every row's derivatives: as they are, and with its weight in the sample.
    pub whole: PackedRows,
    pub drawn: PackedRows,
}

/// Derivatives as the histograms sum them.
pub(super) struct PackedRows {
    pub sums: Vec<PackedSums>,
    pub units: FixedPoint,
}

impl PackedRows {
    fn new(lines: usize) -> Self {
        Self { sums: vec![0; lines * LANES], units: FixedPoint::fitting(0.0, 0.0) }
    }

    /// The absolute gradients and the Hessians have these totals.
    #[inline(always)]
    fn set<S: Simd>(&mut self, simd: S, derivatives: &[[Line; 2]], absolute: f32, hessians: f32) {
        let units = FixedPoint::fitting(absolute.into(), hessians.into());
        for (packed, [gradients, hessians]) in self.sums.as_chunks_mut().0.iter_mut().zip(derivatives) {
            *packed = units.pack(gradients.load(simd), hessians.load(simd));
        }
        self.units = units;
    }
}

fn lines_of(values: impl ExactSizeIterator<Item = f32>) -> Vec<Line> {
    let mut lines = vec![Line::default(); values.len().div_ceil(LANES)];
    floats_mut(&mut lines).iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
    lines
}

impl RowSampler {
    pub fn new(weights: &[f32], is_held: &[bool], seed: u64) -> Self {
        let lines = weights.len().div_ceil(LANES);
        Self {
            weights: lines_of(
                weights.iter().zip(is_held).map(|(&weight, &is_held)| if is_held { 0.0 } else { weight }),
            ),
            draws: lines_of((0..weights.len()).map(|row| unit(combine(seed, row as u64)))),
            shift: 0.0,
            training_rows: is_held.iter().filter(|&&is_held| !is_held).count() as f32,
            derivatives: vec![Default::default(); lines],
            rows: vec![0; lines * LANES],
            drawn_count: 0,
            whole: PackedRows::new(lines),
            drawn: PackedRows::new(lines),
        }
    }

    #[inline(always)]
    fn find_derivatives<S: Simd>(
        &mut self,
        simd: S,
        loss: Loss,
        scores: &[f32],
        labels: &[f32],
    ) -> GradientTotals {
        let [mut absolute, mut squares, mut hessians] = [f32x16::splat(simd, 0.0); 3];
        for (line, (own, weights)) in self.derivatives.iter_mut().zip(&self.weights).enumerate() {
            let found = loss.vector_derivatives(
                padded(simd, &scores[line * LANES..]),
                padded(simd, &labels[line * LANES..]),
            );
            let (gradient, hessian) =
                (weights.load(simd) * found.gradient, weights.load(simd) * found.hessian);
            own[0].store(gradient);
            own[1].store(hessian);
            absolute += gradient.abs();
            squares += gradient * gradient;
            hessians += hessian;
        }
        GradientTotals {
            absolute: absolute.reduce_sum(),
            squares: squares.reduce_sum(),
            hessians: hessians.reduce_sum(),
        }
    }

    /// The size from which a row is sure to be drawn.
    fn sure_size(&self, totals: &GradientTotals) -> f32 {
        let rows = self.training_rows;
        let mean_size = (1.0 + HESSIAN_SHARE) * totals.absolute / rows;
        let size = (SURE_GRADIENT * (totals.squares / rows).sqrt()).min(mean_size / LEAST_MEAN_CHANCE);
        size * (1.0 - UNSAMPLED_ROWS / rows).max(0.0)
    }

    /// Those that were drawn, ascending.
    pub fn rows(&self) -> &[u32] {
        &self.rows[..self.drawn_count]
    }

    /// Draws the rows of the next tree.
    #[inline(always)]
    pub fn draw<S: Simd>(&mut self, simd: S, loss: Loss, scores: &[f32], labels: &[f32]) {
        let totals = self.find_derivatives(simd, loss, scores, labels);
        self.whole.set(simd, &self.derivatives, totals.absolute, totals.hessians);
        let sure = f32x16::splat(simd, self.sure_size(&totals));
        let per_hessian = (HESSIAN_SHARE * totals.absolute / totals.hessians).min(f32::MAX);
        let zero = f32x16::splat(simd, 0.0);
        let [mut absolute, mut hessians] = [zero; 2];
        self.shift = (self.shift + SHIFT_A_TREE).fract();
        let (rows, mut count) = (&mut self.rows[..], 0);
        let mut numbers = u32x16::from_fn(simd, |lane| lane as u32);
        for ([gradient, hessian], draws) in self.derivatives.iter_mut().zip(&self.draws) {
            let size = gradient.load(simd).abs() + hessian.load(simd) * per_hessian;
            let draws = draws.load(simd) + self.shift;
            let is_drawn = (draws.simd_ge(1.0).select(draws - 1.0, draws) * sure).simd_lt(size);
            let weight = is_drawn.select((sure / size).max(1.0), zero);
            gradient.store(gradient.load(simd) * weight);
            hessian.store(hessian.load(simd) * weight);
            absolute += gradient.load(simd).abs();
            hessians += hessian.load(simd);
            count += store_selected(numbers, is_drawn, &mut rows[count..]);
            numbers += LANES as u32;
        }
        self.drawn_count = count;
        self.drawn.set(simd, &self.derivatives, absolute.reduce_sum(), hessians.reduce_sum());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_rows_are_drawn_none_held_and_their_sums_are_right_on_average() {
        const ROWS: usize = 40_001;
        const TREES: usize = 100;
        let draws = |stream| (0..ROWS).map(move |row| unit(combine(stream, row as u64)));
        let labels = Vec::from_iter(draws(1).map(|draw| f32::from(draw < 0.1)));
        let scores = Vec::from_iter(draws(2).map(|draw| 2.0 * draw - 4.0));
        let weights = Vec::from_iter(draws(3).map(|draw| 0.5 + draw));
        let is_held = Vec::from_iter(draws(4).map(|draw| draw < 0.2));
        let mut wanted = [0.0; 2];
        for row in (0..ROWS).filter(|&row| !is_held[row]) {
            let found = Loss::Logistic.derivatives(scores[row], labels[row]);
            wanted = [wanted[0] + weights[row] * found.gradient, wanted[1] + weights[row] * found.hessian];
        }

        let mut sampler = RowSampler::new(&weights, &is_held, 0);
        let mut means = [0.0; 2];
        for _ in 0..TREES {
            vectorised!(simd => sampler.draw(simd, Loss::Logistic, &scores, &labels));
            assert!(
                sampler.rows().len() < ROWS / 3 && sampler.rows().iter().all(|&row| !is_held[row as usize])
            );
            let sums = sampler
                .drawn
                .units
                .unpack(sampler.rows().iter().map(|&row| sampler.drawn.sums[row as usize]).sum());
            means = [means[0] + sums.gradient / TREES as f32, means[1] + sums.hessian / TREES as f32];
        }
        assert!(
            means.iter().zip(wanted).all(|(mean, wanted)| (mean / wanted - 1.0).abs() < 0.005),
            "{means:?}"
        );
    }
}
