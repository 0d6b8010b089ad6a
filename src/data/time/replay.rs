//! The periods of a backtest, and the rows that a model may know in each. All is counted in ticks, and so exactly.

use super::iso::TICKS;
use crate::data::Column;
use crate::error::{Result, counted, ensure, invalid};
use crate::runtime::SharedSorts;
use crate::settings::{Clock, Span};

/// Over ten years of hours. More are surely a wrong unit, and each costs an update.
const MAX_PERIODS: usize = 100_000;

/// One that has rows. They are counted in order of time.
pub struct TestPeriod {
    /// In ticks.
    pub start: i128,
    /// How many rows are older than its start less the delay.
    pub known: usize,
    pub first: usize,
    pub end: usize,
}

pub struct ReplayPlan {
    /// The rows by time. Those that tie keep their order.
    pub order: Vec<u32>,
    pub periods: Vec<TestPeriod>,
}

fn ticks_of(span: &Span, clock: Clock) -> Result<i128> {
    let length = span.on(clock)?;
    Ok(length as i128 * TICKS + (length.fract() * TICKS as f64).round() as i128)
}

fn ticks_of_start(start: &Column, times: &Column) -> Result<i128> {
    let (clock, name) = (times.clock(), &times.name);
    let kind = if clock == Clock::Seconds { "a date, such as '2026-11-01'" } else { "a number" };
    ensure!(start.rows() == 1 && start.clock() == clock, "start must be {kind}, as column '{name}' holds");
    Ok(start.ticks(clock)?[0])
}

impl ReplayPlan {
    /// `start` has one row.
    pub fn new(times: &Column, start: &Column, every: &Span, delay: &Span) -> Result<Self> {
        let (clock, name) = (times.clock(), &times.name);
        let mut ticks = times.ticks(clock)?;
        let rows = u32::try_from(ticks.len()).map_err(|_| invalid!("the log has too many rows to replay"))?;
        let start = ticks_of_start(start, times)?;
        let length = ticks_of(every, clock)?;
        ensure!(length > 0, "every must be at least a billionth of the unit of column '{name}'");
        let delay = if delay.is_zero() { 0 } else { ticks_of(delay, clock)? };

        let mut order = Vec::from_iter(0..rows);
        if !ticks.is_sorted() {
            order.shared_stable_sort_by_key(|&row| ticks[row as usize]);
            ticks = order.iter().map(|&row| ticks[row as usize]).collect();
        }
        let older_than = |cut: i128| ticks.partition_point(|&time| time < cut);
        let cure = "choose a start within the log";
        ensure!(older_than(start) > 0, "no row of column '{name}' is before start; {cure}");
        ensure!(older_than(start) < ticks.len(), "no row of column '{name}' is as late as start; {cure}");
        ensure!(
            older_than(start - delay) > 0,
            "no row of column '{name}' is older than start less the delay; start later, or shorten the delay"
        );

        let mut periods = Vec::new();
        let mut first = older_than(start);
        while let Some(time) = ticks.get(first) {
            ensure!(
                periods.len() < MAX_PERIODS,
                "every={every} makes over {} periods; lengthen it, or start later",
                counted(MAX_PERIODS)
            );
            let start = time - (time - start) % length;
            let end = older_than(start + length);
            periods.push(TestPeriod { start, known: older_than(start - delay), first, end });
            first = end;
        }
        Ok(Self { order, periods })
    }
}
