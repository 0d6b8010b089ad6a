//! Platt scaling: a logistic regression from a fused score to the log-odds of an event.

use serde::{Deserialize, Serialize};

use super::examples::RankingExamples;
use crate::math::sigmoid;

/// The prior means of the bias and the slope, each with variance 1. By them about one in ten of the best candidates is had.
const PRIOR: [f64; 2] = [-3.5, 1.0];
/// Keeps the members' order even where the examples do not bear it out.
const LEAST_SLOPE: f64 = 0.05;
/// Of Newton's method. A longer step can overshoot.
const ITERATIONS: usize = 25;
const LONGEST_STEP: f64 = 1.0;
const SETTLED_STEP: f64 = 1e-8;

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Calibration {
    bias: f32,
    slope: f32,
}

impl Calibration {
    /// Beside trees, the fused score only orders the candidates that fall in the same leaves.
    pub const TIE_BREAKING: Self = Self { bias: 0.0, slope: 1e-3 };

    /// For the fused score under `weights`. Its inverse hyperbolic sine keeps outliers from deciding the slope.
    pub fn fit(examples: &RankingExamples, weights: &[f32]) -> Self {
        let rows = examples.wanted().flat_map(|query| query.labelled(query.candidates.fused(weights)));
        let rows =
            Vec::from_iter(rows.map(|row| (f64::from(row.score.asinh()), row.is_positive, row.rate.ln())));
        let [mut bias, mut slope] = PRIOR;
        for _ in 0..ITERATIONS {
            let [mut by_bias, mut by_slope] = [PRIOR[0] - bias, PRIOR[1] - slope];
            let [mut bias_curvature, mut cross, mut slope_curvature] = [1.0, 0.0, 1.0];
            for &(score, is_positive, log_rate) in &rows {
                // The examples hold only some of the negatives.
                let chance = sigmoid(bias + slope * score - f64::from(log_rate));
                let error = f64::from(is_positive) - chance;
                let curvature = chance * (1.0 - chance);
                by_bias += error;
                by_slope += error * score;
                bias_curvature += curvature;
                cross += curvature * score;
                slope_curvature += curvature * score * score;
            }
            let step = (bias_curvature * by_slope - cross * by_bias)
                / (bias_curvature * slope_curvature - cross * cross);
            let slope_step = step.max(LEAST_SLOPE - slope);
            let bias_step = (by_bias - cross * slope_step) / bias_curvature;
            let share = (LONGEST_STEP / bias_step.hypot(slope_step)).min(1.0);
            slope += share * slope_step;
            bias += share * bias_step;
            if bias_step.hypot(slope_step) < SETTLED_STEP {
                break;
            }
        }
        Self { bias: bias as f32, slope: slope as f32 }
    }

    pub fn is_sound(self) -> bool {
        self.bias.abs() < 1e6 && self.slope.abs() < 1e6
    }

    pub fn log_odds(self, fused: f32) -> f64 {
        f64::from(self.bias) + f64::from(self.slope) * f64::from(fused).asinh()
    }
}
