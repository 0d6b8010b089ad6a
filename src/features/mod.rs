//! From values to the features that the predicting models learn from.
//!
//! A [`Schema`] has a [`ColumnSpec`] for each column. A column gives one *field* or several. In a row, a field has any
//! number of *features*, each a key with a value. A model numbers the keys, which makes [`Rows`].
//!
//! Read `spec` and `schema`; then `rules`, for the features of one value; `extract`, which applies them to a column; and
//! `encode`, which makes rows of both. `text` has the features of a row's `words`. `infer` decides the specs from the
//! data, and `store` keeps rows for later epochs.

pub mod bins;
mod encode;
mod extract;
mod infer;
mod rows;
mod rules;
mod schema;
mod spec;
mod store;
mod text;
mod words;

pub use bins::bin_of;
pub use encode::Numbering;
pub use infer::{Encoding, KindOverrides, NamedKind, SAMPLE_ROWS, warn_of_leaks};
pub use rows::{BLOCK, FieldFeatures, Rows, feature_hash, feature_hashes};
pub use rules::{MAX_QUANTITY, amount_of};
pub use schema::{FieldInfo, Schema};
pub use spec::{ColumnKind, ColumnSpec, FieldKind};
pub use store::{RowStore, Shuffle};
