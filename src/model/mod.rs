//! A fitted model of any kind, and its file. Only this module knows all the kinds.
//!
//! `settings` lists the kinds, `fitted` has [`Model`], and `file` saves and loads one, through `migrate` if it is old.
//! `average` and `chain` are the predictors that have `members`. `update` teaches any kind more rows.
//!
//! ```no_run
//! use manyhot::data::Value;
//! use manyhot::model::Saved;
//! use manyhot::runtime::Job;
//!
//! let model = Saved::open("clicks.mh".as_ref(), &Job::default())?.model;
//! let row = [Value::Text(b"news".into()), Value::Whole(7)];
//! let logit = model.predictor()?.score_one(&row)?;
//! # Ok::<(), manyhot::error::Error>(())
//! ```

mod average;
mod chain;
mod file;
mod fitted;
mod members;
mod migrate;
mod settings;
mod update;

pub use average::Average;
pub use chain::{Chain, ChainFit, ChainOptions};
pub use file::{LogPosition, Metadata, Saved, Trial};
pub use fitted::Model;
pub use settings::{ModelSettings, SettingsTree};
pub use update::{TimeColumn, UpdateColumns};
