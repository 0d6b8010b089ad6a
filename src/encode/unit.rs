//! What one event weighs. Smoothing counts events, so the scale of the weights does not change it.

use bytemuck::{Pod, Zeroable};

use super::labels::RowLabels;
use super::shrinkage::DistinctLabels;

/// What some positive weights have in common. With none, both parts are 0.
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct WeightDivisor {
    least: f64,
    /// The largest number of which all are whole multiples, or 0.
    divisor: f64,
}

/// Euclid's algorithm, which allows for rounding in numbers that are not whole.
fn common_divisor(first: f64, second: f64) -> f64 {
    /// The relative error that is forgiven: far above that of a few multiplications.
    const ROUNDING: f64 = 1e-10;
    /// A divisor this near to the rounding error would be found in any two numbers.
    const MARGIN: f64 = 1e3;
    let mut larger = first.max(second);
    let mut smaller = first.min(second);
    let are_whole = first.fract() == 0.0 && second.fract() == 0.0;
    let noise = if are_whole { 0.0 } else { ROUNDING * larger };
    while smaller > MARGIN * noise {
        let rest = (larger - smaller * (larger / smaller).round()).abs();
        if rest <= noise {
            return smaller;
        }
        (larger, smaller) = (smaller, rest);
    }
    0.0
}

impl WeightDivisor {
    #[inline]
    pub fn of(weight: f64) -> Self {
        Self { least: weight, divisor: weight }
    }

    #[inline]
    pub fn join(self, other: Self) -> Self {
        if other.least == 0.0 || other == self {
            return self;
        } else if self.least == 0.0 {
            return other;
        }
        let least = self.least.min(other.least);
        if self.divisor == 0.0 {
            return Self { least, divisor: 0.0 };
        }
        // Dividing the least weight anew keeps rounding errors from adding up.
        let divisor = common_divisor(self.divisor, other.divisor);
        Self { least, divisor: if divisor > 0.0 { least / (least / divisor).round() } else { 0.0 } }
    }

    /// Weights that are all multiples of the least one count events. Any others say how much one matters.
    #[inline]
    pub fn unit(self, weight: f64, rows: f64) -> f64 {
        match self.least {
            0.0 => 1.0,
            least if least == self.divisor => least,
            _ => weight / rows,
        }
    }

    pub fn is_sound(part: f64) -> bool {
        (0.0..1e13).contains(&part)
    }
}

/// A summary of the weights of some rows.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct WeightSummary {
    common: WeightDivisor,
    total: f64,
    positive_rows: f64,
    rows: f64,
    /// The sum of the labels, with no weights.
    labels: f64,
}

impl std::ops::AddAssign for WeightSummary {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.common = self.common.join(other.common);
        self.total += other.total;
        self.positive_rows += other.positive_rows;
        self.rows += other.rows;
        self.labels += other.labels;
    }
}

impl WeightSummary {
    #[inline]
    pub fn of_row(labels: RowLabels, row: usize) -> Self {
        let weight = *labels.weights.get(row).unwrap_or(&1.0);
        Self {
            common: WeightDivisor::of(weight),
            total: weight,
            positive_rows: f64::from(weight > 0.0),
            rows: 1.0,
            labels: labels.values[row],
        }
    }

    pub fn add_rows(&mut self, labels: RowLabels) {
        let rows = labels.values.len();
        if labels.weights.is_empty() && rows > 0 {
            let rows = rows as f64;
            let labels = labels.values.iter().sum();
            *self += Self { common: WeightDivisor::of(1.0), total: rows, positive_rows: rows, rows, labels };
        } else {
            (0..rows).for_each(|row| *self += Self::of_row(labels, row));
        }
    }

    /// The weight that all the rows share, if they do.
    pub fn uniform(&self) -> Option<f64> {
        let WeightDivisor { least, divisor } = self.common;
        let is_uniform = least > 0.0 && least == divisor && self.total < least * (self.rows + 0.5);
        (is_uniform && self.positive_rows == self.rows).then_some(least)
    }

    pub fn unit(&self, labels: &DistinctLabels) -> f64 {
        // A summed log in which no count is as low as 1 has a row of each class for every cell.
        let is_paired = |(low, high): (f64, f64)| self.labels == self.rows * low.midpoint(high);
        match labels.classes().is_some_and(is_paired) && self.common.divisor > 0.0 {
            true => self.common.divisor,
            false => self.common.unit(self.total, self.positive_rows),
        }
    }

    pub fn is_sound(&self) -> bool {
        let has_rows = self.common.least == 0.0 || (self.total > 0.0 && self.positive_rows >= 1.0);
        has_rows && WeightDivisor::is_sound(self.common.least) && WeightDivisor::is_sound(self.common.divisor)
    }
}
