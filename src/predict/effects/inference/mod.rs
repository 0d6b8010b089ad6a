//! Learning the effects of given blocks, by expectation propagation.
//!
//! `gaussian` has the arithmetic, `block_fit` the state of one block, and `propagation` the passes over the rows for
//! one output, whose `batches` all threads share. `site_changes` sums a batch's messages. `joint` has all the outputs.
//! `monotone` orders the effects of a quantity's bins, and `outliers` keeps a few huge numbers from hiding the rest.

mod batches;
mod block_fit;
mod gaussian;
mod joint;
mod monotone;
mod outliers;
mod propagation;
mod rows;
mod site_changes;

pub use block_fit::BlockFit;
pub use gaussian::{
    BIAS_VARIANCE, Belief, EffectSquares, FIRST_VARIANCE, Site, is_sound_variance, next_variances, resolution,
};
pub use joint::{JointFit, learn_variances};
pub use monotone::monotone_beliefs;
pub use outliers::{Outlier, outlier_limit};
pub use propagation::Propagation;
pub use rows::Likelihood;
