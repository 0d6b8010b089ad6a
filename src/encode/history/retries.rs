//! Which rows of a batch were learned before.
//!
//! Two rows may be alike by chance, so one match says nothing. A batch is a retry where, time after time, its
//! rows are those that are kept, and chance cannot account for that.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::run::{SortedRun, latest_until};
use crate::hash::combine;

/// Fewer rows are always taken for new ones.
pub const FEWEST_ROWS: usize = 3;
/// The evidence that is needed, in bits. Three times in a row give it. With less, new rows would be dropped by chance.
const SURE: f64 = 24.0;
/// The bits from a time whose kept rows all come again: right after those of the time before, or after a gap.
const NEXT_TIME: f64 = 8.0;
const ANY_TIME: f64 = 1.0;
/// Among retried rows, one time in so many may have others, which came late.
const MATCHES_FOR_A_MISS: usize = 4;
/// Among the rows of one time, a retry is sought this many batches back.
const BATCHES_BACK: usize = 64;

/// How a batch's rows of one time compare with the kept ones.
#[derive(Clone, Copy, PartialEq)]
enum Overlap {
    /// So many of the first are the last that were kept; or all of them were kept, in this order.
    InOrder(usize),
    /// They are the kept ones in another order, of which so many differ.
    Reordered(usize),
    /// One side holds all the rows of the other.
    Within,
    None,
}

struct TimeSlice {
    rows: Range<usize>,
    kept: Vec<u64>,
    /// Whether no kept row lies between the batch's time before and this one.
    is_next: bool,
    found: Overlap,
}

/// The same for the same rows in any order; and the sum of its parts'.
pub fn digest(run: &SortedRun) -> u64 {
    let of_row = |row: usize| combine(run.times[row] as u64, run.fingerprint(row));
    (0..run.rows()).map(of_row).fold(0, u64::wrapping_add)
}

/// All of `given` if it occurs in `kept`, or else how much of its start `kept` ends with (Knuth, Morris and Pratt).
fn overlap(kept: &[u64], given: &[u64]) -> usize {
    let extend = |borders: &[usize], mut length: usize, next: u64| {
        while length > 0 && given[length] != next {
            length = borders[length - 1];
        }
        length + usize::from(given[length] == next)
    };
    let mut borders = vec![0];
    for &next in &given[1..] {
        borders.push(extend(&borders, borders[borders.len() - 1], next));
    }
    let mut length = 0;
    for &next in kept {
        length = extend(&borders, length, next);
        if length == given.len() {
            break;
        }
    }
    length
}

fn counted(rows: &[u64]) -> HashMap<u64, usize> {
    let mut counts = HashMap::new();
    rows.iter().for_each(|&row| *counts.entry(row).or_default() += 1);
    counts
}

/// Whether each of `given` has a row of its own in `kept`.
fn paired(kept: &[u64], given: &[u64]) -> Vec<bool> {
    let mut left = counted(kept);
    let mut take = |row: &u64| left.get_mut(row).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
    given.iter().map(&mut take).collect()
}

fn compare(kept: &[u64], given: &[u64]) -> Overlap {
    let fewer = kept.len().min(given.len());
    let in_order = if fewer > 0 { overlap(kept, given) } else { 0 };
    // Most rows fail the quick test, which is that the first of the fewer is among the others.
    let may_hold = || if kept.len() == fewer { given.contains(&kept[0]) } else { kept.contains(&given[0]) };
    let pairs = || paired(kept, given).into_iter().filter(|&is_kept| is_kept).count();
    if in_order < fewer && may_hold() && pairs() == fewer {
        if kept.len() == given.len() {
            return Overlap::Reordered(counted(kept).len());
        } else if in_order == 0 {
            return Overlap::Within;
        }
    }
    if in_order > 0 { Overlap::InOrder(in_order) } else { Overlap::None }
}

