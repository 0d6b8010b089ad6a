//! The Kalman filter of one output's fading effects, which also learns their prior variances.
//!
//! After a time Δ, an effect of lifetime τ keeps ρ = exp(−Δ/τ) of its mean, and its variance returns toward the
//! prior's σ²: v ← ρ²·v + (1 − ρ²)·σ². Each effect also keeps the slopes of its mean and variance by ln σ². They give
//! the slope of a row's log evidence, which an AdaGrad step follows. A lifetime that does not help shrinks to nothing.

use super::chronology::{Chronology, LIFETIMES};
use crate::error::Result;
use crate::math::exp;
use crate::memory::reserve;
use crate::predict::effects::Grouping;
use crate::predict::effects::inference::Belief;
use crate::simd::*;

/// Where the variances start, times the fit's resolution: a drift that shows only in hundreds of rows.
const FIRST_VARIANCE: f32 = 0.005;
/// From here a variance can still grow back within a few thousand rows. The bias's is kept readier.
const LEAST_VARIANCE: f32 = 1e-5;
const LEAST_VARIANCE_OF_BIAS: f32 = 3e-4;
const MOST_VARIANCE: f32 = 3.0;
/// AdaGrad's rate on the logarithm of a variance. A higher one lets a single bad day change it.
const RATE: f32 = 0.2;
/// Its sums of squares forget at this rate a row, so that it never stops adapting.
const FORGETTING: f32 = 1e-4;
/// The slopes of a small variance are small too. With a higher floor on their squares it would hardly move.
const LEAST_SQUARES: f32 = 0.01;
/// Beyond so many lifetimes nothing is left, and products stay clear of the slow subnormal floats.
const FADED: f32 = 20.0;

pub type ByLifetime = [f32; LIFETIMES];

/// One group's fading effects when it was last seen. All zeros is the prior.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct FadingEffects {
    means: ByLifetime,
    /// 1 − v / σ².
    known: ByLifetime,
    /// The slopes of the mean and, in the same form as `known`, of the variance.
    mean_slopes: ByLifetime,
    known_slopes: ByLifetime,
}

#[derive(Clone)]
pub struct FadingBlock {
    pub variances: ByLifetime,
    pub squares: ByLifetime,
    /// For each group of the lasting block, or for the first so many.
    pub effects: Vec<FadingEffects>,
    pub seen: Vec<f64>,
}

/// A block for each that fades, the bias first.
#[derive(Clone)]
pub struct OutputFilter {
    pub blocks: Vec<FadingBlock>,
    resolution: f32,
    rate: f32,
    /// For the row at hand, in each block: its group, and the share of each effect that bears on the row.
    groups: Vec<Option<usize>>,
    loadings: Vec<Line>,
}

/// Rows in order of time.
pub struct FilteredRows<'a> {
    pub times: &'a [f64],
    pub chronology: &'a Chronology,
    /// For each block that fades: the rows' groups, and their places in its table.
    pub groups: Vec<(&'a Grouping, &'a [u32])>,
}

impl FadingEffects {
    pub fn is_sound(self) -> bool {
        bytemuck::cast::<_, [f32; LANES]>(self).iter().all(|number| number.abs() < 1e20)
            && self.known.iter().all(|&known| known <= 1.0)
    }

    pub fn negate(&mut self) {
        self.means = self.means.map(|mean| -mean);
        self.mean_slopes = self.mean_slopes.map(|slope| -slope);
    }

    /// Each effect as it bears on a row, at a time from which `kept` of it is left.
    #[inline(always)]
    fn beliefs(&self, variances: ByLifetime, kept: ByLifetime) -> [Belief; LIFETIMES] {
        std::array::from_fn(|life| Belief {
            mean: kept[life] * self.means[life],
            variance: variances[life] * (1.0 - kept[life] * kept[life] * self.known[life]),
        })
    }

    #[inline(always)]
    fn fade(&mut self, kept: ByLifetime) {
        for life in 0..LIFETIMES {
            self.means[life] *= kept[life];
            self.mean_slopes[life] *= kept[life];
            self.known[life] *= kept[life] * kept[life];
            self.known_slopes[life] *= kept[life] * kept[life];
        }
    }

