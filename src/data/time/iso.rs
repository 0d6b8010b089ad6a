//! Instants in ISO 8601 text, and in Arrow's types.

use arrow_schema::{DataType, TimeUnit};
use chrono::{DateTime, NaiveDate};
use jiff::tz::{Offset, TimeZone};

/// The ticks in a second, or in one of a column of plain numbers. A tick of an instant is a nanosecond.
pub const TICKS: i128 = 1_000_000_000;
pub const DAY: i128 = 86_400 * TICKS;

pub fn is_instant(kind: &DataType) -> bool {
    matches!(kind, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

/// The nanoseconds in the unit of a type that counts time.
pub fn unit_of(kind: &DataType) -> Option<i128> {
    use DataType::*;
    match kind {
        Date32 => Some(DAY),
        Date64 => Some(1_000_000),
        Timestamp(unit, _) | Duration(unit) | Time32(unit) | Time64(unit) => Some(match unit {
            TimeUnit::Second => TICKS,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1000,
            TimeUnit::Nanosecond => 1,
        }),
        _ => None,
    }
}

pub fn zone_name(kind: &DataType) -> Option<&str> {
    let DataType::Timestamp(_, name) = kind else { return None };
    name.as_deref().filter(|name| !name.is_empty())
}

/// The zone of a name like `Europe/Paris` or `+02:00`.
pub fn zone_named(name: &str) -> Option<TimeZone> {
    match offset_seconds(name.as_bytes()) {
        Some(seconds) => Offset::from_seconds(seconds).ok().map(TimeZone::fixed),
        None => TimeZone::get(name).ok(),
    }
}

pub(super) fn number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u32::from(digit - b'0')))
}

/// Reads `2014-10-21`, optionally followed by ` 07:00:00`, a fraction and a zone. This decides which
/// ids are instants, so it is part of the saved format.
pub fn parse(text: &[u8]) -> Option<i128> {
    read(text, false)
}

/// Like [`parse`], for text that is known to be a time: its seconds, or minutes too, may be left out.
pub fn parse_time(text: &[u8]) -> Option<i128> {
    read(text, true)
}

/// Every long id passes through here, so the separators are tested before anything is parsed.
#[inline(always)]
fn read(text: &[u8], may_be_short: bool) -> Option<i128> {
    let (&[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1], time) = text.split_first_chunk()? else {
        return None;
    };
    let date =
        NaiveDate::from_ymd_opt(number(&[y0, y1, y2, y3])? as i32, number(&[m0, m1])?, number(&[d0, d1])?)?;
    let (clock, rest) = match *time {
        [] => ([0; 3], time),
        [b' ' | b'T', h0, h1, b':', m0, m1, b':', s0, s1, ref rest @ ..] => {
            ([number(&[h0, h1])?, number(&[m0, m1])?, number(&[s0, s1])?], rest)
        }
        [b' ' | b'T', h0, h1, b':', m0, m1, ref rest @ ..] if may_be_short => {
            ([number(&[h0, h1])?, number(&[m0, m1])?, 0], rest)
        }
        [b' ' | b'T', h0, h1, ref rest @ ..] if may_be_short => ([number(&[h0, h1])?, 0, 0], rest),
        _ => return None,
    };
    let (nanoseconds, zone) = match rest.strip_prefix(b".") {
        None => (0, rest),
        Some(rest) => {
            let (digits, zone) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
            (1..=9).contains(&digits.len()).then_some(())?;
            (number(digits)? * 10u32.pow(9 - digits.len() as u32), zone)
        }
    };
    let seconds = date.and_hms_opt(clock[0], clock[1], clock[2])?.and_utc().timestamp()
        - i64::from(offset_seconds(zone)?);
    Some(i128::from(seconds) * TICKS + i128::from(nanoseconds))
}

pub(super) fn offset_seconds(zone: &[u8]) -> Option<i32> {
    let (sign, hours, minutes) = match *zone {
        [] | [b'Z'] | [b' ', b'U', b'T', b'C'] => return Some(0),
        [sign @ (b'+' | b'-'), h0, h1] => (sign, [h0, h1], *b"00"),
        [sign @ (b'+' | b'-'), h0, h1, b':', m0, m1] | [sign @ (b'+' | b'-'), h0, h1, m0, m1] => {
            (sign, [h0, h1], [m0, m1])
        }
        _ => return None,
    };
    let seconds = (number(&hours)? * 3600 + number(&minutes)? * 60) as i32;
    Some(if sign == b'-' { -seconds } else { seconds })
}

/// A time of day with all nine digits of its fraction, as `07:00:00.500000000`.
pub fn format_time_of_day(nanoseconds: i128) -> String {
    let seconds = nanoseconds / TICKS;
    format!("{:02}:{:02}:{:02}.{:09}", seconds / 3600, seconds / 60 % 60, seconds % 60, nanoseconds % TICKS)
}

/// A time of day without the zeros that end its fraction, if it has any. This is part of the saved format.
pub fn shortened_time_of_day(text: &[u8]) -> Option<&[u8]> {
    let &[h0, h1, b':', m0, m1, b':', s0, s1, b'.', ref fraction @ .., b'0'] = text else { return None };
    ([h0, h1, m0, m1, s0, s1].iter().chain(fraction).all(u8::is_ascii_digit)).then_some(())?;
    let short = &text[..=text.iter().rposition(|&byte| byte != b'0')?];
    Some(short.strip_suffix(b".").unwrap_or(short))
}

pub fn format(nanoseconds: i128) -> String {
    let seconds = nanoseconds.div_euclid(TICKS);
    let fraction = nanoseconds.rem_euclid(TICKS);
    match i64::try_from(seconds).ok().and_then(|seconds| DateTime::from_timestamp(seconds, 0)) {
        Some(time) => format!("{}.{fraction:09}", time.naive_utc()),
        None => format!("{nanoseconds} ns after 1970"),
    }
}
