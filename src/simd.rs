//! The SIMD level in use, and the cache line that kernels compute on.
//!
//! A kernel is a function generic over [`Simd`], entered through [`vectorised!`]. It and all that
//! it calls are `#[inline(always)]`, since only inlined code gains the CPU's features.

use std::ops::RangeInclusive;
use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};
use fearless_simd::Level;
pub use fearless_simd::{
    Simd, f32x4, f32x8, f32x16, f64x4, i32x8, i32x16, mask32x8, mask32x16, prelude::*, u8x16, u8x64, u16x32,
    u32x8, u32x16,
};

pub const LANES: usize = 16;
/// The bytes of as wide a vector.
pub const BYTE_LANES: usize = 4 * LANES;

/// Sixteen floats on one cache line.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [f32; LANES]);

impl Line {
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> f32x16<S> {
        f32x16::load_array_ref(simd, &self.0)
    }

    #[inline(always)]
    pub fn store<S: Simd>(&mut self, vector: f32x16<S>) {
        vector.store_array(&mut self.0);
    }
}

#[inline(always)]
pub fn floats(lines: &[Line]) -> &[f32] {
    bytemuck::cast_slice(lines)
}

#[inline(always)]
pub fn floats_mut(lines: &mut [Line]) -> &mut [f32] {
    bytemuck::cast_slice_mut(lines)
}

/// The first `N` items, with zeros for any that are lacking.
#[inline(always)]
pub fn padded_chunk<T: Copy + Default, const N: usize>(items: &[T]) -> [T; N] {
    #[cold]
    fn short<T: Copy + Default, const N: usize>(items: &[T]) -> [T; N] {
        std::array::from_fn(|at| items.get(at).copied().unwrap_or_default())
    }
    if let Some(&whole) = items.first_chunk() { whole } else { short(items) }
}

/// Up to sixteen floats, with zeros after them.
#[inline(always)]
pub fn padded<S: Simd>(simd: S, values: &[f32]) -> f32x16<S> {
    Line(padded_chunk(values)).load(simd)
}

/// The levels that this CPU has, by name, the best last.
pub fn levels() -> Vec<(&'static str, Level)> {
    let best = Level::new();
    #[cfg(target_arch = "x86_64")]
    let wider = [("avx2", best.as_avx2().map(Level::Avx2)), ("avx512", best.as_avx512().map(Level::Avx512))];
    #[cfg(not(target_arch = "x86_64"))]
    let wider = [("native", Some(best))];
    let found = wider.into_iter().filter_map(|(name, level)| Some((name, level?)));
    [("baseline", Level::baseline())].into_iter().chain(found).collect()
}

/// The level named by `MANYHOT_SIMD` if the CPU has it, else the best.
#[inline]
pub fn level() -> (&'static str, Level) {
    static CHOSEN: OnceLock<(&str, Level)> = OnceLock::new();
    *CHOSEN.get_or_init(|| {
        let levels = levels();
        *levels.iter().find(|(name, _)| *name == wanted_level()).unwrap_or(&levels[levels.len() - 1])
    })
}

fn wanted_level() -> String {
    std::env::var_os("MANYHOT_SIMD").unwrap_or_default().to_string_lossy().into_owned()
}

/// What to tell a user whose `MANYHOT_SIMD` has no effect.
pub fn ignored_level() -> Option<String> {
    let wanted = wanted_level();
    let (used, _) = level();
    let names = Vec::from_iter(levels().into_iter().map(|(name, _)| name)).join(", ");
    (!wanted.is_empty() && wanted != used).then(|| {
        format!("MANYHOT_SIMD is '{wanted}', which is not available, so {used} is used; this CPU has {names}")
    })
}

/// Evaluates an expression compiled for the level in use.
macro_rules! vectorised {
    ($simd:pat => $work:expr) => {
        fearless_simd::dispatch!($crate::simd::level().1, $simd => $work)
    };
}
pub(crate) use vectorised;

