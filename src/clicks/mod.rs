//! Models of the chance of a click, and the regressors that share their kernels.
//!
//! A [`ClickModel`] is the same for every kind: its columns, classes and record. What differs is behind
//! two traits: a [`Recipe`], the kind's own settings, and the [`Learner`] that it starts.

pub mod cluster;
mod coordinates;
pub mod effects;
mod fit;
pub mod ftrl;
mod learner;
pub mod machine;
mod merging;
mod model;
mod objective;
mod predictor;
mod sampling;
mod saving;
mod settings;
mod stopping;
mod training;

pub use fit::{Fit, Validation};
pub use learner::{Detail, Learner};
pub use model::ClickModel;
pub use objective::Objective;
pub use predictor::Predictor;
pub use settings::{Recipe, Settings, Task};
pub use stopping::{Epoch, History};
