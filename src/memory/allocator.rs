//! The global allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::reserve;

const HUGE_PAGE: usize = 2 << 20;
/// Between two checks, a step allocates up to about so many blocks as large as its largest.
const BLOCKS_A_STEP: usize = 8;

thread_local! {
    static MAY_FAIL: Cell<bool> = const { Cell::new(false) };
}

/// Runs allocations whose failure is handled, and which so must leave the reserve to the others.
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
fn granted(size: usize, allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if block.is_null() || size >= HUGE_PAGE { large_or_refused(block, size, &allocate) } else { block }
}

#[cold]
fn large_or_refused(block: *mut u8, size: usize, allocate: &dyn Fn() -> *mut u8) -> *mut u8 {
    let may_fail = MAY_FAIL.get();
    let block = if block.is_null() && !may_fail { reserve::spend(allocate) } else { block };
    if !block.is_null() && size >= HUGE_PAGE {
        ask_for_huge_pages(block, size);
        if !may_fail {
            reserve::want(size.saturating_mul(BLOCKS_A_STEP));
        }
    }
    block
}

fn ask_for_huge_pages(_block: *mut u8, _size: usize) {
    #[cfg(target_os = "linux")]
    {
        let slack = _block.addr() % 4096;
        // SAFETY: this advice changes no contents, and the range covers only the pages that hold
        // the block. A refusal, as on a system with larger pages, is harmless.
        unsafe { libc::madvise(_block.wrapping_sub(slack).cast(), _size + slack, libc::MADV_HUGEPAGE) };
    }
}

// SAFETY: every call goes to `System` with the caller's own arguments, and again only if it failed.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is `System`'s.
        granted(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is `System`'s.
        granted(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block came from `System`, and the caller's contract is `System`'s. A failure leaves it as it was.
        granted(size, || unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
