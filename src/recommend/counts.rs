//! Putting summed values on a model's scale.

use serde::{Deserialize, Serialize};

use crate::data::Pairs;

/// Keep every kernel's sums and ratios inside the range of a float.
const LEAST: f32 = 1e-15;
const MOST: f32 = 1e15;

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Counts {
    Raw,
    Binary,
    Log,
}

impl Counts {
    /// Takes logarithms where the values are far more spread than a Poisson's.
    pub(super) fn fitting(pairs: &Pairs) -> Self {
        let mean = pairs.sum(|value| value) / pairs.count() as f64;
        let mean_square = pairs.sum(|value| value * value) / pairs.count() as f64;
        if mean_square - mean * mean > 10.0 * mean { Self::Log } else { Self::Raw }
    }
}

/// It is fixed at the first fit.
#[derive(Clone, Copy)]
pub struct Scaling {
    pub counts: Counts,
    pub scale: f32,
}

impl Scaling {
    pub const NONE: Self = Self { counts: Counts::Raw, scale: 1.0 };

    pub fn apply(self, pairs: &Pairs) -> Pairs {
        pairs.filter_map(|pair| {
            let count = match self.counts {
                Counts::Raw => pair.value,
                Counts::Binary => 1.0,
                Counts::Log => (f64::from(pair.value).ln_1p() * std::f64::consts::LOG2_E) as f32,
            };
            Some((self.scale * count).clamp(LEAST, MOST))
        })
    }
}
