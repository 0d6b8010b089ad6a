//! The labels and weights of the rows that share a pattern.

use rayon::prelude::*;

use crate::linalg::sum_in_order;
use crate::runtime::Tasks;

/// Sums are cut after so many, so that they are the same on any thread count.
pub const OUTCOMES_A_TASK: usize = 1 << 14;

/// The rows of one pattern that have one label.
#[derive(Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Outcome {
    /// A number, or the code of a class.
    pub label: f32,
    /// It is a part of the pattern.
    pub exposure: f32,
    pub weight: f32,
    pub rows: f32,
    /// The sum of their squared weights over that of their weights (Kish 1965, "Survey Sampling"): the weight of a typical row.
    pub row_weight: f32,
}

impl Outcome {
    pub fn of_row(label: f32, exposure: f32, weight: f32) -> Self {
        // Adding 0 makes −0 the same label as 0.
        Self { label: label + 0.0, exposure, weight, rows: 1.0, row_weight: weight }
    }

    /// The rows of one or more outcomes with the same label. It adds in 64 bits, since a float would stop counting
    /// at a few million rows.
    pub fn sum(parts: impl Iterator<Item = Self>) -> Self {
        let mut last = Self::default();
        let [mut weight, mut rows, mut squares] = [0.0; 3];
        for part in parts {
            weight += f64::from(part.weight);
            rows += f64::from(part.rows);
            squares += f64::from(part.weight) * f64::from(part.row_weight);
            last = part;
        }
        Self { weight: weight as f32, rows: rows as f32, row_weight: (squares / weight) as f32, ..last }
    }

    /// Whether it is one row, as most logs have them.
    pub fn is_plain(self) -> bool {
        self == Self::of_row(self.label, 1.0, 1.0)
    }

    pub fn is_sound(self, classes: usize) -> bool {
        let is_label =
            if classes == 0 { self.label.is_finite() } else { (0.0..classes as f32).contains(&self.label) };
        let sizes = [self.exposure, self.weight, self.rows, self.row_weight];
        is_label
            && sizes.iter().all(|size| (0.0..1e30).contains(size))
            && (self.exposure > 0.0 || self.weight == 0.0)
    }
}

/// A label's class among so many. All numbers are of one class.
#[inline]
pub fn class_of(label: f32, classes: usize) -> usize {
    if classes > 1 { label as usize } else { 0 }
}

/// The outcomes of some distinct patterns, pattern after pattern.
#[derive(Clone, Copy)]
pub struct PatternOutcomes<'a> {
    pub all: &'a [Outcome],
    /// Where each pattern's start, and the last one's end.
    pub starts: &'a [u32],
    /// 1 for numbers.
    pub classes: usize,
}

impl<'a> PatternOutcomes<'a> {
    pub fn count(self) -> usize {
        self.starts.len() - 1
    }

    pub fn pattern(self, place: usize) -> &'a [Outcome] {
        &self.all[self.starts[place] as usize..self.starts[place + 1] as usize]
    }

    pub fn patterns(self) -> impl Iterator<Item = &'a [Outcome]> {
        (0..self.count()).map(move |place| self.pattern(place))
    }

    pub fn class(self, outcome: &Outcome) -> usize {
        class_of(outcome.label, self.classes)
    }

    /// The patterns that lie wholly within the first so many outcomes.
    pub fn before(self, outcomes: usize) -> Self {
        let starts = &self.starts[..self.starts.partition_point(|&start| start as usize <= outcomes)];
        Self { all: &self.all[..starts[starts.len() - 1] as usize], starts, ..self }
    }

    /// The sum of a figure over each class's outcomes.
    pub fn sums_by_class(self, figure: impl Fn(&Outcome) -> f64 + Sync) -> Vec<f64> {
        let of_some = |some: &[Outcome]| {
            let mut sums = vec![0.0; self.classes];
            some.iter().for_each(|outcome| sums[self.class(outcome)] += figure(outcome));
            sums
        };
        sum_in_order(self.classes, &self.all.par_chunks(OUTCOMES_A_TASK).map(of_some).collect_vec())
    }
}
