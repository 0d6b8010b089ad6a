//! Sorting on the current call's threads.

#![allow(clippy::disallowed_methods, reason = "these are the callers that put them on a pool")]

use std::cmp::Ordering;

use rayon::prelude::*;

use super::brief::on_pool;

/// So few are sorted in less time than another thread takes to wake.
const SORTED_ALONE: usize = 2000;

/// Only the last keeps equal items in their order.
pub trait SharedSorts<T: Send> {
    fn shared_sort_by(&mut self, compare: impl Fn(&T, &T) -> Ordering + Send + Sync);

    fn shared_sort_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K + Send + Sync) {
        self.shared_sort_by(|a, b| key(a).cmp(&key(b)));
    }

    fn shared_sort(&mut self)
    where
        T: Ord,
    {
        self.shared_sort_by(T::cmp);
    }

    fn shared_stable_sort_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K + Send + Sync);
}

impl<T: Send> SharedSorts<T> for [T] {
    fn shared_sort_by(&mut self, compare: impl Fn(&T, &T) -> Ordering + Send + Sync) {
        sorted_by(self, |items| items.par_sort_unstable_by(compare));
    }

    fn shared_stable_sort_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K + Send + Sync) {
        sorted_by(self, |items| items.par_sort_by_key(key));
    }
}

/// Rayon sorts a few items without its scheduler.
fn sorted_by<T: Send>(items: &mut [T], sort: impl FnOnce(&mut [T]) + Send) {
    if items.len() <= SORTED_ALONE { sort(items) } else { on_pool(|| sort(items)) }
}
