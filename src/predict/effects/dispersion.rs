//! How much weight is one independent event.
//!
//! A weight may count events, or say how much one event matters; and a row may be there several times through
//! a join. Only independent events are evidence, so the data is asked which it holds. Each class has its own
//! answer, which makes a class weight, or a sampled class that is weighted back, a mere shift of the logit.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::outcomes::Outcome;
use crate::math::{MOST_MULTIPLES, common_unit};

/// A table whose every event is there more often than this is taken at its word: its features decide its label.
const MOST_COPIES: f64 = 24.0;
/// And so is one with fewer patterns than this for each copy, as a small table of rules has.
const PATTERNS_A_COPY: f64 = 8.0;
/// Fewer patterns of a class may have a common factor by chance, or by round numbers.
const LEAST_PATTERNS: usize = 20;
/// Events that disagree less than this share as often as independent ones would are copies. Even where
/// the features tell rates of 0.05 from rates of 0.9, independent events disagree twice as often.
const DISAGREEMENT_OF_COPIES: f64 = 0.14;

/// How to count the events of a pattern.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counting {
    /// Its weight is a number of units.
    Weights,
    /// Its rows are its events, and their weights are uneven.
    Rows,
    /// All its rows are copies of one.
    Patterns,
}

#[derive(Clone, Copy, Debug)]
pub struct Dispersion {
    pub counting: Counting,
    /// The weight of a typical event of each class.
    pub units: [f64; 2],
}

/// A figure for each class. One that has no rows gets the other's.
fn by_class(figure: impl Fn(usize) -> Option<f64>) -> [f64; 2] {
    let [negative, positive] = [0, 1].map(figure);
    [negative.or(positive), positive.or(negative)].map(|figure| figure.unwrap_or(1.0))
}

/// The mean of a figure over the patterns, each by its weight in a class.
fn weighted_means(outcomes: &[Outcome], figure: impl Fn(Outcome, usize) -> f32) -> [f64; 2] {
    let mut sums = [0.0; 2];
    let mut weights = [0.0; 2];
    for &outcome in outcomes {
        for (class, weight) in outcome.weights().into_iter().enumerate() {
            sums[class] += weight * f64::from(figure(outcome, class));
            weights[class] += weight;
        }
    }
    by_class(|class| (weights[class] > 0.0).then(|| sums[class] / weights[class]))
}

/// The first of some patterns in random order: enough to judge each class by.
fn sample(outcomes: &[Outcome]) -> &[Outcome] {
    const ENOUGH: usize = 1 << 14;
    let end = |class: usize| {
        let places = outcomes.iter().enumerate().filter(|(_, outcome)| outcome.0[class].weight > 0.0);
        places.map(|(place, _)| place).nth(ENOUGH).unwrap_or(outcomes.len())
    };
    &outcomes[..end(0).max(end(1))]
}

/// `round` is a call on the baseline of x86-64.
fn rounded(number: f64) -> f64 {
    (number + 0.5) as i64 as f64
}

fn weights_of(outcomes: &[Outcome], class: usize) -> impl Iterator<Item = f64> + Clone {
    outcomes.iter().map(move |outcome| outcome.weights()[class]).filter(|&weight| weight > 0.0)
}

/// The largest weight of which each pattern's in a class is a whole multiple, if there are enough to tell.
fn common_factor(outcomes: &[Outcome], class: usize) -> Option<f64> {
    let weights = weights_of(outcomes, class);
    let factor = common_unit(weights.clone())?;
    let mut telling = weights.filter(|weight| weight / factor <= f64::from(MOST_MULTIPLES));
    telling.nth(LEAST_PATTERNS - 1).map(|_| factor)
}

/// The unit of sums that show none: 1, as in counts, unless most of a class's are smaller.
fn unit_of_sums(outcomes: &[Outcome]) -> f64 {
    let median = |class| {
        let mut weights = Vec::from_iter(weights_of(outcomes, class));
        let middle = weights.len().checked_sub(1)? / 2;
        Some(*weights.select_nth_unstable_by(middle, f64::total_cmp).1)
    };
    by_class(median).into_iter().fold(1.0, f64::min)
}

