//! The model that is being served, and the watch on its file.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant, SystemTime};

use axum::http::HeaderValue;
use serde::Serialize;

use super::ids::Notation;
use super::metrics::Metrics;
use super::rows::Columns;
use crate::error::{Error, Result};
use crate::memory::release;
use crate::model::{Model, Saved};
use crate::recommend::Request;
use crate::runtime::{self, Job};

/// How often the file is looked at.
const POLL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(10);

/// Those of a recommender's ids.
#[derive(Clone, Copy, Default)]
pub struct Notations {
    pub users: Notation,
    pub items: Notation,
}

pub struct Served {
    pub model: Model,
    pub columns: Columns,
    pub notations: Notations,
    pub checksum: HeaderValue,
}

#[derive(Serialize)]
pub struct Facts<'a> {
    kind: &'static str,
    checksum: &'a str,
    settings: &'a serde_json::Map<String, serde_json::Value>,
    endpoints: &'static [&'static str],
    columns: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    outputs: Option<Vec<String>>,
}

impl Served {
    fn load(path: &Path, job: &Job) -> Result<Self> {
        let (Saved { model, .. }, checksum) = Saved::read_with_checksum(&Mutex::new(File::open(path)?), job)?;
        let names = match &model {
            Model::Encoder(encoder) => encoder.inputs.used.clone(),
            Model::Recommender(recommender) => {
                // What is built on first use is built now, and not for the first client.
                let users = recommender.data.users.find(&recommender.data.users.column().slice(0..1), job)?;
                recommender.data.items.find(&recommender.data.items.column().slice(0..1), job)?;
                recommender.recommend(&users, &Request { n: 1, ..Request::default() }, job)?;
                Vec::new()
            }
            _ => model.predictor()?.inputs().used.clone(),
        };
        let notations = model.recommender().map_or(Notations::default(), |recommender| Notations {
            users: Notation::of(&recommender.data.users.values),
            items: Notation::of(&recommender.data.items.values),
        });
        let checksum = HeaderValue::try_from(format!("{checksum:016x}")).expect("hex digits fit a header");
        Ok(Self { model, columns: Columns::new(names), notations, checksum })
    }

    /// Loads on one thread, so that the others go on serving.
    pub fn open(path: &Path) -> Result<Self> {
        let loaded = runtime::run(1, &Job::default(), || true, |job| Self::load(path, job));
        loaded.map_err(|error| {
            let message = format!("cannot load '{}': {error}", path.display());
            match error {
                Error::Io(error) => io::Error::new(error.kind(), message).into(),
                Error::OutOfMemory(_) => Error::OutOfMemory(message),
                _ => Error::Invalid(message),
            }
        })
    }

    /// The paths that this kind of model answers.
    pub fn endpoints(&self) -> &'static [&'static str] {
        match self.model {
            Model::Encoder(_) => &["/transform"],
            Model::Recommender(_) => &["/recommend", "/similar"],
            _ => &["/predict"],
        }
    }

    pub fn facts(&self) -> Facts<'_> {
        let description = self.model.description();
        Facts {
            kind: description.kind,
            checksum: self.checksum.to_str().unwrap_or_default(),
            settings: &description.values,
            endpoints: self.endpoints(),
            columns: &self.columns.names,
            outputs: self.model.encoder().ok().map(|encoder| encoder.output_names(str::to_owned)),
        }
    }

    pub fn title(&self) -> String {
        let Facts { kind, checksum, .. } = self.facts();
        format!("{kind} {checksum}")
    }
}

/// A request takes the model once, and so is answered by one model alone.
pub struct Current(RwLock<Arc<Served>>);

/// What changes when a file is replaced or written to.
#[derive(PartialEq)]
pub struct Stamp {
    modified: Option<SystemTime>,
    length: u64,
    /// A copy may keep the time and the length.
    #[cfg(unix)]
    inode_and_change: (u64, i64, i64),
}

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        let facts = path.metadata().ok()?;
        Some(Self {
            modified: facts.modified().ok(),
            length: facts.len(),
            #[cfg(unix)]
            inode_and_change: (facts.ino(), facts.ctime(), facts.ctime_nsec()),
        })
    }
}

impl Current {
    pub fn new(served: Served) -> Self {
        Self(RwLock::new(Arc::new(served)))
    }

    pub fn get(&self) -> Arc<Served> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn swap_in(&self, served: Served) {
        let old =
            std::mem::replace(&mut *self.0.write().unwrap_or_else(PoisonError::into_inner), Arc::new(served));
        // It is freed here, and not by the last request that uses it.
        while Arc::strong_count(&old) > 1 {
            std::thread::sleep(POLL / 10);
        }
        drop(old);
        release(usize::MAX);
    }

    /// Takes in each new version of a file, for as long as `goes_on`. `loaded` is the stamp of the one in use.
    pub fn watch(
        &self,
        path: &Path,
        mut loaded: Option<Stamp>,
        metrics: &Metrics,
        goes_on: impl Fn() -> bool,
    ) {
        let mut last = Stamp::of(path);
        let mut retry_at = None;
        while goes_on() {
            std::thread::sleep(POLL);
            let now = Stamp::of(path);
            // A file that is still being written is left until it rests.
            let is_due = retry_at.is_some_and(|moment| moment <= Instant::now());
            if (now != loaded || is_due) && now == last {
                retry_at = None;
                match Served::open(path) {
                    Ok(served) => {
                        let title = served.title();
                        self.swap_in(served);
                        super::log(format_args!("now serving {title}"));
                        metrics.reloads.inc();
                    }
                    Err(error) => {
                        super::log(format_args!("{error}; still serving {}", self.get().title()));
                        metrics.failed_reloads.inc();
                        // A want of memory or of file descriptors may pass.
                        let may_pass = now.is_some() && !matches!(error, Error::Invalid(_));
                        retry_at = may_pass.then(|| Instant::now() + RETRY);
                    }
                }
                loaded = std::mem::replace(&mut last, now);
            } else {
                last = now;
            }
        }
    }
}
