//! The rows that `partial_fit` has lately learned in one pass, kept so that they can be fitted properly.
//!
//! A *review* takes the effects back to where they were before those rows, and fits the rows as `fit` would:
//! with a search for blocks, and several passes. So no first batch decides the model's form for good.

use serde::{Deserialize, Serialize};

use super::events::{PatternRows, Scales};
use super::inference::Site;
use super::posterior::{MAX_ROWS, Posterior};
use super::table::{BlockPrior, EffectTable};
use crate::archive::{Archive, Parts, sound};
use crate::data::Interner;
use crate::error::Result;
use crate::loss::MeanLoss;
use crate::runtime::Job;

/// A review is due when the rows have grown by this factor, so all reviews cost five times the last.
pub const GROWTH_BETWEEN_REVIEWS: f64 = 1.25;
/// A batch that is this share of the rows pays for a review of its own.
const LARGE_BATCH_SHARE: f64 = 0.1;
/// A review also copies every group of the model, so the rows must be this share of the earlier observations,
/// which stand in for the number of groups.
const LEAST_REVIEWED_SHARE: f64 = 1.0 / 64.0;

/// A table before the buffer's rows. Groups are only appended, so their number tells which it had.
#[derive(Clone, Deserialize, Serialize)]
struct TableSnapshot {
    groups: usize,
    variances: Vec<f32>,
    gain: f32,
}

/// The earlier values of those of a snapshot's sites that have changed since.
#[derive(Clone, Default)]
struct UndoLog {
    places: Interner,
    sites: Vec<Site>,
}

#[derive(Clone, Deserialize, Serialize)]
struct ReplayState {
    /// The posterior before the buffer's rows: its tables, its scales, and the observations that it had learned.
    tables: Vec<TableSnapshot>,
    scales: Scales,
    learned_before: u64,
    /// The rows of the buffer's batches, before any were merged, and how many of them the last review saw.
    rows: u64,
    reviewed: u64,
}

#[derive(Clone)]
pub struct ReplayBuffer {
    pub patterns: PatternRows,
    state: ReplayState,
    /// One for each snapshot.
    undo_logs: Vec<UndoLog>,
}

impl UndoLog {
    /// Records the sites at these places, unless they are beyond the snapshot's `groups`, or already recorded.
    fn record(&mut self, table: &EffectTable, groups: usize, places: impl Iterator<Item = usize>) {
        for place in places.filter(|&place| place < groups * table.outputs()) {
            if self.places.insert(place as u64) as usize == self.sites.len() {
                self.sites.push(table.sites[place]);
            }
        }
    }

    fn undo(&self, table: &EffectTable, snapshot: &TableSnapshot) -> EffectTable {
        let TableSnapshot { groups, variances, gain } = snapshot.clone();
        let mut sites = table.sites[..groups * table.outputs()].to_vec();
        for (&place, &site) in self.places.keys().iter().zip(&self.sites) {
            sites[place as usize] = site;
        }
        EffectTable {
            prior: BlockPrior { variances, gain, ..table.prior.clone() },
            groups: Interner::from_keys(table.groups.keys()[..groups].to_vec()),
            sites,
        }
    }
}

impl ReplayBuffer {
    /// An empty one, for the rows that a posterior learns next.
    pub fn after(posterior: &Posterior) -> Self {
        let snapshot = |table: &EffectTable| TableSnapshot {
            groups: table.group_count(),
            variances: table.prior.variances.clone(),
            gain: table.prior.gain,
        };
        let tables = Vec::from_iter(posterior.tables.iter().map(snapshot));
        Self {
            patterns: PatternRows::default(),
            undo_logs: vec![UndoLog::default(); tables.len()],
            state: ReplayState {
                tables,
                scales: posterior.scales.clone(),
                learned_before: posterior.learned,
                rows: 0,
                reviewed: 0,
            },
        }
    }

    /// Whether the buffer's rows set the scale of the numbers, so that a review can change it.
    pub fn holds_first_rows(&self) -> bool {
        self.state.tables.is_empty()
    }

    pub fn is_review_due(&self, batch: usize) -> bool {
        let rows = (self.state.rows + batch as u64) as f64;
        let has_grown = rows >= GROWTH_BETWEEN_REVIEWS * self.state.reviewed as f64;
        let is_large = batch as f64 / rows >= LARGE_BATCH_SHARE;
        (has_grown || is_large) && rows >= LEAST_REVIEWED_SHARE * self.state.learned_before as f64
    }

