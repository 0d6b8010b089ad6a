//! Counting sort.

/// A stable counting sort: the items by bin, and where each bin starts.
pub fn distribute<T: Copy + Default>(
    sizes: &[usize],
    items: impl Iterator<Item = (usize, T)>,
) -> (Vec<T>, Vec<usize>) {
    let mut starts = vec![0; sizes.len() + 1];
    for (bin, size) in sizes.iter().enumerate() {
        starts[bin + 1] = starts[bin] + size;
    }
    let mut sorted = vec![T::default(); starts[sizes.len()]];
    let mut next = starts.clone();
    items.for_each(|(bin, item)| {
        sorted[next[bin]] = item;
        next[bin] += 1;
    });
    (sorted, starts)
}
