//! Turning copies and summed rows back into about one row for each event, which gradient methods need.

use rayon::prelude::*;

use super::SinglePredictor;
use super::repeats::{Census, Repeats};
use super::survey::Survey;
use crate::data::{Column, Labelled, Table, WINDOW, arrays};
use crate::error::Result;
use crate::hash::{Purpose, combine, unit};
use crate::runtime::Job;

/// Summed rows become at most this many times as many, or [`MIN_BUDGET`]. Beyond that, each stands for several events.
const MAX_GROWTH: usize = 4;
/// Enough steps for any model of a few summed rows to converge.
const MIN_BUDGET: usize = 1 << 17;
/// Up to so many cells, a census takes a millisecond or two, and needs no reason.
pub(super) const FEW_CELLS: usize = 1 << 17;
/// A smaller batch has too few groups to show copies.
const MIN_ROWS_TO_SURVEY: usize = 400;

/// The rows at some places, in that order.
pub(super) fn taken(rows: &Labelled<f32>, picks: &[u32]) -> Result<Labelled<f32>> {
    let mut distinct = picks.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    let places = Vec::from_iter(picks.iter().map(|pick| distinct.partition_point(|row| row < pick) as u32));
    let column =
        |column: &Column| Ok(Column::of(&column.name, arrays::take(&column.take(&distinct)?, &places)?));
    let numbers = |all: &[f32]| picks.iter().filter_map(|&row| all.get(row as usize).copied()).collect();
    let columns = rows.table.columns.iter().map(column).collect::<Result<_>>()?;
    Ok(Labelled {
        table: Table { columns, rows: picks.len(), first_row: 0 },
        labels: numbers(&rows.labels),
        weights: numbers(&rows.weights),
    })
}

impl SinglePredictor {
    /// What the rows of one batch are, as far as it shows that alone.
    pub(super) fn repeats_in(&self, rows: &Labelled<f32>, job: &Job) -> Result<Repeats> {
        let table = &rows.table;
        let is_few_and_weighted = !rows.weights.is_empty() && table.rows * table.columns.len() <= FEW_CELLS;
        if !self.descends() || !is_few_and_weighted && table.rows < MIN_ROWS_TO_SURVEY {
            return Ok(Repeats::None);
        }
        let mut survey = Survey::new(self.objective.link, 0);
        survey.add(rows)?;
        match survey.sample() {
            Some(sample) if is_few_and_weighted || survey.suspects_repeats(&self.schema, &sample, job) => {
                let mut census = Census::new(self.objective.link);
                census.add(&self.schema, rows, job)?;
                census.repeats(&self.schema, if is_few_and_weighted { table } else { &sample.table })
            }
            _ => Ok(Repeats::None),
        }
    }

    /// Gives `learn` some rows, which start at `first` among those that `repeats` is of, as weighed events.
    pub(super) fn as_events(
        &mut self,
        mut rows: Labelled<f32>,
        repeats: &Repeats,
        first: usize,
        job: &Job,
        mut learn: impl FnMut(&mut Self, &Labelled<f32>) -> Result<()>,
    ) -> Result<()> {
        if let Repeats::Copies { weights, .. } = repeats {
            rows.weights = weights.iter().skip(first).take(rows.table.rows).copied().collect();
            // A file may have grown since its census.
            rows.weights.resize(rows.table.rows, 0.0);
        }
        let mut rows = self.weighed(rows)?;
        if !matches!(repeats, Repeats::Counts(_)) {
            return learn(self, &rows);
        }
        // Only now do faulty values still have their row.
        self.check_values(&rows.table, job)?;
        let total: f64 = rows.weights.iter().copied().map(f64::from).sum();
        let heaviest = (total / MIN_BUDGET.max(MAX_GROWTH * rows.table.rows) as f64).max(1.0) as f32;
        let rows_before = self.rows_seen;
        let seed = combine(Purpose::Replicate.seed(self.settings.shared.seed), rows_before as u64);
        // Each row's events are evenly spaced, so that any stretch of the pass is a fair sample.
        let mut spaced = Vec::new();
        for (row, weight) in (0u32..).zip(&mut rows.weights).filter(|(_, weight)| **weight > 0.0) {
            let events = (*weight / heaviest).round().max(1.0);
            let phase = unit(combine(seed, row.into()));
            spaced.extend((0..events as u32).map(|event| (((event as f32 + phase) / events).to_bits(), row)));
            *weight /= events;
        }
        spaced.par_sort_unstable();
        let picks = Vec::from_iter(spaced.into_iter().map(|(_, row)| row));
        picks.chunks(WINDOW).try_for_each(|picks| learn(self, &taken(&rows, picks)?))?;
        self.rows_seen = rows_before + rows.table.rows;
        Ok(())
    }
}
