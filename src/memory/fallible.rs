//! Allocations that return an error where those of `std` would abort.

use std::fmt::Display;

use bytemuck::Zeroable;
use rayon::prelude::*;

use super::allocator::{HUGE_PAGE, PAGE, fallibly};
use super::reserve::{check, grow_to, out_of_memory};
use crate::error::Result;

/// A system that overcommits grants any size, so a larger request is taken for a mistake.
const MAX_BYTES: f64 = (256u64 << 30) as f64;
/// The reserve covers a smaller request, which saves a trial allocation in every small call.
const MIN_TRIED_BYTES: f64 = 1e7;

/// Refuses a request that is past the size limit, or that the system would not grant.
pub fn ensure_room(bytes: f64, what: impl Display, cure: &str) -> Result<()> {
    check()?;
    let is_granted = || {
        let mut trial = Vec::<u8>::new();
        let reserved = trial.try_reserve_exact(bytes as usize);
        // Without a use, the optimiser removes the allocation and assumes that it succeeded.
        std::hint::black_box(&trial);
        reserved.is_ok()
    };
    let has_room = bytes < MIN_TRIED_BYTES || (bytes <= MAX_BYTES && fallibly(is_granted));
    if has_room { Ok(()) } else { Err(out_of_memory(bytes, &what.to_string(), cure)) }
}

/// Calls `allocate`, which asks for `length` items of `T`, and gives `None` if there is no room.
fn try_allocating<T, Output>(length: usize, allocate: impl FnOnce() -> Option<Output>) -> Result<Output> {
    check()?;
    let bytes = length.saturating_mul(size_of::<T>());
    let refusal = || out_of_memory(bytes as f64, "a part of the model", "free some, or use a larger machine");
    let output = fallibly(allocate).ok_or_else(refusal)?;
    // What is made from it, such as an index or a copy, may be as large.
    grow_to(bytes);
    Ok(output)
}

pub fn with_capacity<T>(length: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    reserve(&mut items, length).map(|()| items)
}

pub fn copied<T: Copy>(items: &[T]) -> Result<Vec<T>> {
    let mut copy = with_capacity(items.len())?;
    copy.extend_from_slice(items);
    Ok(copy)
}

/// Makes room for `length` items in all.
pub fn reserve<T>(items: &mut Vec<T>, length: usize) -> Result<()> {
    try_allocating::<T, _>(length, || items.try_reserve(length.saturating_sub(items.len())).ok())
}

/// Zeros, whose pages the system supplies only once they are used.
pub fn zeroed<T: Zeroable>(length: usize) -> Result<Vec<T>> {
    try_allocating::<T, _>(length, || bytemuck::try_zeroed_vec(length).ok())
}

/// Zeros whose page faults all threads have taken already, for a step that runs on one.
pub fn prefaulted<T: Zeroable + Send>(length: usize) -> Result<Vec<T>> {
    let mut items = zeroed(length)?;
    if rayon::current_thread_index().is_none() {
        return Ok(items);
    }
    let pages = items.par_chunks_mut(PAGE.div_ceil(size_of::<T>())).with_min_len(HUGE_PAGE / PAGE);
    #[allow(clippy::disallowed_methods, reason = "the runtime is a later layer")]
    pages.for_each(|page| page[0] = std::hint::black_box(T::zeroed()));
    Ok(items)
}

/// Copies of a value, written by all threads of the pool that it is on, since most of the time goes on page faults.
pub fn filled<T: Clone + Send>(value: T, length: usize) -> Result<Vec<T>> {
    /// Fewer are written in less time than another thread takes to wake.
    const MIN_BYTES_A_TASK: usize = 1 << 17;
    let mut items = with_capacity(length)?;
    match rayon::current_thread_index() {
        None => items.resize(length, value),
        Some(_) => {
            let least = MIN_BYTES_A_TASK.div_ceil(size_of::<T>().max(1));
            rayon::iter::repeat_n(value, length).with_min_len(least).collect_into_vec(&mut items)
        }
    }
    Ok(items)
}
