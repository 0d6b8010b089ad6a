//! What all requests share, and the watch on the model's file.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwap;
use axum::http::{HeaderMap, header::AUTHORIZATION};
use subtle::ConstantTimeEq;

use super::limits::Limits;
use super::metrics::Metrics;
use super::model::ServedModel;
use super::reply::{Refusal, refusal};
use crate::error::Error;
use crate::memory::release;

/// How often the file is looked at, and so how long it must rest before it is loaded.
const POLL: Duration = Duration::from_millis(100);
/// The wait after a load that failed for a reason that may pass. Each try may take as much memory as the model.
const RETRY: Duration = Duration::from_secs(10);

pub struct Server {
    /// A request takes the model once, and so is answered by one model alone.
    pub model: ArcSwap<ServedModel>,
    pub limits: Limits,
    pub metrics: Metrics,
    pub token: Option<String>,
}

/// A log that cannot be written to must not stop the server.
pub fn log(message: std::fmt::Arguments) {
    _ = writeln!(std::io::stderr(), "{message}");
}

/// What changes when a file is replaced or written to.
#[derive(PartialEq)]
pub struct FileStamp {
    modified: Option<SystemTime>,
    length: u64,
    /// A copy may keep the time and the length.
    #[cfg(unix)]
    inode_and_change: (u64, i64, i64),
}

impl FileStamp {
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

impl Server {
    pub fn authorize(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(token) = &self.token else { return Ok(()) };
        let is_token = |sent: &str| bool::from(sent.trim().as_bytes().ct_eq(token.as_bytes()));
        match headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' ')) {
            Some((scheme, sent)) if scheme.eq_ignore_ascii_case("bearer") && is_token(sent) => Ok(()),
            _ => Err(refusal!(UNAUTHORIZED, "the header Authorization must be 'Bearer' and the token")),
        }
    }

    fn swap_in(&self, model: ServedModel) {
        let old = self.model.swap(Arc::new(model));
        // It is freed here, and not by the last request that uses it.
        while Arc::strong_count(&old) > 1 {
            std::thread::sleep(POLL / 10);
        }
        drop(old);
        release(usize::MAX);
    }

    /// Takes in each new version of a file, until the process ends. `loaded` is the stamp of the one in use.
    pub fn watch(&self, path: &Path, mut loaded: Option<FileStamp>) {
        let mut now = FileStamp::of(path);
        let mut retry_at = None;
        loop {
            std::thread::sleep(POLL);
            let before = std::mem::replace(&mut now, FileStamp::of(path));
            let is_due = now != loaded || retry_at.is_some_and(|moment| moment <= Instant::now());
            // A file that is still being written is left until it rests.
            if !is_due || now != before {
                continue;
            }
            (loaded, retry_at) = (before, None);
            match ServedModel::open(path) {
                Ok(model) => {
                    self.swap_in(model);
                    log(format_args!("now serving {}", self.model.load().title));
                    self.metrics.reloads.inc();
                }
                Err(error) => {
                    let title = &self.model.load().title;
                    log(format_args!("cannot load '{}': {error}; still serving {title}", path.display()));
                    self.metrics.failed_reloads.inc();
                    // A want of memory or of file descriptors may pass.
                    let may_pass = now.is_some() && !matches!(error, Error::Invalid(_));
                    retry_at = may_pass.then(|| Instant::now() + RETRY);
                }
            }
        }
    }
}
