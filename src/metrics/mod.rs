//! How good predictions and rankings are.

mod comparison;
mod link;
mod mean_loss;
mod ordering;
mod ranking;
mod summary;

pub use comparison::Comparison;
pub use link::Link;
pub use mean_loss::MeanLoss;
pub use ordering::auc;
pub use ranking::{RankingSummary, UserScores};
pub use summary::{ClickSummary, RegressionSummary, Scored, Summary, log_loss};
