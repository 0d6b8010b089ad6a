//! Dense linear algebra: a `matrix` of factors, and small systems by `cholesky`.

mod cholesky;
mod matrix;

pub use cholesky::Cholesky;
pub use matrix::{Matrix, length, sum_in_order};
