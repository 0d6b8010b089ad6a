//! Which rows a history must still be able to encode.
//!
//! It follows the order in which rows arrive, and not their latest time. So rows from a wrong clock erase
//! nothing, while a log that resumes after a gap soon leaves its past behind.

use super::run::is_time;
use crate::archive::{Archive, Parts, sound};
use crate::data::time::MAX_TICKS;
use crate::error::Result;

/// After a fit, so many of the latest rows can still be encoded, whatever is saved.
const SERVED_AFTER_FIT: usize = 10_000;
/// A row that is late by up to so many rows, and a part of the longest window, gets its exact features.
const LATE_ROWS: usize = 2000;
const PARTS_OF_WINDOW: i128 = 4;
/// A time may be from a wrong clock if it lies this many times further out than the middle half of a batch spans.
const FAR: i128 = 10;

/// The call in which some rows are learned. It decides what may be forgotten.
#[derive(Clone, Copy, PartialEq)]
pub enum LearnMode {
    Fit,
    PartialFit,
    /// Into a copy that only encodes them, and so forgets nothing.
    Lookahead,
}

#[derive(Clone)]
pub struct Retention {
    /// Rows from this time on can be encoded.
    pub exact_from: i128,
    /// Those from this time on must stay so. What only earlier ones need is dropped on saving, or by the next call.
    pub serves_from: i128,
    /// Calls are taken in spells of at least `LATE_ROWS` rows. These are the earliest times that the latest spell
    /// and the one before it still need, and the rows of the latest.
    latest: i128,
    before: i128,
    latest_rows: usize,
    /// The times, ascending, of the last call's rows that came too late to be encoded exactly.
    stragglers: Vec<i128>,
}

/// Sorted times without those that lie far out, and how far that is. A mistake only delays forgetting.
fn usual(times: &[i128], longest: i128) -> (&[i128], i128) {
    let low = times[times.len() / 4];
    let high = times[(times.len() - 1) * 3 / 4].max(low);
    let far = FAR * (high - low) + longest;
    let start = times.partition_point(|&time| time < low - far);
    (&times[start..times.partition_point(|&time| time <= high + far)], far)
}

impl Retention {
    pub fn since(exact_from: i128, serves_from: i128) -> Self {
        Self {
            exact_from,
            serves_from,
            latest: serves_from,
            before: serves_from,
            latest_rows: LATE_ROWS,
            stragglers: Vec::new(),
        }
    }

    /// Takes note of some rows, whose times are sorted. Returns the time from which rows must be served meanwhile,
    /// if this is a moment to forget.
    pub fn advance(
        &mut self,
        times: &[i128],
        mode: LearnMode,
        begins_call: bool,
        longest: i128,
    ) -> Option<i128> {
        let promised = self.serves_from;
        let (usual, far) = usual(times, longest);
        let last = |rows: usize| usual[usual.len().saturating_sub(rows)];
        if mode == LearnMode::Fit {
            if usual.len() > SERVED_AFTER_FIT {
                let reached = last(SERVED_AFTER_FIT);
                // A leap counts once the next rows confirm it.
                let leaps = !begins_call && reached - self.before > FAR * far;
                self.serves_from = promised.max(if leaps { self.before } else { reached });
                self.latest = self.serves_from;
                self.before = reached;
            }
            return Some(promised);
        }
        if begins_call {
            self.stragglers.clear();
            self.serves_from = MAX_TICKS;
            if self.latest_rows >= LATE_ROWS {
                self.before = std::mem::replace(&mut self.latest, MAX_TICKS);
                self.latest_rows = 0;
            }
        }
        self.latest = self.latest.min(last(LATE_ROWS) - longest / PARTS_OF_WINDOW).max(-MAX_TICKS);
        self.latest_rows += times.len();
        self.serves_from = self.serves_from.min(usual[0]).min(self.latest).min(self.before);
        (begins_call && mode == LearnMode::PartialFit).then_some(promised.min(self.serves_from))
    }

    /// Lets the few rows of a batch that are too late be encoded from what is left. Many are no stragglers.
    pub fn admit_stragglers(&mut self, times: &[i128]) {
        /// So many rows are few, and so is one in so many.
        const FEW: usize = 10;
        let late = times.partition_point(|&time| time < self.exact_from);
        if late <= FEW.max(times.len() / FEW) {
            self.stragglers.extend(&times[..late]);
            self.stragglers.sort_unstable();
        }
    }

    pub fn serves(&self, time: i128) -> bool {
        time >= self.exact_from || self.stragglers.binary_search(&time).is_ok()
    }

    pub fn merge(&mut self, other: &Self) {
        *self = Self::since(self.exact_from.max(other.exact_from), self.serves_from.max(other.serves_from));
    }

    pub fn save(&self, parts: &mut Parts, exact_from: i128) {
        parts.put("served", vec![exact_from, self.serves_from]);
        parts.put("recent", vec![self.latest, self.before, self.latest_rows.min(LATE_ROWS) as i128]);
    }

    pub fn load(archive: &Archive) -> Result<Self> {
        let [exact_from, serves_from] = archive.take_array("served", is_time)?;
        let [latest, before, rows] = archive.take_array("recent", is_time)?;
        sound("recent", (0..=LATE_ROWS as i128).contains(&rows))?;
        Ok(Self { latest, before, latest_rows: rows as usize, ..Self::since(exact_from, serves_from) })
    }
}
