//! One group's fading effects, and the steps of their Kalman filter, for four groups at a time.
//!
//! After a time Δ, an effect of lifetime τ keeps ρ = exp(−Δ/τ) of its mean, and its covariances return toward the prior.
//! Rows show only the sum of a group's effects, so those are far from independent. If they were taken to be, one bad day
//! would be put down to the long lifetimes, and remembered for weeks.
//!
//! The lasting effect stays in its table. The fading ones are held as a regression on it, as in the two-stage filter of
//! Friedland 1969, "Treatment of Bias in Recursive Filtering". Any prior variances then give a valid covariance.

use super::chronology::LIFETIMES;
use crate::predict::effects::inference::Belief;
use crate::simd::*;

pub type ByLifetime = [f32; LIFETIMES];

/// A vector has a *quarter* for each of so many groups, with a lane for each lifetime.
pub const QUARTERS: usize = LANES / LIFETIMES;

const NOTHING: ByLifetime = [0.0; LIFETIMES];
/// Keeps a step finite where the lasting effect holds all of a score's variance.
const LEAST_DIVISOR: f32 = 1e-4;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct FadingEffects {
    /// Given the lasting effect, their covariance is σ·(I − K)·σ, with the prior's standard deviations σ. These are the
    /// entries of the symmetric K that lie 0, 1 and 2 places to the right of its diagonal, wrapping around.
    known: [ByLifetime; 3],
    means: ByLifetime,
    /// Their slopes on the lasting effect.
    on_lasting: ByLifetime,
    /// The slopes by ln σ² of each mean and, in the form of `known`, of each variance.
    mean_slopes: ByLifetime,
    known_slopes: ByLifetime,
    /// The time that they are for.
    pub seen: f64,
    padding: f64,
}

/// The same, but for the time, with a group in each quarter.
#[derive(Clone, Copy)]
pub struct FourGroups<S: Simd> {
    known: [f32x16<S>; 3],
    means: f32x16<S>,
    on_lasting: f32x16<S>,
    mean_slopes: f32x16<S>,
    known_slopes: f32x16<S>,
}

/// How their effects bear on a row.
#[derive(Clone, Copy)]
pub struct FourBearings<S: Simd> {
    /// The share of each effect that is left at the row's time.
    kept: f32x16<S>,
    /// Each one's covariance with the row's score, given the lasting effect, over its σ.
    covariances: f32x16<S>,
    /// These fill their quarters: the mean and the variance of the fading effects' sum, given the lasting one at its
    /// mean; how far the score moves with the lasting effect; and that one's variance.
    mean: f32x16<S>,
    variance: f32x16<S>,
    pub lasting_loading: f32x16<S>,
    lasting_variance: f32x16<S>,
}

#[inline(always)]
pub fn quarters<S: Simd>(simd: S, [a, b, c, d]: [ByLifetime; QUARTERS]) -> f32x16<S> {
    let first = f32x4::load_array(simd, a).combine(f32x4::load_array(simd, b));
    first.combine(f32x4::load_array(simd, c).combine(f32x4::load_array(simd, d)))
}

/// Each quarter filled with one number.
#[inline(always)]
pub fn filled_quarters<S: Simd>(simd: S, [a, b, c, d]: [f32; QUARTERS]) -> f32x16<S> {
    quarters(simd, [[a; LIFETIMES], [b; LIFETIMES], [c; LIFETIMES], [d; LIFETIMES]])
}

#[inline(always)]
fn quarter<S: Simd>(vector: f32x16<S>, nth: usize) -> ByLifetime {
    vector.to_array().as_chunks().0[nth]
}

/// For each lifetime, the number of the one so many places later, wrapping around.
#[inline(always)]
fn later<S: Simd, const PLACES: usize>(vector: f32x16<S>) -> f32x16<S> {
    vector.slide_within_blocks::<PLACES>(vector)
}

/// Fills each quarter with its sum.
#[inline(always)]
fn sums<S: Simd>(vector: f32x16<S>) -> f32x16<S> {
    let pairs = vector + later::<S, 2>(vector);
    pairs + later::<S, 1>(pairs)
}

/// A vector's outer product with itself, in the form of `known`.
#[inline(always)]
fn squared<S: Simd>(vector: f32x16<S>) -> [f32x16<S>; 3] {
    [vector * vector, vector * later::<S, 1>(vector), vector * later::<S, 2>(vector)]
}

impl FadingEffects {
    pub const PRIOR: Self = Self {
        known: [NOTHING; 3],
        means: NOTHING,
        on_lasting: NOTHING,
        mean_slopes: NOTHING,
        known_slopes: NOTHING,
        seen: f64::MIN,
        padding: 0.0,
    };

    pub fn is_sound(&self) -> bool {
        let mut shares = self.known.as_flattened().iter().chain(&self.on_lasting);
        let others = [self.means, self.mean_slopes, self.known_slopes];
        shares.all(|share| share.abs() < 1e4)
            && others.as_flattened().iter().all(|number| number.abs() < 1e20)
            && self.seen.is_finite()
    }

