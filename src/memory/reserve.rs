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

use super::shortage;
use crate::error::Result;

/// Covers the steps whose memory does not grow with the input, and any step on a few million rows.
const USUAL: usize = 256 << 20;
/// Below this, glibc may serve the reserve from its heap, and not give it back to the system.
const LEAST: usize = 32 << 20;

static RESERVE: Mutex<Reserve> = Mutex::new(Reserve { block: None, size: 0 });
/// The size that it has where there is room. It is 0 in a program that has another allocator.
static WANTED: AtomicUsize = AtomicUsize::new(0);
static IS_SPENT: AtomicBool = AtomicBool::new(false);

struct Block(NonNull<u8>, Layout);

// SAFETY: nothing else points to the block.
unsafe impl Send for Block {}

impl Block {
    fn new(size: usize) -> Option<Self> {
        let layout = Layout::array::<u8>(size.max(1)).ok()?;
        // SAFETY: the size is not 0. Without `black_box`, the optimiser assumes that an unused block is granted.
        NonNull::new(std::hint::black_box(unsafe { System.alloc(layout) })).map(|start| Self(start, layout))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it came from `System`, with this layout.
        unsafe { System.dealloc(self.0.as_ptr(), self.1) }
    }
}

struct Reserve {
    block: Option<Block>,
    /// That of the block, or of the one that was spent.
    size: usize,
}

impl Reserve {
    /// Nothing that holds the lock allocates through the global allocator, which takes it too.
    fn locked() -> MutexGuard<'static, Self> {
        RESERVE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes as much of what is wanted as leaves the work as much again, but no less than `least`.
    fn take(&mut self, least: usize) {
        self.block = None;
        let halves = std::iter::successors(Some(WANTED.load(Relaxed)), |size| Some(size / 2));
        let mut sizes = halves.take_while(|&size| size > least);
        self.size = sizes.find(|size| Block::new(size.saturating_mul(2)).is_some()).unwrap_or(least);
        self.block = Block::new(self.size);
        IS_SPENT.store(self.block.is_none(), Relaxed);
    }
}

/// Starts to hold the reserve, in a program whose global allocator is [`super::Allocator`].
pub fn hold() {
    WANTED.fetch_max(USUAL, Relaxed);
    Reserve::locked().take(LEAST);
}

/// Grows the reserve to `size`, as far as there is room.
pub(super) fn want(size: usize) {
    if (1..size).contains(&WANTED.load(Relaxed)) {
        WANTED.fetch_max(size.saturating_add(size / 4), Relaxed);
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
        reserve.block = Block::new(reserve.size);
        IS_SPENT.store(reserve.block.is_none(), Relaxed);
    }
    if reserve.block.is_some() {
        return Ok(());
    }
    let bytes = reserve.size as f64;
    drop(reserve);
    Err(shortage(bytes, "going on", "free some, pass fewer rows at a time, or use a larger machine"))
}

/// After a call has failed and freed its memory, settles for a reserve that fits, so that smaller calls work.
pub fn recover() {
    if check().is_err() {
        Reserve::locked().take(LEAST);
    }
}
