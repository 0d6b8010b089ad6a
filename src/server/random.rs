//! Numbers that differ from request to request, and from process to process.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

pub fn random_number() -> u64 {
    // Its key comes from the system.
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    static COUNT: AtomicU64 = AtomicU64::new(0);
    HASHER.hash_one(COUNT.fetch_add(1, Ordering::Relaxed))
}