    /// Learns a row of this slope and curvature. Returns the slope of its log evidence by each ln σ².
    #[inline(always)]
    fn learn(
        &mut self,
        variances: ByLifetime,
        loadings: ByLifetime,
        slope: f32,
        curvature: f32,
    ) -> ByLifetime {
        let mut evidence_slopes = [0.0; LIFETIMES];
        for life in 0..LIFETIMES {
            let (prior, loading) = (variances[life], loadings[life]);
            let of_variance = prior * (1.0 - loading * loading * self.known_slopes[life]);
            evidence_slopes[life] =
                slope * loading * self.mean_slopes[life] + (slope * slope - curvature) * of_variance / 2.0;
            let covariance = loading * prior * (1.0 - self.known[life]);
            let left = (1.0 - covariance * loading * curvature).max(0.0);
            let covariance_slope = loading * prior * (1.0 - self.known_slopes[life]);
            self.means[life] += covariance * slope;
            self.mean_slopes[life] = (self.mean_slopes[life] + covariance_slope * slope) * left;
            self.known[life] = 1.0 - (1.0 - self.known[life]) * left;
            self.known_slopes[life] = 1.0 - (1.0 - self.known_slopes[life]) * left * left;
        }
        evidence_slopes
    }
}

impl FadingBlock {
    /// A group's effects at a time. One that is unknown has the prior's.
    #[inline]
    pub fn beliefs_at(
        &self,
        group: usize,
        time: f64,
        end: f64,
        rates: [f64; LIFETIMES],
    ) -> [Belief; LIFETIMES] {
        let Some((effects, seen)) = self.effects.get(group).zip(self.seen.get(group)) else {
            return self.variances.map(|variance| Belief { mean: 0.0, variance });
        };
        let gap = (time - seen.min(end)).abs();
        effects.beliefs(self.variances, rates.map(|rate| (-((gap * rate) as f32).min(FADED)).exp()))
    }
}

impl OutputFilter {
    /// With nothing learned. See [`crate::predict::effects::resolution`].
    pub fn new(blocks: usize, resolution: f32) -> Self {
        let variances = [FIRST_VARIANCE * resolution; LIFETIMES];
        let block = FadingBlock {
            variances,
            squares: [LEAST_SQUARES; LIFETIMES],
            effects: Vec::new(),
            seen: Vec::new(),
        };
        Self::of(vec![block; blocks], resolution)
    }

    pub fn of(blocks: Vec<FadingBlock>, resolution: f32) -> Self {
        let loadings = vec![Line::default(); (blocks.len() * LIFETIMES).div_ceil(LANES)];
        Self { groups: vec![None; blocks.len()], loadings, blocks, resolution, rate: RATE }
    }

    fn least_variance(&self, block: usize) -> f32 {
        self.resolution * if block == 0 { LEAST_VARIANCE_OF_BIAS } else { LEAST_VARIANCE }
    }

    /// For a log in which nothing has drifted so far.
    pub fn rest(&mut self) {
        for place in 0..self.blocks.len() {
            self.blocks[place].variances = [self.least_variance(place); LIFETIMES];
        }
    }

    /// Keeps only the variances.
    pub fn forget(&mut self) {
        for block in &mut self.blocks {
            block.effects.clear();
            block.seen.clear();
        }
    }

    /// Makes room for the groups of some rows.
    pub fn start<'a>(&'a mut self, rows: &'a FilteredRows<'a>) -> Result<FilterPass<'a>> {
        for (block, (_, places)) in self.blocks.iter_mut().zip(&rows.groups) {
            let groups = places.iter().map(|&place| place as usize + 1).fold(block.seen.len(), usize::max);
            reserve(&mut block.effects, groups)?;
            reserve(&mut block.seen, groups)?;
            block.effects.resize(groups, FadingEffects::default());
            block.seen.resize(groups, f64::MIN);
        }
        let least_variances = (0..self.blocks.len()).map(|block| self.least_variance(block)).collect();
        Ok(FilterPass {
            rates: rows.chronology.lifetimes().map(f64::recip),
            least_variances,
            filter: self,
            rows,
        })
    }
}

/// It is asked for each row's belief, and then told what the row's label says.
pub struct FilterPass<'a> {
    filter: &'a mut OutputFilter,
    rows: &'a FilteredRows<'a>,
    rates: [f64; LIFETIMES],
    least_variances: Vec<f32>,
}

