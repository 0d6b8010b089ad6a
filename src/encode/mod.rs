//! Count, target, hierarchical and history encoding.
//!
//! Start at `encoder`, which is the same for every kind: its `settings`, its columns and its `classes`. Its
//! `aggregator` keeps the statistics, and gives each row a `feature` for each. There are two, [`blocks`] and
//! `history`. Both turn sums of `labels` into a mean by the formulas in `shrinkage`.
//!
//! A training row must not see its own label. `holdout` assigns the rows to `folds`, and `copies` go in one.

mod aggregator;
pub mod blocks;
mod classes;
mod copies;
mod encoder;
mod feature;
mod folds;
mod history;
mod holdout;
mod labels;
mod settings;
mod shrinkage;
mod unit;

pub(crate) use copies::cells;
pub use copies::finest_folds;
pub use encoder::{Encoder, EncoderManifest, TrainingColumns};
pub use feature::{Feature, OutputName, Statistic};
pub(crate) use feature::{each_row, scalar};
pub(crate) use folds::{FoldPolicy, Folds, OutOfFold};
pub use history::RowStatus;
pub use holdout::Holdout;
pub(crate) use labels::{BinarySums, LabelSums, LabelView, RowLabels, Summand};
pub use settings::EncoderSettings;
pub(crate) use shrinkage::{DistinctLabels, LabelPrior, TwoValues};
pub(crate) use unit::{WeightDivisor, WeightSummary};
