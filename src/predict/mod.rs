//! Models that predict a label for each row: the click models and the regressors.
//!
//! Read in this order:
//!
//! 1. `predictor`: what callers and the server see. `model` is the [`SinglePredictor`], the same type for every kind,
//!    and `scoring` and `bayesian` are its answers. `choosing` draws one of some candidates.
//! 2. What each kind implements: an [`Algorithm`] (`settings`) starts a [`Trainer`] (`trainer`), which makes and
//!    updates a [`Scorer`] (`scorer`).
//! 3. `fit`: one fit from the first batch to the last epoch. `cluster` is the same in rounds, on many machines.
//! 4. `labels` and `preparation`: from a batch to the rows that a trainer is given.
//! 5. The kinds. `ftrl` and `factorization` are built on `gradient`; the effects models are not.

mod bayesian;
pub mod boosted;
mod choosing;
mod class_weights;
pub mod cluster;
mod crosses;
pub mod effects;
pub mod factorization;
mod fit;
pub mod ftrl;
mod gradient;
mod labels;
mod model;
mod objective;
mod predictor;
mod preparation;
mod sampling;
mod scorer;
mod scoring;
mod settings;
mod stopping;
mod trainer;

pub use choosing::Choice;
pub(crate) use class_weights::ClassWeight;
pub use fit::Fit;
pub use labels::read_exposures;
pub use model::SinglePredictor;
pub(crate) use objective::Moments;
pub use objective::Objective;
pub use predictor::{Predictor, scored_rows};
pub use preparation::{LabelOrder, Origin, Setup};
pub(crate) use sampling::{BlockTargets, HoldoutSplit, Sampling, TrainingRows};
pub use scorer::{Detail, Scorer};
pub(crate) use settings::ModelSpec;
pub use settings::{Algorithm, PredictorSettings, Task};
pub use stopping::{Epoch, TrainingHistory, Validation};
pub(crate) use stopping::{Metric, Schedule, ValidationMetrics};
pub use trainer::Trainer;
pub(crate) use trainer::{ClusterPlace, MergedScans, RunOptions, TrainingRun};
