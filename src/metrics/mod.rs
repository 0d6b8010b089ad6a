//! How good predictions and rankings are.

mod comparison;
mod ranking;
mod roc;
mod summary;

pub use ranking::{RankingSummary, UserScores};
pub use roc::auc;
pub use summary::Scored;
