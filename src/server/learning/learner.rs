//! Teaching one model the log, batch by batch.
//!
//! Readers keep the published model, so a batch is learned by another copy. That is a fresh one where copying is
//! quicker than learning. Otherwise two copies take turns, and each learns every batch. The bits are the same.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::forgetting::Erasure;
use super::format::EventFormat;
use super::log::{BatchCut, EntryKind, EventLog, LogEntry};
use super::store::Store;
use crate::data::Table;
use crate::error::{Error, Result, counted, invalid};
use crate::model::Model;
use crate::runtime::{Job, lock};
use crate::server::model::ServedModel;
use crate::server::state::{Checkpoint, RecurringFailure, Server, Variant, log};
use crate::server::watching::FileWatch;

/// From one batch to the next. A longer time makes each event cheaper to learn, and later to show.
const PERIOD: Duration = Duration::from_millis(100);
/// The wait after a failure, such as a want of memory.
const RETRY: Duration = Duration::from_secs(2);
/// The events of a batch.
const MOST_EVENTS: i64 = 1 << 16;

/// The rows of a batch, and for a history those that then still waited for their labels.
struct BatchRows {
    labelled: Table,
    waiting: Option<Table>,
}

impl BatchRows {
    fn teach(&self, model: &mut Model, job: &Job) -> Result<()> {
        if let Some(waiting) = &self.waiting {
            match model.await_labels(waiting, job) {
                // They may be older than the model, and must not keep it from the others.
                Err(error) if error.is_lasting() => model.await_labels(&waiting.slice(0..0), job)?,
                outcome => outcome?,
            }
        }
        model.update(&self.labelled, job)
    }
}

/// The model before the last batch, with that batch.
struct SpareCopy {
    model: Model,
    missed: BatchRows,
}

pub struct ModelLearner {
    server: &'static Server,
    store: &'static Store,
    variant: &'static Variant,
    reader: EventLog,
    /// It is published, unless it is a newer model that has yet to catch up.
    current: Arc<ServedModel>,
    spare: Option<SpareCopy>,
    copy_time: Duration,
    /// Those that the log could not take yet, as on a full disk.
    unrecorded: Vec<BatchCut>,
}

fn rows_of<'a>(entries: impl IntoIterator<Item = &'a LogEntry>) -> impl Iterator<Item = &'a str> {
    entries.into_iter().filter_map(LogEntry::row)
}

impl ModelLearner {
    /// It goes on from the published model.
    pub fn new(server: &'static Server, store: &'static Store, variant: &'static Variant) -> Result<Self> {
        let (reader, current) = (store.reader()?, variant.model.load_full());
        Ok(Self {
            server,
            store,
            variant,
            reader,
            current,
            spare: None,
            copy_time: Duration::MAX,
            unrecorded: Vec::new(),
        })
    }

    fn waiting_at(&self, last: i64, format: &EventFormat) -> Result<Option<Table>> {
        let waiting = self.current.model.has_history().then(|| self.reader.waiting_at(last)).transpose()?;
        waiting
            .map(|entries| format.table(entries.iter().filter_map(|entry| entry.fields.as_deref())))
            .transpose()
    }

    /// A copy of the current model that no reader has.
    fn own_copy(&mut self, job: &Job) -> Result<Model> {
        if let Some(SpareCopy { mut model, missed }) = self.spare.take() {
            return missed.teach(&mut model, job).map(|()| model);
        }
        let start = Instant::now();
        let copy = self.current.model.unshared();
        self.copy_time = start.elapsed();
        Ok(copy)
    }

