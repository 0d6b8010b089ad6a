//! A feature as one byte a row.

/// The bin of a missing value.
pub(super) const MISSING: u8 = 0;
/// Rows that the edges are found from, for each bin.
const SAMPLE_PER_BIN: usize = 128;

pub struct Binned {
    pub(super) bins: Vec<u8>,
    /// Bin b holds the values above edge b − 2, up to edge b − 1.
    pub(super) edges: Vec<f32>,
}

/// Cuts between distinct values, into runs of about equal size. A value that fills a run gets its own.
fn edges(sorted: &[f32], most_bins: usize) -> Vec<f32> {
    let runs = Vec::from_iter(sorted.chunk_by(|a, b| a == b));
    let mut edges = Vec::new();
    let mut rows_left = sorted.len();
    let mut filled = 0;
    for (place, pair) in runs.windows(2).enumerate() {
        let bins_left = most_bins - edges.len();
        filled += pair[0].len();
        let each_fits = runs.len() - place <= bins_left;
        if bins_left > 1 && (each_fits || filled.max(pair[1].len()) * bins_left >= rows_left) {
            let middle = pair[0][0].midpoint(pair[1][0]);
            edges.push(if middle < pair[1][0] { middle } else { pair[0][0] });
            rows_left -= std::mem::take(&mut filled);
        }
    }
    edges
}

impl Binned {
    /// NaN is missing. There are up to 255 other bins.
    pub fn new(values: &[f32], most_bins: usize) -> Self {
        let most_bins = most_bins.clamp(1, u8::MAX.into());
        let stride = values.len().div_ceil(SAMPLE_PER_BIN * most_bins).max(1);
        let mut sample =
            Vec::from_iter(values.iter().step_by(stride).copied().filter(|value| !value.is_nan()));
        sample.sort_unstable_by(f32::total_cmp);
        let edges = edges(&sample, most_bins);
        let bin = |&value: &f32| match value.is_nan() {
            true => MISSING,
            false => 1 + edges.partition_point(|&edge| edge < value) as u8,
        };
        Self { bins: values.iter().map(bin).collect(), edges }
    }

    /// Including that of missing values.
    pub(super) fn bin_count(&self) -> usize {
        self.edges.len() + 2
    }

    /// The largest value of a bin that is not that of missing values.
    pub(super) fn upper_edge(&self, bin: u8) -> f32 {
        self.edges.get(usize::from(bin) - 1).copied().unwrap_or(f32::INFINITY)
    }

    pub fn is_constant(&self) -> bool {
        self.bins.iter().all(|&bin| bin == self.bins[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_values_get_a_bin_each_and_many_share_them_evenly() {
        assert_eq!(Binned::new(&[5.0, f32::NAN, 1.0, 1.0, 1.0, 2.0], 8).bins, [3, 0, 1, 1, 1, 2]);
        let mostly_zero = Vec::from_iter((0..1000).map(|row| (row as f32 - 899.0).max(0.0)));
        assert_eq!(
            Binned::new(&mostly_zero, 11).edges,
            Vec::from_iter((0..10).map(|bin| bin as f32 * 10.0 + 0.5))
        );
    }
}
