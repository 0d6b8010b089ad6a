//! Counting sort.

use bytemuck::Zeroable;

use crate::error::Result;
use crate::memory::zeroed;

/// A stable counting sort: the items by bin, and where each bin starts.
pub fn distribute<T: Copy + Default>(
    sizes: &[usize],
    items: impl Iterator<Item = (usize, T)>,
) -> (Vec<T>, Vec<usize>) {
    distribute_in(vec![T::default(); sizes.iter().sum()], sizes, items)
}

/// Likewise for all the events of a log, which may be more than the reserve of memory covers.
pub fn try_distribute<T: Zeroable>(
    sizes: &[usize],
    items: impl Iterator<Item = (usize, T)>,
) -> Result<(Vec<T>, Vec<usize>)> {
    Ok(distribute_in(zeroed(sizes.iter().sum())?, sizes, items))
}

fn distribute_in<T>(
    mut sorted: Vec<T>,
    sizes: &[usize],
    items: impl Iterator<Item = (usize, T)>,
) -> (Vec<T>, Vec<usize>) {
    let mut starts = vec![0; sizes.len() + 1];
    for (bin, size) in sizes.iter().enumerate() {
        starts[bin + 1] = starts[bin] + size;
    }
    let mut next = starts.clone();
    items.for_each(|(bin, item)| {
        sorted[next[bin]] = item;
        next[bin] += 1;
    });
    (sorted, starts)
}
