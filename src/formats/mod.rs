//! Text formats: CSV (`delimited` is its fast path), and those of other tools.

pub mod csv;
pub mod delimited;
pub mod sparse_text;
mod text;
pub mod vowpal;
