//! HPF, by variational inference: Gopalan, Hofman and Blei, "Scalable Recommendation with Hierarchical Poisson
//! Factorization" (2015).
//!
//! `gammas` is one side of the posterior and its updates, and `bound` is what they maximise. `posterior` has
//! both sides and their priors, and `inference` is the fit, which `stopping` ends. `cluster` is the same fit
//! on many machines. `answers` has what only a posterior can tell.

mod answers;
mod bound;
mod cluster;
mod gammas;
mod inference;
mod posterior;
mod stopping;

pub(super) use cluster::HpfStage;
pub use gammas::{GammaPrior, Gammas};
pub use inference::settings;
