//! The evidence for a block: how much better its groups would explain the rows' residuals than nothing does.
//!
//! Take a group whose rows' slopes sum to G and whose curvatures sum to H, and an effect of prior variance v.
//! Its log Bayes factor is (G²·v / (1 + H·v) − ln(1 + H·v)) / 2. In G², each row's own square is replaced by
//! its expected value, the row's curvature, so that only agreement between different rows counts.
//! Gains are summed over the outputs. Residuals are rescaled so that variances are in units of the fit's resolution.

use std::sync::OnceLock;

use rayon::prelude::*;

use crate::data::{TASK_ROWS, picked_in_parallel};
use crate::math::ln;
use crate::predict::effects::grouping::Grouping;
use crate::predict::effects::inference::{BlockFit, Propagation, resolution};
use crate::runtime::Tasks;
use crate::simd::*;

/// The log Bayes factor that a cross needs: odds of about 7 to 1. Its prior variance shrinks if it was chance.
pub const LEAST_GAIN: f32 = 2.0;
/// The prior variances that a candidate is tried with. The best only starts its fit, so steps of 3 are enough.
const TRIED_VARIANCES: [f32; 6] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3];

/// A row's slope and curvature, or their sums over a group.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
pub struct Residual {
    pub slope: f32,
    pub curvature: f32,
    /// Of the slope.
    square: f32,
    rows: f32,
}

impl Residual {
    pub fn new(slope: f32, curvature: f32) -> Self {
        Self { slope, curvature, square: slope * slope, rows: 1.0 }
    }

    /// In the units of a fit that has this dispersion.
    pub fn rescaled(slope: f32, curvature: f32, dispersion: f32) -> Self {
        Self::new(slope * resolution(dispersion).sqrt(), curvature * resolution(dispersion))
    }

    #[inline(always)]
    fn add(&mut self, other: Self) {
        *self = Self {
            slope: self.slope + other.slope,
            curvature: self.curvature + other.curvature,
            square: self.square + other.square,
            rows: self.rows + other.rows,
        };
    }

    /// The effect that a group with these sums would have.
    pub fn effect(self, variance: f32) -> f32 {
        self.slope * variance / (1.0 + self.curvature * variance)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Evidence {
    /// The log of the Bayes factor for the block, at its best `variance`.
    pub gain: f32,
    pub variance: f32,
    /// How far the rows of a group agree more than chance, in standard deviations. Below 0 they disagree.
    pub agreement: f32,
}

/// The parts of an [`Evidence`], which add up over outputs.
#[derive(Clone, Copy, Default)]
pub struct EvidenceSums {
    gains: [f32; TRIED_VARIANCES.len()],
    agreement: f32,
    noise: f32,
}

impl std::ops::Add for EvidenceSums {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            gains: std::array::from_fn(|place| self.gains[place] + other.gains[place]),
            agreement: self.agreement + other.agreement,
            noise: self.noise + other.noise,
        }
    }
}

impl FromIterator<EvidenceSums> for Evidence {
    fn from_iter<I: IntoIterator<Item = EvidenceSums>>(outputs: I) -> Self {
        let sums = outputs.into_iter().fold(EvidenceSums::default(), |sums, output| sums + output);
        let mut best = Self { gain: f32::NEG_INFINITY, ..Self::default() };
        for (gain, variance) in sums.gains.into_iter().zip(TRIED_VARIANCES) {
            if gain > best.gain {
                best = Self { gain, variance, agreement: 0.0 };
            }
        }
        Self { agreement: sums.agreement / (2.0 * sums.noise + 1e-9).sqrt(), ..best }
    }
}

/// The groups of two or more rows. A row alone says nothing of whether its group's rows agree.
#[derive(Default)]
struct SharedGroups {
    /// The sum of the products of each two different rows' slopes.
    products: Vec<f32>,
    curvatures: Vec<f32>,
    rows: Vec<f32>,
    count: usize,
}

impl SharedGroups {
    fn start(&mut self, most: usize) {
        for part in [&mut self.products, &mut self.curvatures, &mut self.rows] {
            part.resize(part.len().max(most + 1), 0.0);
        }
        self.count = 0;
    }

    /// A group of fewer than two rows is overwritten by the next, which needs no branch.
    #[inline(always)]
    fn push(&mut self, sums: Residual) {
        self.products[self.count] = sums.slope * sums.slope - sums.square;
        self.curvatures[self.count] = sums.curvature;
        self.rows[self.count] = sums.rows;
        self.count += usize::from(sums.rows > 1.0);
    }

