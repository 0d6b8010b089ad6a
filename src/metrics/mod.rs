//! How good predictions and rankings are.

mod clicks;
mod ranking;

pub use clicks::{Loss, auc};
pub use ranking::{RankingScores, score_rankings};
