//! Whether the order of some rows follows their labels, so that a model that leans toward the last would be wrong.
//!
//! It counts runs of equal labels, as the Wald–Wolfowitz runs test does.

use crate::loss::Loss;

/// Fewer labels may be in order by chance.
const MIN_ROWS: usize = 50;
/// Labels are sorted if they turn so many times less often than at random. No drift comes near that.
const RUN_FACTOR: f64 = 50.0;
/// A run of one label was appended on purpose if it holds this share of its class, enough to bias the last steps,
const RUN_SHARE: f64 = 0.1;
/// and if the negative logarithm of its chance is above this, which no real number of rows reaches by chance.
const RUN_SURPRISE: f64 = 30.0;

#[derive(Clone, Copy, Default)]
pub struct LabelOrder {
    pub rows: usize,
    /// The labels that are 1.
    ones: usize,
    rises: usize,
    falls: usize,
    last: Option<f32>,
    /// The rows since the label last changed.
    run: usize,
    /// The longest run of a label other than 1, and of 1.
    longest: [usize; 2],
}

impl LabelOrder {
    pub fn of(labels: &[f32]) -> Self {
        let mut order = Self::default();
        order.add(labels);
        order
    }

    pub fn add(&mut self, labels: &[f32]) {
        let Some(mut before) = self.last.or(labels.first().copied()) else { return };
        let Self { mut ones, mut rises, mut falls, mut run, longest: [mut of_others, mut of_ones], .. } =
            *self;
        // It has no branch, since labels cannot be foreseen.
        for &label in labels {
            let is_one = usize::from(label == 1.0);
            rises += usize::from(before < label);
            falls += usize::from(before > label);
            ones += is_one;
            run = (run & usize::from(before == label).wrapping_neg()) + 1;
            of_others = of_others.max(run * (1 - is_one));
            of_ones = of_ones.max(run * is_one);
            before = label;
        }
        let rows = self.rows + labels.len();
        *self = Self { rows, ones, rises, falls, last: Some(before), run, longest: [of_others, of_ones] };
    }

    pub fn is_constant(&self) -> bool {
        self.rises + self.falls == 0
    }

    /// Whether the rows are sorted by their label, perhaps within each of a few files; or have a block of one
    /// label, as oversampling appends.
    pub fn is_sorted(&self, loss: Loss) -> bool {
        let rows = self.rows as f64;
        let changes = (self.rises + self.falls) as f64;
        let is_block = |run: usize, among: f64, surprise_per_row: f64| {
            run as f64 >= RUN_SHARE * among && run as f64 * surprise_per_row > RUN_SURPRISE
        };
        if self.rows < MIN_ROWS || self.is_constant() {
            return false;
        } else if !loss.has_classes() {
            let longest = self.longest[0].max(self.longest[1]);
            let turns = self.rises.min(self.falls) as f64;
            return turns <= changes / 2.0 / RUN_FACTOR || is_block(longest, rows, changes / rows);
        }
        let counts = [self.rows - self.ones, self.ones].map(|count| count as f64);
        changes <= 2.0 * counts[0] * counts[1] / rows / RUN_FACTOR
            || (0..2).any(|class| is_block(self.longest[class], counts[class], (rows / counts[class]).ln()))
    }
}
