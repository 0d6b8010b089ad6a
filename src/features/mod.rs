//! From table rows to the features that click models learn from.

mod aspects;
mod candidates;
mod cells;
pub mod choosing;
mod input;
pub mod questions;
mod rows;
mod schema;
mod single;
mod sparse;
mod store;

pub use aspects::{Aspect, FieldInfo, amount_of};
pub use cells::Cells;
pub use choosing::{Choice, Roles};
pub use input::{Encoded, Input, Numbering};
pub use rows::{Rows, feature_hash, feature_hashes};
pub use schema::{Field, Kind, MAX_QUANTITY, Schema, bin_of};
pub use store::{Shuffle, Store};

/// Rows that are encoded, stored and permuted together.
pub const BLOCK: usize = 1 << 12;
