//! Boosted histogram trees on the log loss.
//!
//! Gradients are summed as integers, so the trees are the same on any thread count.

mod binning;
mod boosting;
mod forest;
mod forks;
mod growing;
mod histogram;

pub use binning::Binned;
pub use boosting::{Boosted, Boosting, Examples};
pub use forest::Forest;
pub use growing::Growth;
