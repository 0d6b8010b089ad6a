//! What FTRL, FM and FFM share, as methods that take a gradient step for each row.
//!
//! Each is a `learner`, which minimises a `scaled_loss`. `epochs` makes a trainer of any learner, and `merging`
//! combines the steps that the workers of a cluster took.

mod epochs;
mod learner;
mod merging;
mod scaled_loss;

pub use learner::{Learner, encode_block, encode_known, read_bins, read_rate};
pub use merging::{Coordinate, Coordinates};
pub use scaled_loss::ScaledLoss;