    /// Has the posterior learn a batch in one pass, and keeps the batch.
    pub fn learn_online(
        &mut self,
        posterior: &mut Posterior,
        batch: PatternRows,
        job: &Job,
    ) -> Result<MeanLoss> {
        let mut record = |place: usize, table: &EffectTable, groups: &[u32]| {
            if let Some(log) = self.undo_logs.get_mut(place) {
                log.record(
                    table,
                    self.state.tables[place].groups,
                    groups.iter().flat_map(|&group| table.span(group)),
                );
            }
        };
        let loss = posterior.learn_showing(&posterior.prepare(batch.clone(), job)?, &mut record, job)?.loss;
        self.state.rows += batch.len() as u64;
        self.patterns.append(batch);
        Ok(loss)
    }

    /// The posterior as it was before the buffer's rows.
    pub fn rolled_back(&self, posterior: &Posterior) -> Posterior {
        let table =
            |place: usize| self.undo_logs[place].undo(&posterior.tables[place], &self.state.tables[place]);
        let [residuals, _] =
            posterior.residuals.split(posterior.learned.saturating_sub(self.state.learned_before));
        Posterior {
            residuals,
            drift: None,
            config: posterior.config.clone(),
            tables: (0..self.undo_logs.len()).map(table).collect(),
            scales: self.state.scales.clone(),
            learned: self.state.learned_before,
            learned_at_variances: self.state.learned_before,
        }
    }

    /// The buffer after a review of `patterns`, which hold a `batch` of more rows, took `before` to `reviewed`.
    pub fn after_review(
        &self,
        patterns: PatternRows,
        batch: usize,
        before: &Posterior,
        reviewed: &Posterior,
    ) -> Self {
        let mut buffer = Self { patterns, ..Self::after(before) };
        buffer.state.rows = self.state.rows + batch as u64;
        buffer.state.reviewed = buffer.state.rows;
        for ((log, old), new) in buffer.undo_logs.iter_mut().zip(&before.tables).zip(&reviewed.tables) {
            let changed = (0..old.sites.len()).filter(|&place| old.sites[place] != new.sites[place]);
            log.record(old, old.group_count(), changed);
        }
        buffer
    }

    /// The buffer of a posterior that has been `widened` for more classes. A review is then due.
    pub fn widened(&self, posterior: &Posterior, widened: &Posterior) -> Result<Self> {
        let before = self.rolled_back(posterior).widened(widened.config.classes)?;
        let mut buffer = self.after_review(self.patterns.clone(), 0, &before, widened);
        buffer.state.reviewed = 0;
        Ok(buffer)
    }

    pub fn saved(&self) -> Result<Parts<'_>> {
        let mut parts = self.patterns.saved()?;
        parts.put_json("state", &self.state);
        for (place, log) in self.undo_logs.iter().enumerate() {
            log.places.save(&mut parts, &format!("undo.{place}"));
            parts.put::<f64>(&format!("undo.{place}.sites"), bytemuck::cast_slice(&log.sites));
        }
        Ok(parts)
    }

    pub fn load(archive: &Archive, posterior: &Posterior) -> Result<Self> {
        let state: ReplayState = archive.take_json("state")?;
        let are_small =
            [state.learned_before, state.rows, state.reviewed].iter().all(|&rows| rows < MAX_ROWS);
        sound(
            "state",
            are_small
                && state.scales.is_sound(posterior.config.weight_classes())
                && state.tables.len() <= posterior.tables.len(),
        )?;
        let mut undo_logs = Vec::new();
        for (place, (snapshot, table)) in state.tables.iter().zip(&posterior.tables).enumerate() {
            let name = format!("undo.{place}");
            let places = Interner::load(archive, &name)?;
            sound(&name, posterior.are_sound(&snapshot.variances) && snapshot.groups <= table.group_count())?;
            sound(
                &name,
                places.keys().iter().all(|&place| place < (snapshot.groups * table.outputs()) as u64),
            )?;
            let numbers = archive.take_checked(
                &format!("{name}.sites"),
                2 * places.keys().len(),
                Site::is_sound_number,
            )?;
            undo_logs.push(UndoLog { places, sites: bytemuck::cast_slice(&numbers).to_vec() });
        }
        Ok(Self { patterns: PatternRows::load(archive, &posterior.config)?, state, undo_logs })
    }
}