/// Whether all the rows of each class weigh the same.
fn are_even(outcomes: &[Outcome], row_weights: [f64; 2]) -> bool {
    let usual = row_weights.map(|weight| weight as f32);
    outcomes.par_iter().with_min_len(1 << 14).all(|outcome| {
        outcome.0.iter().zip(usual).fold(true, |all, (total, usual)| {
            // Both hold only if the mean weight and the mean square are the usual ones.
            let is_near = |sum: f32| (sum - usual * total.rows).abs() <= 1e-4 * usual * total.rows;
            all & is_near(total.weight) & is_near(total.row_weight * total.rows)
        })
    })
}

/// Whether rows stand for sums of events: there is at most one for each pattern and class, or, as with a sum
/// for each day, the classes share a pattern's rows more evenly than chance would deal them.
fn are_sums(outcomes: &[Outcome]) -> bool {
    let rows = || outcomes.iter().map(|outcome| outcome.0.map(|total| f64::from(total.rows)));
    let [negatives, positives] = rows().fold([0.0; 2], |[a, b], [c, d]| [a + c, b + d]);
    let share = positives / (negatives + positives);
    let pearson = |[negatives, positives]: [f64; 2]| {
        let rows = negatives + positives;
        (positives - rows * share).powi(2) / (rows * share * (1.0 - share))
    };
    rows().flatten().all(|rows| rows <= 1.0) || rows().map(pearson).sum::<f64>() < 0.5 * outcomes.len() as f64
}

/// Whether each event may well be there this many times, in the class that has fewer copies. The other may
/// have been oversampled any number of times.
fn may_be_copies(units: [f64; 2], row_weights: [f64; 2], patterns: usize) -> bool {
    let copies = f64::min(units[0] / row_weights[0], units[1] / row_weights[1]);
    copies <= (patterns as f64 / PATTERNS_A_COPY).clamp(1.001, MOST_COPIES)
}

impl Dispersion {
    /// The patterns must be in random order.
    pub fn of(outcomes: &[Outcome]) -> Self {
        let row_weights = weighted_means(outcomes, |outcome, class| outcome.0[class].row_weight);
        let presumed = Self::presumed(outcomes, row_weights);
        if presumed.are_copies(sample(outcomes)) {
            let units = weighted_means(outcomes, |outcome, class| outcome.0[class].weight);
            if may_be_copies(units, row_weights, outcomes.len()) {
                return Self { counting: Counting::Patterns, units };
            }
        }
        presumed
    }

    /// By the weights and the rows alone, before the labels are asked.
    fn presumed(outcomes: &[Outcome], row_weights: [f64; 2]) -> Self {
        let counted = |units| Self { counting: Counting::Weights, units };
        if are_even(outcomes, row_weights) {
            let outcomes = sample(outcomes);
            let [negative, positive] = [0, 1].map(|class| common_factor(outcomes, class));
            // A class that is too rare to tell has been copied as often as the other, if it can have been.
            let copies = by_class(|class| Some([negative, positive][class]? / row_weights[class]));
            let units = [0, 1].map(|class| {
                let unit = copies[class] * row_weights[class];
                if weights_of(outcomes, class).all(|weight| weight > 0.99 * unit) {
                    unit
                } else {
                    row_weights[class]
                }
            });
            counted(if may_be_copies(units, row_weights, outcomes.len()) { units } else { row_weights })
        } else if are_sums(outcomes) {
            let factors = [0, 1].map(|class| common_factor(outcomes, class));
            let usual = factors.into_iter().flatten().fold(unit_of_sums(outcomes), f64::min);
            counted(factors.map(|factor| factor.unwrap_or(usual)))
        } else {
            Self { counting: Counting::Rows, units: row_weights }
        }
    }

    /// Whether the supposed events of a pattern nearly always agree.
    fn are_copies(self, outcomes: &[Outcome]) -> bool {
        /// Small patterns tell best, since large ones may hold several events that each have copies.
        const SMALL: f64 = 3.0;
        /// The disagreements to be expected before their absence means something.
        const ENOUGH: f64 = 10.0;
        let [expected, found] = Some(self.disagreements(outcomes, SMALL))
            .filter(|[expected, _]| *expected >= ENOUGH)
            .unwrap_or_else(|| self.disagreements(outcomes, f64::INFINITY));
        let is_heavy = |outcome: &Outcome| self.events(*outcome).iter().sum::<f64>() > SMALL;
        // With no patterns of several events in one class, nothing is expected; but heavy ones still tell.
        (expected >= ENOUGH || outcomes.iter().any(is_heavy)) && found <= DISAGREEMENT_OF_COPIES * expected
    }

