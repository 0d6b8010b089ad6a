//! Learning the effects of given blocks, by expectation propagation.
//!
//! `gaussian` has the arithmetic, `block_fit` the state of one block, and `propagation` the passes over the rows.

mod block_fit;
mod gaussian;
mod propagation;

pub use block_fit::BlockFit;
pub use gaussian::{BIAS_VARIANCE, Belief, FIRST_VARIANCE, Site, is_sound_variance, next_variance};
pub use propagation::Propagation;
