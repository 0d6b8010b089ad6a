//! How well scores put the positive rows first.

use rayon::prelude::*;

use crate::runtime::{SharedSorts, Tasks};

struct ScoredRow {
    score: f64,
    number: u32,
    is_positive: bool,
}

/// Rows by falling score. It is sorted once, and can then be weighed in many ways.
pub struct RocCurve(Vec<ScoredRow>);

pub struct CurveAreas {
    /// The chance that a positive row outscores a negative one, a tie counting half. None for one class.
    pub auc: Option<f64>,
    /// The mean, over the positive rows, of the precision down to their score. None if there are none.
    pub average_precision: Option<f64>,
}

impl RocCurve {
    pub fn of<T: Copy + Into<f64> + Sync>(scores: &[T], is_positive: impl Fn(usize) -> bool + Sync) -> Self {
        let row = |(number, &score): (usize, &T)| ScoredRow {
            // Adding zero turns -0.0 into 0.0.
            score: score.into() + 0.0,
            number: number as u32,
            is_positive: is_positive(number),
        };
        let mut rows: Vec<ScoredRow> = scores.par_iter().enumerate().map(row).collect_vec();
        rows.shared_sort_by(|a, b| b.score.total_cmp(&a.score).then(a.number.cmp(&b.number)));
        Self(rows)
    }

    pub fn areas(&self, weight_of: impl Fn(usize) -> f64) -> CurveAreas {
        let mut negatives = 0.0;
        let mut positives = 0.0;
        let mut right_pairs = 0.0;
        let mut precisions = 0.0;
        for tied in self.0.chunk_by(|a, b| a.score == b.score) {
            let mut by_class = [0.0; 2];
            tied.iter()
                .for_each(|row| by_class[usize::from(row.is_positive)] += weight_of(row.number as usize));
            let [negative, positive] = by_class;
            right_pairs += negative * (positives + positive / 2.0);
            negatives += negative;
            positives += positive;
            precisions += positive * positives / (positives + negatives).max(f64::MIN_POSITIVE);
        }
        CurveAreas {
            auc: (negatives > 0.0 && positives > 0.0).then(|| right_pairs / (negatives * positives)),
            average_precision: (positives > 0.0).then(|| precisions / positives),
        }
    }
}

pub fn auc(scores: &[f32], labels: &[f32], weights: &[f32]) -> Option<f64> {
    RocCurve::of(scores, |row| labels[row] > 0.5).areas(|row| weights[row].into()).auc
}
