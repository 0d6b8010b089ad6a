//! Text formats: plain CSV, and those of other tools.

pub mod delimited;
pub mod sparse_text;
mod text;
pub mod vowpal;
