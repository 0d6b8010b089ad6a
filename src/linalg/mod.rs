//! Dense matrices.

mod matrix;
mod symmetric;

pub use matrix::{Matrix, sum_in_order};
pub use symmetric::Symmetric;
