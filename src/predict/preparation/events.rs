//! Turning copies and summed rows back into about one row for each event, which gradient methods need.

use super::{Repeats, Setup};
use crate::data::{Labelled, WINDOW};
use crate::error::Result;
use crate::hash::{Purpose, combine, unit};
use crate::predict::{Sampling, TrainingRows};
use crate::runtime::SharedSorts;

/// Summed rows become at most this many times as many, which bounds the time. Beyond that, each stands for several events.
const MAX_GROWTH: usize = 4;
/// But any table may become this many rows, which are enough steps for a model of a few summed rows to converge.
const MIN_BUDGET: usize = 1 << 17;

/// Divides each row's weight among its events, and returns the row of each event. A row's events are evenly spaced,
/// so that any stretch of them is a fair sample.
fn split_into_events(weights: &mut [f32], seed: u64) -> Vec<u32> {
    let total: f64 = weights.iter().copied().map(f64::from).sum();
    let event_weight = (total / MIN_BUDGET.max(MAX_GROWTH * weights.len()) as f64).max(1.0) as f32;
    let mut spaced = Vec::new();
    for (row, weight) in (0u32..).zip(weights).filter(|(_, weight)| **weight > 0.0) {
        let events = (*weight / event_weight).round().max(1.0);
        let phase = unit(combine(seed, row.into()));
        spaced.extend((0..events as u32).map(|event| (((event as f32 + phase) / events).to_bits(), row)));
        *weight /= events;
    }
    spaced.shared_sort();
    spaced.into_iter().map(|(_, row)| row).collect()
}

impl Setup {
    /// Gives `learn` the next of the rows that `repeats` describes, as events with their final weights.
    pub fn each_batch_of_events(
        &self,
        mut rows: Labelled<f32>,
        repeats: &mut Repeats,
        mut sampling: Sampling,
        mut learn: impl FnMut(&TrainingRows) -> Result<()>,
    ) -> Result<()> {
        if let Repeats::Copies { weights, .. } = repeats {
            // A file may have grown since its census.
            rows.weights = weights.chain(std::iter::repeat(0.0)).take(rows.table.rows).collect();
        }
        let mut rows = self.reweighted(rows);
        if !matches!(repeats, Repeats::Counts(_)) {
            return learn(&TrainingRows { schema: &self.schema, rows: &self.exposed(rows), sampling });
        }
        let seed = combine(Purpose::Replicate.seed(sampling.seed), sampling.first_row as u64);
        for events in split_into_events(&mut rows.weights, seed).chunks(WINDOW) {
            learn(&TrainingRows { schema: &self.schema, rows: &self.exposed(rows.take(events)?), sampling })?;
            sampling.first_row += events.len();
        }
        Ok(())
    }
}
