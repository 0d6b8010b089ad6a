//! Drawing one of some candidates, with a chance that is known exactly.
//!
//! The *incumbent* is the candidate whose score is highest after taking off its standard deviation. Each candidate weighs
//! its odds of truly being better than that one. For two candidates that is Thompson sampling, whose chances have no closed
//! form for more. The highest score would be a poor yardstick where it is unsure, since all others might then beat it.

use crate::error::{Error, Result, ensure};
use crate::hash::Purpose;
use crate::normal::logit_of_probit;

/// What the posterior's deviations are multiplied by. At 1, trying candidates costs more than it teaches; and far
/// below this, a new candidate is left to the floor.
const DEVIATION_FACTOR: f64 = 0.35;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice {
    /// Its place among the candidates.
    pub index: usize,
    /// The chance with which it was drawn.
    pub propensity: f64,
}

pub(super) fn cannot_choose(kind: &str) -> Error {
    Error::Unsupported(format!(
        "{kind} cannot choose, since it does not know how sure it is; use Effects, BoostedEffects or their regressors"
    ))
}

pub(super) fn check_request(candidates: usize, floor: f64) -> Result<()> {
    ensure!((0.0..=1.0).contains(&floor), "floor must be a share from 0 to 1, such as 0.05, not {floor:?}");
    ensure!(candidates > 0, "there are no candidates to choose from; pass at least one");
    Ok(())
}

/// The place of the first of the highest.
fn highest(numbers: &[f64]) -> usize {
    (0..numbers.len()).fold(0, |best, place| if numbers[place] > numbers[best] { place } else { best })
}

pub(super) fn incumbent(scores: &[f64], deviations: &[f64]) -> usize {
    highest(&Vec::from_iter(scores.iter().zip(deviations).map(|(score, deviation)| score - deviation)))
}

/// The weight of a candidate whose score is `gap` above the incumbent's, give or take `deviation`. A tie weighs 1.
pub(super) fn odds(gap: f64, deviation: f64) -> f64 {
    let deviations = gap / (DEVIATION_FACTOR * deviation).max(f64::MIN_POSITIVE);
    f64::from(logit_of_probit(deviations as f32)).exp()
}

/// The factor that makes chances of the weights, where those that would be under `least` are raised to it.
/// So a candidate that is tried for its own sake gets nothing more from the floor.
fn chance_per_weight(weights: &[f64], least: f64) -> f64 {
    let mut rising = weights.to_vec();
    rising.sort_unstable_by(f64::total_cmp);
    // Whichever of the lightest are raised, the rest share what is left. The right number gives the lowest factor.
    let mut rest = 0.0;
    let factor = |(raised, weight): (usize, &f64)| {
        rest += weight;
        (1.0 - least * raised as f64) / rest
    };
    rising.iter().enumerate().rev().map(factor).fold(f64::INFINITY, f64::min)
}

impl Choice {
    /// What a model that has learned nothing would choose.
    pub fn even(candidates: usize, floor: f64, seed: u64) -> Result<Self> {
        check_request(candidates, floor)?;
        Ok(Self::draw(&vec![1.0; candidates], floor, seed))
    }

    pub(super) fn draw(weights: &[f64], floor: f64, seed: u64) -> Self {
        let least = floor / weights.len() as f64;
        let factor = chance_per_weight(weights, least);
        let chance = |index: usize| (factor * weights[index]).max(least);
        // All 53 bits, so that a small chance too is met exactly.
        let uniform = (Purpose::Choice.seed(seed) >> 11) as f64 / (1u64 << 53) as f64;
        let mut below = 0.0;
        let reaches = |&index: &usize| {
            below += chance(index);
            uniform < below
        };
        // Rounding may leave the sum just short of 1.
        let index = (0..weights.len()).find(reaches).unwrap_or_else(|| highest(weights));
        Self { index, propensity: chance(index) }
    }
}
