//! A click model of either family: scoring, learning in place, saving.

use std::ops::Range;

use rayon::prelude::*;
use serde::Deserialize;

use super::ftrl::{self, Ftrl, feature_hash};
use super::machine::{self, Machine};
use super::sampling::{Labelled, Sampling};
use super::training::Training;
use crate::archive::Archive;
use crate::data::{Table, WINDOW};
use crate::error::{Result, ensure};
use crate::features::{BLOCK, Rows, Schema, SingleRow};
use crate::memory::ensure_room;
use crate::metrics::Loss;
use crate::runtime::{Job, in_order, pipeline, spans};
use crate::simd::vectorised;

const OVERFLOW: &str =
    "its score overflows; scale or bin the numeric columns, or train with a lower learning rate";

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Family {
    Ftrl(ftrl::Settings),
    Machine(machine::Settings),
}

#[derive(Deserialize)]
pub struct Settings {
    columns: Schema,
    seed: u64,
    shuffle: bool,
    negative_rate: f32,
    family: Family,
}

pub(super) enum Learner {
    Ftrl(Ftrl),
    Machine(Machine),
}

pub struct ClickModel {
    pub schema: Schema,
    pub(super) learner: Learner,
    pub(super) seed: u64,
    pub(super) shuffle: bool,
    negative_rate: f32,
    pub rows_seen: usize,
    /// Passes over stored rows; each is shuffled differently.
    pub(super) passes: u64,
    /// The loss of each row before it was first learned.
    pub progressive: Loss,
    /// Whether it was loaded without the optimiser's state.
    pub compact: bool,
}

fn encode(
    schema: &Schema,
    table: &Table,
    rows: Range<usize>,
    id_of: impl Fn(usize, u64) -> u32,
) -> Result<Rows> {
    let cells = schema.extract(table, rows.clone())?;
    let mut ids: Vec<Vec<u32>> = cells.iter().map(|cells| vec![0; cells.keys.keys.len()]).collect();
    vectorised!(_ => for (field, (ids, cells)) in ids.iter_mut().zip(&cells).enumerate() {
        for (id, &key) in ids.iter_mut().zip(&cells.keys.keys) {
            *id = id_of(field, key);
        }
    });
    Ok(Rows::assemble(rows.len(), &cells, &ids))
}

impl ClickModel {
    /// A new model, or the one in `saved`.
    pub fn new(settings: Settings, mut saved: Option<&mut Archive>) -> Result<Self> {
        let Settings { columns: schema, seed, shuffle, negative_rate, family } = settings;
        schema.check()?;
        let (mut counters, mut loss) = (vec![0; 3], vec![0.0; 2]);
        if let Some(archive) = &mut saved {
            counters = archive.take_checked("counters", 3, |count: u64| count < 1 << 62)?;
            loss = archive.take_checked("loss", 2, |sum: f64| sum >= 0.0)?;
        }
        let (fields, compact) = (schema.fields(), counters[2] > 0);
        let learner = match (family, saved) {
            (Family::Machine(settings), None) => Learner::Machine(Machine::new(settings, fields, seed)?),
            (Family::Machine(settings), Some(archive)) => {
                Learner::Machine(Machine::load(settings, fields, seed, archive, compact)?)
            }
            (Family::Ftrl(settings), saved) => {
                let mut ftrl = Ftrl::new(settings, fields)?;
                saved.map_or(Ok(()), |archive| ftrl.load(archive, compact))?;
                Learner::Ftrl(ftrl)
            }
        };
        let (rows_seen, passes, progressive) =
            (counters[0] as usize, counters[1], Loss { sum: loss[0], weight: loss[1] });
        Ok(Self { schema, learner, seed, shuffle, negative_rate, rows_seen, passes, progressive, compact })
    }

    pub fn save(&self, compact: bool) -> Archive {
        let (mut archive, compact) = (Archive::default(), compact || self.compact);
        match &self.learner {
            Learner::Ftrl(ftrl) => ftrl.save(&mut archive, compact),
            Learner::Machine(machine) => machine.save(&mut archive, compact),
        }
        archive.put("counters", vec![self.rows_seen as u64, self.passes, compact.into()]);
        archive.put("loss", vec![self.progressive.sum, self.progressive.weight]);
        archive
    }

    pub(super) fn sampling(&self, validation_share: f32) -> Sampling {
        Sampling {
            seed: self.seed,
            first_row: self.rows_seen,
            negative_rate: self.negative_rate,
            validation_share,
        }
    }

    /// Encodes rows without learning any new value.
    pub(super) fn encode(&self, table: &Table, rows: Range<usize>) -> Result<Rows> {
        match &self.learner {
            Learner::Ftrl(_) => encode(&self.schema, table, rows, feature_hash),
            Learner::Machine(machine) => {
                encode(&self.schema, table, rows, |field, key| machine.slot(field, key))
            }
        }
    }

    pub(super) fn score_rows(&self, rows: &Rows, job: &Job) -> Result<Vec<f32>> {
        match &self.learner {
            Learner::Ftrl(ftrl) => ftrl.score(rows, job),
            Learner::Machine(machine) => machine.score(rows, job),
        }
    }

