//! Counts and mean labels over time windows, and the time since a group's last row.
//!
//! Recent rows are kept in a few sorted runs, of which neighbours of like size are joined; so adding a row and
//! looking one up both take logarithmic time. Older rows are folded into totals. A group is known by a 64-bit
//! hash of its values, so that one which has left every window takes no memory.

mod lookup;
mod retention;
mod retries;
mod run;
mod settings;
mod sweep;
mod totals;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
pub use settings::settings;

use self::lookup::Lookup;
use self::retention::Retention;
use self::run::{Grouping, Run, latest_until, reordered, time_order};
use self::settings::{Design, Lengths, Output, Statistic, Wanted};
use self::sweep::Sweep;
use self::totals::Totals;
use super::engine::{Assigned, Call, Context, Engine, Feature, OutputName, Standing};
use super::features::each_row;
use super::likelihood::{Distinct, Prior};
use super::tally::Sums;
use crate::archive::{Archive, Parts};
use crate::data::time::MAX_TICKS;
use crate::data::{ColumnFormats, Key, Labelled, Table, Value, WINDOW};
use crate::error::{Error, Result, ensure, invalid};
use crate::hash::combine;
use crate::memory::ensure_room;
use crate::runtime::{Job, in_order, spans};

/// The calls whose digests are kept: some years of days.
const DIGESTS: usize = 1000;
const FORGOTTEN: &str = "the rows that its windows need are no longer kept; encode training rows with \
    fit_transform, and later ones right after their partial_fit";

#[derive(Clone)]
struct History {
    design: Design,
    wanted: Wanted,
    lengths: Lengths,
    /// Where the time, and the columns of each block, are among the columns.
    time_place: usize,
    block_places: Vec<Vec<usize>>,
    /// The oldest and largest first.
    runs: Vec<Arc<Run>>,
    totals: Totals,
    retention: Retention,
    /// One for each of the latest calls, by which a batch is known again once its rows are forgotten.
    digests: Vec<u64>,
    labels: Distinct,
    rows: usize,
}

impl History {
    fn new(design: Design, wanted: Wanted) -> Self {
        let columns = design.columns();
        let place = |name: &String| columns.iter().position(|column| column == name).expect("it is a column");
        let blocks = if wanted.needs_totals() { design.blocks.len() } else { 0 };
        Self {
            time_place: place(&design.time),
            block_places: design.blocks.iter().map(|block| block.iter().map(place).collect()).collect(),
            labels: Distinct::new(design.two_values),
            lengths: Lengths::default(),
            runs: Vec::new(),
            totals: Totals { blocks: vec![Default::default(); blocks], ..Totals::default() },
            retention: Retention::default(),
            digests: Vec::new(),
            rows: 0,
            design,
            wanted,
        }
    }

    fn loaded(mut self, archive: &Archive) -> Result<Self> {
        self.lengths = self.wanted.lengths(&self.design)?;
        self.labels.load(archive)?;
        self.totals.load(archive)?;
        let [rows] = archive.take_array("rows", |rows: u64| rows < 1 << 62)?;
        self.retention = Retention::load(archive)?;
        if archive.has("digests") {
            self.digests = archive.take("digests")?;
        }
        for name in (0..).map(|run| format!("run.{run}")).take_while(|name| archive.has(name)) {
            self.runs.push(Arc::new(Run::load(&archive.member(&name)?, self.design.blocks.len())?));
        }
        Ok(Self { rows: rows as usize, ..self })
    }

    /// Before any label is known.
    fn prior(&self) -> Prior {
        Prior::new(Sums::default(), &self.labels)
    }

    fn times(&self, table: &Table) -> Result<Vec<i128>> {
        self.design.readings.column(table, self.time_place, 0..table.rows)?.ticks(self.design.clock)
    }

    fn keys(&self, table: &Table, block: usize, rows: Range<usize>) -> Result<Vec<Key>> {
        let mut joined: Vec<Key> = Vec::new();
        for &place in &self.block_places[block] {
            let mut keys = self.design.readings.blank_keys();
            self.design.readings.column(table, place, rows.clone())?.push_keys(0..rows.len(), &mut keys)?;
            keys.keys.iter_mut().zip(&joined).for_each(|(key, &before)| *key = combine(before, *key));
            joined = keys.keys;
        }
        Ok(joined)
    }

