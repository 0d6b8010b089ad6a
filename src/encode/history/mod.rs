//! Counts and mean labels over time windows, and the time since a group's last row.
//!
//! Recent rows are kept in a few sorted runs, of which neighbours of like size are joined; so adding a row and
//! looking one up both take logarithmic time. Older rows are folded into totals. A group is known by a 64-bit
//! hash of its values, so that one which has left every window takes no memory.

mod lookup;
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
use self::run::{Grouping, Run, reordered, time_order};
use self::settings::{Design, Lengths, Output, Statistic, Wanted};
use self::sweep::Sweep;
use self::totals::Totals;
use super::engine::{Call, Engine, Feature, OutputName};
use super::features::each_row;
use super::folds::Folds;
use super::likelihood::{Distinct, Prior};
use super::tally::Sums;
use crate::archive::{Archive, Parts, sound};
use crate::data::times::MAX_TICKS;
use crate::data::{Key, Keys, Labelled, Table, Value};
use crate::error::{Error, Result, ensure, invalid};
use crate::hash::combine;
use crate::memory::ensure_room;
use crate::runtime::{Job, in_order, spans};

/// After a fit, so many of the latest rows can still be encoded, whatever is saved.
const ROWS_STILL_SERVED: usize = 10_000;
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
    /// Rows from this time on can be encoded.
    exact_from: i128,
    /// Those from this time on must stay so. What only earlier ones need is dropped on saving, or by the next call.
    serves_from: i128,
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
            exact_from: -MAX_TICKS,
            serves_from: -MAX_TICKS,
            rows: 0,
            design,
            wanted,
        }
    }

    fn loaded(mut self, archive: &Archive) -> Result<Self> {
        self.lengths = self.wanted.lengths(self.design.clock)?;
        self.labels.load(archive)?;
        self.totals.load(archive)?;
        let [rows] = archive.take_array("rows", |rows: u64| rows < 1 << 62)?;
        let [exact_from, serves_from]: [i128; 2] =
            bytemuck::cast(archive.take_array::<u64, 4>("served", |_| true)?);
        sound("served", [exact_from, serves_from].iter().all(|time| (-MAX_TICKS..MAX_TICKS).contains(time)))?;
        for name in (0..).map(|run| format!("run.{run}")).take_while(|name| archive.has(name)) {
            self.runs.push(Arc::new(Run::load(&archive.member(&name)?, self.design.blocks.len())?));
        }
        Ok(Self { rows: rows as usize, exact_from, serves_from, ..self })
    }

    /// Before any label is known.
    fn prior(&self) -> Prior {
        Prior::new(Sums::default(), &self.labels)
    }

    fn times(&self, table: &Table) -> Result<Vec<i128>> {
        table.columns[self.time_place].ticks(self.design.clock)
    }

    fn keys(&self, table: &Table, block: usize, rows: Range<usize>) -> Result<Vec<Key>> {
        let mut joined: Vec<Key> = Vec::new();
        for &place in &self.block_places[block] {
            let mut keys = Keys::default();
            table.columns[place].push_keys(rows.clone(), &mut keys)?;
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
    fn forget(&mut self, job: &Job) -> Result<()> {
        let cut = self.serves_from - self.lengths.longest();
        for run in &mut self.runs {
            let old = run.rows_before(cut);
            if 2 * old >= run.rows() {
                self.totals.add(run, old, job)?;
                *run = Arc::new(Run::joined(&[run], cut, job)?);
                self.exact_from = self.exact_from.max(self.serves_from);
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
        let Some(&earliest) = run.times.first() else { return Ok(()) };
        let begins_call = rows.table.first_row == 0;
        if begins_call || call == Call::Fit {
            self.forget(job)?;
        }
        self.serves_from = match call {
            Call::Fit if run.rows() <= ROWS_STILL_SERVED => self.serves_from,
            Call::Fit => self.serves_from.max(run.times[run.rows() - ROWS_STILL_SERVED]),
            Call::PartialFit if begins_call => earliest,
            Call::PartialFit => earliest.min(self.serves_from),
        };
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

    /// Rows that reach far past the last one learned miss each other, which no served row would.
    fn question_staleness(&self, times: &[i128], job: &Job) {
        let Some(latest) = self.runs.iter().filter_map(|run| run.times.last()).max() else { return };
        let later = times.iter().filter(|&time| time > latest);
        let span = later.clone().max().zip(later.min()).map_or(0, |(last, first)| last - first);
        if span > self.lengths.windows.iter().flatten().copied().min().unwrap_or(0) {
            job.warn(format!(
                "the history ends well before these rows' times in '{}', so they miss each other; on the encoder \
                 alone (in a chain, encoders_[i]) call partial_fit on them first, which leaks nothing",
                self.design.time
            ));
        }
    }
}

/// Puts values that are in time order back in the order of their rows.
fn restored(feature: Feature, order: &[u32]) -> Feature {
    fn scattered<T: Copy + Default>(values: Vec<T>, order: &[u32]) -> Vec<T> {
        let mut out = vec![T::default(); values.len()];
        order.iter().zip(values).for_each(|(&row, value)| out[row as usize] = value);
        out
    }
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

    fn set_up(&mut self, first: &Table, job: &Job) -> Result<()> {
        self.design.clock = first.columns[self.time_place].clock();
        // A column that holds no times at all is the likelier fault, so it is named first.
        self.times(&first.slice(0..first.rows.min(1)))?;
        self.lengths = self.wanted.lengths(self.design.clock)?;
        for (window, length) in self.wanted.windows.iter().zip(&self.lengths.windows) {
            if let (Some(window), Some(length), true) = (window, length, self.uses_labels())
                && *length <= self.lengths.delay
            {
                job.warn(format!(
                    "the window {window} is within the delay, so its mean is only the overall one; make it longer"
                ));
            }
        }
        Ok(())
    }

    fn check(&self, table: &Table, job: &Job) -> Result<()> {
        self.times(table)?;
        table.select(&self.block_places.concat()).check_keys(job)
    }

    fn work_per_row(&self) -> usize {
        4 * self.block_places.len()
    }

    fn learn(&mut self, rows: &Labelled<f64>, call: Call, job: &Job) -> Result<()> {
        self.add(Arc::new(self.run_of(rows, job)?.0), rows, call, job)
    }

    fn fit_transform(&mut self, rows: &Labelled<f64>, _: Option<Folds>, job: &Job) -> Result<Vec<Feature>> {
        ensure!(self.rows == 0, "fit_transform needs an encoder that has learned nothing");
        self.ensure_room(rows.table.rows)?;
        let (run, order) = self.run_of(rows, job)?;
        let run = Arc::new(run);
        self.add(run.clone(), rows, Call::Fit, job)?;
        let sweep = Sweep::new(&run, &self.lengths, self.prior(), self.wanted.smoothing);
        let outputs = self.wanted.outputs();
        in_order((0..run.blocks.len() * outputs.len()).into_par_iter().with_max_len(1).map(|place| {
            job.check()?;
            let feature = sweep.feature(place / outputs.len(), outputs[place % outputs.len()])?;
            Ok(if let Some(order) = &order { restored(feature, order) } else { feature })
        }))
    }

    fn transform(&self, table: &Table, job: &Job) -> Result<Vec<Feature>> {
        self.ensure_room(table.rows)?;
        let times = self.times(table)?;
        if let Some(row) = times.iter().position(|&time| time < self.exact_from) {
            return Err(table.columns[self.time_place].refuse(row, FORGOTTEN));
        }
        self.question_staleness(&times, job);
        let parts = in_order(spans(0..table.rows, 1 << 12).into_par_iter().map(|rows| {
            job.check()?;
            let keys = (0..self.block_places.len()).map(|block| self.keys(table, block, rows.clone()));
            let keys = keys.collect::<Result<Vec<_>>>()?;
            let mut lookup = Lookup::new(self);
            let mut values = Vec::new();
            for (row, &time) in times[rows].iter().enumerate() {
                lookup.push_features(time, |block| keys[block][row], &mut values)?;
            }
            Ok(values)
        }))?;
        Ok(self.by_output(&parts))
    }

    fn transform_one(&self, names: &[String], row: &[Value]) -> Result<Vec<Feature>> {
        let refusal = |place: usize, problem: String| invalid!("column '{}': {problem}", names[place]);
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
        if time < self.exact_from {
            return Err(refusal(self.time_place, FORGOTTEN.to_owned()));
        }
        let mut scratch = Keys::default();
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
        Lookup::new(self).push_features(time, |block| keys[block], &mut values)?;
        Ok(self.by_output(&[values]))
    }

    fn absorb(&mut self, other: &dyn Engine) -> Result<bool> {
        let other = (other as &dyn Any).downcast_ref::<Self>();
        let Some(other) = other.filter(|other| other.design == self.design && other.wanted == self.wanted)
        else {
            return Ok(false);
        };
        self.totals.absorb(&other.totals)?;
        self.labels.note(&other.labels.values);
        self.exact_from = self.exact_from.max(other.exact_from);
        self.serves_from = self.serves_from.max(other.serves_from);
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
        let mut exact_from = self.exact_from;
        for (place, run) in self.runs.iter().enumerate() {
            let old = run.rows_before(self.serves_from - self.lengths.longest());
            if old > 0 {
                totals.add(run, old, &Job::default())?;
                exact_from = exact_from.max(self.serves_from);
            }
            let mut own = Parts::default();
            run.save(&mut own, old);
            parts.nest(&format!("run.{place}"), own);
        }
        totals.save(parts);
        self.labels.save(parts);
        parts.put("rows", vec![self.rows as u64]);
        parts.put("served", bytemuck::cast::<_, [u64; 4]>([exact_from, self.serves_from]).to_vec());
        Ok(serde_json::json!(self.design))
    }
}
