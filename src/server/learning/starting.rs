//! Bringing the models up to the log, and starting the threads that keep them there.

use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;

use rayon::ThreadPoolBuilder;

use super::folder::StateFolder;
use super::learner::ModelLearner;
use super::store::{QueuedChange, Store};
use super::upkeep::{keep_log_short, keep_saving, save_all};
use super::writer::write_changes;
use crate::error::{Error, Result, ensure, invalid};
use crate::runtime::{self, Job, lock};
use crate::server::model::ServedModel;
use crate::server::options::LearningOptions;
use crate::server::state::{Checkpoint, Server, Variant};
use crate::server::threads::work_alone;
use crate::server::watching::FileWatch;

pub fn open_state(
    path: &Path,
    models: &[PathBuf],
    options: &LearningOptions,
) -> Result<(Store, Receiver<QueuedChange>)> {
    let open = || {
        let folder = path.canonicalize().ok();
        let is_within =
            |model: &&PathBuf| model.canonicalize().is_ok_and(|model| model.parent() == folder.as_deref());
        if let Some(model) = models.iter().find(is_within) {
            let model = model.display();
            return Err(invalid!(
                "the server writes its own files there; serve a copy of '{model}' from elsewhere"
            ));
        }
        Store::open(StateFolder::open(path)?, options.clone())
    };
    open().map_err(|error| invalid!("cannot learn into '{}': {error}", path.display()))
}

/// The model that the state has saved, if it comes of the user's file.
fn saved_model(store: &Store, variant: &Variant, job: &Job) -> Result<Option<ServedModel>> {
    let path = store.folder.model(&variant.name);
    if !path.exists() {
        return Ok(None);
    }
    let cure = "restore it, or delete it to begin again from your own file";
    let damaged = |error| invalid!("cannot load '{}': {error}; {cure}", path.display());
    let mut saved = ServedModel::load(&path, true, job).map_err(damaged)?;
    let base = &variant.model.load().checksum;
    let Some(position) = saved.metadata.position.clone().filter(|at| at.log == store.id && at.base == *base)
    else {
        return Ok(None);
    };
    ensure!(
        position.event <= store.last(),
        "'{}' is ahead of the log; restore both from one backup",
        path.display()
    );
    (saved.checksum, saved.learned) = (position.base, position.event);
    Ok(Some(saved))
}

/// A learner whose model has the whole log, and a line that tells where it began.
fn caught_up(
    server: &'static Server,
    store: &'static Store,
    variant: &'static Variant,
    job: &Job,
) -> Result<(ModelLearner, String)> {
    let saved = saved_model(store, variant, job)?;
    let is_resumed = saved.is_some();
    if let Some(saved) = saved {
        *lock(&variant.checkpoint) =
            Checkpoint { base: saved.checksum.clone(), event: saved.learned, is_written: true };
        variant.model.store(saved.into());
    }
    let mut learner = ModelLearner::new(server, store, variant)?;
    match is_resumed {
        true => learner.resume(job)?,
        false => {
            let base = ServedModel::clone(&variant.model.load());
            learner
                .begin_with(base, job)
                .map_err(|error| invalid!("cannot load '{}': {error}", variant.path.display()))?
        }
    }
    let backlog = learner.backlog()?;
    learner.catch_up().map(|()| (learner, backlog))
}

/// Lets the threads that answer requests go first.
fn lower_priority() {
    #[cfg(target_os = "linux")]
    {
        /// It gets about a quarter of a processor that a reader wants too.
        const NICENESS: i32 = 5;
        // SAFETY: it takes no pointer. On Linux it affects the calling thread alone.
        unsafe { libc::nice(NICENESS) };
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    Ok(std::thread::Builder::new().name(name.to_owned()).spawn(work).map(drop)?)
}

/// Returns once each model has learned the whole log, with a line on each. `files` are the models' own.
pub fn start_learning(
    server: &'static Server,
    store: &'static Store,
    queued: Receiver<QueuedChange>,
    files: Vec<FileWatch>,
    threads: usize,
) -> Result<Vec<String>> {
    let resume = |variant| {
        runtime::run(threads, &Job::default(), || true, |job| caught_up(server, store, variant, job))
    };
    let (learners, lines): (Vec<_>, _) = server.variants.iter().map(resume).collect::<Result<_>>()?;
    // Followers need the files. A failure is logged by the next try.
    _ = save_all(server, store);
    for (learner, file) in learners.into_iter().zip(files) {
        let pool =
            ThreadPoolBuilder::new().num_threads(threads.div_ceil(2)).start_handler(|_| lower_priority());
        let pool = pool.build().map_err(|error| Error::OutOfMemory(error.to_string()))?;
        spawn("learner", move || pool.install(|| learner.keep_learning(file)))?;
    }
    spawn("writer", move || {
        work_alone();
        write_changes(server, store, &queued);
    })?;
    let reader = store.reader()?;
    spawn("saver", move || {
        lower_priority();
        work_alone();
        keep_saving(server, store, &reader);
    })?;
    spawn("upkeep", move || keep_log_short(server, store))?;
    Ok(lines)
}
