//! The state of a server that learns.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use tokio::sync::{Mutex, MutexGuard, Semaphore, SemaphorePermit, oneshot, watch};

use super::changes::{Change, Receipt};
use super::folder::StateFolder;
use super::log::EventLog;
use super::unlearned::UnlearnedEvents;
use crate::error::Result;
use crate::server::options::LearningOptions;
use crate::server::reply::{Refusal, refusal};

/// The bytes of the changes that wait for the writer.
const QUEUED_BYTES: usize = 1 << 28;
/// What an entry takes beside its fields.
const ENTRY_BYTES: usize = 256;

pub struct QueuedChange {
    pub change: Change,
    pub reply: oneshot::Sender<Result<Receipt, Refusal>>,
    _room: SemaphorePermit<'static>,
}

pub struct Store {
    pub options: LearningOptions,
    pub folder: StateFolder,
    /// That of the log.
    pub id: String,
    /// The one connection that writes. The lock is fair, so a busy writer cannot keep a learner from it.
    log: Mutex<EventLog>,
    last: AtomicI64,
    queue: Sender<QueuedChange>,
    room: Semaphore,
    pub unlearned: UnlearnedEvents,
    /// Every request to forget up to this number is finished.
    pub forgotten: watch::Sender<i64>,
}

impl Store {
    /// With the end of the queue that the writer takes changes from.
    pub fn open(folder: StateFolder, options: LearningOptions) -> Result<(Self, Receiver<QueuedChange>)> {
        let log = EventLog::open(&folder.log())?;
        let (queue, queued) = channel();
        let unfinished = log.forgettings()?.first().map(|request| request.number);
        let store = Self {
            forgotten: watch::Sender::new(unfinished.map_or_else(|| log.last(), |first| Ok(first - 1))?),
            id: log.id()?,
            last: log.last()?.into(),
            log: Mutex::new(log),
            room: Semaphore::new(QUEUED_BYTES),
            unlearned: UnlearnedEvents::default(),
            options,
            folder,
            queue,
        };
        Ok((store, queued))
    }

    /// It blocks, and so is not for the threads that answer requests.
    pub fn log(&self) -> MutexGuard<'_, EventLog> {
        self.log.blocking_lock()
    }

    /// A connection of its own, whose reads hold no writer up.
    pub fn reader(&self) -> Result<EventLog> {
        EventLog::open(&self.folder.log())
    }

    /// The number of the last event that is committed.
    pub fn last(&self) -> i64 {
        self.last.load(Ordering::Acquire)
    }

    pub fn advance(&self, last: i64) {
        self.last.fetch_max(last, Ordering::AcqRel);
    }

    /// Resolves once the change is on the disk.
    pub async fn write(&'static self, change: Change) -> Result<Receipt, Refusal> {
        let busy = || refusal!(SERVICE_UNAVAILABLE, "the log cannot keep up; try again shortly");
        let fields = change.entries.iter().flat_map(|new| {
            let decision = new.decision.iter().flat_map(|decision| [&decision.context, &decision.candidates]);
            new.entry.fields.iter().chain(decision).map(String::len)
        });
        let bytes = fields.sum::<usize>() + ENTRY_BYTES * (change.entries.len() + change.outcomes.len());
        let _room = self.room.try_acquire_many(bytes.min(QUEUED_BYTES) as u32).map_err(|_| busy())?;
        let (reply, receipt) = oneshot::channel();
        self.queue.send(QueuedChange { change, reply, _room }).map_err(|_| busy())?;
        receipt.await.map_err(|_| busy())?
    }
}
