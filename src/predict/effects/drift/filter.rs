//! The filter of one output's fading effects, which also learns their prior variances.
//!
//! Each row gives the slope of its log evidence by each ln σ², which an AdaGrad step follows. A lifetime that does not
//! help shrinks to nothing.

use super::chronology::{Chronology, LIFETIMES};
use super::group::{Bearing, ByLifetime, FadingEffects, by_lifetime};
use crate::error::Result;
use crate::math::exp;
use crate::memory::reserve;
use crate::predict::effects::Grouping;
use crate::predict::effects::inference::Belief;
use crate::simd::*;

/// Where the variances start, times the fit's resolution: a drift that shows only in hundreds of rows.
const FIRST_VARIANCE: f32 = 0.002;
/// From here a variance can still grow back within a few thousand rows.
const LEAST_VARIANCE: f32 = 1e-5;
/// The bias is kept ready for a jump. A long lifetime holds few independent stretches, so that costs it least.
const LEAST_VARIANCES_OF_BIAS: ByLifetime = [5e-3, 2e-3, 5e-4, 1e-4];
const MOST_DEVIATION: f32 = 1.75;
/// AdaGrad's rate on the logarithm of a variance. A higher one lets a single bad day change it.
const RATE: f32 = 0.3;
/// Its sums of squares forget at this rate a row, so that it never stops adapting.
const FORGETTING: f32 = 1e-4;
/// The slopes of a small variance are small too. With a higher floor on their squares it would hardly move.
const LEAST_SQUARES: f32 = 0.01;
/// Beyond so many lifetimes nothing is left, and products stay clear of the slow subnormal floats.
const FADED: f32 = 20.0;
/// A group is asked for from memory so many rows before its turn.
const ROWS_AHEAD: usize = 4;

#[derive(Clone)]
pub struct FadingBlock {
    /// The prior's standard deviations, and AdaGrad's sums.
    pub deviations: ByLifetime,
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
}

/// Rows in order of time.
pub struct FilteredRows<'a> {
    pub times: &'a [f64],
    pub chronology: &'a Chronology,
    pub blocks: Vec<FilteredBlock<'a>>,
}

/// The rows' groups in a block that fades.
pub struct FilteredBlock<'a> {
    /// Among the lasting blocks.
    pub place: usize,
    pub grouping: &'a Grouping,
    /// Where each of those groups is in its table.
    pub groups: &'a [u32],
}

impl FilteredBlock<'_> {
    #[inline(always)]
    fn group(&self, row: usize) -> Option<usize> {
        self.grouping.first_group(row).map(|group| self.groups[group] as usize)
    }
}

impl FadingBlock {
    /// A group's effects at a time. One that is unknown has the prior's.
    #[inline]
    pub fn bearing_at(
        &self,
        group: usize,
        time: f64,
        fading_rates: FadingRates,
        lasting_variance: f32,
    ) -> Bearing {
        let (effects, seen) =
            self.effects.get(group).zip(self.seen.get(group)).unwrap_or((&FadingEffects::PRIOR, &time));
        let exponents = fading_rates.exponents(*seen, time);
        effects.bearing(self.deviations, by_lifetime(|life| exponents[life].exp()), lasting_variance)
    }
}

/// What a chronology says of the time between rows.
#[derive(Clone, Copy)]
pub struct FadingRates {
    rates: [f64; LIFETIMES],
    end: f64,
}

impl FadingRates {
    pub fn of(chronology: &Chronology) -> Self {
        Self { rates: chronology.lifetimes().map(f64::recip), end: chronology.end }
    }

    /// The logarithms of the shares that are left, at a time, of effects that were last seen at another.
    #[inline(always)]
    fn exponents(self, seen: f64, time: f64) -> ByLifetime {
        let gap = (time - seen.min(self.end)).abs();
        by_lifetime(|life| -((gap * self.rates[life]) as f32).min(FADED))
    }
}

impl OutputFilter {
    /// With nothing learned. See [`crate::predict::effects::resolution`].
    pub fn new(blocks: usize, resolution: f32) -> Self {
        let block = FadingBlock {
            deviations: [(FIRST_VARIANCE * resolution).sqrt(); LIFETIMES],
            squares: [LEAST_SQUARES; LIFETIMES],
            effects: Vec::new(),
            seen: Vec::new(),
        };
        Self::of(vec![block; blocks], resolution)
    }

    pub fn of(blocks: Vec<FadingBlock>, resolution: f32) -> Self {
        Self { blocks, resolution, rate: RATE }
    }

