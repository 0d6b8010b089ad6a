//! From table rows to the features that click models learn from.

mod cells;
mod rows;
mod schema;
mod single;
mod sparse;
mod store;

pub use cells::Cells;
pub use rows::Rows;
pub use schema::{Field, Kind, MAX_QUANTITY, Schema};
pub use single::SingleRow;
pub use store::Store;

/// Rows that are encoded, stored and permuted together.
pub const BLOCK: usize = 1 << 12;
