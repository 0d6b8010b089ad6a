//! What FTRL, FM and FFM share, as methods that take a gradient step for each row.
//!
//! Each is a `learner`, which minimises a `scaled_loss`. `epochs` makes a trainer of any learner, and `merging`
//! combines the steps that the workers of a cluster took.

pub mod epochs;
pub mod learner;
pub mod merging;
pub mod scaled_loss;
pub mod settings;
