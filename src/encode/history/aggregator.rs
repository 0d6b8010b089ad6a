//! Learning and encoding rows with a history.

use std::sync::Arc;

use rayon::prelude::*;

use super::lookup::WindowLookup;
use super::retention::{LearnMode, Retention};
use super::retries;
use super::run::{SortedRun, latest_until, reordered};
use super::spec::{HistorySpec, Interval};
use super::store::HistoryStore;
use super::sweep::WindowSweep;
use crate::archive::Parts;
use crate::data::time::{in_units, latest_trusted};
use crate::data::{ColumnFormats, Key, Keys, Labelled, Table, Value};
use crate::encode::{Feature, OutputName, Statistic, scalar};
use crate::error::{Result, ensure, invalid};
use crate::hash::combine;
use crate::memory::ensure_room;
use crate::runtime::{Job, in_order, spans};

/// The rows that one task looks up.
const TASK_ROWS: usize = 1 << 12;
const FORGOTTEN: &str = "the rows that its windows need are no longer kept; encode training rows with \
    fit_transform, and later ones right after their partial_fit";

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum RowStatus {
    New,
    /// New, but the rows that its features need are no longer kept.
    TooLate,
    /// It was learned before, and its batch has come again.
    Retried,
}

/// The place of each row in an order.
fn inverse(order: &[u32]) -> Vec<u32> {
    let mut places = vec![0; order.len()];
    order.iter().zip(0..).for_each(|(&row, place)| places[row as usize] = place);
    places
}

impl HistoryStore {
    /// The features in columns, from their values row after row.
    fn by_output(&self, parts: &[Vec<f64>]) -> Vec<Feature> {
        let outputs = self.intervals.outputs.repeat(self.spec.blocks.len());
        let feature = |(place, output): (usize, &Interval)| {
            let values =
                parts.iter().flat_map(|part| part.iter().skip(place).step_by(outputs.len()).copied());
            match output.statistic {
                Statistic::Count => Feature::Counts(values.map(|count| count as i64).collect()),
                _ => Feature::Means(values.collect()),
            }
        };
        outputs.iter().enumerate().map(feature).collect()
    }

    fn ensure_room(&self, rows: usize) -> Result<()> {
        let count = self.intervals.outputs.len() * self.spec.blocks.len();
        let what = format!("{count} features of {rows} rows");
        ensure_room(16.0 * rows as f64 * count as f64, &what, "ask for fewer, or pass fewer rows at a time")
    }

    fn looked_up(
        &self,
        table: &Table,
        times: &[i128],
        unlabelled: Option<&SortedRun>,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        let parts = in_order(spans(0..times.len(), TASK_ROWS).into_par_iter().map(|rows| {
            job.check()?;
            let keys = (0..self.block_places.len()).map(|block| self.keys(table, block, rows.clone()));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            let mut lookup = WindowLookup::new(self, unlabelled);
            let mut values = Vec::new();
            for (row, &time) in times[rows].iter().enumerate() {
                lookup.push_features(time, keys.iter().map(|keys| keys[row]), &mut values)?;
            }
            Ok(values)
        }))?;
        Ok(self.by_output(&parts))
    }

    /// The rows of a table that come after those learned, if any of them could count for another.
    fn later_rows(&self, table: &Table, times: &[i128], job: &Job) -> Result<Option<SortedRun>> {
        let Some(&last) = times.iter().max() else { return Ok(None) };
        let end = latest_until(&self.runs, last);
        if !times.iter().any(|&time| end < time && time < last) {
            return Ok(None);
        }
        SortedRun::joined(&[&self.unlabelled_run(table, times.to_vec(), job)?], end + 1, job).map(Some)
    }

    fn unlabelled_run(&self, table: &Table, times: Vec<i128>, job: &Job) -> Result<SortedRun> {
        let rows =
            Labelled { table: table.clone(), labels: Vec::new(), weights: Vec::new(), exposures: Vec::new() };
        Ok(self.run_of(&rows, times, job)?.0)
    }