    #[inline(always)]
    fn evidence<S: Simd>(&self, simd: S) -> EvidenceSums {
        let zero = f32x16::splat(simd, 0.0);
        let mut gains = [zero; TRIED_VARIANCES.len()];
        let mut agreement = zero;
        let mut noise = zero;
        for start in (0..self.count).step_by(LANES) {
            let products = padded(simd, &self.products[start..self.count]);
            let curvatures = padded(simd, &self.curvatures[start..self.count]);
            let rows = padded(simd, &self.rows[start..self.count]).max(1.0);
            for place in 0..TRIED_VARIANCES.len() {
                let damping = curvatures.mul_add(TRIED_VARIANCES[place], 1.0);
                gains[place] += (products + curvatures) * TRIED_VARIANCES[place] / damping - ln(damping);
            }
            // Large groups are weighted down, so that a few cannot decide the agreement.
            let weight = f32x16::splat(simd, 1.0) / (curvatures + 1.0);
            agreement += products * weight;
            noise += (rows - 1.0) / rows * (curvatures * weight) * (curvatures * weight);
        }
        let mut sums = EvidenceSums {
            agreement: agreement.reduce_sum(),
            noise: noise.reduce_sum(),
            ..Default::default()
        };
        for place in 0..TRIED_VARIANCES.len() {
            sums.gains[place] = gains[place].reduce_sum() / 2.0;
        }
        sums
    }
}

/// The residuals of the first `rows` of one output's fit.
pub fn residuals(propagation: &Propagation, rows: usize) -> Vec<Residual> {
    let cavities = propagation.cavities.slopes[..rows].par_iter().zip(&propagation.cavities.curvatures);
    cavities
        .with_min_len(TASK_ROWS)
        .map(|(&slope, &curvature)| Residual::rescaled(slope, curvature, propagation.likelihood.dispersion))
        .collect_vec()
}

/// The evidence for each block of one output's fit in the first `rows`, beside all the others. A row's message to a
/// block is its residual under those others.
pub fn block_evidence(propagation: &Propagation, rows: usize) -> Vec<EvidenceSums> {
    let of_block = |fit: &BlockFit| {
        let messages = fit.shifts[..fit.grouping.entries_before(rows)].iter().zip(&fit.precisions);
        let residuals = messages.map(|(&shift, &precision)| {
            Residual::rescaled(shift, precision, propagation.likelihood.dispersion)
        });
        evidence(&group_sums(&fit.grouping, residuals))
    };
    propagation.fits.par_iter().with_max_len(1).map(of_block).collect_vec()
}

/// Each block's gain, from the [`block_evidence`] of each output.
pub fn gains(outputs: &[Vec<EvidenceSums>]) -> Vec<f32> {
    (0..outputs[0].len())
        .map(|place| Evidence::from_iter(outputs.iter().map(|blocks| blocks[place])).gain)
        .collect()
}

pub fn sums_by(codes: &[u32], groups: usize, residuals: impl Iterator<Item = Residual>) -> Vec<Residual> {
    let mut sums = vec![Residual::default(); groups];
    codes.iter().zip(residuals).for_each(|(&code, residual)| sums[code as usize].add(residual));
    sums
}

pub fn group_sums(grouping: &Grouping, residuals: impl Iterator<Item = Residual>) -> Vec<Residual> {
    sums_by(&grouping.codes, grouping.groups(), residuals)
}

/// The evidence for groups with these sums.
pub fn evidence(sums: &[Residual]) -> EvidenceSums {
    let mut groups = SharedGroups::default();
    groups.start(sums.len());
    sums.iter().for_each(|&sums| groups.push(sums));
    vectorised!(simd => groups.evidence(simd))
}

/// Scores the crosses of one block with many variables, with no hashing.
pub struct CrossScorer<'a> {
    grouping: &'a Grouping,
    residuals: &'a [Residual],
    /// For the crosses that may have many groups: the shared rows, and their residuals.
    sorted: Option<(&'a SharedRows, Vec<Residual>)>,
}

/// The working memory of one thread.
#[derive(Default)]
pub struct CrossMemory {
    /// All 0 between two calls.
    sums: Vec<Residual>,
    /// The variable's group for each sorted row, and within one run, a list of the groups that have any sums.
    codes: Vec<u32>,
    touched: Vec<u32>,
    groups: SharedGroups,
}

impl<'a> CrossScorer<'a> {
    /// For crosses with some `others`. `shared` keeps what it finds for other residuals of the same rows.
    pub fn new<'b>(
        grouping: &'a Grouping,
        shared: &'a OnceLock<SharedRows>,
        residuals: &'a [Residual],
        others: impl IntoIterator<Item = &'b Grouping>,
    ) -> Self {
        let mut scorer = Self { grouping, residuals, sorted: None };
        if others.into_iter().any(|other| scorer.has_many_groups(other)) {
            let shared = shared.get_or_init(|| SharedRows::new(grouping, residuals.len()));
            scorer.sorted = Some((shared, picked_in_parallel(residuals, &shared.rows)));
        }
        scorer
    }

    fn has_many_groups(&self, other: &Grouping) -> bool {
        self.grouping.groups().saturating_mul(other.groups()) > self.residuals.len() / 2
    }

    pub fn crossed_with(&self, other: &Grouping, memory: &mut CrossMemory) -> EvidenceSums {
        let Self { grouping, residuals, sorted } = self;
        if self.has_many_groups(other) {
            let (shared, sorted) = sorted.as_ref().expect("it is among the others");
            shared.find_groups(sorted, other, memory);
        } else {
            let CrossMemory { sums, groups, .. } = memory;
            let cells = grouping.groups() * other.groups();
            let sums = zeros(sums, cells);
            for ((&own, &code), &residual) in grouping.codes.iter().zip(&other.codes).zip(*residuals) {
                sums[own as usize * other.groups() + code as usize].add(residual);
            }
            groups.start(cells);
            sums.iter_mut().for_each(|sums| groups.push(std::mem::take(sums)));
        }
        vectorised!(simd => memory.groups.evidence(simd))
    }
}

