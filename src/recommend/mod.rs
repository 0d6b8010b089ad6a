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
mod horizons;
pub mod hpf;
mod ids;
mod interactions;
mod matching;
mod mixture;
mod model;
mod nearby;
pub mod neighbors;
pub mod nmf;
mod padding;
mod pass;
pub mod popularity;
pub mod ranker;
mod ranking;
mod rules;
mod scorer;
mod sparse;
mod timeline;
mod traits;

pub use counts::Counts;
pub use events::Events;
pub use factors::{FactorModel, Factors, Side, noise};
pub use ids::Ids;
pub use interactions::{Histories, Interactions, Roles};
pub use model::{Fitted, Recommender};
pub use nearby::Likeness;
pub use ranking::Predictions;
pub use rules::{Cap, Request, Rule};
pub use scorer::{ItemScorer, Recipe, Record, Settings};
