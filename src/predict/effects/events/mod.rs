//! From the rows of a log to independent events, so that a model need not depend on how they were weighted,
//! copied, summed or sorted. Which of those a log holds is inferred from its counts.
//!
//! 1. `patterns` merges the rows that have the same features, with an `outcome` for each label, and their fields in each `chunk`.
//!    `spool` keeps the patterns of a long stream on disk, and `sample` draws from those of a cluster.
//! 2. `counting` decides how much weight is one event, and `scales` remembers that for later batches.
//! 3. `splitting` cuts each pattern back into events, and shuffles them.
//! 4. `observations` lays them out by field, with the help of `gather`, and `labels` has what they teach.
//!
//! `preparing` takes patterns through the last three steps to `prepared` rows, `drawn` puts off the last, and `steps` hands
//! the rows of a fit to its model.

mod chunk;
mod counting;
mod drawn;
mod gather;
mod labels;
mod observations;
mod outcome;
mod patterns;
mod prepared;
mod preparing;
mod sample;
mod scales;
mod splitting;
mod spool;
mod steps;

pub use drawn::DrawnRows;
pub use labels::GivenNumber;
pub use observations::{Observations, SHARED_ROWS};
pub use patterns::PatternRows;
pub use prepared::PreparedRows;
pub use preparing::{draw, prepare};
pub use sample::PatternSample;
pub use scales::{Excess, LEAST_DISPERSION, LabelScale, Scales, WeightScale};
pub use steps::{CollectedRows, FitRows};
