//! Count, target, hierarchical and history encoding.
//!
//! Start at `encoder`, which is the same for every kind: its `settings`, its columns and its classes. Its
//! `aggregator` keeps the statistics, and gives each row a `feature` for each. There are two, [`blocks`] and
//! [`history`]. Both turn sums of `labels` into a mean by the formulas in `shrinkage`.
//!
//! A training row must not see its own label. `holdout` assigns the rows to `folds`, and keeps `copies` in one.

mod aggregator;
pub mod blocks;
mod cells;
mod copies;
mod encoder;
mod feature;
mod folds;
pub mod history;
mod holdout;
mod labels;
mod settings;
mod shrinkage;
mod unit;

pub use aggregator::RowStatus;
pub use encoder::{Encoder, EncoderManifest, TrainingColumns};
pub use feature::{Feature, OutputName, Statistic};
pub use holdout::Holdout;
pub use settings::EncoderSettings;
