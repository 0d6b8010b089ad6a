//! Columns that put rows in order.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, TimeUnit};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::numbers::is_missing_word;
pub use super::strays::latest_trusted;
use super::written::{Written, order_of};
use super::{Column, DateOrder, Scalar, arrays, instant};
use crate::archive::{Archive, Parts};
use crate::error::{Result, invalid};
use crate::memory::zeroed;
use crate::runtime::{in_order, spans};
use crate::settings::Clock;

const PART: usize = 1 << 15;
const INFINITE: &str = "the time is infinite; drop such rows";
const NO_TIME: &str = "is no time; write it like 2014-10-21 07:00:00, or name the column in categorical=";
/// The ticks in a second, or in one of a column of plain numbers.
pub const TICKS: i128 = 1_000_000_000;
/// No time is further from 0, so sums of a few ticks cannot overflow.
pub const MAX_TICKS: i128 = 1 << 120;

/// A number, or an instant in nanoseconds since 1970. Times compare exactly, whatever their types.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Time {
    pub whole: i128,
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

    fn ticks(self, clock: Clock) -> Option<i128> {
        let ticks = match clock {
            Clock::Seconds => self.whole,
            Clock::Numbers if self.whole.unsigned_abs() >= 1 << 90 => return None,
            Clock::Numbers => {
                self.whole * TICKS + i128::from((f64::from_bits(self.fraction) * 1e9 + 0.5) as i64)
            }
        };
        Some(ticks)
    }

    /// None if the text is no number; then None for NaN.
    fn of_numeral(text: &str) -> Option<Option<Self>> {
        match text.parse() {
            Ok(whole) => Some(Some(Self::of_whole(whole))),
            Err(_) => text.parse().ok().map(Self::of_number),
        }
    }
}

pub(super) fn quoted(text: &[u8], problem: &str) -> String {
    format!("'{}' {problem}", String::from_utf8_lossy(text))
}

/// Whether text stands for a missing time. MySQL writes zeros.
pub(super) fn is_no_time(text: &[u8]) -> bool {
    is_missing_word(text) || text.starts_with(b"0000-00-00")
}

pub(super) fn is_date(text: &[u8]) -> bool {
    instant::parse_time(text).is_some() || Written::read(text).is_some()
}

/// The nanoseconds since 1970 that text stands for, or what is wrong with it.
fn instant_of(
    text: &[u8],
    order: impl FnOnce() -> Option<DateOrder>,
) -> std::result::Result<Option<i128>, String> {
    match instant::parse_time(text) {
        None if is_no_time(text) => Ok(None),
        None => {
            let iso = Written::read(text).ok_or(NO_TIME).and_then(|date| date.in_iso(order));
            Ok(instant::parse(iso.map_err(|problem| quoted(text, problem))?.as_bytes()))
        }
        found => Ok(found),
    }
}

/// The nanoseconds in a tick of a type that counts time.
pub fn tick(kind: &DataType) -> Option<i128> {
    match kind {
        DataType::Date32 => Some(86_400_000_000_000),
        DataType::Date64 => Some(1_000_000),
        DataType::Timestamp(unit, _) | DataType::Duration(unit) => Some(match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1000,
            TimeUnit::Nanosecond => 1,
        }),
        _ => None,
    }
}

/// Ticks as seconds, or as plain numbers.
#[inline]
pub fn in_units(ticks: i128) -> f64 {
    i64::try_from(ticks).map_or_else(|_| ticks as f64, |ticks| ticks as f64) / TICKS as f64
}