/// The first so many of a list of zeros, which grows if it must.
fn zeros<T: Clone + Default>(all: &mut Vec<T>, count: usize) -> &mut [T] {
    all.resize(all.len().max(count), T::default());
    &mut all[..count]
}

/// With the rows sorted by a block's group, the groups of a cross are the variable's groups within each run.
pub struct SharedRows {
    /// The rows that share their group with another, group after group; and each group's size.
    rows: Vec<u32>,
    sizes: Vec<u32>,
}

impl SharedRows {
    /// Among the first `count`.
    fn new(grouping: &Grouping, count: usize) -> Self {
        let (by_group, starts) = crate::partition::rows_by_group(&grouping.codes[..count], grouping.groups());
        let shared = starts.windows(2).map(|ends| &by_group[ends[0]..ends[1]]).filter(|rows| rows.len() > 1);
        let mut rows = Vec::with_capacity(by_group.len());
        shared.clone().for_each(|of_group| rows.extend_from_slice(of_group));
        Self { rows, sizes: shared.map(|of_group| of_group.len() as u32).collect() }
    }

    /// `residuals` are those of its rows.
    fn find_groups(&self, residuals: &[Residual], other: &Grouping, memory: &mut CrossMemory) {
        let CrossMemory { sums, codes, touched, groups } = memory;
        let sums = zeros(sums, other.groups());
        touched.resize(touched.len().max(self.rows.len() + 1), 0);
        groups.start(self.rows.len());
        // Fetched first, so that no sum waits for its code.
        codes.clear();
        codes.extend(self.rows.iter().map(|&row| other.codes[row as usize]));
        let mut start = 0;
        for size in self.sizes.iter().map(|&size| size as usize) {
            let rows = codes[start..start + size].iter().zip(&residuals[start..]);
            start += size;
            if size >= sums.len() {
                rows.for_each(|(&code, &residual)| sums[code as usize].add(residual));
                sums.iter_mut().for_each(|sums| groups.push(std::mem::take(sums)));
                continue;
            }
            let mut count = 0;
            for (&code, &residual) in rows {
                touched[count] = code;
                count += usize::from(sums[code as usize].rows == 0.0);
                sums[code as usize].add(residual);
            }
            touched[..count].iter().for_each(|&code| groups.push(std::mem::take(&mut sums[code as usize])));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::hash::{combine, unit};

    fn grouping(stream: u64, rows: usize, groups: u64) -> Grouping {
        let codes = (0..rows as u64).map(|row| (combine(stream, row) % groups) as u32).collect();
        Grouping { codes, keys: (0..groups).collect(), ragged: None }
    }

    #[test]
    fn the_gain_of_a_cross_is_its_formula() {
        let memory = &mut CrossMemory::default();
        for (rows, left, right) in [(3000, 5, 7), (3000, 900, 3), (3000, 4, 2000), (20, 50, 50)] {
            let [left, right] = [grouping(0, rows, left), grouping(1, rows, right)];
            let pair = |row: usize| u64::from(left.codes[row]) << 32 | u64::from(right.codes[row]);
            let slope = |row| unit(combine(2, row as u64)) + 0.5 * unit(combine(3, pair(row))) - 0.75;
            let residuals = Vec::from_iter((0..rows).map(|row| Residual::new(slope(row), 0.1)));
            let mut groups: HashMap<u64, Vec<f64>> = HashMap::new();
            (0..rows).for_each(|row| groups.entry(pair(row)).or_default().push(slope(row).into()));
            let gain = |variance: f32| -> f64 {
                let term = |slopes: &Vec<f64>| {
                    let variance = f64::from(variance);
                    let curvature = 0.1 * slopes.len() as f64;
                    let products = slopes.iter().sum::<f64>().powi(2)
                        - slopes.iter().map(|slope| slope * slope).sum::<f64>();
                    (products + curvature) * variance / (1.0 + curvature * variance)
                        - (curvature * variance).ln_1p()
                };
                groups.values().filter(|slopes| slopes.len() > 1).map(term).sum::<f64>() / 2.0
            };
            let wanted = TRIED_VARIANCES.map(gain).into_iter().fold(f64::NEG_INFINITY, f64::max);
            let shared = OnceLock::new();
            let scorer = CrossScorer::new(&left, &shared, &residuals, [&right]);
            let found = Evidence::from_iter([scorer.crossed_with(&right, memory)]).gain;
            assert!((f64::from(found) - wanted).abs() < 1e-3 * (1.0 + wanted.abs()), "{found} for {wanted}");
        }
    }
}