    /// Over the patterns of two to `most` events: the chance that two of a pattern's events differ, as
    /// it would be if all were independent and alike, and as it is.
    fn disagreements(self, outcomes: &[Outcome], most: f64) -> [f64; 2] {
        let [mut patterns, mut shares, mut found] = [0.0; 3];
        for [negatives, positives] in outcomes.iter().map(|&outcome| self.events(outcome)) {
            let events = negatives + positives;
            if (2.0..=most).contains(&events) {
                patterns += 1.0;
                shares += positives / events;
                found += 2.0 * negatives * positives / (events * (events - 1.0));
            }
        }
        [2.0 * shares * (1.0 - shares / f64::max(patterns, 1.0)), found]
    }

    pub fn all_events(self, outcomes: &[Outcome]) -> f64 {
        outcomes.iter().flat_map(|&outcome| self.events(outcome)).sum()
    }

    /// The whole number of a pattern's events in each class. A single event that has both labels, as
    /// rows that cannot be told from copies do, counts in its heavier class.
    #[inline]
    pub fn events(self, outcome: Outcome) -> [f64; 2] {
        let weights = outcome.weights();
        let [negative, positive] = [0, 1].map(|class| weights[class] / self.units[class]);
        let events = match self.counting {
            Counting::Weights => {
                return [negative, positive]
                    .map(|units| if units > 0.0 { rounded(units).max(1.0) } else { 0.0 });
            }
            Counting::Patterns => 1.0,
            Counting::Rows => {
                let row = |class: usize| f64::from(outcome.0[class].row_weight) / self.units[class];
                ((negative + positive).powi(2) / (negative * row(0) + positive * row(1))).round().max(1.0)
            }
        };
        let positives = (events * positive / (negative + positive)).round();
        let positives =
            if events > 1.0 && outcome.is_mixed() { positives.clamp(1.0, events - 1.0) } else { positives };
        [events - positives, positives]
    }
}

/// What a model divides weights by, so that a typical event weighs 1.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
pub struct WeightScale {
    /// A positive event's unit over a negative one's. The effects are learned without it, so it stays as
    /// the first rows set it, and multiplies the odds of every prediction.
    pub odds: f64,
    /// Of all the weights so far, with the positive ones divided by `odds`: their sum, and that of each times its unit.
    weight: f64,
    squares: f64,
}

impl WeightScale {
    pub const UNSET: Self = Self { odds: 1.0, weight: 0.0, squares: 0.0 };

    pub fn starting(dispersion: Dispersion) -> Self {
        Self { odds: dispersion.units[1] / dispersion.units[0], ..Self::UNSET }
    }

    /// With the same odds, and no weights so far.
    pub fn restarted(self) -> Self {
        Self { odds: self.odds, ..Self::UNSET }
    }

    pub fn is_sound(self) -> bool {
        (1e-100..1e100).contains(&self.odds)
            && [self.weight, self.squares].iter().all(|sum| (0.0..1e200).contains(sum))
    }

    /// The scale after some more patterns.
    pub fn with(mut self, outcomes: &[Outcome], dispersion: Dispersion) -> Self {
        let totals =
            outcomes.iter().map(|outcome| outcome.weights()).fold([0.0; 2], |[a, b], [c, d]| [a + c, b + d]);
        for (class, odds) in [1.0, self.odds].into_iter().enumerate() {
            let weight = totals[class] / odds;
            self.weight += weight;
            self.squares += weight * dispersion.units[class] / odds;
        }
        self
    }

    /// What each class's weights are divided by.
    pub fn units(self) -> [f64; 2] {
        let unit = if self.squares > 0.0 { self.squares / self.weight } else { 1.0 };
        [unit, unit * self.odds]
    }
}
