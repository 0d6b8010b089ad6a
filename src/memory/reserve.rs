//! Address space that is held back, so that running out of memory is an error and no abort.
//!
//! Rust aborts when an ordinary allocation fails. So the allocator then frees the reserve and tries again, and the
//! work goes on to its next [`check`], which fails unless the reserve can be taken back. The reserve is never
//! written to, so it takes no physical memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};

/// Covers the steps whose memory does not grow with the input, and any step on a few million rows.
const DEFAULT_BYTES: usize = 256 << 20;
/// Below this, glibc may serve the reserve from its heap, and not give it back to the system.
const MIN_BYTES: usize = 32 << 20;

static RESERVE: Mutex<Reserve> = Mutex::new(Reserve { block: None, size: 0 });
/// The size of the reserve where there is room. It is 0 in a program that has another allocator.
static TARGET_BYTES: AtomicUsize = AtomicUsize::new(0);
static IS_SPENT: AtomicBool = AtomicBool::new(false);

struct Allocation(NonNull<u8>, Layout);

// SAFETY: nothing else points to the block.
unsafe impl Send for Allocation {}

impl Allocation {
    fn new(size: usize) -> Option<Self> {
        let layout = Layout::array::<u8>(size.max(1)).ok()?;
        // SAFETY: the size is not 0. Without `black_box`, the optimiser assumes that an unused block is granted.
        NonNull::new(std::hint::black_box(unsafe { System.alloc(layout) })).map(|start| Self(start, layout))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it came from `System`, with this layout.
        unsafe { System.dealloc(self.0.as_ptr(), self.1) }
    }
}

struct Reserve {
    block: Option<Allocation>,
    /// The size of the block, which stays while the block is spent.
    size: usize,
}

impl Reserve {
    /// Nothing that holds the lock allocates through the global allocator, which takes it too.
    fn locked() -> MutexGuard<'static, Self> {
        RESERVE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Halves the target until twice that is free, so that the work has room too; but takes at least `least`.
    fn take(&mut self, least: usize) {
        self.block = None;
        let halves = std::iter::successors(Some(TARGET_BYTES.load(Relaxed)), |size| Some(size / 2));
        let mut sizes = halves.take_while(|&size| size > least);
        self.size = sizes.find(|size| Allocation::new(size.saturating_mul(2)).is_some()).unwrap_or(least);
        self.block = Allocation::new(self.size);
        IS_SPENT.store(self.block.is_none(), Relaxed);
    }
}

/// Starts to hold the reserve, in a program whose global allocator is [`super::Allocator`].
pub fn hold() {
    TARGET_BYTES.fetch_max(DEFAULT_BYTES, Relaxed);
    Reserve::locked().take(MIN_BYTES);
}

/// Grows the reserve to `size`, as far as there is room, and by a quarter more so that it seldom has to.
pub(super) fn grow_to(size: usize) {
    if (1..size).contains(&TARGET_BYTES.load(Relaxed)) {
        TARGET_BYTES.fetch_max(size.saturating_add(size / 4), Relaxed);
        let mut reserve = Reserve::locked();
        if reserve.block.is_some() {
            let held = reserve.size;
            reserve.take(held);
        }
    }
}

/// Frees the reserve, and calls `allocate` before any thread can take it back.
pub(super) fn spend(allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    let mut reserve = Reserve::locked();
    if reserve.block.take().is_some() {
        IS_SPENT.store(true, Relaxed);
    }
    allocate()
}

/// Fails if the work is running on the reserve.
#[inline]
pub fn check() -> Result<()> {
    if IS_SPENT.load(Relaxed) { take_back() } else { Ok(()) }
}

#[cold]
fn take_back() -> Result<()> {
    let mut reserve = Reserve::locked();
    if reserve.block.is_none() {
        reserve.block = Allocation::new(reserve.size);
        IS_SPENT.store(reserve.block.is_none(), Relaxed);
    }
    if reserve.block.is_some() {
        return Ok(());
    }
    let bytes = reserve.size as f64;
    drop(reserve);
    Err(out_of_memory(bytes, "going on", "free some, pass fewer rows at a time, or use a larger machine"))
}

/// After a call has failed and freed its memory, takes a smaller reserve that fits, so that smaller calls work.
pub fn recover() {
    if check().is_err() {
        Reserve::locked().take(MIN_BYTES);
    }
}

pub(super) fn out_of_memory(bytes: f64, what: &str, cure: &str) -> Error {
    let size = (bytes / f64::from(1 << 30)).max(0.1);
    Error::OutOfMemory(format!("{what} would need {size:.1} GiB of memory, more than is available; {cure}"))
}
