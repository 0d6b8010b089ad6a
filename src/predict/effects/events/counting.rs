//! How much weight is one independent event.
//!
//! A weight may count events, or say how much one event matters; and a row may be there several times through
//! a join. Only independent events are evidence, so the data is asked which it holds. Each class has its own
//! answer, which makes a class weight, or a sampled class that is weighted back, a mere shift of the logit.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::outcome::{OUTCOMES_A_TASK, Outcome, PatternOutcomes, class_of};
use crate::math::{MOST_MULTIPLES, common_unit};
use crate::runtime::Tasks;

/// Rows that agree in features and label may be copies, or independent events whose features decide the label.
/// They are taken for copies up to this many, since a join seldom makes more.
const MOST_COPIES: f64 = 24.0;
/// Copies also need this many patterns for each of them. A small table of rules has fewer.
const PATTERNS_A_COPY: f64 = 8.0;
/// Weights that differ by less than this share differ only by rounding.
const ROUNDING: f64 = 0.01;
/// Fewer outcomes of a class may have a common factor by chance, or by round numbers.
const LEAST_OUTCOMES: usize = 20;
/// A pattern's events are copies if they disagree less than this share as often as any two events do. Even
/// features that tell rates of 0.05 from rates of 0.9 leave independent events about twice this share.
const DISAGREEMENT_OF_COPIES: f64 = 0.14;
/// Patterns of up to this many events tell best of copies. Larger ones may hold several events that each have some.
const SMALL_PATTERN: f64 = 3.0;
/// So many disagreements must be expected before their absence means something: by chance it is e^−10.
const TELLING_DISAGREEMENTS: f64 = 10.0;
/// The outcomes of each class that decide how to count. More would only cost time.
const SAMPLED_OUTCOMES: usize = 1 << 14;
/// Numbers that occur in one pattern only are miscounted if they come to more events than this each.
const EVENTS_OF_A_LONE_NUMBER: f64 = 1.2;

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

#[derive(Clone, Debug)]
pub struct EventCounter {
    pub rule: CountingRule,
    /// The weight of a typical event of each class.
    pub units: Vec<f64>,
}

/// The chance that two of a pattern's events differ in their label, summed over some patterns.
struct Disagreements {
    /// If all events were independent, and had the same chances.
    expected: f64,
    found: f64,
}

/// A sum for each label, by its bits.
type ByLabel = BTreeMap<u32, f64>;

/// A class that has no figure gets the least of the others', or else `otherwise`.
fn completed(figures: impl Iterator<Item = Option<f64>>, otherwise: f64) -> Vec<f64> {
    let figures = Vec::from_iter(figures);
    let least = figures.iter().flatten().copied().reduce(f64::min).unwrap_or(otherwise);
    figures.into_iter().map(|figure| figure.unwrap_or(least)).collect()
}

/// The mean of a figure over each class's outcomes, by their weights.
fn weighted_means(outcomes: PatternOutcomes, figure: fn(&Outcome) -> f32) -> Vec<f64> {
    let sums = outcomes.sums_by_class(|outcome| f64::from(outcome.weight) * f64::from(figure(outcome)));
    let weights = outcomes.sums_by_class(|outcome| outcome.weight.into());
    completed(sums.iter().zip(weights).map(|(sum, weight)| (weight > 0.0).then(|| sum / weight)), 1.0)
}

/// The first of some patterns in random order: enough to judge each class by.
fn sample(outcomes: PatternOutcomes) -> PatternOutcomes {
    let mut seen = vec![0; outcomes.classes];
    let mut lacking = outcomes.classes;
    let is_enough = |pattern: &[Outcome]| {
        for outcome in pattern {
            seen[outcomes.class(outcome)] += 1;
            lacking -= usize::from(seen[outcomes.class(outcome)] == SAMPLED_OUTCOMES);
        }
        lacking == 0
    };
    outcomes
        .patterns()
        .position(is_enough)
        .map_or(outcomes, |last| outcomes.before(outcomes.starts[last + 1] as usize))
}

