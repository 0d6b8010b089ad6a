//! `Effects`: a Bayesian generalised linear model with a random effect for each value of each column and cross.
//!
//! A row's latent score is the sum of its effects. Each effect has a Gaussian posterior, and each block's effects
//! share a prior variance that is learned, so there is nothing to tune. For clicks this is the probit model of
//! Graepel and others 2010, "Web-Scale Bayesian Click-Through Rate Prediction for Sponsored Search Advertising".
//!
//! The words:
//! - A *field* is one encoding of a column: its id, its hour, or a number. A number is an *amount* if it is surely
//!   a quantity, a *magnitude* if it is a whole number that may be an id, and *linear* if it multiplies an effect.
//! - A *variable* is a field read as ids or in bins.
//! - A *block* is a set of variables. Rows that agree in all of them are a *group*, which has one *effect*.
//! - A group's *site* is what the rows say of its effect. With the prior, it gives the posterior.
//! - An *observation* is what the model learns from: as a rule one independent event, however the log held it.
//!
//! A fit, which `training` drives once `collecting` has all its rows:
//! 1. `events` turns weighted, repeated or summed rows into observations in random order.
//! 2. `selection` chooses the blocks, and calls `inference` to learn their effects.
//! 3. `learning` stores those in the `posterior`, which has a `table` for each block and scores rows.
//!
//! `updating` is `partial_fit`, with `replay`; `merging` serves fits on a cluster. `explaining` and `uncertainty`
//! answer the other questions that users ask of a posterior.

pub(super) mod block;
pub(super) mod collecting;
pub(super) mod config;
pub(super) mod encoded;
pub(super) mod events;
pub(super) mod explaining;
pub(super) mod grouping;
pub(super) mod inference;
mod learning;
mod merging;
pub(super) mod posterior;
mod replay;
mod scorer;
pub(super) mod selection;
pub(super) mod settings;
mod table;
mod training;
mod uncertainty;
mod updating;

pub use settings::settings;
