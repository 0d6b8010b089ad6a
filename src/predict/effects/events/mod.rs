//! From the rows of a log to independent events, so that a model need not depend on how they were weighted,
//! copied, summed or sorted. Which of those a log holds is inferred from its counts, and labels are of two classes.
//!
//! 1. `patterns` merges the rows that have the same features, and sums their labels in an `outcome`.
//!    `spool` keeps the patterns of a long stream on disk.
//! 2. `counting` decides how much weight is one event, and `weight_scale` remembers that for later batches.
//! 3. `splitting` cuts each pattern back into events, and shuffles them.
//! 4. `observations` lays them out by field, with the help of `gather`.
//!
//! `preparing` takes patterns through the last three steps.

mod counting;
mod gather;
mod observations;
mod outcome;
mod patterns;
mod preparing;
mod splitting;
mod spool;
mod weight_scale;

pub use observations::Observations;
pub use patterns::PatternRows;
pub use preparing::{PreparedRows, prepare};
pub use spool::Spool;
pub use weight_scale::WeightScale;
