//! Running short of memory is an error, and never an abort.
//!
//! The largest allocations are tried with the functions here. The others are covered by a reserve.

mod allocator;
mod reserve;

pub use allocator::Allocator;
use allocator::fallibly;
use bytemuck::Zeroable;
use rayon::prelude::*;
pub use reserve::{check, hold, recover};

use crate::error::{Error, Result};

const GIB: f64 = (1u64 << 30) as f64;
const MAX_BYTES: f64 = 256.0 * GIB;

/// Refuses a request that is past the size limit or that the system would not grant, which Rust
/// would otherwise answer by aborting the process.
pub fn ensure_room(bytes: f64, what: &str, cure: &str) -> Result<()> {
    check()?;
    let granted = || {
        let mut probe = Vec::<u8>::new();
        let reserved = fallibly(|| probe.try_reserve_exact(bytes as usize).is_ok());
        // Without a use, the optimiser removes the allocation and assumes that it succeeded.
        std::hint::black_box(&probe);
        reserved
    };
    if bytes < 1e7 || (bytes <= MAX_BYTES && granted()) { Ok(()) } else { Err(shortage(bytes, what, cure)) }
}

fn shortage(bytes: f64, what: &str, cure: &str) -> Error {
    let size = (bytes / GIB).max(0.1);
    Error::OutOfMemory(format!("{what} would need {size:.1} GiB of memory, more than is available; {cure}"))
}

/// Allocates `length` items, unless there is no room for them.
fn tried<T, Block, Failure>(
    length: usize,
    allocate: impl FnOnce() -> std::result::Result<Block, Failure>,
) -> Result<Block> {
    check()?;
    let bytes = length.saturating_mul(size_of::<T>());
    let block = fallibly(allocate)
        .map_err(|_| shortage(bytes as f64, "a part of the model", "free some, or use a larger machine"))?;
    // What is made from it, such as an index or a copy, may be as large.
    reserve::want(bytes);
    Ok(block)
}

/// Like `Vec::with_capacity`, but an error where that would abort.
pub fn with_capacity<T>(length: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    reserve(&mut items, length).map(|()| items)
}

/// Makes room for `length` items in all.
pub fn reserve<T>(items: &mut Vec<T>, length: usize) -> Result<()> {
    tried::<T, _, _>(length, || items.try_reserve(length.saturating_sub(items.len())))
}

/// Zeros, whose pages the system supplies only once they are used.
pub fn zeroed<T: Zeroable>(length: usize) -> Result<Vec<T>> {
    tried::<T, _, _>(length, || bytemuck::try_zeroed_vec(length))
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