pub fn is_instant(kind: &DataType) -> bool {
    matches!(kind, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

impl Scalar<'_> {
    /// What [`Column::ticks`] gives for this value, or what is wrong with it.
    pub fn ticks(self, clock: Clock) -> std::result::Result<i128, String> {
        let time = match (clock, self) {
            (Clock::Seconds, _) => self.instant()?.map(Time::of_whole),
            (Clock::Numbers, Self::Whole(number)) => Some(Time::of_whole(number.into())),
            (Clock::Numbers, Self::Text(text)) => {
                self.number().map(|_| Time::of_numeral(&String::from_utf8_lossy(text)).flatten())?
            }
            (Clock::Numbers, _) => Time::of_number(self.number()?),
        };
        time.ok_or("the time is missing")?.ticks(clock).ok_or_else(|| INFINITE.to_owned())
    }

    /// A date or a time in nanoseconds since 1970, or what is wrong with it.
    pub fn instant(self) -> std::result::Result<Option<i128>, String> {
        match self {
            Self::Missing => Ok(None),
            Self::Float(number) if number.is_nan() => Ok(None),
            Self::Text(text) => instant_of(text, || order_of([text].into_iter())),
            Self::Whole(_) | Self::Float(_) => Err(format!("a number {NO_TIME}")),
        }
    }
}

impl Column {
    fn instant_at(&self, row: usize, text: &str) -> Result<Option<i128>> {
        instant_of(text.as_bytes(), || self.date_order()).map_err(|problem| self.refuse(row, problem))
    }

    fn times_of(&self, start: usize, piece: &ArrayRef) -> Result<Vec<Option<Time>>> {
        let piece = arrays::plain(piece)?;
        let kind = piece.data_type();
        if kind.is_signed_integer() || tick(kind).is_some() {
            let tick = tick(kind).unwrap_or(1);
            let ticks = arrays::cast(&piece, &DataType::Int64)?;
            let time = |ticks: i64| Time::of_whole(i128::from(ticks) * tick);
            Ok(ticks.as_primitive::<Int64Type>().iter().map(|ticks| ticks.map(time)).collect())
        } else if kind.is_string() || kind.is_integer() {
            let texts = arrays::cast(&piece, &DataType::LargeUtf8)?;
            let time = |(row, text): (usize, Option<&str>)| {
                let text = text.unwrap_or_default();
                let date = || instant::parse_time(text.as_bytes()).map(Time::of_whole);
                match date().map(Some).or_else(|| Time::of_numeral(text)) {
                    Some(time) => Ok(time),
                    None if is_date(text.as_bytes()) || is_no_time(text.as_bytes()) => {
                        Ok(self.instant_at(row, text)?.map(Time::of_whole))
                    }
                    None => Err(invalid!(
                        "column '{}' must hold numbers, or times written like 2014-10-21 07:00:00, and row {} is \
                         '{text}'; parse it first, as with pyarrow.compute.strptime",
                        self.name,
                        self.first_row + row
                    )),
                }
            };
            (start..).zip(texts.as_string::<i64>()).map(time).collect()
        } else {
            let numbers = self.numbers(start..start + piece.len())?;
            Ok(numbers.into_iter().map(Time::of_number).collect())
        }
    }

    /// Some rows' dates or times, in nanoseconds since 1970. Numbers are refused, since they have no unit.
    pub fn instants(&self, rows: Range<usize>) -> Result<Vec<Option<i128>>> {
        let mut instants = Vec::with_capacity(rows.len());
        for (start, piece) in self.pieces(rows) {
            let piece = arrays::plain(&piece)?;
            if piece.data_type().is_string() {
                let texts = arrays::cast(&piece, &DataType::LargeUtf8)?;
                for (row, text) in (start..).zip(texts.as_string::<i64>()) {
                    instants.push(self.instant_at(row, text.unwrap_or_default())?);
                }
            } else if is_instant(piece.data_type()) || piece.logical_null_count() == piece.len() {
                instants.extend(
                    self.times_of(start, &piece)?.into_iter().map(|time| time.map(|time| time.whole)),
                );
            } else {
                return Err(self.refuse_type("a time", "pass dates or timestamps, as in fit"));
            }
        }
        Ok(instants)
    }

    /// What the column counts, by its type or else by its first cell.
    pub fn clock(&self) -> Clock {
        let kind = arrays::plain_type(&self.data_type);
        let is_dated = kind.is_string() && (self.rows() == 0 || self.slice(0..1).looks_dated());
        if tick(&kind).is_some() || is_dated { Clock::Seconds } else { Clock::Numbers }
    }

    /// The times of all rows, on the column's clock.
    pub fn moments(&self) -> Result<Vec<f64>> {
        let clock = self.clock();
        let of_part = |rows: Range<usize>| {
            let moment = |(row, time): (usize, Time)| match time.whole as f64 + f64::from_bits(time.fraction)
            {
                moment if moment.abs() > 1e30 => Err(self.refuse(row, INFINITE)),
                moment => Ok(if clock == Clock::Seconds { moment / 1e9 } else { moment }),
            };
            rows.clone().zip(self.times_on(clock, rows)?).map(moment).collect::<Result<Vec<f64>>>()
        };
        Ok(in_order(spans(0..self.rows(), PART).into_par_iter().map(of_part))?.concat())
    }

    /// Like [`Self::times`], where text must not mix dates with numbers.
    fn times_on(&self, clock: Clock, rows: Range<usize>) -> Result<Vec<Time>> {
        let times = self.times(rows.clone())?;
        match clock {
            _ if !arrays::plain_type(&self.data_type).is_string() => {}
            Clock::Seconds => drop(self.instants(rows)?),
            Clock::Numbers => drop(self.numbers(rows)?),
        }
        Ok(times)
    }

    /// The times of all rows in billionths of the clock's unit, so that they can be subtracted exactly.
    pub fn ticks(&self, clock: Clock) -> Result<Vec<i128>> {
        let kind = arrays::plain_type(&self.data_type);
        if !kind.is_string() && !kind.is_null() && self.clock() != clock {
            return Err(self.refuse_type("the time", "pass the same kind of times as in fit"));
        }
        let fill = |(ticks, rows): (&mut [i128], Range<usize>)| {
            let times = self.times_on(clock, rows.clone())?;
            for ((tick, time), row) in ticks.iter_mut().zip(times).zip(rows) {
                *tick = time.ticks(clock).ok_or_else(|| self.refuse(row, INFINITE))?;
            }
            Ok(())
        };
        let mut ticks = zeroed(self.rows())?;
        in_order(ticks.par_chunks_mut(PART).zip(spans(0..self.rows(), PART)).map(fill)).map(|_| ticks)
    }

    /// The times of some rows. Text is never compared as text.
    pub fn times(&self, rows: Range<usize>) -> Result<Vec<Time>> {
        let mut times = Vec::with_capacity(rows.len());
        for (start, piece) in self.pieces(rows) {
            for (row, time) in (start..).zip(self.times_of(start, &piece)?) {
                times.push(
                    time.ok_or_else(|| self.refuse(row, "the time is missing; fill or drop such rows"))?,
                );
            }
        }
        Ok(times)
    }
}

/// Distinct times, in order.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Periods(Vec<Time>);

impl Periods {
    fn of_times(mut times: Vec<Time>) -> Self {
        times.par_sort_unstable();
        times.dedup();
        Self(times)
    }

    pub fn of(column: &Column) -> Result<Self> {
        let parts = spans(0..column.rows(), PART).into_par_iter();
        in_order(parts.map(|rows| column.times(rows).map(Self::of_times))).map(Self::union)
    }

    pub fn union(parts: Vec<Self>) -> Self {
        Self::of_times(parts.into_iter().flat_map(|part| part.0).collect())
    }

    /// For a cluster to move.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut parts = Parts::default();
        parts.put_json("times", self);
        parts.to_bytes()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Archive::open(&bytes)?.take_json("times")
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The place of each row's time among these.
    pub fn places(&self, column: &Column) -> Result<Vec<u32>> {
        let place = |time: Time| self.0.partition_point(|known| *known < time) as u32;
        let parts = spans(0..column.rows(), PART).into_par_iter();
        Ok(in_order(parts.map(|rows| Ok(Vec::from_iter(column.times(rows)?.into_iter().map(place)))))?
            .concat())
    }
}
