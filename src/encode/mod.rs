//! Count, likelihood and hierarchical features.

mod cluster;
mod counts;
mod design;
mod encoder;
mod features;
mod folds;
mod holdout;
mod likelihood;
mod plan;
pub mod settings;
mod tally;

pub use cluster::FoldCounts;
pub use encoder::{Encoder, Fitted, HeldOut};
pub use features::Feature;
pub use settings::Settings;
