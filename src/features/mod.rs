//! From table rows to the features that click models learn from.

mod aspects;
pub mod bins;
mod candidates;
mod cells;
mod checks;
mod choosing;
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

pub use aspects::{FieldInfo, FieldKind, amount_of};
pub use bins::bin_of;
pub use cells::FieldFeatures;
pub use checks::warn_of_leaks;
pub use choosing::Encoding;
pub use field::{ColumnKind, ColumnSpec, MAX_QUANTITY};
pub use input::{Encoded, Numbering};
pub use roles::KindOverrides;
pub use rows::{Rows, feature_hash, feature_hashes};
pub use sample::SAMPLE_ROWS;
pub use schema::Schema;
pub use store::{RowStore, Shuffle};

/// Rows that are encoded, stored and permuted together.
pub const BLOCK: usize = 1 << 12;
