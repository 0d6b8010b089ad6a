//! How good predictions and rankings are.

mod clicks;
mod comparison;
mod link;
mod ordering;
mod ranking;
mod summary;

pub use clicks::Loss;
pub use comparison::Comparison;
pub use link::Link;
pub use ordering::auc;
pub use ranking::{RankingSummary, UserScores};
pub use summary::{ClickSummary, RegressionSummary, Scored, Summary, log_loss};