    pub fn negate(&mut self) {
        self.means = self.means.map(|mean| -mean);
        self.mean_slopes = self.mean_slopes.map(|slope| -slope);
    }
}

impl<S: Simd> FourBearings<S> {
    /// What the fading effects add to beliefs that have the lasting ones: means, and variances that may be negative.
    #[inline(always)]
    pub fn added(&self) -> [f32x16<S>; 2] {
        let of_lasting = self.lasting_variance * (self.lasting_loading * self.lasting_loading - 1.0);
        [self.mean, self.variance + of_lasting]
    }

    /// That for one of the groups.
    #[inline(always)]
    pub fn added_by(&self, nth: usize) -> Belief {
        let [means, variances] = self.added();
        Belief { mean: means[nth * LIFETIMES], variance: variances[nth * LIFETIMES] }
    }
}

impl<S: Simd> FourGroups<S> {
    #[inline(always)]
    pub fn of(simd: S, [a, b, c, d]: [&FadingEffects; QUARTERS]) -> Self {
        macro_rules! gathered {
            ($($part:tt)+) => { quarters(simd, [a.$($part)+, b.$($part)+, c.$($part)+, d.$($part)+]) };
        }
        Self {
            known: [gathered!(known[0]), gathered!(known[1]), gathered!(known[2])],
            means: gathered!(means),
            on_lasting: gathered!(on_lasting),
            mean_slopes: gathered!(mean_slopes),
            known_slopes: gathered!(known_slopes),
        }
    }

    #[inline(always)]
    pub fn store(&self, nth: usize, group: &mut FadingEffects) {
        group.known = [quarter(self.known[0], nth), quarter(self.known[1], nth), quarter(self.known[2], nth)];
        group.means = quarter(self.means, nth);
        group.on_lasting = quarter(self.on_lasting, nth);
        group.mean_slopes = quarter(self.mean_slopes, nth);
        group.known_slopes = quarter(self.known_slopes, nth);
    }

    #[inline(always)]
    pub fn bearings(
        &self,
        deviations: f32x16<S>,
        kept: f32x16<S>,
        lasting_variance: f32x16<S>,
    ) -> FourBearings<S> {
        let loadings = deviations * kept;
        let [diagonal, next, opposite] = self.known;
        let known = (diagonal * loadings + opposite * later::<S, 2>(loadings))
            + (next * later::<S, 1>(loadings) + later::<S, 3>(next * loadings));
        FourBearings {
            kept,
            covariances: loadings - known,
            mean: sums(kept * self.means),
            variance: sums(deviations * deviations - loadings * known).max(0.0),
            lasting_loading: sums(kept * self.on_lasting) + 1.0,
            lasting_variance,
        }
    }

    #[inline(always)]
    pub fn fade(&mut self, kept: f32x16<S>) {
        let squares = squared(kept);
        for place in 0..squares.len() {
            self.known[place] *= squares[place];
        }
        self.means *= kept;
        self.on_lasting *= kept;
        self.mean_slopes *= kept;
        self.known_slopes *= squares[0];
    }

    /// Learns a row of this slope and curvature. Returns the slope of its log evidence by each ln σ².
    #[inline(always)]
    pub fn learn(
        &mut self,
        deviations: f32x16<S>,
        row: &FourBearings<S>,
        slope: f32,
        curvature: f32,
    ) -> f32x16<S> {
        let FourBearings { kept, covariances, lasting_loading, lasting_variance, .. } = *row;
        let one = f32x16::splat(kept.simd, 1.0);
        let with_lasting = lasting_variance * lasting_loading;
        let of_lasting = with_lasting * lasting_loading;
        let curvature_given_lasting = one * curvature / (one - of_lasting * curvature).max(LEAST_DIVISOR);
        let gains = deviations * covariances;
        self.means += (gains + with_lasting * self.on_lasting) * slope;
        self.on_lasting -= curvature_given_lasting * lasting_loading * gains;
        let squares = squared(covariances);
        for place in 0..squares.len() {
            self.known[place] += curvature_given_lasting * squares[place];
        }

        // These follow only the sum of the group's effects, which is close enough to steer the variances.
        let left = (one - (of_lasting + sums(kept * gains)) * curvature).max(0.0);
        let prior = deviations * deviations;
        let of_variance = prior * (one - kept * kept * self.known_slopes);
        let evidence_slopes =
            kept * self.mean_slopes * slope + of_variance * ((slope * slope - curvature) / 2.0);
        let of_covariance = kept * prior * (one - self.known_slopes);
        self.mean_slopes = (self.mean_slopes + of_covariance * slope) * left;
        self.known_slopes = one - (one - self.known_slopes) * left * left;
        evidence_slopes
    }
}