    /// The model after the entries of a batch that ends at `last`.
    fn taught(&mut self, entries: &[LogEntry], last: i64, job: &Job) -> Result<Model> {
        let current = self.current.clone();
        let format = current.event_format()?;
        if let [LogEntry { kind: EntryKind::Forget, fields: Some(body), .. }] = entries {
            self.spare = None;
            return Erasure::read(body.as_bytes(), format)?.applied_to(&current.model, job);
        }
        let rows =
            BatchRows { labelled: format.table(rows_of(entries))?, waiting: self.waiting_at(last, format)? };
        if rows.labelled.rows == 0 && rows.waiting.is_none() {
            return Ok(current.model.clone());
        }
        let mut model = self.own_copy(job)?;
        let start = Instant::now();
        rows.teach(&mut model, job)?;
        if start.elapsed() < self.copy_time {
            self.spare = Some(SpareCopy { model: current.model.clone(), missed: rows });
        }
        Ok(model)
    }

    /// Why the model would refuse an entry that came alone.
    fn objection(&self, entry: &LogEntry, job: &Job) -> Option<Error> {
        let table = self.current.event_format().and_then(|format| format.table(entry.row()));
        entry.row().and(table.and_then(|table| self.current.model.check_update(&table, job)).err())
    }

    /// Learns the entries up to `last`, but for those that it cannot. Where they fail only together, it stops short.
    fn learn(&mut self, mut entries: Vec<LogEntry>, mut last: i64, job: &Job) -> Result<(Model, BatchCut)> {
        let mut refused: Vec<(i64, Error)> = Vec::new();
        let model = loop {
            let attempt = catch_unwind(AssertUnwindSafe(|| self.taught(&entries, last, job)));
            let error = match attempt.unwrap_or_else(|_| Err(invalid!("the learner failed on it"))) {
                Err(error) if error.is_lasting() => error,
                taught => break taught?,
            };
            let count = entries.len();
            entries.retain(|entry| {
                let objection = self.objection(entry, job).map(|error| refused.push((entry.number, error)));
                objection.is_none()
            });
            match &entries[..] {
                _ if entries.len() < count => {}
                [] => break self.current.model.clone(),
                [only] => {
                    refused.push((only.number, error));
                    entries.clear();
                }
                _ => {
                    entries.truncate(count / 2);
                    last = entries[count / 2 - 1].number;
                    refused.retain(|(number, _)| *number <= last);
                }
            }
        };
        if let Some((number, error)) = refused.first() {
            let (name, count) = (&self.variant.name, counted(refused.len()));
            log(format_args!("{name} cannot learn event {number}, and skips {count} of its batch: {error}"));
            self.variant.counts.skipped.inc_by(refused.len() as u64);
        }
        Ok((model, BatchCut { last, refused: refused.into_iter().map(|(number, _)| number).collect() }))
    }

    /// The entries of the next batch and its end, which is as on record if it has been learned before.
    fn next_batch(&self) -> Result<(Vec<LogEntry>, i64)> {
        let learned = self.current.learned;
        let end =
            self.reader.cut_after(&self.variant.name, learned)?.unwrap_or(i64::MAX).min(self.store.last());
        let mut entries = self.reader.between(learned, end, MOST_EVENTS)?;
        // A request to forget is a batch of its own.
        let forgetting = entries.iter().position(|entry| entry.kind == EntryKind::Forget);
        entries.truncate(forgetting.map_or(usize::MAX, |place| place.max(1)));
        let last = entries.last().map_or(end, |entry| entry.number);
        Ok((entries, last))
    }

    fn record_cuts(&mut self) {
        let log = self.store.log();
        let record = || self.unrecorded.iter().try_for_each(|cut| log.add_cut(&self.variant.name, cut));
        if log.transaction(record).is_ok() {
            self.unrecorded.clear();
        }
    }

    /// Readers get the current model, unless that would take events from them.
    fn publish(&self) {
        let published = self.variant.model.load_full();
        if Arc::ptr_eq(&published, &self.current) || self.current.learned < published.learned {
            return;
        }
        self.variant.model.store(self.current.clone());
        self.store.unlearned.drop_up_to(self.server.learned());
        if published.checksum != self.current.checksum {
            self.server.note_reload(self.variant);
        }
    }

