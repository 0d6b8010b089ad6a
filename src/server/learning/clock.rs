//! The times of events, held against the server's own clock.

use std::sync::Mutex;

use jiff::Timestamp;

use super::log::seconds_since_1970;
use crate::data::{DateFormat, Scalar};

use crate::model::TimeColumn;
use crate::runtime::lock;
use crate::server::json::{self, Object};
use crate::settings::Clock;

/// How far a client's clock may run ahead, in seconds.
const SKEW: f64 = 600.0;
/// A time with no offset may be a local one, and no zone is further ahead of UTC.
const FURTHEST_ZONE: f64 = 14.0 * 3600.0;
/// In 1989. Plain numbers below it are not taken for seconds since 1970.
const EARLIEST_EPOCH: f64 = 6e8;
/// In 1973. A clock that shows less was never set.
const UNSET: f64 = 1e8;
/// Other plain numbers may be so many times the latest before them. A wrong unit is a thousand times.
const GROWTH: f64 = 100.0;

pub struct EventClock {
    pub column: TimeColumn,
    /// How many of the column's units make a second, if its times are those of the real world.
    per_second: Option<f64>,
    /// Otherwise, the latest time that has been taken.
    latest: Mutex<f64>,
}

fn has_offset(text: &[u8]) -> bool {
    let time_of_day = text.get("2026-01-01".len()..).unwrap_or_default();
    time_of_day.iter().any(|letter| b"Z+-".contains(letter))
}

impl EventClock {
    pub fn new(column: TimeColumn) -> Self {
        let latest = seconds_since_1970() + FURTHEST_ZONE + SKEW;
        let per_second = match column.clock {
            Clock::Seconds => (column.end <= latest).then_some(1.0),
            Clock::Numbers => {
                let mut units = [1.0, 1e3, 1e6, 1e9].into_iter();
                units.find(|unit| (EARLIEST_EPOCH..=latest).contains(&(column.end / unit)))
            }
        };
        Self { latest: Mutex::new(column.end), column, per_second }
    }

    /// The present as JSON, if the column's times are those of the real world.
    pub fn now(&self) -> Option<String> {
        self.per_second.map(|unit| match self.column.clock {
            Clock::Seconds => format!("\"{:.6}\"", Timestamp::now()),
            Clock::Numbers => format!("{:.0}", (seconds_since_1970() * unit).floor()),
        })
    }

    /// A row's time in ISO 8601, as JSON, if it is a date that is written otherwise. A refit could not read a log
    /// whose clients put day and month in different orders.
    pub fn respelled(&self, row: &Object) -> Option<String> {
        let value = json::value(row.get(&self.column.name)?).ok()?;
        let time = value.scalar()?;
        let iso = DateFormat::default().in_iso(time, || time.date_order()).ok()??;
        Some(format!("\"{iso}\""))
    }

    pub fn moment_of(&self, row: &Object) -> Option<f64> {
        json::value(row.get(&self.column.name)?).ok()?.scalar()?.moment(self.column.clock).ok()
    }

    fn check_growth(&self, moment: f64) -> Result<(), String> {
        let mut latest = lock(&self.latest);
        if self.column.clock == Clock::Numbers && moment > GROWTH * latest.abs().max(GROWTH) {
            return Err(format!("{moment} is far beyond the latest time so far, {latest}; check its unit"));
        }
        *latest = latest.max(moment);
        Ok(())
    }

    pub fn check(&self, time: Scalar) -> Result<(), String> {
        let moment = time.moment(self.column.clock)?;
        let Some(unit) = self.per_second else { return self.check_growth(moment) };
        let is_local =
            self.column.clock == Clock::Seconds && !matches!(time, Scalar::Text(text) if has_offset(text));
        let allowed = SKEW + if is_local { FURTHEST_ZONE } else { 0.0 };
        let cure = "correct the clock or the unit, or leave the column out to get the server's time";
        if moment / unit > seconds_since_1970() + allowed {
            Err(format!("it lies in the future, since it is {:.0} here; {cure}", Timestamp::now()))
        } else if moment / unit < UNSET && self.column.end / unit >= EARLIEST_EPOCH {
            Err(format!("it is that of a clock that was never set; {cure}"))
        } else {
            Ok(())
        }
    }
}
