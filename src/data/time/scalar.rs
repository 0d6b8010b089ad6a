//! The time that one value stands for. `order` is asked only for a date like `01/02/2026`.

use serde::{Deserialize, Serialize};

use super::iso::{self, TICKS};
use super::written::{DateOrder, WrittenDate, order_of};
use crate::data::Scalar;
use crate::data::numbers::is_missing_word;
use crate::settings::Clock;

/// No time is further from 0, so sums of a few cannot overflow.
pub const MAX_TICKS: i128 = 1 << 120;
const NO_TIME: &str = "is no time; write it like 2014-10-21 07:00:00, or name the column in categorical=";
const INFINITE: &str = "the time is infinite; drop such rows";

/// A number, or an instant. Times compare exactly, whatever their types.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Time {
    whole: i128,
    /// The bits of a float in [0, 1), which order as it does.
    fraction: u64,
}

impl Time {
    fn of_whole(whole: i128) -> Self {
        Self { whole, fraction: 0 }
    }

    fn of_number(number: f64) -> Option<Self> {
        let whole = number.floor();
        (!number.is_nan())
            .then(|| Self { whole: whole as i128, fraction: (number - whole).max(0.0).to_bits() })
    }

    /// None if the text stands for a missing time.
    fn of_text(text: &[u8], order: impl Fn() -> Option<DateOrder>) -> Result<Option<Self>, String> {
        if let Some(instant) = iso::parse_time(text) {
            return Ok(Some(Self::of_whole(instant)));
        }
        let numeral = String::from_utf8_lossy(text);
        if let Ok(whole) = numeral.parse() {
            Ok(Some(Self::of_whole(whole)))
        } else if let Ok(number) = numeral.parse() {
            Ok(Self::of_number(number))
        } else if is_date(text) || is_no_time(text) {
            Ok(Scalar::Text(text).instant(order)?.map(Self::of_whole))
        } else {
            Err(format!(
                "it must hold numbers, or times written like 2014-10-21 07:00:00, and not '{numeral}'; \
                 parse it first, as with pyarrow.compute.strptime"
            ))
        }
    }

    /// In billionths of the clock's unit, so that times can be subtracted exactly.
    pub(super) fn ticks(self, clock: Clock) -> Result<i128, String> {
        match clock {
            Clock::Seconds => Ok(self.whole),
            Clock::Numbers if self.whole.unsigned_abs() >= (MAX_TICKS >> 30) as u128 => Err(INFINITE.into()),
            Clock::Numbers => {
                Ok(self.whole * TICKS + i128::from((f64::from_bits(self.fraction) * 1e9 + 0.5) as i64))
            }
        }
    }

    /// In the clock's unit.
    pub(super) fn moment(self, clock: Clock) -> Result<f64, String> {
        match self.whole as f64 + f64::from_bits(self.fraction) {
            moment if moment.abs() > 1e30 => Err(INFINITE.into()),
            moment => Ok(if clock == Clock::Seconds { moment / 1e9 } else { moment }),
        }
    }
}

/// Ticks as seconds, or as plain numbers.
#[inline]
pub fn in_units(ticks: i128) -> f64 {
    i64::try_from(ticks).map_or_else(|_| ticks as f64, |ticks| ticks as f64) / TICKS as f64
}

/// Whether text stands for a missing time. MySQL writes zeros.
pub(super) fn is_no_time(text: &[u8]) -> bool {
    is_missing_word(text) || text.starts_with(b"0000-00-00")
}

pub(super) fn is_date(text: &[u8]) -> bool {
    iso::parse_time(text).is_some() || WrittenDate::read(text).is_some()
}

impl Scalar<'_> {
    /// The order of day and month that this value settles alone.
    pub fn date_order(self) -> Option<DateOrder> {
        if let Self::Text(text) = self { order_of([text].into_iter()) } else { None }
    }

    /// None if it is missing. A number is refused, since it has no unit.
    #[inline]
    pub fn instant(self, order: impl Fn() -> Option<DateOrder>) -> Result<Option<i128>, String> {
        match self {
            Self::Instant(instant, _) => Ok(Some(instant)),
            Self::Text(text) => match iso::parse_time(text) {
                None if is_no_time(text) => Ok(None),
                None => match WrittenDate::read(text) {
                    Some(date) => Ok(iso::parse(date.in_iso(order)?.as_bytes())),
                    None => Err(format!("'{}' {NO_TIME}", String::from_utf8_lossy(text))),
                },
                found => Ok(found),
            },
            _ if self.number()?.is_nan() => Ok(None),
            _ => Err(format!("a number {NO_TIME}")),
        }
    }

    /// A number or an instant, whichever it is. Text is never compared as text.
    #[inline]
    pub(super) fn time(self, order: impl Fn() -> Option<DateOrder>) -> Result<Time, String> {
        let time = match self {
            Self::Whole(number) => Some(Time::of_whole(number.into())),
            Self::Instant(instant, _) => Some(Time::of_whole(instant)),
            Self::Text(text) => Time::of_text(text, order)?,
            _ => Time::of_number(self.number()?),
        };
        time.ok_or_else(|| "the time is missing; fill or drop such rows".into())
    }

    /// Like [`Self::time`], where it must be what the clock counts.
    #[inline]
    pub(super) fn time_on(self, clock: Clock, order: impl Fn() -> Option<DateOrder>) -> Result<Time, String> {
        let time = self.time(&order)?;
        match clock {
            Clock::Seconds => self.instant(order).map(|_| time),
            Clock::Numbers => self.number().map(|_| time),
        }
    }

    /// The time in the clock's unit.
    pub fn moment(self, clock: Clock) -> Result<f64, String> {
        self.time_on(clock, || self.date_order())?.moment(clock)
    }

    /// The time in billionths of the clock's unit.
    pub fn ticks(self, clock: Clock) -> Result<i128, String> {
        self.time_on(clock, || self.date_order())?.ticks(clock)
    }
}
