//! The times of a column.

use std::ops::Range;

use arrow_schema::DataType;
use bytemuck::Zeroable;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::iso::is_instant;
use super::scalar::{Time, is_date, is_no_time};
use super::written::WrittenDate;
use crate::archive::damaged;
use crate::data::{Column, Scalar, TASK_ROWS};
use crate::error::Result;
use crate::memory::zeroed;
use crate::runtime::{SharedSorts, in_order, spans};
use crate::settings::Clock;

/// The first rows, which tell whether text is times. More would catch a rarer word among them, and take longer.
pub(super) const SAMPLE_ROWS: usize = 2000;

impl Column {
    /// Whether the type is of instants, or the first rows are all dates, in whatever order, or missing.
    pub fn looks_dated(&self) -> bool {
        let head = self.head(SAMPLE_ROWS);
        let are_dates = head.texts().all(|text| is_date(text) || is_no_time(text));
        is_instant(&self.plain_type()) || are_dates && head.texts().any(is_date)
    }

    /// Whether it holds dates like `01/02/2026`, going by the first.
    pub fn needs_date_order(&self) -> bool {
        self.looks_dated() && self.texts().find_map(WrittenDate::read).is_some_and(|date| date.has_order)
    }

    /// Whether the column holds dates or times. Dates whose day and month cannot be told apart are refused.
    pub fn holds_times(&self) -> Result<bool> {
        Ok(self.looks_dated() && self.instants(0..self.rows().min(SAMPLE_ROWS)).map(|_| true)?)
    }

    /// Refuses a type that holds no instants, not even as text, unless all its values are null.
    pub fn expect_instants(&self) -> Result<()> {
        let is_null = || self.chunks().iter().all(|chunk| chunk.logical_null_count() == chunk.len());
        match self.plain_type() {
            kind if kind.is_string() || is_instant(&kind) || is_null() => Ok(()),
            _ => Err(self.refuse_type("a time", "pass dates or timestamps, as in fit")),
        }
    }

    pub fn instants(&self, rows: Range<usize>) -> Result<Vec<Option<i128>>> {
        self.expect_instants()?;
        self.map_scalars(rows, |value| value.instant(|| self.date_order()))
    }

    fn counts_seconds(&self) -> bool {
        matches!(self.plain_type(), DataType::Duration(_)) || is_instant(&self.plain_type())
    }

    /// Refuses a type that holds neither instants nor numbers.
    fn expect_times(&self) -> Result<()> {
        if self.counts_seconds() { Ok(()) } else { self.expect_numbers() }
    }

    /// What the column counts, by its type or else by its first cell.
    pub fn clock(&self) -> Clock {
        let is_dated = self.plain_type().is_string() && (self.rows() == 0 || self.head(1).looks_dated());
        if self.counts_seconds() || is_dated { Clock::Seconds } else { Clock::Numbers }
    }

    /// What `read` makes of the value of every row, in parallel.
    fn map_times<T: Zeroable + Send>(
        &self,
        read: impl Fn(Scalar) -> Result<T, String> + Sync,
    ) -> Result<Vec<T>> {
        self.expect_times()?;
        let fill = |(out, rows): (&mut [T], Range<usize>)| {
            let mut out = out.iter_mut();
            let mut put = |time| *out.next().expect("one for each row") = time;
            self.each_scalar(rows, |value| read(value).map(&mut put))
        };
        let mut all = zeroed(self.rows())?;
        in_order(all.par_chunks_mut(TASK_ROWS).zip(spans(0..self.rows(), TASK_ROWS)).map(fill)).map(|_| all)
    }

    /// The times of all rows, in the unit of the column's clock.
    pub fn moments(&self) -> Result<Vec<f64>> {
        let clock = self.clock();
        self.map_times(|value| value.time_on(clock, || self.date_order())?.moment(clock))
    }

    /// The times of all rows, in billionths of the clock's unit.
    pub fn ticks(&self, clock: Clock) -> Result<Vec<i128>> {
        let kind = self.plain_type();
        if !kind.is_string() && !kind.is_null() && self.clock() != clock {
            return Err(self.refuse_type("the time", "pass the same kind of times as in fit"));
        }
        self.map_times(|value| value.time_on(clock, || self.date_order())?.ticks(clock))
    }
}

/// Distinct times, in order.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Periods(Vec<Time>);

impl Periods {
    fn of_times(mut times: Vec<Time>) -> Self {
        times.shared_sort();
        times.dedup();
        Self(times)
    }

    pub fn of(column: &Column) -> Result<Self> {
        column.expect_times()?;
        let of_part =
            |rows| column.map_scalars(rows, |value| value.time(|| column.date_order())).map(Self::of_times);
        in_order(spans(0..column.rows(), TASK_ROWS).into_par_iter().map(of_part)).map(Self::union)
    }

    pub fn union(parts: Vec<Self>) -> Self {
        Self::of_times(parts.into_iter().flat_map(|part| part.0).collect())
    }

    /// For a cluster to move.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(self).expect("times are only numbers"))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes).map_err(|_| damaged("times"))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The place of each row's time among these.
    pub fn places(&self, column: &Column) -> Result<Vec<u32>> {
        let place = |time: Time| self.0.partition_point(|known| *known < time) as u32;
        column.map_times(|value| value.time(|| column.date_order()).map(place))
    }
}