    fn learn_batch(&mut self, job: &Job) -> Result<()> {
        let (entries, last) = self.next_batch()?;
        let (model, cut) = self.learn(entries, last, job)?;
        let next = self.current.followed_by(model, cut.last, job).inspect_err(|_| self.spare = None)?;
        self.current = next.into();
        self.unrecorded.push(cut);
        self.record_cuts();
        Ok(())
    }

    /// Learns the log as far as it now goes.
    pub fn catch_up(&mut self) -> Result<()> {
        let last = self.store.last();
        while self.current.learned < last {
            // A job keeps its warnings, so each batch has its own.
            self.learn_batch(&Job::default())?;
            self.publish();
        }
        self.publish();
        Ok(())
    }

    /// Brings back the rows that wait for their labels, which a saved model lacks.
    pub fn resume(&mut self, job: &Job) -> Result<()> {
        let model = self.taught(&[], self.current.learned, job)?;
        self.current = self.current.followed_by(model, self.current.learned, job)?.into();
        Ok(())
    }

    /// Goes on from a user's file, at the last event that it has seen.
    pub fn begin_with(&mut self, mut base: ServedModel, job: &Job) -> Result<()> {
        let (name, format) = (&self.variant.name, base.event_format()?);
        let position = base.metadata.position.as_ref().filter(|position| position.log == self.store.id);
        let seen = position.map_or_else(|| self.reader.seen_by(name, &base.checksum), |at| Ok(at.event))?;
        let seen = seen.clamp(0, self.store.last());
        if let Some(latest) = self.reader.latest_row()? {
            let checked = base.model.check_update(&format.table(latest.row())?, job);
            let cure = "fit it on the same columns, or give --learn a new folder";
            checked.map_err(|error| invalid!("it cannot learn the log's events: {error}; {cure}"))?;
        }
        let writer = self.store.log();
        writer.transaction(|| writer.begin(name, &base.checksum, seen))?;
        // While the lock is held, no event can be dropped that this checkpoint needs.
        *lock(&self.variant.checkpoint) =
            Checkpoint { base: base.checksum.clone(), event: seen, is_written: false };
        drop(writer);
        base.learned = seen;
        (self.current, self.spare, self.unrecorded) = (base.into(), None, Vec::new());
        self.resume(job)
    }

    /// A line for the log on the events that the current model is about to learn.
    pub fn backlog(&self) -> Result<String> {
        let (learned, last, dropped) = (self.current.learned, self.store.last(), self.reader.dropped()?);
        let lost = format!("; those up to {dropped} have left the log, as --keep says");
        let events = format!("{} has seen the log up to event {learned} of {last}", self.variant.name);
        Ok(events + if dropped > learned { &lost } else { "" })
    }

    fn take_newer(&mut self, newer: ServedModel) -> Result<()> {
        if newer.checksum == self.current.checksum {
            return Ok(());
        }
        self.server.check_fits(self.variant, &newer)?;
        self.begin_with(newer, &Job::default())?;
        log(format_args!("a newer {}", self.backlog()?));
        Ok(())
    }

    /// Until the process ends. `file` is the user's.
    pub fn keep_learning(mut self, mut file: FileWatch) {
        let mut failure = RecurringFailure::new("learn");
        loop {
            let start = Instant::now();
            let reload =
                file.take_change(|path| self.take_newer(ServedModel::load(path, true, &Job::default())?));
            reload.into_iter().for_each(|error| self.server.note_failed_reload(self.variant, &error));
            // It is freed here, and not by the last request that uses it.
            let retired = self.variant.model.load_full();
            let outcome = self.catch_up();
            failure.note(&outcome);
            if outcome.is_err() {
                crate::memory::recover();
            } else if !self.unrecorded.is_empty() {
                self.record_cuts();
            }
            std::thread::sleep(outcome.map_or(RETRY, |()| PERIOD.saturating_sub(start.elapsed())));
            drop(retired);
        }
    }
}