impl FilterPass<'_> {
    pub fn rows(&self) -> usize {
        self.rows.times.len()
    }

    /// Brings the row's groups to its time. A row that is late, or has a wrong clock, leaves them at theirs, and is
    /// tied to them only by what would be left after the time between.
    #[inline(always)]
    pub fn belief<S: Simd>(&mut self, simd: S, row: usize) -> Belief {
        let OutputFilter { blocks, groups, loadings, .. } = &mut *self.filter;
        let (time, end) = (self.rows.times[row], self.rows.chronology.end);
        let exponents = floats_mut(loadings).as_chunks_mut::<LIFETIMES>().0;
        for (place, (grouping, places)) in self.rows.groups.iter().enumerate() {
            groups[place] = grouping.first_group(row).map(|group| places[group] as usize);
            let gap = groups[place].map_or(0.0, |group| (time - blocks[place].seen[group].min(end)).abs());
            exponents[place] = self.rates.map(|rate| -((gap * rate) as f32).min(FADED));
        }
        for line in loadings.iter_mut() {
            line.store(exp(line.load(simd).max(-FADED).min(0.0)));
        }
        let mut sum = Belief::default();
        for ((block, group), kept) in
            blocks.iter_mut().zip(&*groups).zip(floats_mut(loadings).as_chunks_mut().0)
        {
            let Some(group) = *group else { continue };
            if (block.seen[group].min(end)..=end).contains(&time) {
                block.effects[group].fade(*kept);
                block.seen[group] = time;
                *kept = [1.0; LIFETIMES];
            }
            block.effects[group]
                .beliefs(block.variances, *kept)
                .into_iter()
                .for_each(|belief| sum.add(belief, 1.0));
        }
        sum
    }

    #[inline(always)]
    pub fn learn(&mut self, slope: f32, curvature: f32) {
        let OutputFilter { blocks, groups, loadings, rate, .. } = &mut *self.filter;
        let rows = groups.iter().zip(floats(loadings).as_chunks().0).zip(&self.least_variances);
        for (block, ((group, &loadings), &least)) in blocks.iter_mut().zip(rows) {
            let Some(group) = *group else { continue };
            let slopes = block.effects[group].learn(block.variances, loadings, slope, curvature);
            for life in 0..LIFETIMES {
                let slope = slopes[life].clamp(-1e15, 1e15);
                block.squares[life] =
                    ((1.0 - FORGETTING) * block.squares[life] + slope * slope).max(LEAST_SQUARES);
                let step = *rate * slope / block.squares[life].sqrt();
                // A step is short, so two terms of the exponential's series do.
                let variance = block.variances[life] * (1.0 + step + step * step / 2.0);
                block.variances[life] = variance.max(least).min(MOST_VARIANCE);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::{combine, unit};

    const NOISE: f64 = 0.5;
    const PRIOR: f64 = 0.7;

    /// Each row's predicted mean and variance, for one effect in each of two groups.
    fn plain_kalman(rows: &[(usize, f64, f64)], lifetime: f64) -> Vec<[f64; 2]> {
        let mut states = [(0.0, PRIOR, 0.0); 2];
        let step = |&(group, time, label): &(usize, f64, f64)| {
            let (mean, variance, seen) = states[group];
            let kept = (-(time - seen) / lifetime).exp();
            let (mean, variance) = (kept * mean, kept * kept * variance + (1.0 - kept * kept) * PRIOR);
            let gain = variance / (variance + NOISE);
            states[group] = (mean + gain * (label - mean), (1.0 - gain) * variance, time);
            [mean, variance]
        };
        rows.iter().map(step).collect()
    }

    #[test]
    fn each_lifetime_is_a_plain_kalman_filter() {
        let draw = |stream, row| f64::from(unit(combine(stream, row)));
        let row =
            |row: u64| (usize::from(draw(0, row) < 0.3), row as f64 + draw(1, row), 4.0 * draw(2, row) - 2.0);
        let rows = Vec::from_iter((0..2000).map(row));
        let times = &Vec::from_iter(rows.iter().map(|row| row.1));
        let chronology = &Chronology::of(times, false);
        let grouping = Grouping::plain(rows.iter().map(|row| row.0 as u32).collect(), vec![0, 1]);
        let filtered = FilteredRows { times, chronology, groups: vec![(&grouping, &[0, 1])] };
        for (life, lifetime) in chronology.lifetimes().into_iter().enumerate() {
            let mut filter = OutputFilter { rate: 0.0, ..OutputFilter::new(1, 0.0) };
            filter.blocks[0].variances[life] = PRIOR as f32;
            let mut pass = filter.start(&filtered).unwrap();
            for (row, [mean, variance]) in plain_kalman(&rows, lifetime).into_iter().enumerate() {
                let found = vectorised!(simd => pass.belief(simd, row));
                assert!((f64::from(found.mean) - mean).abs() < 1e-4, "row {row} of lifetime {life}");
                assert!((f64::from(found.variance) - variance).abs() < 1e-4, "row {row} of lifetime {life}");
                let curvature = (found.variance + NOISE as f32).recip();
                pass.learn((rows[row].2 as f32 - found.mean) * curvature, curvature);
            }
        }
    }
}
