//! Cutting numbers into bins, and keeping their order in 32-bit floats.

use crate::simd::*;

/// The quantiles of fewer rows may miss most of the range that later ones have.
const MIN_ROWS_TO_BIN: usize = 100;
/// So many distinct floats are finer than any bins.
const ENOUGH_FLOATS: usize = 4096;
/// From here on, neighbouring floats are more than a thousandth apart.
const LARGE: f64 = 16_384.0;

/// Edges are compared as 32-bit floats, so that a number and its float32 copy share a bin.
#[inline]
pub fn bin_of(edges: &[f64], number: f64) -> usize {
    edges.partition_point(|&edge| (edge as f32) < number as f32)
}

/// Gives `set` each of `slots`, with the bin of its value: 0 for NaN, and else one more than the edges below it.
/// To count those for a vector of values is quicker than to search them for each.
#[inline(always)]
pub fn each_bin<T>(edges: &[f32], values: &[f32], slots: &mut [T], set: impl Fn(&mut T, u32)) {
    vectorised!(simd => for (values, slots) in values.chunks(2 * LANES).zip(slots.chunks_mut(2 * LANES)) {
        let both = [padded(simd, values), padded(simd, &values[values.len().min(LANES)..])];
        let mut counts = [u32x16::splat(simd, 1); 2];
        for &edge in edges {
            for half in 0..2 {
                counts[half] = both[half].simd_gt(edge).select(counts[half] + 1, counts[half]);
            }
        }
        let mut bins = [[0; LANES]; 2];
        for half in 0..2 {
            bins[half] = both[half].simd_ge(f32::NEG_INFINITY).select(counts[half], u32x16::splat(simd, 0)).to_array();
        }
        slots.iter_mut().zip(bins.as_flattened()).for_each(|(slot, &bin)| set(slot, bin));
    });
}

/// Where to cut ascending values into at most `bins` bins of about equal size: the place of the first value of each
/// bin but the first. Equal values stay together, and one that fills a bin gets its own.
pub fn quantile_cuts<T: PartialEq>(sorted: &[T], bins: usize) -> Vec<usize> {
    let runs = Vec::from_iter(sorted.chunk_by(T::eq).map(<[T]>::len));
    let mut cuts = Vec::new();
    let mut end = 0;
    for (place, pair) in runs.windows(2).enumerate() {
        let start = cuts.last().copied().unwrap_or(0);
        end += pair[0];
        let bins_left = bins - cuts.len();
        let each_fits = runs.len() - place <= bins_left;
        let is_full = (end - start).max(pair[1]) * bins_left >= sorted.len() - start;
        if bins_left > 1 && (each_fits || is_full) {
            cuts.push(end);
        }
    }
    cuts
}

/// Quantiles, each a value that occurs. Unlike [`quantile_cuts`], they leave rare values beside a common one in one
/// bin: a tree can join bins again, but a weight for each would have few rows to learn from.
pub fn edges(sorted: &[f64], bins: usize) -> Vec<f64> {
    let Some(&largest) = sorted.last() else { return Vec::new() };
    let quantile =
        |bin: usize| sorted[(sorted.len() as f64 * (bin as f64 / bins as f64) - 1.0).ceil() as usize];
    let mut edges: Vec<f64> = (1..bins).map(quantile).filter(|&edge| edge < largest).collect();
    edges.dedup();
    edges
}

/// Edges for a column of which too little is known yet: its quantiles, and steps that widen with the distance
/// from its middle, so that whatever comes is told apart.
pub fn open_edges(sorted: &[f64], bins: usize) -> Vec<f64> {
    let middle = sorted.get(sorted.len() / 2).copied().unwrap_or(0.0);
    let unit = if middle == 0.0 { 1.0 } else { middle.abs() };
    let distances = (-28..=40).map(|step| unit * (f64::from(step) / 2.0).exp2());
    let mut all = edges(sorted, bins);
    all.extend(distances.flat_map(|distance| [middle - distance, middle + distance]));
    all.retain(|&edge| (edge as f32).is_finite());
    all.sort_by(f64::total_cmp);
    all.dedup();
    all
}

/// Whether some numbers are too few, or too alike, for their quantiles to serve later rows.
pub fn are_too_few(sorted: &[f64]) -> bool {
    sorted.len() < MIN_ROWS_TO_BIN || sorted.first() == sorted.last()
}

/// What to subtract from numbers that lie too close for 32-bit floats to tell them apart; for others, 0.
pub(super) fn origin_of(sorted: &[f64]) -> f64 {
    let count_from = |origin: f64| sorted.chunk_by(|a, b| (a - origin) as f32 == (b - origin) as f32).count();
    let plain = count_from(0.0);
    if !(1..ENOUGH_FLOATS).contains(&plain) {
        return 0.0;
    }
    let distinct = Vec::from_iter(sorted.chunk_by(f64::eq).map(|alike| alike[0]));
    let middle = distinct[distinct.len() / 2];
    // A few numbers share a float by chance. One alone says nothing of how close the next will lie.
    let is_needed =
        if distinct.len() == 1 { middle.abs() > LARGE } else { 10 * count_from(middle) > 11 * plain };
    if is_needed { middle } else { 0.0 }
}
