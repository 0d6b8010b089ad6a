//! How much a grouping of the rows would explain of their residuals.

use super::blocks::Coded;
use crate::math::ln;
use crate::simd::*;

/// The prior variances that a candidate is tried with.
const TRIED: [f32; 6] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3];

/// A row's slope and curvature, or their sums over a group.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
pub struct Residual {
    pub slope: f32,
    pub curvature: f32,
    square: f32,
    rows: f32,
}

impl Residual {
    pub fn new(slope: f32, curvature: f32) -> Self {
        Self { slope, curvature, square: slope * slope, rows: 1.0 }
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

/// The groups of two or more rows. A row alone says nothing of whether its group's rows agree.
#[derive(Default)]
struct Groups {
    /// The sum of the products of each two different rows' slopes.
    products: Vec<f32>,
    curvatures: Vec<f32>,
    rows: Vec<f32>,
    count: usize,
}

impl Groups {
    fn start(&mut self, most: usize) {
        for part in [&mut self.products, &mut self.curvatures, &mut self.rows] {
            part.resize(part.len().max(most + 1), 0.0);
        }
        self.count = 0;
    }

    #[inline(always)]
    fn push(&mut self, sums: Residual) {
        self.products[self.count] = sums.slope * sums.slope - sums.square;
        self.curvatures[self.count] = sums.curvature;
        self.rows[self.count] = sums.rows;
        self.count += usize::from(sums.rows > 1.0);
    }

    #[inline(always)]
    fn evidence<S: Simd>(&self, simd: S) -> Evidence {
        let zero = f32x16::splat(simd, 0.0);
        let mut gains = [zero; TRIED.len()];
        let mut agreement = zero;
        let mut noise = zero;
        for start in (0..self.count).step_by(LANES) {
            let products = padded(simd, &self.products[start..self.count]);
            let curvatures = padded(simd, &self.curvatures[start..self.count]);
            let rows = padded(simd, &self.rows[start..self.count]).max(1.0);
            for place in 0..TRIED.len() {
                let spread = curvatures.mul_add(TRIED[place], 1.0);
                gains[place] += (products + curvatures) * TRIED[place] / spread - ln(spread);
            }
            let trust = f32x16::splat(simd, 1.0) / (curvatures + 1.0);
            agreement += products * trust;
            noise += (rows - 1.0) / rows * (curvatures * trust) * (curvatures * trust);
        }
        let mut best = Evidence { gain: f32::NEG_INFINITY, ..Evidence::default() };
        for place in 0..TRIED.len() {
            let gain = gains[place].reduce_sum() / 2.0;
            if gain > best.gain {
                best = Evidence { gain, variance: TRIED[place], agreement: 0.0 };
            }
        }
        Evidence { agreement: agreement.reduce_sum() / (2.0 * noise.reduce_sum() + 1e-9).sqrt(), ..best }
    }
}

pub fn sums_by(codes: &[u32], groups: usize, residuals: impl Iterator<Item = Residual>) -> Vec<Residual> {
    let mut sums = vec![Residual::default(); groups];
    codes.iter().zip(residuals).for_each(|(&code, residual)| sums[code as usize].add(residual));
    sums
}

pub fn group_sums(coded: &Coded, residuals: impl Iterator<Item = Residual>) -> Vec<Residual> {
    sums_by(&coded.codes, coded.keys.len(), residuals)
}

/// The evidence for groups with these sums.
pub fn evidence(sums: &[Residual]) -> Evidence {
    let mut groups = Groups::default();
    groups.start(sums.len());
    sums.iter().for_each(|&sums| groups.push(sums));
    vectorised!(simd => groups.evidence(simd))
}

/// The rows of one block, group after group, so that it can be crossed with many others without hashing.
pub struct Parent {
    rows: Vec<u32>,
    residuals: Vec<Residual>,
    sizes: Vec<usize>,
    sums: Vec<Residual>,
    codes: Vec<u32>,
    met: Vec<u32>,
    groups: Groups,
}

impl Parent {
    pub fn new(coded: &Coded, residuals: &[Residual]) -> Self {
        let (by_group, starts) =
            crate::partition::rows_by_group(&coded.codes[..residuals.len()], coded.keys.len());
        let shared = starts.windows(2).map(|ends| &by_group[ends[0]..ends[1]]).filter(|rows| rows.len() > 1);
        let rows = Vec::from_iter(shared.clone().flatten().copied());
        Self {
            residuals: rows.iter().map(|&row| residuals[row as usize]).collect(),
            sizes: shared.map(<[u32]>::len).collect(),
            sums: Vec::new(),
            codes: Vec::new(),
            met: vec![0; rows.len() + 1],
            groups: Groups::default(),
            rows,
        }
    }

    pub fn crossed_with(&mut self, other: &Coded) -> Evidence {
        self.sums.resize(self.sums.len().max(other.keys.len()), Residual::default());
        self.groups.start(self.rows.len());
        let sums = &mut self.sums[..other.keys.len()];
        // Fetched first, so that no sum waits for its code.
        self.codes.clear();
        self.codes.extend(self.rows.iter().map(|&row| other.codes[row as usize]));
        let mut start = 0;
        for &size in &self.sizes {
            let rows = self.codes[start..start + size].iter().zip(&self.residuals[start..]);
            start += size;
            if size >= sums.len() {
                rows.for_each(|(&code, &residual)| sums[code as usize].add(residual));
                sums.iter_mut().for_each(|sums| self.groups.push(std::mem::take(sums)));
                continue;
            }
            let mut met = 0;
            for (&code, &residual) in rows {
                self.met[met] = code;
                met += usize::from(sums[code as usize].rows == 0.0);
                sums[code as usize].add(residual);
            }
            self.met[..met]
                .iter()
                .for_each(|&code| self.groups.push(std::mem::take(&mut sums[code as usize])));
        }
        vectorised!(simd => self.groups.evidence(simd))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::hash::{combine, unit};

    fn coded(stream: u64, rows: usize, groups: u64) -> Coded {
        let codes = (0..rows as u64).map(|row| (combine(stream, row) % groups) as u32).collect();
        Coded { codes, keys: (0..groups).collect(), lists: None }
    }

    #[test]
    fn the_gain_of_a_cross_is_its_formula() {
        for (rows, left, right) in [(3000, 5, 7), (3000, 900, 3), (3000, 4, 2000), (20, 50, 50)] {
            let [left, right] = [coded(0, rows, left), coded(1, rows, right)];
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
            let wanted = TRIED.map(gain).into_iter().fold(f64::NEG_INFINITY, f64::max);
            let found = Parent::new(&left, &residuals).crossed_with(&right).gain;
            assert!((f64::from(found) - wanted).abs() < 1e-3 * (1.0 + wanted.abs()), "{found} for {wanted}");
        }
    }
}
