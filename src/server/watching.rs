//! Noticing that a file has been replaced.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use crate::error::{Error, Result};

/// How often a file is looked at, and so how long it must rest before it is loaded.
pub const POLL: Duration = Duration::from_millis(100);
/// The wait after a load that failed for a reason that may pass. Each try may take as much memory as the model.
const RETRY: Duration = Duration::from_secs(10);

/// What changes when a file is replaced or written to.
#[derive(Clone, PartialEq)]
struct FileStamp {
    modified: Option<SystemTime>,
    length: u64,
    /// A copy may keep the time and the length.
    #[cfg(unix)]
    inode_and_change: (u64, i64, i64),
}

impl FileStamp {
    fn of(path: &Path) -> Option<Self> {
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

pub struct FileWatch {
    path: PathBuf,
    loaded: Option<FileStamp>,
    /// At the last look.
    seen: Option<FileStamp>,
    retry_at: Option<Instant>,
}

impl FileWatch {
    /// It is made before the first load, so that no change can fall between the two.
    pub fn new(path: &Path) -> Self {
        let stamp = FileStamp::of(path);
        Self { path: path.to_owned(), loaded: stamp.clone(), seen: stamp, retry_at: None }
    }

    /// Looks at the file, and calls `load` if it has changed. Returns the error of that.
    pub fn take_change(&mut self, load: impl FnOnce(&Path) -> Result<()>) -> Option<Error> {
        let before = std::mem::replace(&mut self.seen, FileStamp::of(&self.path));
        let is_due = self.seen != self.loaded || self.retry_at.is_some_and(|moment| moment <= Instant::now());
        // A file that is still being written is left until it rests.
        if !is_due || self.seen != before {
            return None;
        }
        self.loaded = before;
        let error = load(&self.path).err();
        // A want of memory or of file descriptors may pass.
        let may_pass = self.seen.is_some() && error.as_ref().is_some_and(|error| !error.is_lasting());
        self.retry_at = may_pass.then(|| Instant::now() + RETRY);
        error
    }
}