    /// The rows in time order, and that order unless they were in it.
    fn run_of(&self, rows: &Labelled<f64>, job: &Job) -> Result<(Run, Option<Vec<u32>>)> {
        let is_set_up = self.lengths.windows.len() == self.wanted.windows.len();
        ensure!(is_set_up, "the encoder has yet to see its time column; call set_up first");
        let table = &rows.table;
        let times = self.times(table)?;
        let order = time_order(&times);
        let blocks = in_order((0..self.block_places.len()).into_par_iter().map(|block| {
            let mut grouping = Grouping::of(table.rows, job, |part| self.keys(table, block, part))?;
            grouping.ids = reordered(grouping.ids, order.as_deref());
            Ok(grouping)
        }))?;
        let labels =
            each_row(rows.labels.len(), |row| rows.labels[row] * rows.weights.get(row).unwrap_or(&1.0));
        let [labels, weights] =
            [labels, rows.weights.clone()].map(|values| reordered(values, order.as_deref()));
        Ok((Run::new(reordered(times, order.as_deref()), labels, weights, blocks), order))
    }

    /// Folds into the totals what no row from `serves_from` on needs. A run is rewritten only if it halves.
    fn forget(&mut self, serves_from: i128, job: &Job) -> Result<()> {
        let cut = serves_from - self.lengths.longest();
        for run in &mut self.runs {
            let old = run.rows_before(cut);
            if 2 * old >= run.rows() {
                self.totals.add(run, old, job)?;
                *run = Arc::new(Run::joined(&[run], cut, job)?);
                self.retention.exact_from = self.retention.exact_from.max(serves_from);
            }
        }
        self.runs.retain(|run| run.rows() > 0);
        Ok(())
    }

    fn keep(&mut self, run: Arc<Run>, job: &Job) -> Result<()> {
        self.runs.push(run);
        while let [.., older, newer] = &self.runs[..]
            && older.rows() < 2 * newer.rows()
        {
            let joined = Run::joined(&[older, newer], -MAX_TICKS, job)?;
            self.runs.splice(self.runs.len() - 2.., [Arc::new(joined)]);
        }
        Ok(())
    }

    /// Takes in the run of some rows.
    fn add(&mut self, run: Arc<Run>, rows: &Labelled<f64>, call: Call, job: &Job) -> Result<()> {
        if run.rows() == 0 {
            return Ok(());
        }
        let begins_call = rows.table.first_row == 0;
        if let Some(serves_from) =
            self.retention.advance(&run.times, call, begins_call, self.lengths.longest())
        {
            self.forget(serves_from, job)?;
        }
        self.retention.admit_stragglers(&run.times);
        // A large fit is no batch that comes again, and is spared the work.
        if call == Call::PartialFit || (call == Call::Fit && run.rows() < WINDOW) {
            let so_far = self.digests.pop_if(|_| !begins_call).unwrap_or(0);
            self.digests.push(so_far.wrapping_add(retries::digest(&run)));
            self.digests.drain(..self.digests.len().saturating_sub(DIGESTS));
        }
        self.labels.note(&rows.labels);
        self.rows += run.rows();
        self.keep(run, job)
    }

    /// The features in columns, from their values row after row.
    fn by_output(&self, parts: &[Vec<f64>]) -> Vec<Feature> {
        let outputs = self.wanted.outputs().repeat(self.design.blocks.len());
        let feature = |(place, output): (usize, &Output)| {
            let values =
                parts.iter().flat_map(|part| part.iter().skip(place).step_by(outputs.len()).copied());
            match output {
                Output::Count(_) => Feature::Counts(values.map(|count| count as i64).collect()),
                Output::Mean(_) | Output::Since => Feature::Means(values.collect()),
            }
        };
        outputs.iter().enumerate().map(feature).collect()
    }

    fn ensure_room(&self, rows: usize) -> Result<()> {
        let count = self.wanted.outputs().len() * self.design.blocks.len();
        let what = format!("{count} features of {rows} rows");
        ensure_room(16.0 * rows as f64 * count as f64, &what, "ask for fewer, or pass fewer rows at a time")
    }

