//! `Effects`: a Bayesian generalised linear model with a random effect for each value of each column and cross.
//!
//! A row's latent score is the sum of its effects. Each effect has a Gaussian posterior, and each block's effects
//! share a prior variance that is learned, so there is nothing to tune. For clicks this is the probit model of
//! Graepel and others 2010, "Web-Scale Bayesian Click-Through Rate Prediction for Sponsored Search Advertising".
//! Numbers have the likelihood of their loss, with a dispersion that is learned. More than two classes have an
//! *output* each: one such model of that class against the rest.
//!
//! The words:
//! - A *field* is one encoding of a column: its id, its hour, its words, or a number. A number is an *amount* if it is surely
//!   a quantity, a *magnitude* if it is a whole number that may be an id, and *linear* if it multiplies an effect.
//! - A *variable* is a field read as ids or in bins.
//! - A *block* is a set of variables. Rows that agree in all of them are a *group*, which has one *effect*.
//! - A group's *site* is what the rows say of its effect. With the prior, it gives the posterior.
//! - An *observation* is what the model learns from: as a rule one independent event, however the log held it.
//!
//! A fit, which `run` drives once it has all the rows:
//! 1. `events` turns weighted, repeated or summed rows into observations in random order.
//! 2. `selection` chooses the blocks, and calls `inference` to learn their effects.
//! 3. `learning` stores those in the `posterior`, which has a `table` for each block and scores rows.
//! 4. With a time, `drift` adds effects that fade, and learns the rows again in their order.
//!
//! `training` is the trainer, which adds `partial_fit` with `replay` or by `refitting` its `kept_rows`; `merging` serves fits on a cluster.
//! `scorer`, `uncertainty` and `quantiles` answer what users ask of a posterior, in the units of `score_scale`.

mod block;
mod config;
mod drift;
mod encoded;
mod events;
mod grouping;
mod inference;
mod kept_rows;
mod learning;
mod merging;
mod monotone;
mod posterior;
mod quantiles;
mod refitting;
mod replay;
mod run;
mod score_scale;
mod scorer;
mod selection;
mod settings;
mod table;
mod training;
mod uncertainty;

pub(super) use block::{Block, Reading, Trend, Variable};
pub(super) use config::EffectsConfig;
pub(super) use drift::FoundDrift;
pub(super) use encoded::EncodedRows;
pub(super) use events::{FitRows, GivenNumber, Observations, PatternRows, PreparedRows, SHARED_ROWS};
pub(super) use grouping::Grouping;
pub(super) use inference::{Belief, Outlier, Propagation, resolution};
pub(super) use kept_rows::KeptRows;
pub(super) use posterior::Posterior;
pub(super) use quantiles::{Forecast, HeldResidual, MOST_RESIDUALS, ResidualSample};
pub(super) use refitting::learn_or_refit;
pub(super) use run::{EffectsModel, EffectsRun, HeldEvents};
pub(super) use score_scale::ScoreScale;
pub(super) use scorer::BlockSummary;
pub(super) use selection::{FitUse, FittedBlocks};
pub use settings::settings;
pub use training::Effects;
