//! Threads, progress and cancelling.

mod cached;
mod job;
mod lockstep;
mod pool;
mod spare;

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cached::Cached;
pub use job::Job;
pub use lockstep::in_lockstep;
pub use pool::{default_threads, run};
use rayon::prelude::*;
pub use spare::Spare;

use crate::error::Result;

/// Locks even after a panic elsewhere, which its own caller is told of.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `rows` cut into pieces of `size`. Fixed cuts keep results the same on any thread count.
pub fn spans(rows: Range<usize>, size: usize) -> Vec<Range<usize>> {
    rows.clone().step_by(size).map(|start| start..rows.end.min(start + size)).collect()
}

/// Collects in order, and on failure reports the earliest error, not the quickest thread's.
pub fn in_order<T: Send>(results: impl IndexedParallelIterator<Item = Result<T>>) -> Result<Vec<T>> {
    results.collect::<Vec<_>>().into_iter().collect()
}

/// `items` cut into consecutive pieces of the given lengths.
pub fn split_mut<T>(mut items: &mut [T], lengths: impl IntoIterator<Item = usize>) -> Vec<&mut [T]> {
    let cut = |length| items.split_off_mut(..length).expect("the lengths fit the slice");
    lengths.into_iter().map(cut).collect()
}
