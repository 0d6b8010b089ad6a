//! The labels and weights of the rows that share a pattern.

/// The rows of one class.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct ClassTotal {
    pub weight: f32,
    pub rows: f32,
    /// The sum of their squared weights over that of their weights (Kish 1965, "Survey Sampling"): the weight of a typical row.
    pub row_weight: f32,
}

/// The negative rows, and then the positive ones.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Outcome(pub [ClassTotal; 2]);

impl Outcome {
    pub fn of_row(label: f32, weight: f32) -> Self {
        let mut outcome = Self::default();
        if weight > 0.0 {
            outcome.0[usize::from(label == 1.0)] = ClassTotal { weight, rows: 1.0, row_weight: weight };
        }
        outcome
    }

    /// It adds in 64 bits, since a float would stop counting at a few million rows.
    pub fn sum(parts: impl Iterator<Item = Self>) -> Self {
        let mut sums = [[0.0; 3]; 2];
        for part in parts {
            for ([weight, rows, squares], total) in sums.iter_mut().zip(part.0) {
                *weight += f64::from(total.weight);
                *rows += f64::from(total.rows);
                *squares += f64::from(total.weight) * f64::from(total.row_weight);
            }
        }
        Self(sums.map(|[weight, rows, squares]| ClassTotal {
            weight: weight as f32,
            rows: rows as f32,
            row_weight: if weight > 0.0 { (squares / weight) as f32 } else { 0.0 },
        }))
    }

    pub fn weights(self) -> [f64; 2] {
        self.0.map(|total| total.weight.into())
    }

    /// The weight of a single row, negated in the negative class; 0 for no rows, and NaN for several.
    pub fn signed_weight(self) -> f32 {
        let [negative, positive] = self.0;
        if negative.rows + positive.rows > 1.0 { f32::NAN } else { positive.weight - negative.weight }
    }

    pub fn is_mixed(self) -> bool {
        self.0.iter().all(|total| total.weight > 0.0)
    }
}
