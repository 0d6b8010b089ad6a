//! The end of a log, without the rows that a wrong clock dated later.
//!
//! A *stray* is one of a few rows that lie beyond a gap longer than the later half of the log took.
//! Once more than a few rows lie there, the log has resumed, and they are trusted.

/// So many rows may be strays in any log that is large enough: about a visit from one device.
const FEW_ROWS: usize = 30;
/// In a large batch, one row in so many may be a stray.
const LARGE_BATCH: usize = 100;
/// In a small log, no more than one row in so many is.
const SMALL_LOG: usize = 20;

/// The latest of `times`, in any order, that is no stray; minus infinity if there is none.
pub fn latest_trusted(times: impl IntoIterator<Item = f64>) -> f64 {
    let mut times = Vec::from_iter(times);
    if times.is_empty() {
        return f64::NEG_INFINITY;
    }
    let few = FEW_ROWS.max(times.len() / LARGE_BATCH).min(times.len() / SMALL_LOG);
    let middle = middle(&mut times, few);
    let start = times.len().saturating_sub(few + 1);
    times.select_nth_unstable_by(start, f64::total_cmp);
    let latest = &mut times[start..];
    latest.sort_unstable_by(f64::total_cmp);
    let is_gap = |pair: &&[f64]| pair[1] - pair[0] > (pair[0] - middle).max(0.0);
    latest.windows(2).find(is_gap).map_or(latest[latest.len() - 1], |pair| pair[0])
}

/// The median; or, where that ties with all but the `few` latest times, the time before it.
fn middle(times: &mut [f64], few: usize) -> f64 {
    let (earlier, &mut median, later) = times.select_nth_unstable_by(times.len() / 2, f64::total_cmp);
    if later.iter().filter(|&&time| time > median).count() > few {
        return median;
    }
    let before = || earlier.iter().copied().filter(|&time| time < median);
    // A few early rows may be strays themselves.
    if before().count() > few { before().fold(f64::NEG_INFINITY, f64::max) } else { median }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steady(start: f64, rows: u32) -> Vec<f64> {
        (0..rows).map(|row| start + f64::from(row)).collect()
    }

    #[test]
    fn a_few_rows_far_past_the_end_are_strays() {
        let times = [vec![9e9, 0.0, 2e9], steady(1e9, 1000), vec![0.0]].concat();
        assert_eq!(latest_trusted(times), 1e9 + 999.0);
        assert_eq!(latest_trusted([]), f64::NEG_INFINITY);
    }

    #[test]
    fn a_log_that_resumes_is_trusted_once_it_has_more_than_a_few_rows() {
        assert_eq!(latest_trusted([steady(0.0, 1000), steady(1e6, 30)].concat()), 999.0);
        assert_eq!(latest_trusted([steady(0.0, 1000), steady(1e6, 31)].concat()), 1e6 + 30.0);
    }

    #[test]
    fn a_tiny_log_has_no_strays_and_the_next_day_is_none() {
        assert_eq!(latest_trusted([0.0, 0.0, 1.0, 1e9]), 1e9);
        let days = [vec![0.0; 100], vec![1.0; 500], vec![2.0]].concat();
        assert_eq!(latest_trusted(days), 2.0);
    }
}
