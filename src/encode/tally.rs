//! Labels, and the forms in which they are added up.

use crate::data::Labelled;

/// Weighted sums of labels.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Sums {
    pub weight: f64,
    pub labels: f64,
    pub squares: f64,
}

impl std::ops::AddAssign for Sums {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.labels += other.labels;
        self.squares += other.squares;
    }
}

/// The sums of unweighted labels that are 0 or 1, in a third of the memory.
#[derive(Clone, Copy, Default)]
pub struct Hits {
    pub rows: u32,
    pub ones: u32,
}

impl std::ops::AddAssign for Hits {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.ones += other.ones;
    }
}

impl From<Hits> for Sums {
    #[inline(always)]
    fn from(hits: Hits) -> Self {
        Self { weight: hits.rows.into(), labels: hits.ones.into(), squares: hits.ones.into() }
    }
}

/// A form in which labels are added up.
pub trait Summand: Copy + Default + Send + Sync + std::ops::AddAssign + Into<Sums> {}

impl Summand for Sums {}
impl Summand for Hits {}

/// The labels of some rows and their weights. Either may be empty.
#[derive(Clone, Copy, Default)]
pub struct Labels<'a> {
    pub values: &'a [f64],
    pub weights: &'a [f64],
}

impl<'a> Labels<'a> {
    pub fn of(rows: &'a Labelled<f64>) -> Self {
        Self { values: &rows.labels, weights: &rows.weights }
    }

    /// Whether each label is 1, if there are labels, no weights, and no label but 0 and 1.
    pub(super) fn as_flags(&self) -> Option<Vec<bool>> {
        let are_flags = self.values.iter().all(|&label| (label == 0.0) | (label == 1.0));
        (are_flags && self.weights.is_empty() && !self.values.is_empty())
            .then(|| self.values.iter().map(|&label| label == 1.0).collect())
    }

    #[inline(always)]
    pub(super) fn sums(&self, row: usize) -> Sums {
        let label = *self.values.get(row).unwrap_or(&0.0);
        let weight = *self.weights.get(row).unwrap_or(&1.0);
        Sums { weight, labels: weight * label, squares: weight * label * label }
    }
}
