//! Models of the chance of a click, and the regressors that share their kernels.
//!
//! A [`SinglePredictor`] is the same for every kind: its columns, classes and record. What differs is behind
//! three traits: a [`Algorithm`], the kind's own settings; the [`Scorer`] that it starts; and the `Trainer` of a fit.

mod class_weights;
pub mod cluster;
mod coordinates;
mod deciding;
pub mod effects;
mod epochs;
mod events;
pub mod factorization;
mod fit;
pub mod ftrl;
mod learner;
mod merging;
mod model;
mod moments;
mod objective;
mod order;
mod predictor;
mod repeats;
mod sampling;
mod saving;
mod scorer;
mod settings;
mod stopping;
mod survey;
mod trainer;
mod weighing;

pub use fit::{Fit, Origin, Validation};
pub use learner::Learner;
pub use model::SinglePredictor;
pub use objective::Objective;
pub use predictor::Predictor;
pub use scorer::{Detail, Scorer};
pub use settings::{Algorithm, PredictorSettings, Task};
pub use stopping::{Epoch, History};
