//! Encoders whose outputs join the columns of a model.
//!
//! `fitted` scores rows, `fit` makes a chain, and `update` teaches it more rows. `leaks` keeps the encoders
//! from giving the model features in training that no later row will have.

mod fit;
mod fitted;
mod leaks;
mod update;

pub use fit::{ChainFit, ChainOptions};
pub use fitted::{Chain, ChainSettings};
