//! Implicit ALS: Hu, Koren and Volinsky, "Collaborative Filtering for Implicit Feedback Datasets" (2008). Rows are
//! solved as in Takács et al., "Applications of the Conjugate Gradient Method for Implicit Feedback Collaborative
//! Filtering" (2011).
//!
//! Every pair has the target 1 with confidence 1 + alpha·y, and every other cell 0 with confidence 1.
//!
//! `solver` updates one side, `model` alternates the two, and `cluster` does so on many machines.

mod cluster;
mod model;
mod solver;

pub(super) use cluster::AlsStage;
pub use model::settings;
pub(super) use model::{Als, AlsScorer};
pub use solver::ConjugateGradient;
