//! Large allocations: refusing those that cannot succeed, and huge pages for those that can.

use std::alloc::{GlobalAlloc, Layout, System};

use bytemuck::Zeroable;
use rayon::prelude::*;

use crate::error::{Error, Result};

const GIB: f64 = (1u64 << 30) as f64;
const MAX_BYTES: f64 = 256.0 * GIB;

/// Refuses a request that is past the size limit or that the system would not grant, which Rust
/// would otherwise answer by aborting the process.
pub fn ensure_room(bytes: f64, what: &str, cure: &str) -> Result<()> {
    let granted = || {
        let mut probe = Vec::<u8>::new();
        let reserved = probe.try_reserve_exact(bytes as usize).is_ok();
        // Without a use, the optimiser removes the allocation and assumes that it succeeded.
        std::hint::black_box(&probe);
        reserved
    };
    if bytes < 1e7 || (bytes <= MAX_BYTES && granted()) { Ok(()) } else { Err(shortage(bytes, what, cure)) }
}

fn shortage(bytes: f64, what: &str, cure: &str) -> Error {
    let size = bytes / GIB;
    Error::OutOfMemory(format!("{what} would need {size:.1} GiB of memory, more than is available; {cure}"))
}

fn no_room_for<T>(length: usize) -> Error {
    shortage(
        length as f64 * size_of::<T>() as f64,
        "a part of the model",
        "free some, or use a larger machine",
    )
}

/// Like `Vec::with_capacity`, but an error where that would abort.
pub fn with_capacity<T>(length: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    reserve(&mut items, length).map(|()| items)
}

/// Makes room for `length` items in all.
pub fn reserve<T>(items: &mut Vec<T>, length: usize) -> Result<()> {
    items.try_reserve(length.saturating_sub(items.len())).map_err(|_| no_room_for::<T>(length))
}

/// Zeros, whose pages the system supplies only once they are used.
pub fn zeroed<T: Zeroable>(length: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(length).map_err(|()| no_room_for::<T>(length))
}

/// Zeros whose pages are there, for a step that has only one thread, which would else wait for each in turn.
pub fn touched<T: Zeroable + Send>(length: usize) -> Result<Vec<T>> {
    const PAGE: usize = 4096;
    let mut items = zeroed(length)?;
    let pages = items.par_chunks_mut(PAGE.div_ceil(size_of::<T>())).with_min_len(512);
    pages.for_each(|page| page[0] = std::hint::black_box(T::zeroed()));
    Ok(items)
}

/// Copies of a value, written by all threads, since most of the time goes on waiting for new pages.
pub fn filled<T: Clone + Send>(value: T, length: usize) -> Result<Vec<T>> {
    let mut items = with_capacity(length)?;
    items.par_extend(rayon::iter::repeat_n(value, length).with_min_len(1 << 10));
    Ok(items)
}

/// Gives freed memory back to the system, after a step that freed `bytes` in small blocks. glibc would
/// keep those for other small blocks, and so add them to the peak of the next large one.
pub fn release(_bytes: usize) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if _bytes >= 64 << 20 {
        // SAFETY: it takes the allocator's own locks, and touches only free blocks.
        unsafe { libc::malloc_trim(0) };
    }
}

/// The system allocator, asking for huge pages for large blocks. Kernels read such blocks at
/// random, where small pages cost a TLB miss an access and a fault every 4 KiB.
pub struct HugePages;

fn advise(block: *mut u8, _size: usize) -> *mut u8 {
    #[cfg(target_os = "linux")]
    if _size >= 2 << 20 && !block.is_null() {
        let slack = block.addr() % 4096;
        // SAFETY: this advice changes no contents, and the range covers only the pages that hold
        // the block. A refusal, as on a system with larger pages, is harmless.
        unsafe { libc::madvise(block.wrapping_sub(slack).cast(), _size + slack, libc::MADV_HUGEPAGE) };
    }
    block
}

// SAFETY: every call goes to `System` with the caller's own arguments.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is `System`'s.
        advise(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is `System`'s.
        advise(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block came from `System`, and the caller's contract is `System`'s.
        advise(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
