//! Whether whole numbers or dates are more than ids: the labels tell.

use std::collections::BTreeMap;
use std::ops::Range;

use super::kinds::Binning;
use super::sample::distinct_share;
use crate::data::time::TICKS;
use crate::features::rules::hour_and_day;
use crate::features::spec::{ColumnKind, ColumnSpec, LabelledNumber};

/// Enough to see that a column has few values.
pub(super) const MIN_VALUES: usize = 256;
/// The groups of neighbouring numbers whose labels are compared. More see finer patterns, and need more rows.
const GROUPS: usize = 8;
/// The standard errors by which groups must differ. Chance gives that in about one column of a thousand.
const CLEAR: f64 = 4.5;
/// Fewer days, or days of fewer rows, say too little of the week.
const MIN_DAYS: usize = 28;
const MIN_ROWS_A_DAY: f64 = 10.0;
/// A weekday that explains less of the variance among days is not worth a second feature in every row.
const WEEKLY_SHARE: f64 = 0.25;
/// Whole numbers in this range, in some unit from seconds to nanoseconds, are the years 2001 to 2100.
const UNIX_SECONDS: Range<f64> = 1e9..4.1e9;

/// Whether ids alone will do, since most values come again.
pub(super) fn mostly_repeat(observations: &[LabelledNumber]) -> bool {
    distinct_share(observations.iter().map(|observation| observation.0.to_bits())) < 0.5
}

/// The count and the sum of the values in each group.
fn totals(values: impl Iterator<Item = (i64, f64)>) -> BTreeMap<i64, (f64, f64)> {
    let mut totals: BTreeMap<i64, (f64, f64)> = BTreeMap::new();
    for (group, value) in values {
        let (count, sum) = totals.entry(group).or_default();
        *count += 1.0;
        *sum += value;
    }
    totals
}

/// The chi-square of the differences among some groups' mean labels, and its degrees of freedom.
fn chi_square(labels: &[f64], group_of: impl Fn(usize) -> i64) -> (f64, f64) {
    let mean = labels.iter().sum::<f64>() / labels.len() as f64;
    let variance = labels.iter().map(|label| (label - mean).powi(2)).sum::<f64>() / labels.len() as f64;
    let groups = totals(labels.iter().enumerate().map(|(place, label)| (group_of(place), label - mean)));
    (groups.values().map(|(count, sum)| sum * sum / count / variance).sum(), groups.len() as f64 - 1.0)
}

/// Whether dates come again, and their mean labels differ mostly for other reasons than the weekday.
pub(super) fn weekday_explains_little(rows: impl Iterator<Item = (Option<i128>, f32)>) -> bool {
    let labelled = rows.filter(|(_, label)| !label.is_nan());
    let mut days = totals(labelled.filter_map(|(time, label)| Some((hour_and_day(time?).1, label.into()))));
    days.retain(|_, (count, _)| *count >= MIN_ROWS_A_DAY);
    let weekdays = Vec::from_iter(days.keys().map(|day| day.rem_euclid(7)));
    let means = Vec::from_iter(days.values().map(|(count, sum)| sum / count));
    days.len() >= MIN_DAYS && chi_square(&means, |place| weekdays[place]).0 < WEEKLY_SHARE * days.len() as f64
}

/// Whether the mean labels of some groups differ by more than chance.
fn groups_differ(labels: &[f64], group_of: impl Fn(usize) -> i64) -> bool {
    let (chi_square, freedom) = chi_square(labels, group_of);
    freedom > 0.0 && chi_square > freedom + CLEAR * (2.0 * freedom).sqrt()
}

/// A spec for these numbers, if their labels follow the clock or their size.
pub(super) fn spec_for(name: &str, observations: &[LabelledNumber], binning: Binning) -> Option<ColumnSpec> {
    let mut distinct = observations.to_vec();
    distinct.sort_by(|a, b| a.0.total_cmp(&b.0));
    // Each value counts once, or the effect of a common id would pass for that of its neighbours.
    distinct.dedup_by_key(|observation| observation.0);
    let (numbers, labels): (Vec<f64>, Vec<f64>) =
        distinct.into_iter().map(|(number, label)| (number, f64::from(label))).unzip();
    let ends = [*numbers.first()?, *numbers.last()?];
    let counts_seconds = |ticks: &f64| ends.iter().all(|end| UNIX_SECONDS.contains(&(end / ticks)));
    let by_size = |place: usize| (place * GROUPS / numbers.len()) as i64;
    if let Some(ticks) = [1.0, 1e3, 1e6, 1e9].into_iter().find(counts_seconds) {
        let unit = TICKS / ticks as i128;
        let times = Vec::from_iter(numbers.iter().map(|&number| number as i128 * unit));
        // Within a day or two, the hour is only the size again.
        let has_days = hour_and_day(times[times.len() - 1]).1 - hour_and_day(times[0]).1 > 2;
        let by_hour = |place: usize| hour_and_day(times[place]).0;
        let by_weekday = |place: usize| hour_and_day(times[place]).1.rem_euclid(7);
        if has_days && (groups_differ(&labels, by_hour) || groups_differ(&labels, by_weekday)) {
            return Some(binning.calendar(name, &times, unit as f64));
        }
    }
    groups_differ(&labels, by_size).then(|| binning.binned(name, ColumnKind::IdsAndBins, &numbers))
}
