//! A value that is worked out on first use.

use std::sync::OnceLock;

use crate::error::Result;

/// Two threads may both work the value out, but neither waits for the other: a pool's thread that
/// waited could have been asked, further down its own stack, to do the work that it waits for.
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