fn time_slices(runs: &[Arc<SortedRun>], batch: &SortedRun, given: &[u64]) -> Vec<TimeSlice> {
    let most = BATCHES_BACK * batch.rows();
    let mut cursors = vec![0; runs.len()];
    let mut end = 0;
    let slice = |times: &[i128]| {
        let rows = end..end + times.len();
        end = rows.end;
        // Rows of one time stay in the order in which they came. They are gathered from the last.
        let mut kept = Vec::new();
        let mut is_next = true;
        for (run, cursor) in runs.iter().zip(&mut cursors).rev() {
            let first = run.rows_before(times[0]);
            is_next &= first == *cursor;
            *cursor = run.rows_before(times[0] + 1);
            kept.extend((first..*cursor).rev().take(most - kept.len()).map(|row| run.fingerprint(row)));
        }
        kept.reverse();
        TimeSlice { found: compare(&kept, &given[rows.clone()]), rows, kept, is_next }
    };
    batch.times.chunk_by(|a, b| a == b).map(slice).collect()
}

/// The bits that it takes for two rows to be alike by chance.
fn surprise(rows: &[u64]) -> f64 {
    /// More rows would hardly change the estimate.
    const ENOUGH: usize = 10_000;
    let rows = &rows[..rows.len().min(ENOUGH)];
    let alike: usize = counted(rows).into_values().map(|count| count * count).sum();
    ((rows.len() * rows.len()) as f64 / alike as f64).log2()
}

/// Whether each row of `batch` is among those of `runs`, which hold all the rows from `kept_from` on.
pub fn retried(runs: &[Arc<SortedRun>], kept_from: i128, batch: &SortedRun) -> Vec<bool> {
    let mut is_retried = vec![false; batch.rows()];
    let given = Vec::from_iter((0..batch.rows()).map(|row| batch.fingerprint(row)));
    let time_slices = time_slices(runs, batch, &given);
    let is_match = |slice: &TimeSlice| slice.found != Overlap::None;
    let Some((first, last)) =
        time_slices.iter().position(is_match).zip(time_slices.iter().rposition(is_match))
    else {
        return is_retried;
    };
    let stretch = &time_slices[first..=last];
    let surprise = surprise(&given[time_slices[first].rows.start..time_slices[last].rows.end]);
    let mut evidence = 0.0;
    // Times at which rows could have been kept, and were not.
    let end = latest_until(runs, batch.times[batch.rows() - 1]);
    let outside = time_slices[..first].iter().chain(&time_slices[last + 1..]);
    let mut misses =
        outside.filter(|slice| (kept_from..=end).contains(&batch.times[slice.rows.start])).count();
    let mut matches = 0;
    for (place, TimeSlice { rows, kept, is_next, found }) in stretch.iter().enumerate() {
        // New rows may follow the retried ones only at the last time.
        let is_last = place + 1 == stretch.len();
        let whole_time = if *is_next || place == 0 { NEXT_TIME } else { ANY_TIME };
        matches += usize::from(*found != Overlap::None);
        match *found {
            Overlap::InOrder(count) if count == rows.len() && count == kept.len() => {
                evidence += whole_time + count as f64 * surprise
            }
            Overlap::InOrder(count) if count == rows.len() || is_last => {
                evidence += count as f64 * surprise - (kept.len() as f64).log2()
            }
            Overlap::Reordered(different) => evidence += whole_time + different as f64 * surprise,
            _ if is_last || place == 0 => {}
            _ => misses += 1,
        }
    }
    if evidence < SURE || MATCHES_FOR_A_MISS * misses > matches {
        return is_retried;
    }
    let is_reordered = stretch.iter().any(|slice| matches!(slice.found, Overlap::Reordered(_)));
    for TimeSlice { rows, kept, found, .. } in stretch {
        let own = &mut is_retried[rows.clone()];
        match *found {
            _ if is_reordered => own.copy_from_slice(&paired(kept, &given[rows.clone()])),
            Overlap::InOrder(count) => own[..count].fill(true),
            _ => {}
        }
    }
    // A retry that reaches back to the first rows that are kept goes on through those that are not.
    let start = batch.times[stretch[0].rows.start];
    if runs.iter().all(|run| run.rows_before(start) <= run.rows_before(kept_from)) {
        is_retried[..batch.rows_before(kept_from)].fill(true);
    }
    is_retried
}
