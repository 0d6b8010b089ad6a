//! Models of who has had what.
//!
//! A [`Recommender`] is the same for every kind: its events, its filters and its rankings. What differs is
//! behind two traits: a [`Recipe`], the kind's own settings, and the [`ItemScorer`] that it learns.

pub mod als;
mod alternating;
pub mod blend;
mod counts;
mod evaluation;
mod events;
mod factors;
pub mod hpf;
mod ids;
mod interactions;
mod model;
pub mod nmf;
mod pass;
pub mod popularity;
mod ranking;
mod scorer;

pub use counts::Counts;
pub use events::Events;
pub use factors::{FactorModel, Factors, noise};
pub use ids::Ids;
pub use interactions::{Interactions, Roles};
pub use model::{Fitted, Recommender};
pub use ranking::{Predictions, Request};
pub use scorer::{ItemScorer, Recipe, Record, Settings};
