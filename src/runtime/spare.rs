//! Working memory that is too large to allocate for every small call.

use std::sync::Mutex;

use super::lock;

pub struct Spare<T>(Mutex<Vec<T>>);

impl<T> Default for Spare<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Spare<T> {
    /// Lends one that is not in use, as its last user left it, or else a new one.
    pub fn lend<R>(&self, make: impl FnOnce() -> T, work: impl FnOnce(&mut T) -> R) -> R {
        let spare = lock(&self.0).pop();
        let mut memory = spare.unwrap_or_else(make);
        let result = work(&mut memory);
        lock(&self.0).push(memory);
        result
    }
}
