//! The weighted mean of some rows' losses, summed as they come.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct MeanLoss {
    pub sum: f64,
    pub weight: f64,
}

impl std::ops::AddAssign for MeanLoss {
    fn add_assign(&mut self, other: Self) {
        self.sum += other.sum;
        self.weight += other.weight;
    }
}

impl MeanLoss {
    /// With all its rows' weights multiplied.
    pub fn times(self, factor: f64) -> Self {
        Self { sum: self.sum * factor, weight: self.weight * factor }
    }

    pub fn mean(&self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.sum / self.weight)
    }
}
