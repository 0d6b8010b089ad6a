//! How good predictions and rankings are.

mod clicks;
mod ranking;
mod summary;

pub use clicks::{Loss, auc};
pub use ranking::{RankingSummary, UserScores};
pub use summary::{ClickSummary, Scored, log_loss};
