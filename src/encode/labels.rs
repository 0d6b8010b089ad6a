//! Labels, and the forms in which they are added up.

use crate::data::Labelled;

/// Weighted sums of labels.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct LabelSums {
    pub weight: f64,
    pub labels: f64,
    pub squares: f64,
}

impl std::ops::AddAssign for LabelSums {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.labels += other.labels;
        self.squares += other.squares;
    }
}

/// Which number a row's label stands for.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum LabelView {
    Itself,
    /// Among more than two classes: 1 for the class at this place, and else 0.
    Class(usize),
}

impl LabelView {
    /// One for each of so many classes, or with none the label itself.
    pub fn all(classes: usize) -> impl Iterator<Item = Self> {
        (0..classes).map(Self::Class).chain((classes == 0).then_some(Self::Itself))
    }
}

impl LabelSums {
    /// Of labels that are 0 or 1, where `ones` is the weight of the latter.
    #[inline(always)]
    pub fn of_flags(weight: f64, ones: f64) -> Self {
        Self { weight, labels: ones, squares: ones }
    }

    /// The weight of the labels that are 0, and of those that are 1.
    pub fn of_two_classes(&self) -> [f64; 2] {
        [(self.weight - self.labels).max(0.0), self.labels]
    }

    /// The sum of the squared distances of its labels from their mean.
    pub fn scatter(&self) -> f64 {
        (self.squares - self.labels * self.labels / self.weight).max(0.0)
    }

    /// The rows of the negative and of the positive class, where each row has the weight 1.
    pub fn by_class(&self, (low, high): (f64, f64)) -> [u64; 2] {
        let positives = ((self.labels - low * self.weight) / (high - low)).round();
        [(self.weight - positives) as u64, positives as u64]
    }
}

/// The sums of unweighted labels that are 0 or 1, in a third of the memory.
#[derive(Clone, Copy, Default)]
pub struct BinarySums {
    pub rows: u32,
    pub ones: u32,
}

impl std::ops::AddAssign for BinarySums {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.ones += other.ones;
    }
}

impl From<BinarySums> for LabelSums {
    #[inline(always)]
    fn from(hits: BinarySums) -> Self {
        Self::of_flags(hits.rows.into(), hits.ones.into())
    }
}

/// A form in which labels are added up.
pub trait Summand: Copy + Default + Send + Sync + std::ops::AddAssign + Into<LabelSums> {}

impl Summand for LabelSums {}
impl Summand for BinarySums {}

/// The labels of some rows and their weights. Either may be empty.
#[derive(Clone, Copy, Default)]
pub struct RowLabels<'a> {
    pub values: &'a [f64],
    pub weights: &'a [f64],
}

impl<'a> RowLabels<'a> {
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
    pub(super) fn sums(&self, row: usize) -> LabelSums {
        let label = *self.values.get(row).unwrap_or(&0.0);
        let weight = *self.weights.get(row).unwrap_or(&1.0);
        LabelSums { weight, labels: weight * label, squares: weight * label * label }
    }

    #[inline(always)]
    pub(super) fn sums_as(&self, view: LabelView, row: usize) -> LabelSums {
        let sums = self.sums(row);
        let LabelView::Class(class) = view else { return sums };
        LabelSums::of_flags(sums.weight, if self.values[row] == class as f64 { sums.weight } else { 0.0 })
    }
}
