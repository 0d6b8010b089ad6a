//! Each of several classes, judged against all the rest.

use serde::Serialize;

use super::roc::RocCurve;
use super::scored::Scored;
use crate::math::MAX_LOGIT;

/// A figure is None where the rows cannot give it, as for a class that they lack.
#[derive(Serialize)]
pub struct ClassSummary {
    /// Its share of the rows' weight.
    pub rate: f64,
    /// Its mean probability over its rate.
    pub calibration: Option<f64>,
    pub auc: Option<f64>,
    pub average_precision: Option<f64>,
    /// Of the rows whose likeliest class it is, the share that have it.
    pub precision: Option<f64>,
    /// Of the rows that have it, the share whose likeliest class it is.
    pub recall: Option<f64>,
}

/// The weights of the rows that bear on one class.
#[derive(Clone, Default)]
struct ClassTotals {
    labelled: f64,
    expected: f64,
    chosen: f64,
    rightly_chosen: f64,
}

pub(super) fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

/// The plain mean over the classes that have a figure, so that a rare one counts as much as a common one.
pub(super) fn macro_average(figures: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    let (sum, count) = figures.flatten().fold((0.0, 0.0), |(sum, count), figure| (sum + figure, count + 1.0));
    ratio(sum, count)
}

impl Scored {
    fn probabilities(&self) -> Vec<f64> {
        self.loss.means(self.scores.clone(), self.outputs())
    }

    /// The rows by their probability of one class.
    fn curve_of(&self, class: usize, probabilities: &[f64]) -> RocCurve {
        // Probabilities that came in tied stay so: 32 bits hide the softmax's rounding, and the floor its clipping.
        let rank_of = |chances: &[f64]| (chances[class].ln() as f32).max(-MAX_LOGIT);
        let ranks = Vec::from_iter(probabilities.chunks(self.outputs()).map(rank_of));
        RocCurve::of(&ranks, |row| self.labels[row] as usize == class)
    }

    /// Of two classes: the rows by their logit.
    pub(super) fn positive_curve(&self) -> RocCurve {
        RocCurve::of(&self.scores, |row| self.labels[row] > 0.5)
    }

    /// One for the positive class, or with more than two classes one for each.
    pub(super) fn curves(&self) -> Vec<RocCurve> {
        if self.outputs() == 1 {
            return vec![self.positive_curve()];
        }
        let probabilities = self.probabilities();
        (0..self.outputs()).map(|class| self.curve_of(class, &probabilities)).collect()
    }

    fn class_totals(&self, probabilities: &[f64]) -> Vec<ClassTotals> {
        let mut totals = vec![ClassTotals::default(); self.outputs()];
        for (row, chances) in probabilities.chunks(self.outputs()).enumerate() {
            let (weight, label, chosen) =
                (self.weights[row], self.labels[row] as usize, self.likeliest_class(row));
            totals[label].labelled += weight;
            totals[chosen].chosen += weight;
            totals[chosen].rightly_chosen += weight * f64::from(chosen == label);
            totals.iter_mut().zip(chances).for_each(|(total, chance)| total.expected += weight * chance);
        }
        totals
    }

    /// In the order of the classes. It is empty unless there are more than two.
    pub fn by_class(&self) -> Vec<ClassSummary> {
        if self.outputs() == 1 {
            return Vec::new();
        }
        let probabilities = self.probabilities();
        let totals = self.class_totals(&probabilities);
        let weight: f64 = totals.iter().map(|total| total.labelled).sum();
        let summary = |(class, total): (usize, &ClassTotals)| {
            let is_present = total.labelled > 0.0;
            let areas =
                is_present.then(|| self.curve_of(class, &probabilities).areas(|row| self.weights[row]));
            ClassSummary {
                rate: total.labelled / weight,
                calibration: ratio(total.expected, total.labelled),
                auc: areas.as_ref().and_then(|areas| areas.auc),
                average_precision: areas.and_then(|areas| areas.average_precision),
                precision: ratio(total.rightly_chosen, total.chosen),
                recall: ratio(total.rightly_chosen, total.labelled),
            }
        };
        totals.iter().enumerate().map(summary).collect()
    }
}
