//! Models of the chance of a click.
//!
//! A [`ClickModel`] is the same for every kind: its columns, classes and record. What differs is behind
//! two traits: a [`Recipe`], the kind's own settings, and the [`Learner`] that it starts.

mod classifier;
pub mod cluster;
pub mod effects;
mod fit;
pub mod ftrl;
mod learner;
pub mod machine;
mod merging;
mod model;
mod sampling;
mod saving;
mod settings;
mod stopping;
mod training;

pub use classifier::Classifier;
pub use fit::{Fit, Validation};
pub use learner::{Detail, Learner};
pub use model::ClickModel;
pub use settings::{Recipe, Settings};
pub use stopping::{Epoch, History};
