//! The filter of one output's fading effects, which also learns their prior variances.
//!
//! Each row gives the slope of its log evidence by each ln σ², which an AdaGrad step follows. A lifetime that does not
//! help shrinks to nothing.

use super::chronology::{Chronology, LIFETIMES};
use super::group::{
    ByLifetime, FadingEffects, FourBearings, FourGroups, QUARTERS, filled_quarters, quarters,
};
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

/// The prior of the fading effects of four blocks: its standard deviations, and AdaGrad's sums.
#[derive(Clone, Copy)]
struct FourPriors {
    deviations: [ByLifetime; QUARTERS],
    squares: [ByLifetime; QUARTERS],
}

/// For the blocks that fade, the bias first.
#[derive(Clone)]
pub struct OutputFilter {
    priors: Vec<FourPriors>,
    /// For each block, those of each group of the lasting block, or of the first so many.
    pub effects: Vec<Vec<FadingEffects>>,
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

/// What a chronology says of the time between rows.
#[derive(Clone, Copy)]
pub struct FadingRates {
    /// One over the longest lifetime, and that over each.
    slowest: f64,
    ratios: ByLifetime,
    end: f64,
}

impl FadingRates {
    pub fn of(chronology: &Chronology) -> Self {
        let lifetimes = chronology.lifetimes();
        let ratios = lifetimes.map(|lifetime| (lifetimes[0] / lifetime).min(1e30) as f32);
        Self { slowest: lifetimes[0].recip(), ratios, end: chronology.end }
    }

    /// How far a time is from that of some effects, in longest lifetimes.
    #[inline(always)]
    pub fn gap(self, effects: &FadingEffects, time: f64) -> f32 {
        let seen = if effects.seen < self.end { effects.seen } else { self.end };
        ((time - seen).abs() * self.slowest) as f32
    }

    /// The shares that are left after four such gaps.
    #[inline(always)]
    pub fn kept<S: Simd>(self, simd: S, gaps: [f32; QUARTERS]) -> f32x16<S> {
        let lifetimes = filled_quarters(simd, gaps) * quarters(simd, [self.ratios; QUARTERS]);
        exp(-lifetimes.min_precise(FADED))
    }

    #[inline(always)]
    fn is_on_time(self, effects: &FadingEffects, time: f64) -> bool {
        (time <= self.end) & ((effects.seen <= time) | (self.end <= time))
    }
}

impl OutputFilter {
    /// With nothing learned. See [`crate::predict::effects::resolution`].
    pub fn new(blocks: usize, resolution: f32) -> Self {
        let priors = FourPriors {
            deviations: [[(FIRST_VARIANCE * resolution).sqrt(); LIFETIMES]; QUARTERS],
            squares: [[LEAST_SQUARES; LIFETIMES]; QUARTERS],
        };
        Self {
            priors: vec![priors; blocks.div_ceil(QUARTERS)],
            effects: vec![Vec::new(); blocks],
            resolution,
            rate: RATE,
        }
    }

    /// A block's standard deviations, and AdaGrad's sums.
    pub fn prior(&self, block: usize) -> [ByLifetime; 2] {
        let FourPriors { deviations, squares } = &self.priors[block / QUARTERS];
        [deviations[block % QUARTERS], squares[block % QUARTERS]]
    }

    pub fn set_prior(&mut self, block: usize, prior: [ByLifetime; 2]) {
        let FourPriors { deviations, squares } = &mut self.priors[block / QUARTERS];
        [deviations[block % QUARTERS], squares[block % QUARTERS]] = prior;
    }

    /// For a log in which nothing has drifted so far.
    pub fn rest(&mut self) {
        let deviations = [[(self.resolution * LEAST_VARIANCE).sqrt(); LIFETIMES]; QUARTERS];
        self.priors.iter_mut().for_each(|priors| priors.deviations = deviations);
    }

    /// Keeps only the variances.
    pub fn forget(&mut self) {
        self.effects.iter_mut().for_each(Vec::clear);
    }

