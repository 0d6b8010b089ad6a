//! The one scheme of every fit on a cluster: a *driver* sends requests to numbered *workers*, and takes their replies
//! in order, so that the result does not depend on their speed.
//!
//! Every message is bytes in the container of a model file, so a [`Transport`] only moves them.

use std::io::ErrorKind;
use std::path::PathBuf;

use serde::Serialize;

use crate::archive::{Archive, AtomicFile, Parts, SharedFile};
use crate::error::{Error, Result, ensure, invalid};
use crate::runtime::Job;

/// How often some work is tried again after a worker is lost. More only delays a lasting fault.
pub const RETRIES: usize = 5;
/// The name of what a request asks for, among its arrays.
pub const REQUEST: &str = "request";

/// The part of a request that one worker alone is sent.
pub struct OwnMessage {
    pub worker: usize,
    pub bytes: Vec<u8>,
}

/// When a worker is lost, this fails with [`ErrorKind::ConnectionAborted`], and all the workers start afresh.
pub trait Transport: Send + Sync {
    /// Sends `shared` to each worker that has an `own` message, with that.
    fn send(&self, shared: &[u8], own: &[OwnMessage]) -> Result<()>;

    /// A worker's reply to the last request; None if a short wait has not brought it.
    fn reply(&self, worker: usize) -> Result<Option<Vec<u8>>>;
}

/// The workers, as the driver sees them.
pub struct Cluster {
    pub transport: Box<dyn Transport>,
    pub workers: usize,
    pub checkpoint: Option<PathBuf>,
}

/// The driver's state after its last round, in a file if one was named.
pub struct CheckpointFile {
    path: Option<PathBuf>,
    identity: String,
}

/// A request, to which arrays may be added.
pub fn request<'a>(what: &impl Serialize) -> Parts<'a> {
    let mut parts = Parts::default();
    parts.put_json(REQUEST, what);
    parts
}

impl OwnMessage {
    pub fn empty(worker: usize) -> Result<Self> {
        Ok(Self { worker, bytes: Parts::default().to_bytes()? })
    }
}

impl Cluster {
    /// The replies of the workers that have an `own` message. Each is fetched when it is taken.
    pub fn ask<'a>(
        &'a self,
        shared: &Parts,
        own: Vec<OwnMessage>,
        job: &'a Job,
    ) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<'a>> {
        self.transport.send(&shared.to_bytes()?, &own)?;
        let asked = Vec::from_iter(own.iter().map(|message| message.worker));
        Ok(asked.into_iter().map(|worker| self.wait_for(worker, job)))
    }

    fn wait_for(&self, worker: usize, job: &Job) -> Result<Vec<u8>> {
        loop {
            job.check()?;
            if let Some(reply) = self.transport.reply(worker)? {
                return Ok(reply);
            }
        }
    }

    pub fn ask_one(&self, worker: usize, shared: &Parts, job: &Job) -> Result<Vec<u8>> {
        self.transport.send(&shared.to_bytes()?, &[OwnMessage::empty(worker)?])?;
        self.wait_for(worker, job)
    }

    /// Sends all the workers the same, and gives `take` their replies in turn.
    pub fn ask_all(
        &self,
        shared: &Parts,
        job: &Job,
        mut take: impl FnMut(&Archive) -> Result<()>,
    ) -> Result<()> {
        let own = (0..self.workers).map(OwnMessage::empty).collect::<Result<_>>()?;
        self.ask(shared, own, job)?.try_for_each(|reply| take(&Archive::open(&reply?)?))
    }

    /// Does `work`, and again if a worker is lost. The workers then remember nothing that they were sent.
    pub fn retrying<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        for _ in 0..RETRIES {
            match work() {
                Err(Error::Io(error)) if error.kind() == ErrorKind::ConnectionAborted => {}
                outcome => return outcome,
            }
        }
        work()
    }

    /// `identity` is all that must be the same for a run to be resumed, beside the number of workers.
    pub fn checkpoint(&self, identity: serde_json::Value) -> Result<CheckpointFile> {
        // A path that cannot be written is refused before the first round.
        self.checkpoint.as_deref().map(AtomicFile::create).transpose()?;
        Ok(CheckpointFile {
            path: self.checkpoint.clone(),
            identity: format!("{identity} on {}", self.workers),
        })
    }
}

impl CheckpointFile {
    /// What `load` makes of the file, if there is one.
    pub fn resume<T>(&self, load: impl FnOnce(&Archive) -> Result<T>) -> Result<Option<T>> {
        let Some(path) = self.path.as_ref().filter(|path| path.exists()) else { return Ok(None) };
        let file = SharedFile::open(path)?;
        let loaded = Archive::open(&file).and_then(|archive| {
            let is_ours = archive.take::<u8>("run").is_ok_and(|run| run == self.identity.as_bytes());
            ensure!(
                is_ours,
                "it is no checkpoint of these settings, data and workers; remove it or name another"
            );
            load(&archive)
        });
        loaded.map(Some).map_err(|error| match error {
            Error::Invalid(problem) => invalid!("cannot resume from '{}': {problem}", path.display()),
            other => other,
        })
    }

    pub fn save<'a>(&self, state: impl FnOnce() -> Result<Parts<'a>>) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let mut parts = state()?;
        parts.put("run", self.identity.clone().into_bytes());
        let file = AtomicFile::create(path)?;
        parts.write(&mut std::fs::File::create(file.path())?)?;
        Ok(file.commit()?)
    }

    /// Removes the file.
    pub fn finish(self) -> Result<()> {
        Ok(self.path.filter(|path| path.is_file()).map_or(Ok(()), std::fs::remove_file)?)
    }
}