/// Evaluates an expression in which a size is a constant, if it is one of those listed, so that loops over it unroll.
/// For any other size the constant is 0.
macro_rules! with_constant {
    ($size:expr, [$($listed:literal),*], $name:ident => $work:expr) => {
        match $size {
            $($listed => { const $name: usize = $listed; $work })*
            _ => { const $name: usize = 0; $work }
        }
    };
}
pub(crate) use with_constant;

#[inline(always)]
pub fn prefetch_into<T>(_address: *const T, _first_cache: bool) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that never faults, whatever the address; x86-64 always has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match _first_cache {
            true => _mm_prefetch::<_MM_HINT_T0>(_address.cast()),
            false => _mm_prefetch::<_MM_HINT_T1>(_address.cast()),
        }
    }
}

/// Asks for `items[index]` to be brought into the first cache. Any index is harmless.
#[inline(always)]
pub fn prefetch<T>(items: &[T], index: usize) {
    prefetch_into(items.as_ptr().wrapping_add(index), true);
}

/// Like [`prefetch`], but only into the second cache, which can wait for many more lines at once.
#[inline(always)]
pub fn prefetch_far<T>(items: &[T], index: usize) {
    prefetch_into(items.as_ptr().wrapping_add(index), false);
}

/// Asks for all of a short slice.
#[inline(always)]
pub fn prefetch_all<T>(items: &[T]) {
    let per_line = size_of::<Line>().div_ceil(size_of::<T>());
    (0..items.len().div_ceil(per_line)).for_each(|line| prefetch_far(items, line * per_line));
    prefetch_far(items, items.len().saturating_sub(1));
}

/// Where the items that are in a range are, ascending.
pub fn positions_in(range: RangeInclusive<u32>, items: &[u32]) -> Vec<u32> {
    let width = range.end() - range.start();
    let mut positions = Vec::new();
    let (blocks, rest) = items.as_chunks::<64>();
    vectorised!(simd => for (first, block) in (0..).step_by(64).zip(blocks) {
        let mut marks = 0;
        for (part, lanes) in block.as_chunks::<LANES>().0.iter().enumerate() {
            let offsets = u32x16::load_array_ref(simd, lanes) - *range.start();
            marks |= offsets.simd_le(width).to_bitmask() << (part * LANES);
        }
        push_marked(&mut positions, first, marks);
    });
    let last = (64 * blocks.len() as u32..).zip(rest);
    positions.extend(last.filter(|(_, item)| range.contains(item)).map(|(position, _)| position));
    positions
}

/// Stores the `selected` numbers at the start of `slots`, and returns their count. It may overwrite sixteen.
#[inline(always)]
pub fn store_selected<S: Simd>(numbers: u32x16<S>, selected: mask32x16<S>, slots: &mut [u32]) -> usize {
    // AVX2 compresses eight lanes in one step, and sixteen in many.
    let mut count = 0;
    let (numbers, selected) = (numbers.split(), numbers.simd.split_mask32x16(selected));
    for (numbers, selected) in [(numbers.0, selected.0), (numbers.1, selected.1)] {
        numbers.compress(selected).store_slice(&mut slots[count..][..LANES / 2]);
        count += selected.to_bitmask().count_ones() as usize;
    }
    count
}

/// The place of each set bit, ascending.
#[inline(always)]
pub fn marked(mut marks: u64) -> impl Iterator<Item = usize> {
    (0..marks.count_ones()).map(move |_| {
        let place = marks.trailing_zeros() as usize;
        marks &= marks.wrapping_sub(1);
        place
    })
}

/// Appends those, counted from `first`.
#[inline(always)]
pub fn push_marked(positions: &mut Vec<u32>, first: u32, marks: u64) {
    positions.extend(marked(marks).map(|place| first + place as u32));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_are_those_of_a_plain_search() {
        let items = Vec::from_iter((0..300).map(|place| u32::MAX - place * place % 11));
        for range in [0..=0, 1 << 31..=u32::MAX, u32::MAX..=u32::MAX, u32::MAX - 4..=u32::MAX - 2] {
            let wanted = Vec::from_iter((0..300).filter(|&place| range.contains(&items[place as usize])));
            assert_eq!(positions_in(range, &items), wanted);
        }
    }
}
