//! Text formats of other tools.

pub mod sparse_text;