    fn looked_up(
        &self,
        table: &Table,
        times: &[i128],
        unlabelled: Option<&Run>,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        let parts = in_order(spans(0..times.len(), 1 << 12).into_par_iter().map(|rows| {
            job.check()?;
            let keys = (0..self.block_places.len()).map(|block| self.keys(table, block, rows.clone()));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            let mut lookup = Lookup::new(self, unlabelled);
            let mut values = Vec::new();
            for (row, &time) in times[rows].iter().enumerate() {
                lookup.push_features(time, |block| keys[block][row], &mut values)?;
            }
            Ok(values)
        }))?;
        Ok(self.by_output(&parts))
    }

    /// The rows of a table that come after those learned, if any of them could count for another.
    fn later_rows(&self, table: &Table, times: &[i128], job: &Job) -> Result<Option<Run>> {
        let Some(&last) = times.iter().max() else { return Ok(None) };
        let end = latest_until(&self.runs, last);
        if !times.iter().any(|&time| end < time && time < last) {
            return Ok(None);
        }
        let rows = Labelled { table: table.clone(), labels: Vec::new(), weights: Vec::new() };
        Run::joined(&[&self.run_of(&rows, job)?.0], end + 1, job).map(Some)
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
    fn retried(&self, rows: &Labelled<f64>, job: &Job) -> Result<Vec<bool>> {
        let (batch, order) = self.run_of(rows, job)?;
        let kept_from = self.retention.exact_from - self.lengths.longest();
        if batch.rows_before(kept_from) > 0 && self.digests.contains(&retries::digest(&batch)) {
            return Ok(vec![true; batch.rows()]);
        }
        let is_retried = retries::retried(&self.runs, kept_from, &batch);
        Ok(if let Some(order) = order { scattered(is_retried, &order) } else { is_retried })
    }
}

/// Puts values that are in time order back in the order of their rows.
fn scattered<T: Copy + Default>(values: Vec<T>, order: &[u32]) -> Vec<T> {
    let mut out = vec![T::default(); values.len()];
    order.iter().zip(values).for_each(|(&row, value)| out[row as usize] = value);
    out
}

fn restored(feature: Feature, order: &[u32]) -> Feature {
    match feature {
        Feature::Small(values) => Feature::Small(scattered(values, order)),
        Feature::Counts(values) => Feature::Counts(scattered(values, order)),
        Feature::Means(values) => Feature::Means(scattered(values, order)),
    }
}

impl Engine for History {
    fn columns(&self) -> Vec<String> {
        self.design.columns()
    }

    fn outputs(&self) -> Vec<OutputName> {
        let outputs = self.wanted.outputs();
        let names = self
            .design
            .blocks
            .iter()
            .flat_map(|block| outputs.iter().map(|&output| self.wanted.name(block, output)));
        names.collect()
    }

    fn uses_labels(&self) -> bool {
        self.wanted.stats.contains(&Statistic::Mean)
    }

    fn set_up(&mut self, first: &Table, _: &Job) -> Result<()> {
        self.design.clock = first.columns[self.time_place].clock();
        self.design.readings = ColumnFormats::of(first, self.time_place);
        // A column that holds no times at all is the likelier fault, so it is named first.
        self.times(&first.slice(0..first.rows.min(1)))?;
        self.lengths = self.wanted.lengths(&self.design)?;
        Ok(())
    }

    fn check(&self, rows: &Labelled<f64>, job: &Job) -> Result<Vec<Standing>> {
        let times = self.times(&rows.table)?;
        rows.table.select(&self.block_places.concat()).check_keys(job)?;
        self.design.readings.check(&rows.table, &self.block_places.concat())?;
        let latest = self.runs.iter().filter_map(|run| run.times.last()).max();
        let overlapping = times.iter().filter(|&time| Some(time) <= latest).count();
        let is_retried =
            if overlapping < retries::FEWEST_ROWS { Vec::new() } else { self.retried(rows, job)? };
        let standing = |(row, &time): (usize, &i128)| match is_retried.get(row) {
            Some(true) => Standing::Retried,
            _ if time < self.retention.exact_from => Standing::TooLate,
            _ => Standing::New,
        };
        Ok(times.iter().enumerate().map(standing).collect())
    }

    fn time(&self) -> Option<&str> {
        Some(&self.design.time)
    }

    fn work_per_row(&self) -> usize {
        4 * self.block_places.len()
    }

    fn learn(&mut self, rows: &Labelled<f64>, call: Call, job: &Job) -> Result<()> {
        self.add(Arc::new(self.run_of(rows, job)?.0), rows, call, job)
    }