    pub fn await_labels(&mut self, table: &Table, job: &Job) -> Result<()> {
        let run = (table.rows > 0).then(|| self.unlabelled_run(table, self.times(table)?, job));
        self.awaited = run.transpose()?.map(Arc::new);
        Ok(())
    }

    /// The latest time that it has learned and can trust, in its clock's unit.
    pub fn end(&self) -> f64 {
        latest_trusted(self.runs.iter().flat_map(|run| &run.times).map(|&time| in_units(time)))
    }

    fn served_times(&self, table: &Table) -> Result<Vec<i128>> {
        self.ensure_room(table.rows)?;
        let times = self.times(table)?;
        match times.iter().position(|&time| !self.retention.serves(time)) {
            Some(row) => Err(table.columns[self.time_place].refuse(row, FORGOTTEN)),
            None => Ok(times),
        }
    }

    /// Whether each row was learned before, in the order of the batch.
    fn retried(&self, rows: &Labelled<f64>, times: &[i128], job: &Job) -> Result<Vec<bool>> {
        let (batch, order) = self.run_of(rows, times.to_vec(), job)?;
        let kept_from = self.retention.exact_from - self.intervals.longest;
        if batch.rows_before(kept_from) > 0 && self.digests.contains(&retries::digest(&batch)) {
            return Ok(vec![true; batch.rows()]);
        }
        let is_retried = retries::retried(&self.runs, kept_from, &batch);
        Ok(reordered(is_retried, order.as_deref().map(inverse).as_deref()))
    }

    pub fn outputs(&self) -> Arc<[OutputName]> {
        self.spec.blocks.iter().flat_map(|block| self.statistics.names(block)).collect()
    }

    /// Settles how the times and the ids are read.
    pub fn set_up(&mut self, first: &Table) -> Result<()> {
        self.spec.clock = first.columns[self.time_place].clock();
        self.spec.readings = ColumnFormats::of(first, self.time_place);
        // A column that holds no times at all is the likelier fault, so it is named first.
        self.times(&first.slice(0..first.rows.min(1)))?;
        self.intervals = self.statistics.intervals(&self.spec)?;
        Ok(())
    }

    pub fn statuses(&self, rows: &Labelled<f64>, job: &Job) -> Result<Vec<RowStatus>> {
        let times = self.times(&rows.table)?;
        rows.table.select(&self.block_places.concat()).check_keys(job)?;
        self.spec.readings.check(&rows.table, &self.block_places.concat())?;
        let latest = self.runs.iter().filter_map(|run| run.times.last()).max();
        let overlapping = times.iter().filter(|&time| Some(time) <= latest).count();
        let is_retried =
            if overlapping < retries::FEWEST_ROWS { Vec::new() } else { self.retried(rows, &times, job)? };
        let status = |(row, &time): (usize, &i128)| match is_retried.get(row) {
            Some(true) => RowStatus::Retried,
            _ if time < self.retention.exact_from => RowStatus::TooLate,
            _ => RowStatus::New,
        };
        Ok(times.iter().enumerate().map(status).collect())
    }

    pub fn work_per_row(&self) -> usize {
        4 * self.block_places.len()
    }

    pub fn learn(&mut self, rows: &Labelled<f64>, mode: LearnMode, job: &Job) -> Result<()> {
        self.add(Arc::new(self.run_of(rows, self.times(&rows.table)?, job)?.0), rows, mode, job)
    }