/// For a number that is not negative. `round` would be a function call on the baseline of x86-64.
fn rounded(number: f64) -> f64 {
    (number + 0.5) as i64 as f64
}

fn weights_by_class(outcomes: PatternOutcomes) -> Vec<Vec<f64>> {
    let mut weights = vec![Vec::new(); outcomes.classes];
    outcomes.all.iter().for_each(|outcome| weights[outcomes.class(outcome)].push(outcome.weight.into()));
    weights
}

/// The largest weight of which each of these is a whole multiple, if there are enough to tell.
fn common_factor(weights: &[f64]) -> Option<f64> {
    let factor = common_unit(weights.iter().copied())?;
    let mut telling = weights.iter().filter(|&weight| weight / factor <= f64::from(MOST_MULTIPLES));
    telling.nth(LEAST_OUTCOMES - 1).map(|_| factor)
}

/// For rows that are sums, perhaps all times one factor. A class that is too rare to show its factor gets the least
/// unit in sight, so that none of its events is merged with another: 1, as in counts, unless most weights are smaller.
fn units_of_sums(outcomes: PatternOutcomes) -> Vec<f64> {
    let mut weights = weights_by_class(outcomes);
    let factors = Vec::from_iter(weights.iter().map(|weights| common_factor(weights)));
    let medians = weights.iter_mut().filter_map(|weights| {
        let middle = weights.len().checked_sub(1)? / 2;
        Some(*weights.select_nth_unstable_by(middle, f64::total_cmp).1)
    });
    let least = medians.chain(factors.iter().flatten().copied()).fold(1.0, f64::min);
    factors.into_iter().map(|factor| factor.unwrap_or(least)).collect()
}

/// Whether all the rows of each class weigh the same.
fn are_even(outcomes: PatternOutcomes, row_weights: &[f64]) -> bool {
    let is_even = |outcome: &Outcome| {
        let usual = row_weights[outcomes.class(outcome)] as f32 * outcome.rows;
        // Both hold only if the mean weight and the mean square are the usual ones.
        let is_near = |sum: f32| (sum - usual).abs() <= 1e-4 * usual;
        is_near(outcome.weight) & is_near(outcome.row_weight * outcome.rows)
    };
    outcomes.all.par_chunks(OUTCOMES_A_TASK).all_hold(|some| some.iter().all(is_even))
}

/// For rows of even weight: a row's weight, times the number of copies that all outcomes of its class share.
fn units_of_even_rows(outcomes: PatternOutcomes, row_weights: &[f64]) -> Vec<f64> {
    let weights = weights_by_class(outcomes);
    // A class that is too rare to tell is taken to have as many copies as the others,
    let copies = weights.iter().zip(row_weights).map(|(weights, row)| Some(common_factor(weights)? / row));
    let unit = |(class, copies): (usize, f64)| {
        let unit = copies * row_weights[class];
        // unless one of its outcomes has fewer.
        let has_fewer = weights[class].iter().any(|&weight| weight <= (1.0 - ROUNDING) * unit);
        if has_fewer { row_weights[class] } else { unit }
    };
    completed(copies, 1.0).into_iter().enumerate().map(unit).collect()
}

/// Whether rows stand for sums of events: there is at most one for each outcome, or, as with a sum for each day,
/// the labels share a pattern's rows more evenly than chance would deal them.
fn are_sums(outcomes: PatternOutcomes) -> bool {
    if outcomes.all.iter().all(|outcome| outcome.rows <= 1.0) {
        return true;
    }
    let outcomes = sample(outcomes);
    let mut totals = ByLabel::new();
    for outcome in outcomes.all {
        *totals.entry(outcome.label.to_bits()).or_default() += f64::from(outcome.rows);
    }
    let all_rows: f64 = totals.values().sum();
    let pearson = |pattern: &[Outcome]| {
        let rows: f64 = pattern.iter().map(|outcome| f64::from(outcome.rows)).sum();
        let expected = |outcome: &Outcome| rows * totals[&outcome.label.to_bits()] / all_rows;
        pattern.iter().map(|outcome| f64::from(outcome.rows).powi(2) / expected(outcome)).sum::<f64>() - rows
    };
    // By chance, Pearson's statistic is about 1 for each pattern and each label but one.
    outcomes.patterns().map(pearson).sum::<f64>() < 0.5 * outcomes.count() as f64 * (totals.len() - 1) as f64
}

