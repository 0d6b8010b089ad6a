//! Statistics of each block's groups over all the rows: count, target and hierarchical encoding.
//!
//! The `settings` and a table's columns give a `spec`. Its `statistics` number the groups and keep their `sums`,
//! and `lookup` turns those into features. `aggregator` adds list columns and copies, and `cluster` many workers.

mod aggregator;
mod cluster;
mod lookup;
mod settings;
mod spec;
mod statistics;
mod sums;

pub(super) use aggregator::BlockAggregator;
pub use cluster::{FoldAssignment, FoldCounts};
pub use settings::{block_settings, count_settings, hierarchical_settings, target_settings};
