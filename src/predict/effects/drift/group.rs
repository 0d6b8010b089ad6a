//! One group's fading effects, and the steps of their Kalman filter.
//!
//! After a time Δ, an effect of lifetime τ keeps ρ = exp(−Δ/τ) of its mean, and its covariances return toward the prior.
//! Rows show only the sum of a group's effects, so those are far from independent. If they were taken to be, one bad day
//! would be put down to the long lifetimes, and remembered for weeks.
//!
//! The lasting effect stays in its table. The fading ones are held as a regression on it, as in the two-stage filter of
//! Friedland 1969, "Treatment of Bias in Recursive Filtering". Any prior variances then give a valid covariance.

use super::chronology::LIFETIMES;
use crate::predict::effects::inference::Belief;

pub type ByLifetime = [f32; LIFETIMES];

const NOTHING: ByLifetime = [0.0; LIFETIMES];
/// Keeps a step finite where the lasting effect holds all of a score's variance.
const LEAST_DIVISOR: f32 = 1e-4;

/// Unlike `array::from_fn`, it is always inlined.
#[inline(always)]
pub fn by_lifetime(number: impl Fn(usize) -> f32) -> ByLifetime {
    [number(0), number(1), number(2), number(3)]
}

#[inline(always)]
fn times(a: ByLifetime, b: ByLifetime) -> ByLifetime {
    by_lifetime(|life| a[life] * b[life])
}

/// `a + factor · b`.
#[inline(always)]
fn plus(a: ByLifetime, factor: f32, b: ByLifetime) -> ByLifetime {
    by_lifetime(|life| a[life] + factor * b[life])
}

#[inline(always)]
fn dot(a: ByLifetime, b: ByLifetime) -> f32 {
    let products = times(a, b);
    (products[0] + products[2]) + (products[1] + products[3])
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct FadingEffects {
    /// Given the lasting effect, their covariance is σ·(I − known)·σ, with the prior's standard deviations σ.
    known: [ByLifetime; LIFETIMES],
    means: ByLifetime,
    /// Their slopes on the lasting effect.
    on_lasting: ByLifetime,
    /// The slopes by ln σ² of each mean and, in the form of `known`, of each variance.
    mean_slopes: ByLifetime,
    known_slopes: ByLifetime,
}

/// How a group's effects bear on one row.
#[derive(Clone, Copy, Default)]
pub struct Bearing {
    /// The share of each effect that is left at the row's time.
    kept: ByLifetime,
    /// Each one's covariance with the row's score, given the lasting effect, over its σ.
    covariances: ByLifetime,
    /// The sum of the fading effects, given the lasting one at its mean.
    pub fading: Belief,
    /// How far the score moves with the lasting effect, and that one's variance.
    pub lasting_loading: f32,
    lasting_variance: f32,
}

impl Bearing {
    /// What the fading effects add to a belief that has the lasting one. Its variance may be negative.
    #[inline(always)]
    pub fn added(&self) -> Belief {
        let of_lasting = self.lasting_variance * (self.lasting_loading * self.lasting_loading - 1.0);
        Belief { mean: self.fading.mean, variance: self.fading.variance + of_lasting }
    }
}

impl FadingEffects {
    pub const PRIOR: Self = Self {
        known: [NOTHING; LIFETIMES],
        means: NOTHING,
        on_lasting: NOTHING,
        mean_slopes: NOTHING,
        known_slopes: NOTHING,
    };

    pub fn is_sound(&self) -> bool {
        let mut shares = self.known.as_flattened().iter().chain(&self.on_lasting);
        bytemuck::cast_slice::<_, f32>(&[*self]).iter().all(|number| number.abs() < 1e20)
            && shares.all(|share| share.abs() < 1e4)
    }

    pub fn negate(&mut self) {
        self.means = self.means.map(|mean| -mean);
        self.mean_slopes = self.mean_slopes.map(|slope| -slope);
    }

    #[inline(always)]
    pub fn bearing(&self, deviations: ByLifetime, kept: ByLifetime, lasting_variance: f32) -> Bearing {
        let loadings = times(deviations, kept);
        let mut known = NOTHING;
        for life in 0..LIFETIMES {
            known = plus(known, loadings[life], self.known[life]);
        }
        let variance = (dot(deviations, deviations) - dot(loadings, known)).max(0.0);
        Bearing {
            kept,
            covariances: plus(loadings, -1.0, known),
            fading: Belief { mean: dot(kept, self.means), variance },
            lasting_loading: 1.0 + dot(kept, self.on_lasting),
            lasting_variance,
        }
    }

    #[inline(always)]
    pub fn fade(&mut self, kept: ByLifetime) {
        for life in 0..LIFETIMES {
            self.known[life] = times(self.known[life], by_lifetime(|other| kept[other] * kept[life]));
        }
        self.means = times(self.means, kept);
        self.on_lasting = times(self.on_lasting, kept);
        self.mean_slopes = times(self.mean_slopes, kept);
        self.known_slopes = times(self.known_slopes, times(kept, kept));
    }

    /// Learns a row of this slope and curvature. Returns the slope of its log evidence by each ln σ².
    #[inline(always)]
    pub fn learn(&mut self, deviations: ByLifetime, row: &Bearing, slope: f32, curvature: f32) -> ByLifetime {
        let Bearing { kept, covariances, lasting_loading, lasting_variance, .. } = *row;
        let with_lasting = lasting_variance * lasting_loading;
        let of_lasting = with_lasting * lasting_loading;
        let curvature_given_lasting = curvature / (1.0 - curvature * of_lasting).max(LEAST_DIVISOR);
        let gains = times(deviations, covariances);
        self.means = plus(self.means, slope, plus(gains, with_lasting, self.on_lasting));
        self.on_lasting = plus(self.on_lasting, -curvature_given_lasting * lasting_loading, gains);
        for life in 0..LIFETIMES {
            let squares = by_lifetime(|other| covariances[other] * covariances[life]);
            self.known[life] = plus(self.known[life], curvature_given_lasting, squares);
        }

        // These follow only the sum of the group's effects, which is close enough to steer the variances.
        let left = (1.0 - curvature * (of_lasting + dot(kept, gains))).max(0.0);
        let mut evidence_slopes = NOTHING;
        for life in 0..LIFETIMES {
            let (prior, kept) = (deviations[life] * deviations[life], kept[life]);
            let of_variance = prior * (1.0 - kept * kept * self.known_slopes[life]);
            evidence_slopes[life] =
                slope * kept * self.mean_slopes[life] + (slope * slope - curvature) * of_variance / 2.0;
            let of_covariance = kept * prior * (1.0 - self.known_slopes[life]);
            self.mean_slopes[life] = (self.mean_slopes[life] + of_covariance * slope) * left;
            self.known_slopes[life] = 1.0 - (1.0 - self.known_slopes[life]) * left * left;
        }
        evidence_slopes
    }
}