    pub fn fit_transform(&mut self, rows: &Labelled<f64>, job: &Job) -> Result<Vec<Feature>> {
        ensure!(self.rows == 0, "fit_transform needs an encoder that has learned nothing");
        self.ensure_room(rows.table.rows)?;
        let (run, order) = self.run_of(rows, self.times(&rows.table)?, job)?;
        let places = order.as_deref().map(inverse);
        let run = Arc::new(run);
        self.add(run.clone(), rows, LearnMode::Fit, job)?;
        if run.has_huge_values() {
            // Only a lookup keeps their sums apart.
            return self.transform_candidates(&rows.table, job);
        }
        let sweep = WindowSweep::new(&run, self);
        let outputs = &self.intervals.outputs;
        in_order((0..run.blocks.len() * outputs.len()).into_par_iter().with_max_len(1).map(|place| {
            job.check()?;
            let feature = sweep.feature(place / outputs.len(), outputs[place % outputs.len()])?;
            Ok(if let Some(places) = &places { feature.take(places) } else { feature })
        }))
    }

    pub fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        let times = self.served_times(table)?;
        let later = self.later_rows(table, &times, job)?;
        self.looked_up(table, &times, later.as_ref(), job)
    }

    /// For rows of which only one will happen, so that none counts for another.
    pub fn transform_candidates(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        self.looked_up(table, &self.served_times(table)?, None, job)
    }

    pub fn transform_one(&self, names: &[String], row: &[Value]) -> Result<Vec<Feature>> {
        let refusal = |place: usize, problem: String| invalid!("column '{}': {problem}", names[place]);
        let row = self.spec.readings.row(names, row)?;
        let scalar = |place: usize| scalar(&names[place], &row[place]);
        let time = scalar(self.time_place)?.ticks(self.spec.clock);
        let time = time.map_err(|problem| refusal(self.time_place, problem))?;
        if !self.retention.serves(time) {
            return Err(refusal(self.time_place, FORGOTTEN.to_owned()));
        }
        let mut scratch = Keys::under(self.spec.readings.rules);
        let mut key = |place| scratch.key_of(scalar(place)?).map_err(|lost| refusal(place, lost.to_string()));
        let joined = |places: &Vec<usize>| -> Result<Key> {
            places[1..].iter().try_fold(key(places[0])?, |before, &place| Ok(combine(before, key(place)?)))
        };
        let keys: Vec<_> = self.block_places.iter().map(joined).collect::<Result<_>>()?;
        let mut values = Vec::new();
        WindowLookup::new(self, None).push_features(time, keys.into_iter(), &mut values)?;
        Ok(self.by_output(&[values]))
    }

    /// Adds what another has learned, unless its outputs differ. Tells whether it did.
    pub fn merge(&mut self, other: &Self) -> Result<bool> {
        let HistorySpec { smooths_by_events, shifts_short_windows, .. } = self.spec;
        let readings = self.spec.readings.clone();
        let spec = HistorySpec { smooths_by_events, shifts_short_windows, readings, ..other.spec.clone() };
        if spec != self.spec || other.statistics != self.statistics || other.intervals != self.intervals {
            return Ok(false);
        }
        self.totals.merge(&other.totals);
        self.labels.note(&other.labels.values);
        self.retention.merge(&other.retention);
        self.rows += other.rows;
        other.runs.iter().try_for_each(|run| self.keep(run.clone(), &Job::default())).map(|()| true)
    }

    /// Returns the part that is saved as JSON.
    pub fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<serde_json::Value> {
        let mut totals = self.totals.clone();
        let Retention { mut exact_from, serves_from, .. } = self.retention;
        for (place, run) in self.runs.iter().enumerate() {
            let old = run.rows_before(serves_from - self.intervals.longest);
            if old > 0 {
                totals.add(run, old)?;
                exact_from = exact_from.max(serves_from);
            }
            let mut own = Parts::default();
            run.save(&mut own, old);
            parts.nest(&format!("run.{place}"), own);
        }
        totals.save(parts);
        self.labels.save(parts);
        parts.put("rows", vec![self.rows as u64]);
        parts.put("digests", &self.digests);
        self.retention.save(parts, exact_from);
        Ok(serde_json::json!(self.spec))
    }
}
