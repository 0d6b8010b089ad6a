//! Which times of a log come from a wrong clock.
//!
//! A *stray* is one of a few rows that lie beyond a gap longer than the nearer half of the log took.
//! Once more than a few rows lie there, the log has resumed, and they are trusted.

/// So many rows may be strays in any log that is large enough: about a visit from one device.
const FEW_ROWS: usize = 30;
/// In a large batch, one row in so many may be a stray.
const LARGE_BATCH: usize = 100;
/// In a small log, no more than one row in so many is.
const SMALL_LOG: usize = 20;

/// The range of the times that are trusted, and how many rows lie in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    pub first: f64,
    pub last: f64,
    pub rows: usize,
}

impl Extent {
    fn reversed(self) -> Self {
        Self { first: -self.last, last: -self.first, ..self }
    }
}

/// The latest time that is no stray, among `times` in any order and those already `learned`; minus
/// infinity if there is none. A gap of up to `least_gap` never makes a stray.
///
/// A caller that gets its rows in batches must pass earlier strays again, or a log that resumes a
/// row at a time would never be trusted.
pub fn latest_trusted(times: impl IntoIterator<Item = f64>, learned: Option<Extent>, least_gap: f64) -> f64 {
    let mut times = Vec::from_iter(times);
    let rows = times.len() + learned.map_or(0, |learned| learned.rows);
    let few = FEW_ROWS.max(times.len() / LARGE_BATCH).min(rows / SMALL_LOG);
    let middle = match learned {
        Some(learned) => learned.first.midpoint(learned.last),
        None if times.is_empty() => return f64::NEG_INFINITY,
        None => middle(&mut times, few),
    };
    if let Some(learned) = learned {
        times.retain(|&time| time > learned.last);
        times.push(learned.last);
    }
    let start = times.len().saturating_sub(few + 1);
    times.select_nth_unstable_by(start, f64::total_cmp);
    let latest = &mut times[start..];
    latest.sort_unstable_by(f64::total_cmp);
    let is_gap = |pair: &&[f64]| pair[1] - pair[0] > least_gap.max(pair[0] - middle);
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

/// What is `learned` once `times` are added, without the strays at either end, such as rows dated 1970.
pub fn trusted(times: &[f64], learned: Option<Extent>, least_gap: f64) -> Option<Extent> {
    let last = latest_trusted(times.iter().copied(), learned, least_gap);
    let first = -latest_trusted(times.iter().map(|time| -time), learned.map(Extent::reversed), least_gap);
    let rows = times.iter().filter(|time| (first..=last).contains(*time)).count();
    (first <= last).then(|| Extent { first, last, rows: rows + learned.map_or(0, |learned| learned.rows) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steady(start: f64, rows: u32) -> Vec<f64> {
        (0..rows).map(|row| start + f64::from(row)).collect()
    }

    #[test]
    fn a_few_rows_far_from_either_end_are_strays() {
        let times = [vec![9e9, 0.0, 2e9], steady(1e9, 1000), vec![0.0]].concat();
        assert_eq!(trusted(&times, None, 0.0), Some(Extent { first: 1e9, last: 1e9 + 999.0, rows: 1000 }));
        assert_eq!(latest_trusted(times, None, 1e9), 2e9);
        assert_eq!(trusted(&[], None, 0.0), None);
    }

    #[test]
    fn a_log_that_resumes_is_trusted_once_it_has_more_than_a_few_rows() {
        let learned = trusted(&steady(0.0, 1000), None, 0.0);
        assert_eq!(latest_trusted([1e6, 1001.0], learned, 0.0), 1001.0);
        assert_eq!(latest_trusted(steady(1e6, 30), learned, 0.0), 999.0);
        assert_eq!(latest_trusted(steady(1e6, 31), learned, 0.0), 1e6 + 30.0);
    }

    #[test]
    fn a_tiny_log_has_no_strays_and_the_next_day_is_none() {
        assert_eq!(latest_trusted([0.0, 0.0, 1.0, 1e9], None, 0.0), 1e9);
        let days = [vec![0.0; 100], vec![1.0; 500], vec![2.0]].concat();
        assert_eq!(latest_trusted(days, None, 0.0), 2.0);
    }
}
