//! Count, likelihood, hierarchical and history features.
//!
//! An [`Encoder`] is the same for every kind: its columns and its classes. Its `Engine` does the counting.

mod blocks;
mod cells;
mod cluster;
mod copies;
mod counts;
mod design;
mod encoder;
mod engine;
mod features;
mod folds;
pub mod history;
mod holdout;
mod likelihood;
mod plan;
pub mod settings;
mod tally;
mod unit;

pub use cluster::FoldCounts;
pub use encoder::{Encoder, Fitted, HeldOut};
pub use engine::{Feature, Standing};
pub use settings::EncoderSettings;
