//! How much weight is one independent event.
//!
//! A weight may count events, or say how much one event matters; and a row may be there several times through
//! a join. Only independent events are evidence, so the data is asked which it holds. Each class has its own
//! answer, which makes a class weight, or a sampled class that is weighted back, a mere shift of the logit.

use rayon::prelude::*;

use super::outcome::Outcome;
use crate::math::{MOST_MULTIPLES, common_unit};

/// Rows that agree in features and label may be copies, or independent events whose features decide the label.
/// They are taken for copies up to this many, since a join seldom makes more.
const MOST_COPIES: f64 = 24.0;
/// Copies also need this many patterns for each of them. A small table of rules has fewer.
const PATTERNS_A_COPY: f64 = 8.0;
/// Weights that differ by less than this share differ only by rounding.
const ROUNDING: f64 = 0.01;
/// Fewer patterns of a class may have a common factor by chance, or by round numbers.
const LEAST_PATTERNS: usize = 20;
/// A pattern's events are copies if they disagree less than this share as often as any two events do. Even
/// features that tell rates of 0.05 from rates of 0.9 leave independent events about twice this share.
const DISAGREEMENT_OF_COPIES: f64 = 0.14;
/// Patterns of up to this many events tell best of copies. Larger ones may hold several events that each have some.
const SMALL_PATTERN: f64 = 3.0;
/// So many disagreements must be expected before their absence means something: by chance it is e^−10.
const TELLING_DISAGREEMENTS: f64 = 10.0;
/// The patterns of each class that decide how to count. More would only cost time.
const SAMPLED_PATTERNS: usize = 1 << 14;

/// How to count the events of a pattern.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CountingRule {
    /// Its weight is a number of units.
    Weights,
    /// Its rows are its events, and their weights are uneven.
    Rows,
    /// All its rows are copies of one.
    Copies,
}

#[derive(Clone, Copy, Debug)]
pub struct EventCounter {
    pub rule: CountingRule,
    /// The weight of a typical event of each class.
    pub units: [f64; 2],
}

/// The chance that two of a pattern's events differ in their label, summed over some patterns.
struct Disagreements {
    /// If all events were independent, and had the same chance.
    expected: f64,
    found: f64,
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
    let end = |class: usize| {
        let places = outcomes.iter().enumerate().filter(|(_, outcome)| outcome.0[class].weight > 0.0);
        places.map(|(place, _)| place).nth(SAMPLED_PATTERNS).unwrap_or(outcomes.len())
    };
    &outcomes[..end(0).max(end(1))]
}

/// For a number that is not negative. `round` would be a function call on the baseline of x86-64.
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

/// For rows of even weight: a row's weight, times the number of copies that all patterns of its class share.
fn units_of_even_rows(outcomes: &[Outcome], row_weights: [f64; 2]) -> [f64; 2] {
    // A class that is too rare to tell is taken to have as many copies as the other,
    let copies = by_class(|class| Some(common_factor(outcomes, class)? / row_weights[class]));
    [0, 1].map(|class| {
        let unit = copies[class] * row_weights[class];
        // unless one of its patterns has fewer.
        let has_fewer = weights_of(outcomes, class).any(|weight| weight <= (1.0 - ROUNDING) * unit);
        if has_fewer { row_weights[class] } else { unit }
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
    // By chance, Pearson's statistic is about 1 a pattern.
    rows().flatten().all(|rows| rows <= 1.0) || rows().map(pearson).sum::<f64>() < 0.5 * outcomes.len() as f64
}

/// Whether each event may well be there this many times, in the class that has fewer copies. The other may
/// have been oversampled any number of times.
fn may_be_copies(units: [f64; 2], row_weights: [f64; 2], patterns: usize) -> bool {
    let copies = f64::min(units[0] / row_weights[0], units[1] / row_weights[1]);
    copies <= (patterns as f64 / PATTERNS_A_COPY).clamp(1.0 + ROUNDING, MOST_COPIES)
}

impl EventCounter {
    /// The patterns must be in random order.
    pub fn of(outcomes: &[Outcome]) -> Self {
        let row_weights = weighted_means(outcomes, |outcome, class| outcome.0[class].row_weight);
        let presumed = Self::presumed(outcomes, row_weights);
        if presumed.are_copies(sample(outcomes)) {
            let units = weighted_means(outcomes, |outcome, class| outcome.0[class].weight);
            if may_be_copies(units, row_weights, outcomes.len()) {
                return Self { rule: CountingRule::Copies, units };
            }
        }
        presumed
    }

    /// From the weights and the numbers of rows alone, before the labels are compared.
    fn presumed(outcomes: &[Outcome], row_weights: [f64; 2]) -> Self {
        let counted = |units| Self { rule: CountingRule::Weights, units };
        if are_even(outcomes, row_weights) {
            // A plain log, perhaps with a class weight, or with every row several times after a join.
            let units = units_of_even_rows(sample(outcomes), row_weights);
            counted(if may_be_copies(units, row_weights, outcomes.len()) { units } else { row_weights })
        } else if are_sums(outcomes) {
            // A table of clicks and views for each ad, perhaps all times one factor. A class that is too rare to
            // show its factor gets the least unit in sight, so that none of its events is merged with another.
            let factors = [0, 1].map(|class| common_factor(outcomes, class));
            let least = factors.into_iter().flatten().fold(unit_of_sums(outcomes), f64::min);
            counted(factors.map(|factor| factor.unwrap_or(least)))
        } else {
            // A log whose rows have weights of importance, such as a decay with age.
            Self { rule: CountingRule::Rows, units: row_weights }
        }
    }

    /// Whether the supposed events of a pattern nearly always agree.
    fn are_copies(self, outcomes: &[Outcome]) -> bool {
        let of_small = self.disagreements(outcomes, SMALL_PATTERN);
        let Disagreements { expected, found } = if of_small.expected >= TELLING_DISAGREEMENTS {
            of_small
        } else {
            self.disagreements(outcomes, f64::INFINITY)
        };
        // Where one class has no pattern of several events, little is expected; but large patterns still tell.
        let is_large = |outcome: &Outcome| self.events(*outcome).iter().sum::<f64>() > SMALL_PATTERN;
        let can_tell = expected >= TELLING_DISAGREEMENTS || outcomes.iter().any(is_large);
        can_tell && found <= DISAGREEMENT_OF_COPIES * expected
    }

    /// Over the patterns of two to `most` events.
    fn disagreements(self, outcomes: &[Outcome], most: f64) -> Disagreements {
        let [mut patterns, mut shares, mut found] = [0.0; 3];
        for [negatives, positives] in outcomes.iter().map(|&outcome| self.events(outcome)) {
            let events = negatives + positives;
            if (2.0..=most).contains(&events) {
                patterns += 1.0;
                shares += positives / events;
                found += 2.0 * negatives * positives / (events * (events - 1.0));
            }
        }
        Disagreements { expected: 2.0 * shares * (1.0 - shares / f64::max(patterns, 1.0)), found }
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
        let events = match self.rule {
            CountingRule::Weights => {
                return [negative, positive]
                    .map(|units| if units > 0.0 { rounded(units).max(1.0) } else { 0.0 });
            }
            CountingRule::Copies => 1.0,
            CountingRule::Rows => {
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