    fn fit_transform(
        &mut self,
        rows: &Labelled<f64>,
        _: Option<Assigned>,
        _: Option<Context>,
        job: &Job,
    ) -> Result<Vec<Feature>> {
        ensure!(self.rows == 0, "fit_transform needs an encoder that has learned nothing");
        self.ensure_room(rows.table.rows)?;
        let (run, order) = self.run_of(rows, job)?;
        let run = Arc::new(run);
        self.add(run.clone(), rows, Call::Fit, job)?;
        if run.has_huge_values() {
            // Only a lookup keeps their sums apart.
            return self.transform_apart(&rows.table, job);
        }
        let by_events = self.design.smooths_by_events;
        let sweep = Sweep::new(&run, &self.lengths, self.prior(), self.wanted.smoothing, by_events);
        let outputs = self.wanted.outputs();
        in_order((0..run.blocks.len() * outputs.len()).into_par_iter().with_max_len(1).map(|place| {
            job.check()?;
            let feature = sweep.feature(place / outputs.len(), outputs[place % outputs.len()])?;
            Ok(if let Some(order) = &order { restored(feature, order) } else { feature })
        }))
    }

    fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        let times = self.served_times(table)?;
        let later = self.later_rows(table, &times, job)?;
        self.looked_up(table, &times, later.as_ref(), job)
    }

    fn transform_apart(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        self.looked_up(table, &self.served_times(table)?, None, job)
    }

    fn transform_one(&self, names: &[String], row: &[Value]) -> Result<Vec<Feature>> {
        let refusal = |place: usize, problem: String| invalid!("column '{}': {problem}", names[place]);
        let row = self.design.readings.row(names, row)?;
        let scalar = |place: usize| {
            let no_id = || {
                Error::Unsupported(format!(
                    "column '{}' holds a list or a dict, which cannot be an id",
                    names[place]
                ))
            };
            row[place].scalar().ok_or_else(no_id)
        };
        let time = scalar(self.time_place)?
            .ticks(self.design.clock)
            .map_err(|problem| refusal(self.time_place, problem))?;
        if !self.retention.serves(time) {
            return Err(refusal(self.time_place, FORGOTTEN.to_owned()));
        }
        let mut scratch = self.design.readings.blank_keys();
        let mut keys = Vec::new();
        for places in &self.block_places {
            let mut joined = None;
            for &place in places {
                let key =
                    scratch.key_of(scalar(place)?).map_err(|problem| refusal(place, problem.to_string()))?;
                joined = Some(joined.map_or(key, |before| combine(before, key)));
            }
            keys.extend(joined);
        }
        let mut values = Vec::new();
        Lookup::new(self, None).push_features(time, |block| keys[block], &mut values)?;
        Ok(self.by_output(&[values]))
    }

    fn absorb(&mut self, other: &dyn Engine) -> Result<bool> {
        let other = (other as &dyn Any).downcast_ref::<Self>();
        let is_alike = |other: &&Self| {
            let Design { smooths_by_events, shifts_short_windows, .. } = self.design;
            let readings = self.design.readings.clone();
            let design = Design { smooths_by_events, shifts_short_windows, readings, ..other.design.clone() };
            design == self.design
                && other.wanted == self.wanted
                && other.lengths.of_means == self.lengths.of_means
        };
        let Some(other) = other.filter(is_alike) else { return Ok(false) };
        self.totals.absorb(&other.totals)?;
        self.labels.note(&other.labels.values);
        self.retention.absorb(&other.retention);
        self.rows += other.rows;
        other.runs.iter().try_for_each(|run| self.keep(run.clone(), &Job::default())).map(|()| true)
    }

    fn rows(&self) -> usize {
        self.rows
    }

    fn labels(&self) -> &Distinct {
        &self.labels
    }

    fn save<'a>(&'a self, parts: &mut Parts<'a>) -> Result<serde_json::Value> {
        let mut totals = self.totals.clone();
        let Retention { mut exact_from, serves_from, .. } = self.retention;
        for (place, run) in self.runs.iter().enumerate() {
            let old = run.rows_before(serves_from - self.lengths.longest());
            if old > 0 {
                totals.add(run, old, &Job::default())?;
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
        Ok(serde_json::json!(self.design))
    }
}
