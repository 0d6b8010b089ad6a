//! How good predictions and rankings are.

mod comparison;
mod ordering;
mod ranking;
mod summary;

pub use comparison::Comparison;
pub use ordering::auc;
pub use ranking::{RankingSummary, UserScores};
pub use summary::{ClickSummary, RegressionSummary, Scored, Summary};