    /// What `work` makes of each block, which is `width` finite numbers a row.
    fn each_block(
        &self,
        table: &Table,
        width: usize,
        job: &Job,
        work: impl Fn(&Rows) -> Result<Vec<f32>> + Sync,
    ) -> Result<Vec<f32>> {
        let parts = in_order(spans(0..table.rows, BLOCK).into_par_iter().map(|rows| {
            job.check()?;
            let numbers = work(&self.encode(table, rows.clone())?)?;
            let fault = numbers
                .iter()
                .position(|number| !number.is_finite())
                .map(|at| table.first_row + rows.start + at / width);
            ensure!(fault.is_none(), "row {}: {OVERFLOW}", fault.unwrap_or(0));
            job.advance(rows.len());
            Ok(numbers)
        }));
        Ok(parts?.concat())
    }

    pub fn score(&self, table: &Table, job: &Job) -> Result<Vec<f32>> {
        self.each_block(table, 1, job, |rows| self.score_rows(rows, job))
    }

    /// Needs no thread pool.
    pub fn score_one(&self, row: SingleRow) -> Result<f32> {
        let rows = match &self.learner {
            Learner::Ftrl(_) => row.encode(feature_hash),
            Learner::Machine(machine) => row.encode(|field, key| machine.slot(field, key)),
        };
        let logit = self.score_rows(&rows, &Job::default())?[0];
        ensure!(logit.is_finite(), "the row: {OVERFLOW}");
        Ok(logit)
    }

    /// Each row's terms: the bias, the fields, and then the crosses or pairs. Or just one of them.
    pub fn explain(&self, table: &Table, only: Option<usize>, job: &Job) -> Result<Vec<f32>> {
        let terms = match &self.learner {
            Learner::Ftrl(ftrl) => ftrl.terms(self.schema.fields()),
            Learner::Machine(machine) => machine.terms(),
        };
        let (width, at_once) =
            (only.map_or(terms, |_| 1), table.rows.min(BLOCK * rayon::current_num_threads()));
        let bytes = 16.0 * table.rows as f64 * width as f64 + 4.0 * at_once as f64 * terms as f64;
        ensure_room(bytes, &format!("explaining {} rows by {terms} terms", table.rows), "pass fewer rows")?;
        self.each_block(table, width, job, |rows| {
            let shares = match &self.learner {
                Learner::Ftrl(ftrl) => ftrl.explain(rows, job)?,
                Learner::Machine(machine) => machine.explain(rows, job)?,
            };
            Ok(only.map_or_else(
                || shares.clone(),
                |term| shares.iter().skip(term).step_by(terms).copied().collect(),
            ))
        })
    }

    /// One FTRL pass in row order, hashing ahead on the other threads. Can keep each row's score.
    pub fn sweep(&mut self, input: &Labelled, mut scores: Option<&mut Vec<f32>>, job: &Job) -> Result<()> {
        let (sampling, every_row, is_new) = (self.sampling(0.0), scores.is_some(), self.rows_seen == 0);
        let Self { learner: Learner::Ftrl(ftrl), schema, progressive, .. } = self else {
            return Err(crate::error::Error::Unsupported("only FTRL learns in one sweep".into()));
        };
        if is_new {
            ftrl.prepare_for(input.table.rows * schema.fields());
        }
        let labelled = |block: &Range<usize>| {
            let (rows, roles) = (
                encode(schema, input.table, block.clone(), feature_hash)?,
                sampling.roles(input, block.clone()),
            );
            Ok(if every_row {
                roles.attach(rows)
            } else {
                roles.split(rows).into_iter().next().expect("two parts")
            })
        };
        let blocks = spans(0..input.table.rows, BLOCK);
        if ftrl.has_crosses() {
            for blocks in blocks.chunks(WINDOW / BLOCK) {
                let blocks = in_order(blocks.par_iter().map(labelled))?;
                ftrl.learn(&blocks.iter().collect::<Vec<_>>(), progressive, scores.as_deref_mut(), job)?;
            }
        } else {
            pipeline(&blocks, labelled, |rows| {
                ftrl.learn(&[&rows], progressive, scores.as_deref_mut(), job)
            })?;
        }
        self.rows_seen += input.table.rows;
        Ok(())
    }

    /// Checks the whole table and then learns it once, stopping only between windows of rows.
    pub fn update(&mut self, input: &Labelled, job: &Job) -> Result<()> {
        ensure!(!self.compact, "a model saved with compact=True cannot learn; load a full save of it");
        if self.schema.may_refuse(input.table) {
            in_order(spans(0..input.table.rows, BLOCK).into_par_iter().map(|rows| {
                let rows = job.check().and_then(|()| self.encode(input.table, rows))?;
                if let Learner::Ftrl(ftrl) = &self.learner { ftrl.check(&rows) } else { Ok(()) }
            }))?;
        }
        input.table.each_window(job, |rows, window, job| {
            let input = input.part(rows, window);
            if matches!(self.learner, Learner::Ftrl(_)) && !self.shuffle {
                return self.sweep(&input, None, job);
            }
            let mut training = Training::new(false)?;
            training.add(self, &input, 0.0, job)?;
            training.settle(self, job)?;
            training.epoch(self, job).map(drop)
        })
    }

    /// Adds the value counts of an FM or FFM whose `min_count` no value reached.
    pub fn absorb_counts(&mut self, other: &Self, job: &Job) -> Result<()> {
        if let (Learner::Machine(ours), Learner::Machine(theirs)) = (&mut self.learner, &other.learner) {
            ours.absorb_counts(theirs, job)?;
        }
        Ok(())
    }
}
