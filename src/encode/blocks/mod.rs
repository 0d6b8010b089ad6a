//! Statistics of each block's groups over all the rows: count, target and hierarchical encoding.
//!
//! A `spec` lists the outputs. Its `statistics` number the groups and keep their `sums`,
//! and `lookup` turns those into features. `aggregator` adds list columns and copies, and `cluster` many workers.

mod aggregator;
mod cluster;
mod lookup;
mod spec;
mod statistics;
mod sums;

pub(super) use aggregator::BlockAggregator;
pub use cluster::{FoldAssignment, FoldCounts};
pub(super) use spec::{BlockOutput, BlockSpec};