    fn least_deviations(&self, block: usize) -> ByLifetime {
        let variances = if block == 0 { LEAST_VARIANCES_OF_BIAS } else { [LEAST_VARIANCE; LIFETIMES] };
        variances.map(|variance| (self.resolution * variance).sqrt())
    }

    /// For a log in which nothing has drifted so far.
    pub fn rest(&mut self) {
        let deviations = [(self.resolution * LEAST_VARIANCE).sqrt(); LIFETIMES];
        self.blocks.iter_mut().for_each(|block| block.deviations = deviations);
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
        for (block, grouped) in self.blocks.iter_mut().zip(&rows.blocks) {
            let groups =
                grouped.groups.iter().map(|&place| place as usize + 1).fold(block.seen.len(), usize::max);
            reserve(&mut block.effects, groups)?;
            reserve(&mut block.seen, groups)?;
            block.effects.resize(groups, FadingEffects::PRIOR);
            block.seen.resize(groups, f64::MIN);
        }
        let blocks = self.blocks.len();
        Ok(FilterPass {
            fading_rates: FadingRates::of(rows.chronology),
            least_deviations: (0..blocks).map(|block| self.least_deviations(block)).collect(),
            groups: vec![None; blocks],
            kept: vec![Line::default(); (blocks * LIFETIMES).div_ceil(LANES)],
            bearings: vec![Bearing::default(); blocks],
            filter: self,
            rows,
        })
    }
}

/// It is asked for each row's belief, and then told what the row's label says.
pub struct FilterPass<'a> {
    filter: &'a mut OutputFilter,
    rows: &'a FilteredRows<'a>,
    fading_rates: FadingRates,
    least_deviations: Vec<ByLifetime>,
    /// For the row at hand, in each block: its group, the share that is left of each effect, and how they bear on it.
    groups: Vec<Option<usize>>,
    kept: Vec<Line>,
    bearings: Vec<Bearing>,
}

