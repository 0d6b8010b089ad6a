//! The global allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::reserve;

pub(super) const PAGE: usize = 4096;
pub(super) const HUGE_PAGE: usize = 2 << 20;
/// Trimming walks the whole heap, which is worth it only after so much was freed.
const MIN_RELEASED_BYTES: usize = 64 << 20;
/// The reserve is this many times the largest block: about what a step allocates between two checks.
const BLOCKS_A_STEP: usize = 8;

thread_local! {
    static MAY_FAIL: Cell<bool> = const { Cell::new(false) };
}

/// Runs allocations whose failure is handled, so that they leave the reserve to the others.
pub(super) fn fallibly<T>(allocate: impl FnOnce() -> T) -> T {
    MAY_FAIL.set(true);
    let outcome = allocate();
    MAY_FAIL.set(false);
    outcome
}

/// The system allocator, with a [reserve](super::hold), and with huge pages for large blocks. Kernels read such
/// blocks at random, where small pages cost a TLB miss an access and a fault every 4 KiB.
pub struct Allocator;

#[inline]
fn allocate_with_reserve(size: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if block.is_null() || size >= HUGE_PAGE { after_large_or_failed(block, size, &allocate) } else { block }
}

#[cold]
fn after_large_or_failed(block: *mut u8, size: usize, allocate: &dyn Fn() -> *mut u8) -> *mut u8 {
    let may_fail = MAY_FAIL.get();
    let block = if block.is_null() && !may_fail { reserve::spend(allocate) } else { block };
    if !block.is_null() && size >= HUGE_PAGE {
        ask_for_huge_pages(block, size);
        if !may_fail {
            reserve::grow_to(size.saturating_mul(BLOCKS_A_STEP));
        }
    }
    block
}

fn ask_for_huge_pages(_block: *mut u8, _size: usize) {
    #[cfg(target_os = "linux")]
    {
        let slack = _block.addr() % PAGE;
        // SAFETY: this advice changes no contents, and the range covers only the pages that hold
        // the block. A refusal, as on a system with larger pages, is harmless.
        unsafe { libc::madvise(_block.wrapping_sub(slack).cast(), _size + slack, libc::MADV_HUGEPAGE) };
    }
}

/// Gives freed memory back to the system, after a step that freed `bytes` in small blocks. glibc would
/// keep those for other small blocks, and so add them to the peak of the next large one.
pub fn release(bytes: usize) {
    if bytes >= MIN_RELEASED_BYTES {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: it takes the allocator's own locks, and touches only free blocks.
        unsafe {
            libc::malloc_trim(0)
        };
    }
}

/// A [`release`] in a few parts, by the tasks that free the memory. One at their end would leave the other threads idle.
pub struct GradualRelease {
    total: usize,
    freed: AtomicUsize,
}

impl GradualRelease {
    /// Each also gives back what the next tasks would have used again.
    const PARTS: usize = 4;

    /// For tasks that free so many bytes in all.
    pub fn of(total: usize) -> Self {
        Self { total, freed: 0.into() }
    }

    /// Drops a value that holds so many of them.
    pub fn free<T>(&self, bytes: usize, value: T) {
        drop(value);
        let parts_in = |freed: usize| Self::PARTS * freed / self.total.max(1);
        let before = self.freed.fetch_add(bytes, Relaxed);
        if parts_in(before + bytes) > parts_in(before) {
            release(self.total);
        }
    }
}

// SAFETY: every call goes to `System` with the caller's own arguments, and again only if it failed.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is `System`'s.
        allocate_with_reserve(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is `System`'s.
        allocate_with_reserve(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block came from `System`, and the caller's contract is `System`'s. A failure leaves it as it was.
        allocate_with_reserve(size, || unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
