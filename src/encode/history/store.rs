//! The rows that a history has learned.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::retention::{LearnMode, Retention};
use super::retries;
use super::run::{RunGroups, SortedRun};
use super::spec::{HistorySpec, Intervals, WindowStatistics};
use super::totals::ExpiredTotals;
use crate::archive::{Archive, sound};
use crate::data::time::MAX_TICKS;
use crate::data::{Key, Labelled, Table, WINDOW};
use crate::encode::{DistinctLabels, LabelPrior, LabelSums, each_row};
use crate::error::{Result, ensure};
use crate::hash::combine;
use crate::runtime::{Job, in_order};

/// The calls whose digests are kept: some years of days.
const DIGESTS: usize = 1000;

#[derive(Clone)]
pub struct HistoryStore {
    pub spec: HistorySpec,
    pub statistics: WindowStatistics,
    pub intervals: Intervals,
    /// Where the time, and the columns of each block, are among the columns.
    pub time_place: usize,
    pub block_places: Vec<Vec<usize>>,
    /// The oldest and largest first.
    pub runs: Vec<Arc<SortedRun>>,
    /// Rows whose labels are yet to come. They count for later rows, and are not saved.
    pub awaited: Option<Arc<SortedRun>>,
    pub totals: ExpiredTotals,
    pub retention: Retention,
    /// One for each of the latest calls, by which a batch is known again once its rows are forgotten.
    pub digests: Vec<u64>,
    pub labels: DistinctLabels,
    pub rows: usize,
}

impl HistoryStore {
    pub fn new(spec: HistorySpec, statistics: WindowStatistics) -> Self {
        let columns = spec.columns();
        let place = |name: &String| columns.iter().position(|column| column == name).expect("it is a column");
        let blocks = if statistics.needs_totals() { spec.blocks.len() } else { 0 };
        Self {
            time_place: place(&spec.time),
            block_places: spec.blocks.iter().map(|block| block.iter().map(place).collect()).collect(),
            labels: DistinctLabels::new(spec.two_values),
            intervals: Intervals::default(),
            runs: Vec::new(),
            awaited: None,
            totals: ExpiredTotals { blocks: vec![Default::default(); blocks], ..ExpiredTotals::default() },
            retention: Retention::since(-MAX_TICKS, -MAX_TICKS),
            digests: Vec::new(),
            rows: 0,
            spec,
            statistics,
        }
    }

    pub fn load(spec: HistorySpec, statistics: WindowStatistics, archive: &Archive) -> Result<Self> {
        sound("design", spec.blocks.iter().all(|block| !block.is_empty()))?;
        let mut store = Self { intervals: statistics.intervals(&spec)?, ..Self::new(spec, statistics) };
        store.labels.load(archive)?;
        store.totals.load(archive)?;
        store.rows = archive.take_array::<u64, 1>("rows", |rows| rows < 1 << 62)?[0] as usize;
        for name in (0..).map(|run| format!("run.{run}")).take_while(|name| archive.has(name)) {
            store.runs.push(Arc::new(SortedRun::load(&archive.member(&name)?, store.spec.blocks.len())?));
        }
        Ok(Self { retention: Retention::load(archive)?, digests: archive.take("digests")?, ..store })
    }

    /// Before any label is known.
    pub fn prior(&self) -> LabelPrior {
        LabelPrior::new(LabelSums::default(), &self.labels)
    }

    pub fn times(&self, table: &Table) -> Result<Vec<i128>> {
        self.spec.readings.column(table, self.time_place, 0..table.rows)?.ticks(self.spec.clock)
    }

    pub fn keys(&self, table: &Table, block: usize, rows: Range<usize>) -> Result<Vec<Key>> {
        let mut joined: Vec<Key> = Vec::new();
        for &place in &self.block_places[block] {
            let column = self.spec.readings.column(table, place, rows.clone())?;
            let mut keys = column.keys_under(self.spec.readings.rules, 0..rows.len())?;
            keys.iter_mut().zip(&joined).for_each(|(key, &before)| *key = combine(before, *key));
            joined = keys;
        }
        Ok(joined)
    }

    /// The rows with these times in time order, and that order unless they were in it.
    pub fn run_of(
        &self,
        rows: &Labelled<f64>,
        times: Vec<i128>,
        job: &Job,
    ) -> Result<(SortedRun, Option<Vec<u32>>)> {
        let is_set_up = !self.intervals.lags.is_empty();
        ensure!(is_set_up, "the encoder has yet to see its time column; call set_up first");
        let grouping = |block| RunGroups::of(times.len(), job, |part| self.keys(&rows.table, block, part));
        let blocks = in_order((0..self.block_places.len()).into_par_iter().map(grouping))?;
        let weighted = |row: usize| rows.labels[row] * rows.weights.get(row).unwrap_or(&1.0);
        Ok(SortedRun::of(times, each_row(rows.labels.len(), weighted), rows.weights.clone(), blocks))
    }

    /// Folds into the totals what no row from `serves_from` on needs. A run is rewritten only if it halves.
    fn forget(&mut self, serves_from: i128, job: &Job) -> Result<()> {
        let cut = serves_from - self.intervals.longest;
        for run in &mut self.runs {
            let old = run.rows_before(cut);
            if 2 * old >= run.rows() {
                self.totals.add(run, old)?;
                *run = Arc::new(SortedRun::joined(&[run], cut, job)?);
                self.retention.exact_from = self.retention.exact_from.max(serves_from);
            }
        }
        self.runs.retain(|run| run.rows() > 0);
        Ok(())
    }

    pub fn keep(&mut self, run: Arc<SortedRun>, job: &Job) -> Result<()> {
        self.runs.push(run);
        while let [.., older, newer] = &self.runs[..]
            && older.rows() < 2 * newer.rows()
        {
            let joined = SortedRun::joined(&[older, newer], -MAX_TICKS, job)?;
            self.runs.splice(self.runs.len() - 2.., [Arc::new(joined)]);
        }
        Ok(())
    }

    /// Takes in the run of some rows.
    pub fn add(
        &mut self,
        run: Arc<SortedRun>,
        rows: &Labelled<f64>,
        mode: LearnMode,
        job: &Job,
    ) -> Result<()> {
        if run.rows() == 0 {
            return Ok(());
        }
        let begins_call = rows.table.first_row == 0;
        if let Some(from) = self.retention.advance(&run.times, mode, begins_call, self.intervals.longest) {
            self.forget(from, job)?;
        }
        self.retention.admit_stragglers(&run.times);
        // A large fit is no batch that comes again, and is spared the work.
        if mode == LearnMode::PartialFit || (mode == LearnMode::Fit && run.rows() < WINDOW) {
            let so_far = self.digests.pop_if(|_| !begins_call).unwrap_or(0);
            self.digests.push(so_far.wrapping_add(retries::digest(&run)));
            self.digests.drain(..self.digests.len().saturating_sub(DIGESTS));
        }
        self.labels.note(&rows.labels);
        self.rows += run.rows();
        self.keep(run, job)
    }
}
