//! The folder of a server's state: the log, a saved copy of each model, and a lock.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::path::{Path, PathBuf};

use crate::archive::AtomicFile;
use crate::error::{Result, ensure, invalid};
use crate::model::Saved;
use crate::predict::Detail;

const LOG: &str = "log.sqlite";
const LOCK: &str = "lock";

pub struct StateFolder {
    path: PathBuf,
    /// The system releases it when the process ends, however that comes about.
    _lock: File,
}

/// Leaves a file or a folder to its owner alone.
fn make_private(_path: &Path) -> std::io::Result<()> {
    #[cfg(unix)]
    {
        let mode = if _path.is_dir() { 0o700 } else { 0o600 };
        fs::set_permissions(_path, std::os::unix::fs::PermissionsExt::from_mode(mode))?;
    }
    Ok(())
}

fn private_file(path: &Path) -> std::io::Result<File> {
    let file = OpenOptions::new().create(true).append(true).open(path)?;
    make_private(path).map(|()| file)
}

fn names_in(folder: &Path) -> std::io::Result<Vec<String>> {
    folder.read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

impl StateFolder {
    pub fn open(path: &Path) -> Result<Self> {
        fs::create_dir_all(path)?;
        let names = names_in(path)?;
        // The root of a volume has that folder.
        let is_empty = names.iter().all(|name| [LOCK, "lost+found"].contains(&&**name));
        ensure!(
            is_empty || names.iter().any(|name| name == LOG),
            "it holds other files, and no {LOG}; name a new or an empty folder"
        );
        make_private(path)?;
        let lock = private_file(&path.join(LOCK))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => invalid!(
                "another server learns into it; stop that one, or leave out --learn and serve the model that it saves there"
            ),
            TryLockError::Error(error) => error.into(),
        })?;
        // SQLite gives its other files the permissions of this one.
        private_file(&path.join(LOG))?;
        let folder = Self { path: path.to_owned(), _lock: lock };
        // The drafts of saves that were cut off.
        folder.remove(|name| name.starts_with(".manyhot-"))?;
        Ok(folder)
    }

    pub fn log(&self) -> PathBuf {
        self.path.join(LOG)
    }

    pub fn model(&self, name: &str) -> PathBuf {
        self.path.join(format!("{name}.mh"))
    }

    pub fn save(&self, name: &str, saved: &Saved) -> Result<()> {
        let file = AtomicFile::create(&self.model(name))?;
        saved.write(Detail::Full, &mut private_file(file.path())?)?;
        Ok(file.commit()?)
    }

    /// Removes the saved models but those of these names, and gives the files' names.
    pub fn keep_only(&self, models: &[&str]) -> Result<Vec<String>> {
        self.remove(|name| name.strip_suffix(".mh").is_some_and(|name| !models.contains(&name)))
    }

    fn remove(&self, is_removed: impl Fn(&str) -> bool) -> Result<Vec<String>> {
        let mut names = names_in(&self.path)?;
        names.retain(|name| is_removed(name));
        names.iter().try_for_each(|name| fs::remove_file(self.path.join(name)))?;
        Ok(names)
    }
}
