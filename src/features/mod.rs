//! From table rows to the features that click models learn from.

mod aspects;
mod bins;
mod candidates;
mod cells;
mod checks;
pub mod choosing;
mod facets;
mod field;
mod identity;
mod input;
mod ordering;
mod review;
mod roles;
mod rows;
mod sample;
mod schema;
mod single;
mod sorting;
mod sparse;
mod store;
mod zone;

pub use aspects::{Aspect, FieldInfo, amount_of};
pub use bins::bin_of;
pub use cells::Cells;
pub use checks::warn_of_leaks;
pub use choosing::Choice;
pub use field::{Field, Kind, MAX_QUANTITY};
pub use input::{Encoded, Input, Numbering};
pub use roles::Roles;
pub use rows::{Rows, feature_hash, feature_hashes};
pub use schema::Schema;
pub use store::{Shuffle, Store};

/// Rows that are encoded, stored and permuted together.
pub const BLOCK: usize = 1 << 12;
