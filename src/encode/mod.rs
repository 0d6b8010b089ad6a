//! Count, likelihood and hierarchical features.

mod encoder;
mod features;
mod holdout;
mod likelihood;
mod plan;
mod tally;

pub use encoder::Encoder;
pub use features::{Feature, HeldCells};
pub use holdout::{Folds, fold_by_key, fold_by_row};
pub use plan::Settings;
pub use tally::Labels;
