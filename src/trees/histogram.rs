//! A node's histograms, from its rows or from those of its parent and its sibling.

use rayon::prelude::*;

use super::binning::BinnedFeature;
use super::bundling::Bundle;
use super::sums::{Histogram, NO_SUMS, PackedSums, SumsByByte};
use crate::runtime::{Tasks, even_size};
use crate::simd::{vectorised, with_constant};

/// Bundles whose cells are summed together, which hides the wait for each sum.
const INTERLEAVED_BUNDLES: usize = 8;
/// From this many rows on, a node's bundles are shared among threads. With fewer, the hand-over costs more.
const SHARED_ROWS: usize = 1 << 15;

/// Sets the cells of `N` bundles to the sums of some rows.
fn fill<const N: usize>(
    by_cell: &mut [SumsByByte],
    bundles: &[Bundle],
    rows: &[u32],
    gradients: &[PackedSums],
) {
    let by_cell: &mut [SumsByByte; N] = by_cell.try_into().expect("N is their number");
    by_cell.iter_mut().zip(bundles).for_each(|(sums, bundle)| sums[bundle.used_cells()].fill(0));
    let length = bundles[0].cells().len();
    let cells: [&[u8]; N] = std::array::from_fn(|place| &bundles[place].cells()[..length]);
    for (&row, &gradient) in rows.iter().zip(gradients) {
        for place in 0..N {
            by_cell[place][usize::from(cells[place][row as usize])] += gradient;
        }
    }
}

/// Sets each feature's histogram to the sums of some rows, which have these gradients. `by_cell` is working memory.
pub(super) fn build(
    histograms: &mut [Histogram],
    bundles: &[Bundle],
    by_cell: &mut Vec<SumsByByte>,
    rows: &[u32],
    gradients: &[PackedSums],
) {
    by_cell.resize(bundles.len(), NO_SUMS);
    let size = even_size(bundles.len(), INTERLEAVED_BUNDLES);
    let group = |(by_cell, bundles): (&mut [SumsByByte], &[Bundle])| {
        with_constant!(bundles.len(), [1, 2, 3, 4, 5, 6, 7, 8], N => fill::<N>(by_cell, bundles, rows, gradients));
    };
    if rows.len() < SHARED_ROWS {
        by_cell.chunks_mut(size).zip(bundles.chunks(size)).for_each(group);
    } else {
        by_cell.par_chunks_mut(size).zip(bundles.par_chunks(size)).run_each(group);
    }
    vectorised!(_ => for (bundle, by_cell) in bundles.iter().zip(by_cell) {
        bundle.unbundle(by_cell, histograms);
    });
}

pub(super) fn subtract(histograms: &mut [Histogram], parts: &[Histogram], features: &[&BinnedFeature]) {
    for ((histogram, part), feature) in histograms.iter_mut().zip(parts).zip(features) {
        histogram[..feature.bin_count()].iter_mut().zip(part).for_each(|(sum, part)| *sum -= part);
    }
}

#[cfg(test)]
mod tests {
    use super::super::bundling::Bundler;
    use super::*;
    use crate::hash::combine;

    #[test]
    fn bundled_features_get_the_sums_that_a_plain_count_gives() {
        let mut bundler = Bundler::default();
        let mut by_cell = Vec::new();
        for (seed, count) in (0..).zip([1, 63, 64, 1001, 2 * SHARED_ROWS + 1, 300]) {
            let draw = |stream: u64, row: usize| combine(combine(seed, stream), row as u64) >> 8;
            let feature = |(stream, values): (u64, u64)| {
                let is_missing = |row| stream % 3 == 0 && draw(stream + 50, row) % 5 == 0;
                let value =
                    |row| if is_missing(row) { f32::NAN } else { (draw(stream, row) % values) as f32 };
                BinnedFeature::new(&Vec::from_iter((0..count).map(value)), 255)
            };
            let binned = Vec::from_iter(
                (0..).zip([1, 2, 128, 2, 3, 5, 999, 16, 16, 64, 4, 7, 40, 90, 200, 99]).map(feature),
            );
            let features = Vec::from_iter(&binned);
            let rows = Vec::from_iter((0..count as u32).filter(|&row| draw(98, row as usize) % 3 != 0));
            let gradients = Vec::from_iter((0..rows.len()).map(|place| draw(99, place) as i32 as PackedSums));
            for most_cells in [0, 30, usize::MAX] {
                let bundles = bundler.bundles(&features, most_cells);
                assert_eq!(bundles.len() < features.len(), most_cells > 0);
                let mut histograms = vec![[7; _]; features.len()];
                build(&mut histograms, &bundles, &mut by_cell, &rows, &gradients);
                bundler.take_back(bundles);
                for (histogram, feature) in histograms.iter().zip(&features) {
                    let mut wanted = vec![0; feature.bin_count()];
                    for (&row, gradient) in rows.iter().zip(&gradients) {
                        wanted[usize::from(feature.bins[row as usize])] += gradient;
                    }
                    (1..wanted.len()).for_each(|bin| wanted[bin] += wanted[bin - 1]);
                    assert_eq!(histogram[..wanted.len()], wanted);
                }
            }
        }
    }
}
