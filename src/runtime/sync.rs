//! Values that threads share.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::error::Result;

/// Locks even after a panic elsewhere, which its own caller is told of.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that is computed on first use. Two threads may both compute it, but neither waits for the other:
/// under work stealing, the computation could lie further down the waiting thread's own stack.
#[derive(Clone)]
pub struct Cached<T>(OnceLock<T>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Cached<T> {
    pub fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<&T> {
        if let Some(value) = self.0.get() {
            return Ok(value);
        }
        let value = make()?;
        Ok(self.0.get_or_init(|| value))
    }
}

/// For working memory that is too large to allocate in every small call.
pub struct ObjectPool<T>(Mutex<Vec<T>>);

impl<T> Default for ObjectPool<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> ObjectPool<T> {
    /// Lends one that is not in use, as its last user left it, or else a new one.
    pub fn lend<R>(&self, make: impl FnOnce() -> T, work: impl FnOnce(&mut T) -> R) -> R {
        let spare = lock(&self.0).pop();
        let mut memory = spare.unwrap_or_else(make);
        let result = work(&mut memory);
        lock(&self.0).push(memory);
        result
    }
}
