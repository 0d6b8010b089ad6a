//! Deciding from the data how each column is read.
//!
//! `kinds` decides from a `sample` of the first rows, where `overrides` do not, and `text` which ids are words.
//! `review` revises that as more rows arrive, with the tests of `trends`. `leaks` and
//! `row_order` look for faults of the training rows.

mod kinds;
mod leaks;
mod overrides;
mod review;
mod row_order;
mod sample;
mod text;
mod trends;

pub use kinds::Encoding;
pub use leaks::warn_of_leaks;
pub use overrides::{KindOverrides, NamedKind};
pub use sample::SAMPLE_ROWS;
