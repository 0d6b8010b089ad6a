//! A sparse item-to-item model, whose scores are sums of reasons.
//!
//! It is EASE (Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", 2019), with each item regressed only on
//! its nearest items, as in fsSLIM (Ning and Karypis, "SLIM: Sparse Linear Methods for Top-N Recommender
//! Systems", 2011). `ridge` solves the regressions, `cluster` does so on many machines, and `model` scores with
//! their weights.

mod cluster;
mod model;
mod ridge;

pub(super) use cluster::RidgeStage;
pub use model::settings;
pub(super) use model::{ItemWeights, NEIGHBORS};