    /// Makes room for the groups of some rows.
    pub fn start<'a>(&'a mut self, rows: &'a FilteredRows<'a>) -> Result<FilterPass<'a>> {
        for (effects, grouped) in self.effects.iter_mut().zip(&rows.blocks) {
            let groups =
                grouped.groups.iter().map(|&place| place as usize + 1).fold(effects.len(), usize::max);
            reserve(effects, groups)?;
            effects.resize(groups, FadingEffects::PRIOR);
        }
        let deviation = |variance: f32| (self.resolution * variance).sqrt();
        let mut least_deviations =
            vec![[[deviation(LEAST_VARIANCE); LIFETIMES]; QUARTERS]; self.priors.len()];
        least_deviations[0][0] = LEAST_VARIANCES_OF_BIAS.map(deviation);
        Ok(FilterPass {
            fading_rates: FadingRates::of(rows.chronology),
            least_deviations,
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
    least_deviations: Vec<[ByLifetime; QUARTERS]>,
}

/// The row at hand, in four blocks.
pub struct FourBlocks<S: Simd> {
    places: [Option<usize>; QUARTERS],
    /// 1 where it has a group, and else 0.
    has_group: f32x16<S>,
    groups: FourGroups<S>,
    bearings: FourBearings<S>,
}

impl FilterPass<'_> {
    /// What the fading effects add to a row's score. `lasting` has what each lasting block adds. The `loadings` of
    /// those that fade are set to how far the score moves with that, and `at_hand` to what [`Self::learn`] needs.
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
        at_hand: &mut Vec<FourBlocks<S>>,
    ) -> Belief {
        let Self { filter, rows, fading_rates, .. } = self;
        let (time, coming) = (rows.times[row], (row + ROWS_AHEAD).min(rows.times.len() - 1));
        let one = f32x16::splat(simd, 1.0);
        let mut sums = [f32x16::splat(simd, 0.0); 2];
        at_hand.clear();
        let blocks = rows.blocks.chunks(QUARTERS).zip(filter.effects.chunks_mut(QUARTERS));
        for ((blocks, effects), priors) in blocks.zip(&filter.priors) {
            let mut places = [None; QUARTERS];
            let mut found = [&FadingEffects::PRIOR; QUARTERS];
            let [mut has_group, mut is_on_time, mut gaps, mut lasting_variances] = [[0.0; QUARTERS]; 4];
            for (nth, (block, effects)) in (0..QUARTERS).zip(blocks.iter().zip(effects)) {
                if let Some(group) = block.group(coming) {
                    prefetch(bytemuck::cast_slice::<_, Line>(effects), 2 * group);
                    prefetch(bytemuck::cast_slice::<_, Line>(effects), 2 * group + 1);
                }
                places[nth] = block.group(row);
                let Some(group) = places[nth] else { continue };
                let effects = &mut effects[group];
                let moves = fading_rates.is_on_time(effects, time);
                gaps[nth] = fading_rates.gap(effects, time);
                effects.seen = if moves { time } else { effects.seen };
                (has_group[nth], is_on_time[nth]) = (1.0, f32::from(moves));
                lasting_variances[nth] = lasting[block.place].variance;
                found[nth] = effects;
            }
            let (has_group, kept) = (filled_quarters(simd, has_group), fading_rates.kept(simd, gaps));
            let is_on_time = filled_quarters(simd, is_on_time).simd_gt(0.0);
            let mut groups = FourGroups::of(simd, found);
            groups.fade(is_on_time.select(kept, one));
            let deviations = quarters(simd, priors.deviations) * has_group;
            let bearings = groups.bearings(
                deviations,
                is_on_time.select(one, kept),
                filled_quarters(simd, lasting_variances),
            );
            let [means, variances] = bearings.added();
            sums = [sums[0] + means, sums[1] + variances];
            for (block, loading) in
                blocks.iter().zip(bearings.lasting_loading.to_array().as_chunks::<LIFETIMES>().0)
            {
                loadings[block.place] = loading[0];
            }
            at_hand.push(FourBlocks { places, has_group, groups, bearings });
        }
        // Each block fills its quarter.
        Belief {
            mean: sums[0].reduce_sum() / LIFETIMES as f32,
            variance: sums[1].reduce_sum() / LIFETIMES as f32,
        }
    }

    #[inline(always)]
    pub fn learn<S: Simd>(&mut self, simd: S, at_hand: &[FourBlocks<S>], slope: f32, curvature: f32) {
        let OutputFilter { priors, effects, rate, .. } = &mut *self.filter;
        let blocks = priors.iter_mut().zip(&self.least_deviations).zip(effects.chunks_mut(QUARTERS));
        for (((priors, &least), effects), row) in blocks.zip(at_hand) {
            let (deviations, squares) = (quarters(simd, priors.deviations), quarters(simd, priors.squares));
            let mut groups = row.groups;
            let slopes = groups.learn(deviations, &row.bearings, slope, curvature).max(-1e15).min(1e15);
            for nth in 0..QUARTERS {
                if let Some(group) = row.places[nth] {
                    groups.store(nth, &mut effects[nth][group]);
                }
            }
            let has_group = row.has_group.simd_gt(0.0);
            let new_squares = (squares * (1.0 - FORGETTING) + slopes * slopes).max(LEAST_SQUARES);
            let step = slopes * (*rate / 2.0) / new_squares.sqrt();
            // A step is short, so two terms of the exponential's series do.
            let moved = deviations * (step + step * step * 0.5 + 1.0);
            let moved = moved.max(quarters(simd, least)).min(MOST_DEVIATION);
            priors.squares = bytemuck::cast(has_group.select(new_squares, squares).to_array());
            priors.deviations = bytemuck::cast(has_group.select(moved, deviations).to_array());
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
        filter.priors[0].deviations[0] = std::array::from_fn(|life| PRIORS[1 + life].sqrt() as f32);
        let mut pass = filter.start(&filtered).unwrap();
        let mut lasting = [Belief { mean: 0.0, variance: PRIORS[0] as f32 }; 2];
        vectorised!(simd => for (place, row) in rows.iter().enumerate() {
            let (lasting, mut loading, mut at_hand) = (&mut lasting[row.group], [0.0], Vec::new());
            let mut found = pass.belief(simd, place, &[*lasting], &mut loading, &mut at_hand);
            found.add(*lasting, 1.0);
            let [mean, variance] = wanted[row.group].next().unwrap();
            assert!((f64::from(found.mean) - mean).abs() < 1e-3, "row {place}");
            assert!((f64::from(found.variance) - variance).abs() < 1e-3, "row {place}");
            let curvature = (found.variance + NOISE as f32).recip();
            let slope = (row.label as f32 - found.mean) * curvature;
            pass.learn(simd, &at_hand, slope, curvature);
            let covariance = lasting.variance * loading[0];
            lasting.mean += covariance * slope;
            lasting.variance -= covariance * covariance * curvature;
        });
    }
}
