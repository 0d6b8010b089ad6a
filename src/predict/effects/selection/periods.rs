//! Variables that only tell the period, in a model that has a time.
//!
//! A log of one year has each month once, and each level of a rising price index. What happened then cannot be told
//! from the drift of that time. A lasting effect would remember it for good, and be confidently wrong when the value
//! comes again. So such a variable is left out, and the fading effects do its work. A weekday keeps coming back, and stays.

use crate::predict::effects::Grouping;

/// The rows are cut by time into so many stretches, of at least so many rows. There must be a few to tell.
const STRETCHES: usize = 256;
const LEAST_ROWS: usize = 16;
const LEAST_STRETCHES: usize = 16;
/// Knowing a row's stretch must remove this share of the errors in guessing its value (Goodman and Kruskal's λ).
const LEAST_LAMBDA: f64 = 0.6;
/// The last stretches, one in so many, must have this share of their rows in one value each. Else a column that
/// was empty at first would pass.
const LAST_PART: usize = 8;
const LEAST_LAST_SHARE: f64 = 0.75;
/// Values that have so many turns each, on average, are a cycle.
const TURNS_OF_A_CYCLE: usize = 2;

/// The commonest of some codes, and its count.
fn commonest(mut codes: Vec<u32>) -> (u32, usize) {
    codes.sort_unstable();
    codes
        .chunk_by(u32::eq)
        .map(|alike| (alike[0], alike.len()))
        .max_by_key(|&(_, count)| count)
        .unwrap_or_default()
}

/// `in_time` has the grouping's rows in order of time; or none, for a model with no time.
pub fn tells_the_period(grouping: &Grouping, in_time: &[u32]) -> bool {
    let stretch = in_time.len().div_ceil(STRETCHES).max(LEAST_ROWS);
    if !grouping.is_plain() || in_time.len() < LEAST_STRETCHES * stretch {
        return false;
    }
    let codes = |rows: &[u32]| Vec::from_iter(rows.iter().map(|&row| grouping.codes[row as usize]));
    let rows = &in_time[in_time.len() % stretch..];
    let (mut leaders, counts): (Vec<u32>, Vec<usize>) =
        rows.chunks(stretch).map(|rows| commonest(codes(rows))).unzip();
    let last = &counts[counts.len() - counts.len() / LAST_PART..];
    if (last.iter().sum::<usize>() as f64) < LEAST_LAST_SHARE * (last.len() * stretch) as f64 {
        return false;
    }
    let overall = commonest(codes(rows)).1;
    let lambda = (counts.iter().sum::<usize>() - overall) as f64 / (rows.len() - overall).max(1) as f64;
    leaders.dedup();
    let turns = leaders.len();
    leaders.sort_unstable();
    leaders.dedup();
    lambda >= LEAST_LAMBDA && turns < TURNS_OF_A_CYCLE * leaders.len()
}
