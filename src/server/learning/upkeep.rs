//! What is done from time to time: saving the models, ending waits, and dropping old events.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::forgetting::finish_forgetting;
use super::log::{EntryKind, EventLog, LogEntry, seconds_since_1970};
use super::store::Store;
use super::writer::{announce, settling};
use crate::error::Result;
use crate::model::{LogPosition, Metadata, Saved};
use crate::runtime::lock;
use crate::server::state::{RecurringFailure, Server, Variant};

const TICK: Duration = Duration::from_millis(100);
/// The wait after a failure, such as on a full disk.
const RETRY: Duration = Duration::from_secs(2);
/// The waits that one commit ends.
const EXPIRED_AT_ONCE: i64 = 2000;
/// Old events are dropped so many times in the span for which they are kept.
const DROPS: u32 = 1000;

/// Saves a model unless its file is as far, or a newer one is about to take over.
fn save(store: &Store, variant: &Variant) -> Result<()> {
    // One at a time, so that an earlier state cannot replace a later one.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = lock(&TURN);
    let served = variant.model.load_full();
    let checkpoint = lock(&variant.checkpoint).clone();
    if served.checksum != checkpoint.base || checkpoint.is_written && served.learned <= checkpoint.event {
        return Ok(());
    }
    let position = LogPosition { log: store.id.clone(), base: checkpoint.base, event: served.learned };
    let metadata = Metadata { position: Some(position), ..Metadata::clone(&served.metadata) };
    store.folder.save(&variant.name, &Saved { model: served.model.clone(), metadata })?;
    let mut checkpoint = lock(&variant.checkpoint);
    if served.checksum == checkpoint.base {
        (checkpoint.event, checkpoint.is_written) = (served.learned, true);
    }
    variant.counts.saves.inc();
    Ok(())
}

pub fn save_all(server: &Server, store: &Store) -> Result<()> {
    let saves = Vec::from_iter(server.variants.iter().map(|variant| save(store, variant)));
    saves.into_iter().collect()
}

/// As the server stops, so that its followers have all that it acknowledged.
pub fn save_last(server: &Server, store: &Store) -> Result<()> {
    let start = Instant::now();
    while server.learned() < store.last() && start.elapsed() < RETRY {
        std::thread::sleep(TICK / 10);
    }
    save_all(server, store)
}

/// Does `work` until the process ends. It tells whether it has more to do at once.
fn repeat(what: &'static str, mut work: impl FnMut() -> Result<bool>) {
    let mut failure = RecurringFailure::new(what);
    loop {
        let outcome = work();
        failure.note(&outcome);
        std::thread::sleep(outcome.map_or(RETRY, |has_more| if has_more { Duration::ZERO } else { TICK }));
    }
}

pub fn keep_saving(server: &Server, store: &Store, reader: &EventLog) {
    let mut saved_at = Instant::now();
    repeat("save the state", || {
        let forgettings = reader.forgettings()?;
        let is_due = saved_at.elapsed() >= store.options.save_every;
        for variant in &server.variants {
            let (checkpoint, learned) = (lock(&variant.checkpoint).clone(), variant.model.load().learned);
            let is_applied = |request: &LogEntry| (checkpoint.event + 1..=learned).contains(&request.number);
            if is_due || !checkpoint.is_written || forgettings.iter().any(is_applied) {
                save(store, variant)?;
            }
        }
        if is_due {
            saved_at = Instant::now();
        }
        finish_forgetting(server, store, reader).map(|()| false)
    });
}

/// Gives a "no" to the rows that have waited long enough, and tells whether there are more.
fn end_waits(server: &Server, store: &Store) -> Result<bool> {
    let served = server.variants[0].model.load_full();
    let no = served.event_format()?.no();
    let (log, now) = (store.log(), seconds_since_1970());
    let overdue = log.overdue(now - store.options.wait.as_secs_f64(), EXPIRED_AT_ONCE)?;
    let expire = |waiting: &LogEntry| {
        let mut new = settling(server, waiting, EntryKind::Expired, no)?;
        log.settle(waiting.number, &mut new.entry, now).map(|()| new)
    };
    if !overdue.is_empty() {
        announce(server, store, log.transaction(|| overdue.iter().map(expire).collect())?);
    }
    Ok(overdue.len() as i64 == EXPIRED_AT_ONCE)
}

pub fn keep_log_short(server: &Server, store: &Store) {
    let (started, keep) = (Instant::now(), store.options.keep);
    let mut drop_at = started;
    repeat("tidy the log", || {
        // No outcome could come while the server was down, so each row gets a whole wait from the start.
        let mut has_more = started.elapsed() >= store.options.wait && end_waits(server, store)?;
        if drop_at <= Instant::now() {
            let log = store.log();
            let before = seconds_since_1970() - keep.as_secs_f64();
            match log.transaction(|| log.drop_old(before, server.saved()))? {
                true => has_more = true,
                false => drop_at = Instant::now() + keep / DROPS,
            }
        }
        Ok(has_more)
    });
}
