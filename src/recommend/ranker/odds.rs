//! From a sum of the members' scores to the log-odds of an event.

use serde::{Deserialize, Serialize};

use super::examples::{Examples, KEPT_NEGATIVES};
use super::members::ByMember;
use super::view::weighted;
use crate::math::sigmoid;

/// What holds with no examples, under a prior of variance 1: one in ten of the best candidates is had.
const PRIOR: [f64; 2] = [-3.5, 1.0];
/// Keeps the members' order even where the examples do not bear it out.
const LEAST_SLOPE: f64 = 0.05;
const ITERATIONS: usize = 25;
/// A longer step of Newton's can overshoot.
const LONGEST_STEP: f64 = 1.0;
/// Enough for two numbers.
const MOST_ROWS: usize = 20_000;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Odds {
    bias: f32,
    slope: f32,
}

impl Odds {
    /// Beside trees, the sum only orders the candidates that fall in the same leaves.
    pub const TIE_BREAKING: Self = Self { bias: 0.0, slope: 1e-3 };

    /// A logistic regression of the hits on the sum under `weights`.
    pub fn fit(examples: &Examples, weights: &ByMember) -> Self {
        let new = examples.rows.iter().filter(|row| !row.is_own).step_by(1 + examples.rows.len() / MOST_ROWS);
        let rows =
            Vec::from_iter(new.map(|row| (f64::from(weighted(&row.scaled, weights).asinh()), row.is_hit)));
        let [mut bias, mut slope] = PRIOR;
        for _ in 0..ITERATIONS {
            let [mut by_bias, mut by_slope] = [PRIOR[0] - bias, PRIOR[1] - slope];
            let [mut bias_curve, mut cross, mut slope_curve] = [1.0, 0.0, 1.0];
            for &(score, is_hit) in &rows {
                // The examples hold only some of the misses.
                let chance = sigmoid(bias + slope * score - f64::from(KEPT_NEGATIVES.ln()));
                let error = f64::from(is_hit) - chance;
                let curve = chance * (1.0 - chance);
                by_bias += error;
                by_slope += error * score;
                bias_curve += curve;
                cross += curve * score;
                slope_curve += curve * score * score;
            }
            let step = (bias_curve * by_slope - cross * by_bias) / (bias_curve * slope_curve - cross * cross);
            let slope_step = step.max(LEAST_SLOPE - slope);
            let bias_step = (by_bias - cross * slope_step) / bias_curve;
            let share = (LONGEST_STEP / bias_step.hypot(slope_step)).min(1.0);
            slope += share * slope_step;
            bias += share * bias_step;
        }
        Self { bias: bias as f32, slope: slope as f32 }
    }

    pub fn is_sound(self) -> bool {
        self.bias.abs() < 1e6 && self.slope.abs() < 1e6
    }

    pub fn logit(self, sum: f32) -> f64 {
        f64::from(self.bias) + f64::from(self.slope) * f64::from(sum).asinh()
    }
}
