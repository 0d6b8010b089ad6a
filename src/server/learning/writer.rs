//! Appending to the log. All the requests that came during one commit share the next, and so its wait for the disk.

use std::sync::mpsc::Receiver;

use super::changes::{Change, LateLabel, NewEntry, Receipt};
use super::log::{EntryKind, EventLog, LogEntry, seconds_since_1970};
use super::requests::check_rows;
use super::store::{QueuedChange, Store};
use crate::error::{Error, Result, invalid};
use crate::runtime::Job;
use crate::server::json;
use crate::server::reply::{Refusal, refusal};
use crate::server::state::{RecurringFailure, Server};

/// The requests of one commit. More would keep the first of them waiting longer.
const MOST_IN_A_COMMIT: usize = 1024;

/// What one change has added to a transaction.
#[derive(Default)]
struct AddedEntries {
    receipt: Receipt,
    entries: Vec<NewEntry>,
}

/// The entry that gives a waiting row its label, which is JSON. With none, the row is given up.
pub fn settling(
    server: &Server,
    waiting: &LogEntry,
    kind: EntryKind,
    label: Option<&str>,
) -> Result<NewEntry> {
    let served = server.variants[0].model.load();
    let format = served.event_format()?;
    let row = json::parse::<json::Object>(waiting.fields.as_deref().unwrap_or_default().as_bytes())?;
    let fields = format.label().zip(label).map(|field| row.written_with(&[field]));
    let reward = fields.as_ref().and_then(|row| format.reward(&json::parse(row.as_bytes()).ok()?));
    let entry = LogEntry { number: 0, kind, id: waiting.id.clone(), model: waiting.model.clone(), fields };
    Ok(NewEntry { reward, ..entry.into() })
}

/// As JSON.
fn label_of(server: &Server, entry: &LogEntry) -> Result<Option<String>> {
    let served = server.variants[0].model.load();
    let Some((name, row)) = served.event_format()?.label().zip(entry.row()) else { return Ok(None) };
    Ok(json::parse::<json::Object>(row.as_bytes())?.given(name).map(|label| label.get().to_owned()))
}

/// Makes committed entries known to readers and learners.
pub fn announce(server: &Server, store: &Store, entries: Vec<NewEntry>) {
    for NewEntry { entry, user, reward, decision } in entries {
        let counts = server.variant_named(entry.model.as_deref()).map(|variant| &variant.counts);
        if let Some(counts) = counts {
            counts.decisions.inc_by(decision.is_some().into());
            counts.events.inc_by(entry.row().is_some().into());
            counts.rewards.inc_by(reward.unwrap_or(0.0));
        }
        if let Some((user, row)) = user.zip(entry.fields) {
            store.unlearned.add(user, entry.number, row);
        }
        store.advance(entry.number);
    }
}

impl AddedEntries {
    fn add_entry(&mut self, server: &Server, log: &EventLog, mut new: NewEntry, now: f64) -> Result<()> {
        if let Some(latest) = new.entry.id.as_ref().map(|id| log.latest_of(id)).transpose()?.flatten() {
            // The same event, now with its label, is its own outcome.
            match label_of(server, &new.entry)? {
                Some(label) => _ = self.add_label(server, log, &latest, &label, now)?,
                None => self.receipt.repeated += 1,
            }
            return Ok(());
        }
        log.append(&mut new.entry, now)?;
        new.decision.iter().try_for_each(|decision| log.add_decision(new.entry.number, decision))?;
        self.receipt.waiting += usize::from(new.entry.kind == EntryKind::Waiting);
        self.entries.push(new);
        Ok(())
    }

    /// Gives a label to the `latest` entry of an id. If that waited for one, it returns the row to learn.
    fn add_label(
        &mut self,
        server: &Server,
        log: &EventLog,
        latest: &LogEntry,
        label: &str,
        now: f64,
    ) -> Result<Option<String>> {
        match latest.kind {
            EntryKind::Waiting => {
                let mut new = settling(server, latest, EntryKind::Row, Some(label))?;
                log.settle(latest.number, &mut new.entry, now)?;
                let row = new.entry.fields.clone();
                self.entries.push(new);
                return Ok(row);
            }
            EntryKind::Expired => self.receipt.late += 1,
            _ => self.receipt.repeated += 1,
        }
        Ok(None)
    }

    fn add_outcomes(
        &mut self,
        server: &Server,
        log: &EventLog,
        outcomes: &[LateLabel],
        now: f64,
    ) -> Result<()> {
        let mut rows = Vec::new();
        for (place, LateLabel { id, label }) in outcomes.iter().enumerate() {
            let unknown =
                || invalid!("outcomes[{place}].id: the log has no row or decision with the id '{id}'");
            let latest = log.latest_of(id)?.ok_or_else(unknown)?;
            let row = self.add_label(server, log, &latest, label, now)?;
            rows.extend(row.map(|row| (place, row)));
        }
        check_rows(server, "outcomes", &rows, &Job::default())
    }

    fn of(server: &Server, log: &EventLog, change: Change, now: f64) -> Result<Self> {
        let Change { entries, outcomes } = change;
        let append = || {
            let mut appended = Self::default();
            entries.into_iter().try_for_each(|new| appended.add_entry(server, log, new, now))?;
            appended.add_outcomes(server, log, &outcomes, now).map(|()| appended)
        };
        // Only an outcome can be refused by now.
        if outcomes.is_empty() { append() } else { log.savepoint(append) }
    }
}

/// For each change, what it added, or why it alone was refused.
fn commit(server: &Server, store: &Store, changes: Vec<Change>) -> Result<Vec<Result<Receipt, Refusal>>> {
    let (log, now) = (store.log(), seconds_since_1970());
    let append = |change: Change| {
        let can_be_refused = !change.outcomes.is_empty();
        match AddedEntries::of(server, &log, change, now) {
            Err(error @ Error::Invalid(_)) if can_be_refused => Ok(Err(Refusal::from(error))),
            appended => appended.map(Ok),
        }
    };
    let appended = log.transaction(|| changes.into_iter().map(append).collect::<Result<Vec<_>>>())?;
    // The lock is still held, so entries are announced in the order of their numbers.
    let receipt = |AddedEntries { receipt, entries }| {
        let accepted = entries.len();
        announce(server, store, entries);
        Receipt { accepted, last: store.last(), ..receipt }
    };
    Ok(appended.into_iter().map(|appended| appended.map(receipt)).collect())
}

/// Until the process ends.
pub fn write_changes(server: &Server, store: &Store, queued: &Receiver<QueuedChange>) {
    let mut failure = RecurringFailure::new("write to the log");
    while let Ok(first) = queued.recv() {
        let group = std::iter::once(first).chain(queued.try_iter().take(MOST_IN_A_COMMIT));
        // A request whose time is up has been told that it failed.
        let mut group = Vec::from_iter(group.filter(|queued| !queued.reply.is_closed()));
        let changes = Vec::from_iter(group.iter_mut().map(|queued| std::mem::take(&mut queued.change)));
        let committed = commit(server, store, changes);
        failure.note(&committed);
        let replies = committed.unwrap_or_else(|error| {
            let refuse = |_| Err(refusal!(SERVICE_UNAVAILABLE, "the log cannot be written to: {error}"));
            group.iter().map(refuse).collect()
        });
        group.into_iter().zip(replies).for_each(|(queued, reply)| _ = queued.reply.send(reply));
    }
}
