//! Dense matrices.

mod matrix;

pub use matrix::{Matrix, sum_in_order};
