//! A length of time, such as a half-life or a window.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Result, invalid};

/// Just above the range of a 64-bit count of nanoseconds.
pub(super) const LONGEST: f64 = 1e19;
/// Each with its seconds.
const UNITS: [(&str, f64); 6] =
    [("w", 604_800.0), ("d", 86_400.0), ("h", 3600.0), ("m", 60.0), ("s", 1.0), ("ms", 1e-3)];

/// What a column of times counts.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    /// Dates and timestamps, in seconds since 1970.
    Seconds,
    /// Plain numbers, in a unit that only the user knows.
    Numbers,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Span {
    #[serde(skip)]
    length: f64,
    /// Text if it has a unit, or else a number.
    written: Value,
}

impl Span {
    pub(super) fn of_number(length: f64) -> Self {
        Self { length, written: if length.fract() == 0.0 { (length as u64).into() } else { length.into() } }
    }

    /// From text such as `7d`.
    pub fn parse(text: &str) -> Option<Self> {
        let in_unit = |&(unit, seconds): &(&str, f64)| {
            Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * seconds)
        };
        let length = UNITS.iter().find_map(in_unit).filter(|length| (0.0..=LONGEST).contains(length))?;
        Some(Self { length, written: text.into() })
    }

    /// Its length on the clock of a column of times.
    pub fn on(&self, clock: Clock) -> Result<f64> {
        match (clock, self.written.as_str()) {
            (Clock::Seconds, None) => {
                Err(invalid!("the times are dates, so the length {self} needs a unit, as in '{self}d'"))
            }
            (Clock::Numbers, Some(_)) => Err(invalid!(
                "the times are plain numbers, so '{self}' has no meaning; give a number in their own unit, \
                 or cast them to timestamps"
            )),
            _ => Ok(self.length),
        }
    }

    pub fn is_zero(&self) -> bool {
        self.length == 0.0
    }
}

/// Some seconds, in the largest unit up to days that holds them exactly.
pub fn written(seconds: f64) -> String {
    let exact = UNITS[1..].iter().find(|(_, length)| (seconds / length).fract() == 0.0);
    let (unit, length) = exact.unwrap_or(&("s", 1.0));
    format!("{}{unit}", seconds / length)
}

impl Display for Span {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self.written.as_str() {
            Some(text) => text.fmt(out),
            None => self.length.fmt(out),
        }
    }
}
