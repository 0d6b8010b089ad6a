//! Counts and mean labels over time windows, and the time since a group's last row.
//!
//! The `store` keeps recent rows in a few sorted `run`s, and joins neighbours of like size, so that adding a row
//! and looking one up both take logarithmic time (Bentley and Saxe, "Decomposable searching problems I", 1980).
//! Rows that `retention` lets go are folded into `totals`. A group is known by a 64-bit hash of its values, so
//! one that has left every window takes no memory.
//!
//! The `aggregator` encodes training rows in one `sweep`, and any others by `lookup`. `retries` knows a batch
//! that comes again.

mod aggregator;
mod lookup;
mod retention;
mod retries;
mod run;
mod spec;
mod store;
mod sweep;
mod totals;

pub use aggregator::RowStatus;
pub use retention::LearnMode;
pub use spec::{HistorySpec, WindowStatistics};
pub use store::HistoryStore;