/// If the lightest rows come only in sets that weigh as much as a whole row, as when they were oversampled and then
/// weighted back: the weight of such a set.
fn unit_of_light_copies(outcomes: PatternOutcomes) -> Option<f64> {
    let weights = Vec::from_iter(outcomes.all.iter().map(|outcome| f64::from(outcome.weight)));
    let lightest = outcomes.all.iter().map(|outcome| f64::from(outcome.row_weight)).reduce(f64::min)?;
    common_factor(&weights).filter(|unit| (1.0 + ROUNDING..=MOST_COPIES).contains(&(unit / lightest)))
}

/// Whether each event may well be there this many times, in the class that has fewest copies. The others may
/// have been oversampled any number of times.
fn may_be_copies(units: &[f64], row_weights: &[f64], patterns: usize) -> bool {
    let copies = units.iter().zip(row_weights).map(|(unit, row)| unit / row).fold(f64::INFINITY, f64::min);
    copies <= (patterns as f64 / PATTERNS_A_COPY).clamp(1.0 + ROUNDING, MOST_COPIES)
}

/// The outcomes whose number no other pattern has. Two independent events hardly ever share such a number, unless
/// their features decide it, as a product does its price. Those that have far more rows than is usual are left out.
fn lone_numbers(outcomes: PatternOutcomes) -> Vec<Outcome> {
    let mut sorted = outcomes.all.to_vec();
    sorted.sort_unstable_by(|a, b| a.label.total_cmp(&b.label));
    let runs = sorted.chunk_by(|a, b| a.label == b.label);
    let mut lone = Vec::from_iter(runs.filter(|alike| alike.len() == 1).map(|alike| alike[0]));
    lone.sort_by(|a, b| a.rows.total_cmp(&b.rows));
    let usual_rows = lone.get(lone.len() / 2).map_or(1.0, |outcome| outcome.rows);
    lone.retain(|outcome| f64::from(outcome.rows / usual_rows) <= MOST_COPIES);
    lone
}

impl EventCounter {
    /// The patterns must be in random order.
    pub fn of(outcomes: PatternOutcomes) -> Self {
        let row_weights = weighted_means(outcomes, |outcome| outcome.row_weight);
        let presumed = Self::presumed(outcomes, &row_weights);
        if presumed.are_copies(sample(outcomes)) {
            let units = weighted_means(outcomes, |outcome| outcome.weight);
            if may_be_copies(&units, &row_weights, outcomes.count()) {
                return Self { rule: CountingRule::Copies, units };
            }
        }
        match outcomes.classes {
            1 => presumed.corrected_by(&lone_numbers(sample(outcomes)), row_weights),
            _ => presumed,
        }
    }

    /// From the weights and the numbers of rows alone, before the labels are compared.
    fn presumed(outcomes: PatternOutcomes, row_weights: &[f64]) -> Self {
        let counted = |units| Self { rule: CountingRule::Weights, units };
        if are_even(outcomes, row_weights) {
            // A plain log, perhaps with a class weight, or with every row several times after a join.
            let units = units_of_even_rows(sample(outcomes), row_weights);
            counted(if may_be_copies(&units, row_weights, outcomes.count()) {
                units
            } else {
                row_weights.to_vec()
            })
        } else if are_sums(outcomes) {
            // A table of clicks and views for each ad.
            counted(units_of_sums(outcomes))
        } else if let Some(unit) = unit_of_light_copies(sample(outcomes)) {
            counted(vec![unit; outcomes.classes])
        } else {
            // A log whose rows have weights of importance, such as a decay with age.
            Self { rule: CountingRule::Rows, units: row_weights.to_vec() }
        }
    }

