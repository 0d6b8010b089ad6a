//! Gradient-boosted trees (Friedman 2001, "Greedy Function Approximation"), for any [`crate::loss::Loss`].
//!
//! Leaves take Newton steps, as in XGBoost (Chen and Guestrin 2016). Trees are grown leaf by leaf from histograms,
//! as in LightGBM (Ke and others 2017). Gradients are summed as integers, so any thread count gives the same trees.
//!
//! `boosting` adds trees, `growing` grows one on the rows that `sampling` draws, and `histogram` finds its splits
//! in the features of `binning`. `forest` holds the result, which it scores by walking the `node`s, or for many rows
//! through `branchless`.

mod binning;
mod boosting;
mod branchless;
mod forest;
mod growing;
mod histogram;
mod node;
mod sampling;

pub use binning::BinnedFeature;
pub use boosting::{BoostingParams, BoostingResult, TrainingSet};
pub use forest::Forest;
pub use growing::TreeParams;