impl FilterPass<'_> {
    pub fn rows(&self) -> usize {
        self.rows.times.len()
    }

    /// What the fading effects add to a row's score. `lasting` has what each lasting block adds. The `loadings` of
    /// those that fade are set to how far the score moves with that.
    ///
    /// It brings the row's groups to its time. A row that is late, or has a wrong clock, leaves them at theirs, and is
    /// tied to them only by what would be left after the time between.
    #[inline(always)]
    pub fn belief<S: Simd>(
        &mut self,
        simd: S,
        row: usize,
        lasting: &[Belief],
        loadings: &mut [f32],
    ) -> Belief {
        let Self { filter, rows, fading_rates, groups, kept, bearings, .. } = self;
        let time = rows.times[row];
        let exponents = floats_mut(kept).as_chunks_mut::<LIFETIMES>().0;
        for (place, (block, grouped)) in filter.blocks.iter().zip(&rows.blocks).enumerate() {
            groups[place] = grouped.group(row);
            exponents[place] =
                fading_rates.exponents(groups[place].map_or(time, |group| block.seen[group]), time);
            if let Some(next) = grouped.group((row + ROWS_AHEAD).min(rows.times.len() - 1)) {
                prefetch(&block.seen, next);
                prefetch_all(&block.effects[next..=next]);
            }
        }
        for line in kept.iter_mut() {
            line.store(exp(line.load(simd).max(-FADED).min(0.0)));
        }
        let mut sum = Belief::default();
        for (place, (block, &kept)) in filter.blocks.iter_mut().zip(floats(kept).as_chunks().0).enumerate() {
            let lasting_place = rows.blocks[place].place;
            loadings[lasting_place] = 1.0;
            let Some(group) = groups[place] else { continue };
            let (effects, seen, mut kept) = (&mut block.effects[group], &mut block.seen[group], kept);
            if (seen.min(fading_rates.end)..=fading_rates.end).contains(&time) {
                effects.fade(kept);
                *seen = time;
                kept = [1.0; LIFETIMES];
            }
            bearings[place] = effects.bearing(block.deviations, kept, lasting[lasting_place].variance);
            loadings[lasting_place] = bearings[place].lasting_loading;
            sum.add(bearings[place].added(), 1.0);
        }
        sum
    }

    #[inline(always)]
    pub fn learn(&mut self, slope: f32, curvature: f32) {
        let rate = self.filter.rate;
        for (place, block) in self.filter.blocks.iter_mut().enumerate() {
            let Some(group) = self.groups[place] else { continue };
            let slopes =
                block.effects[group].learn(block.deviations, &self.bearings[place], slope, curvature);
            let least = self.least_deviations[place];
            for life in 0..LIFETIMES {
                let slope = slopes[life].clamp(-1e15, 1e15);
                block.squares[life] =
                    ((1.0 - FORGETTING) * block.squares[life] + slope * slope).max(LEAST_SQUARES);
                let step = rate / 2.0 * slope / block.squares[life].sqrt();
                // A step is short, so two terms of the exponential's series do.
                let deviation = block.deviations[life] * (1.0 + step + step * step / 2.0);
                block.deviations[life] = deviation.max(least[life]).min(MOST_DEVIATION);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::{combine, unit};

    const NOISE: f64 = 0.5;
    /// The variance of the lasting effect, and then those of the fading ones.
    const PRIORS: [f64; EFFECTS] = [0.9, 0.3, 0.05, 0.7, 0.2];
    const EFFECTS: usize = 1 + LIFETIMES;

    struct Row {
        group: usize,
        time: f64,
        label: f64,
    }

    /// Each row's predicted mean and variance, for the rows of one group.
    fn plain_kalman<'a>(rows: impl Iterator<Item = &'a Row>, lifetimes: [f64; LIFETIMES]) -> Vec<[f64; 2]> {
        let prior = |i: usize, j: usize| if i == j { PRIORS[i] } else { 0.0 };
        let mut means = [0.0; EFFECTS];
        let mut covariance: [[f64; EFFECTS]; EFFECTS] =
            std::array::from_fn(|i| std::array::from_fn(|j| prior(i, j)));
        let mut seen = 0.0;
        let step = |row: &Row| {
            let gap = row.time - std::mem::replace(&mut seen, row.time);
            let kept = |i: usize| if i == 0 { 1.0 } else { (-gap / lifetimes[i - 1]).exp() };
            for i in 0..EFFECTS {
                means[i] *= kept(i);
                for j in 0..EFFECTS {
                    covariance[i][j] = prior(i, j) + kept(i) * kept(j) * (covariance[i][j] - prior(i, j));
                }
            }
            let with_sum = covariance.map(|row| row.iter().sum::<f64>());
            let (mean, variance): (f64, f64) = (means.iter().sum(), with_sum.iter().sum());
            for i in 0..EFFECTS {
                means[i] += with_sum[i] * (row.label - mean) / (variance + NOISE);
                for j in 0..EFFECTS {
                    covariance[i][j] -= with_sum[i] * with_sum[j] / (variance + NOISE);
                }
            }
            [mean, variance]
        };
        rows.map(step).collect()
    }

    #[test]
    fn the_lasting_and_the_fading_effects_are_a_plain_kalman_filter() {
        let draw = |stream, row| f64::from(unit(combine(stream, row)));
        let row = |row: u64| Row {
            group: usize::from(draw(0, row) < 0.3),
            time: row as f64 + draw(1, row),
            label: 4.0 * draw(2, row) - 1.0,
        };
        let rows = Vec::from_iter((0..2000).map(row));
        let times = &Vec::from_iter(rows.iter().map(|row| row.time));
        let chronology = &Chronology::of(times, false);
        let grouping = &Grouping::plain(rows.iter().map(|row| row.group as u32).collect(), vec![0, 1]);
        let blocks = vec![FilteredBlock { place: 0, grouping, groups: &[0, 1] }];
        let filtered = FilteredRows { times, chronology, blocks };
        let mut wanted = [0, 1].map(|group| {
            plain_kalman(rows.iter().filter(|row| row.group == group), chronology.lifetimes()).into_iter()
        });

        let mut filter = OutputFilter { rate: 0.0, ..OutputFilter::new(1, 0.0) };
        filter.blocks[0].deviations = std::array::from_fn(|life| PRIORS[1 + life].sqrt() as f32);
        let mut pass = filter.start(&filtered).unwrap();
        let mut lasting = [Belief { mean: 0.0, variance: PRIORS[0] as f32 }; 2];
        for (place, row) in rows.iter().enumerate() {
            let (lasting, mut loading) = (&mut lasting[row.group], [0.0]);
            let mut found = vectorised!(simd => pass.belief(simd, place, &[*lasting], &mut loading));
            found.add(*lasting, 1.0);
            let [mean, variance] = wanted[row.group].next().unwrap();
            assert!((f64::from(found.mean) - mean).abs() < 1e-3, "row {place}");
            assert!((f64::from(found.variance) - variance).abs() < 1e-3, "row {place}");
            let curvature = (found.variance + NOISE as f32).recip();
            let slope = (row.label as f32 - found.mean) * curvature;
            pass.learn(slope, curvature);
            let covariance = lasting.variance * loading[0];
            lasting.mean += covariance * slope;
            lasting.variance -= covariance * covariance * curvature;
        }
    }
}
