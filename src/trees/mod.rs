//! Gradient-boosted trees (Friedman 2001, "Greedy Function Approximation"), for any [`crate::loss::Loss`].
//!
//! Leaves take Newton steps, as in XGBoost (Chen and Guestrin 2016). Trees are grown leaf by leaf from histograms,
//! as in LightGBM (Ke and others 2017). Gradients are summed as integers, so any thread count gives the same trees.
//!
//! `boosting` adds trees, and `growing` grows one on the rows that `sampling` draws, which `routing` takes to its nodes.
//! A node's `histogram`s have its `sums` by the bins of `binning`, for several features at once through `bundling`;
//! `splitting` searches them. `forest` holds the result, which it scores by walking the `node`s, or for many rows
//! through `branchless`.

mod binning;
mod boosting;
mod branchless;
mod bundling;
mod forest;
mod growing;
mod histogram;
mod node;
mod routing;
mod sampling;
mod splitting;
mod sums;

pub use binning::BinnedFeature;
pub use boosting::{BoostingParams, BoostingResult, TrainingSet};
pub use forest::Forest;
pub use growing::TreeParams;
