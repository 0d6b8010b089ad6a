//! Files that are written whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// The symbolic links that are followed in a row, as in Linux.
const MAX_LINKS: usize = 40;

/// New contents for a path. They are written to [`Self::path`], and replace the old ones on [`Self::commit`].
/// If it is dropped before that, they are removed.
pub struct AtomicFile {
    target: PathBuf,
    /// None for a device or a pipe, which has no old contents to keep and must not be replaced.
    temporary: Option<NamedTempFile>,
}

/// Where the links from a path end. Unlike with `canonicalize`, no file need be there.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(link) = path.read_link() else { return Ok(path) };
        path.pop();
        path.push(link);
    }
    Err(io::Error::other("its symbolic links form a loop"))
}

impl AtomicFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        let named = |error: io::Error| format!("cannot write '{}': {error}", path.display());
        Self::beside(path).map_err(|error| io::Error::new(error.kind(), named(error)))
    }

    fn beside(path: &Path) -> io::Result<Self> {
        if path.is_dir() {
            return Err(io::Error::new(ErrorKind::IsADirectory, "it is a folder; name a file"));
        } else if path.exists() && !path.is_file() {
            return Ok(Self { target: path.to_owned(), temporary: None });
        }
        let target = follow_links(path)?;
        let folder = target.parent().unwrap_or(&target);
        if !folder.is_dir() {
            let problem = format!("the folder '{}' does not exist", folder.display());
            return Err(io::Error::new(ErrorKind::NotFound, problem));
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix(".manyhot-").suffix(".tmp");
        // A replacement is private until it gets the old file's permissions. A new file has the usual ones.
        let temporary = match target.exists() {
            true => builder.tempfile_in(folder)?,
            false => builder.make_in(folder, |path| File::create_new(path))?,
        };
        Ok(Self { target, temporary: Some(temporary) })
    }

    pub fn path(&self) -> &Path {
        self.temporary.as_ref().map_or(&self.target, NamedTempFile::path)
    }

    /// Returns once the contents and their name are on the disk.
    pub fn commit(self) -> io::Result<()> {
        let Some(temporary) = self.temporary else { return Ok(()) };
        if let Ok(old) = fs::metadata(&self.target) {
            temporary.as_file().set_permissions(old.permissions())?;
        }
        temporary.as_file().sync_all()?;
        temporary.persist(&self.target)?;
        // The file is in place by now, and not every system can sync a folder.
        _ = File::open(self.target.with_file_name("")).and_then(|folder| folder.sync_all());
        Ok(())
    }
}