    /// A count under which each of some `lone` numbers is one event.
    fn corrected_by(self, lone: &[Outcome], row_weights: Vec<f64>) -> Self {
        let are_single = |counter: &Self| {
            lone.iter().map(|outcome| counter.events(outcome)).sum::<f64>()
                <= EVENTS_OF_A_LONE_NUMBER * lone.len() as f64
        };
        if lone.len() < LEAST_OUTCOMES || are_single(&self) {
            return self;
        }
        let by_rows = Self { rule: CountingRule::Rows, units: row_weights };
        let heaviest = lone.iter().map(|outcome| outcome.weight.into()).fold(0.0, f64::max);
        if are_single(&by_rows) {
            by_rows
        } else {
            Self { rule: CountingRule::Weights, units: vec![heaviest] }
        }
    }

    /// Whether the supposed events of a pattern nearly always agree.
    fn are_copies(&self, outcomes: PatternOutcomes) -> bool {
        let of_small = self.disagreements(outcomes, SMALL_PATTERN);
        let Disagreements { expected, found } = if of_small.expected >= TELLING_DISAGREEMENTS {
            of_small
        } else {
            self.disagreements(outcomes, f64::INFINITY)
        };
        // Where one class has no pattern of several events, little is expected; but large patterns still tell.
        let is_large = |pattern| self.pattern_events(pattern) > SMALL_PATTERN;
        let can_tell = expected >= TELLING_DISAGREEMENTS || outcomes.patterns().any(is_large);
        can_tell && found <= DISAGREEMENT_OF_COPIES * expected
    }

    /// Over the patterns of two to `most` events.
    fn disagreements(&self, outcomes: PatternOutcomes, most: f64) -> Disagreements {
        let [mut patterns, mut found] = [0.0; 2];
        let [mut shares, mut of_all] = [ByLabel::new(), ByLabel::new()];
        for pattern in outcomes.patterns() {
            let events = self.pattern_events(pattern);
            for outcome in pattern.iter().filter(|_| outcomes.classes == 1) {
                *of_all.entry(outcome.label.to_bits()).or_default() +=
                    self.events(outcome) / events / outcomes.count() as f64;
            }
            if (2.0..=most).contains(&events) {
                patterns += 1.0;
                for outcome in pattern {
                    let own = self.events(outcome);
                    *shares.entry(outcome.label.to_bits()).or_default() += own / events;
                    found += own * (events - own) / (events * (events - 1.0));
                }
            }
        }
        // Numbers share one unit, so that copies of only some of them show only beside all the patterns.
        let chance = |label: &u32, share: f64| of_all.get(label).copied().unwrap_or(share / patterns);
        Disagreements {
            expected: shares.iter().map(|(label, &share)| share * (1.0 - chance(label, share))).sum(),
            found,
        }
    }

    pub fn all_events(&self, outcomes: PatternOutcomes) -> f64 {
        outcomes.patterns().map(|pattern| self.pattern_events(pattern)).sum()
    }

    /// A whole number. Rows that cannot be told from copies are one event, even if their labels differ.
    #[inline]
    pub fn pattern_events(&self, pattern: &[Outcome]) -> f64 {
        match self.rule {
            CountingRule::Copies => 1.0,
            _ => pattern.iter().map(|outcome| self.events(outcome)).sum(),
        }
    }

    /// Likewise, in a pattern of several.
    #[inline]
    pub fn events(&self, outcome: &Outcome) -> f64 {
        let unit = match self.rule {
            CountingRule::Rows => outcome.row_weight.into(),
            _ => self.units[class_of(outcome.label, self.units.len())],
        };
        rounded(f64::from(outcome.weight) / unit).max(1.0)
    }
}
