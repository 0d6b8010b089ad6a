//! A probit model with a Gaussian effect for each value of each block of columns, and trees on top of it.
//!
//! A fit, which `training` drives, goes through these steps:
//!
//! 1. `patterns` merges the rows that have the same features, and `spool` keeps those of a long stream on disk.
//! 2. `dispersion` finds how much weight is one event, and `observations` cuts the patterns into events.
//! 3. `fitting` chooses the blocks, with `readings` and `search`, while `propagation` learns their effects.
//! 4. `posterior` keeps those. In `model` it learns on, and looks again at its `recent` rows.
//! 5. `stacking` adds the trees, and `boosted` keeps those.

mod bagging;
mod blocks;
mod boosted;
mod columns;
mod dispersion;
mod evidence;
mod explaining;
mod fitting;
mod learning;
mod likelihood;
mod merging;
mod model;
mod normal;
mod observations;
mod outcomes;
mod patterns;
mod picks;
mod plan;
mod posterior;
mod propagation;
mod readings;
mod recent;
mod search;
mod settings;
mod spool;
mod stacking;
mod table;
mod tallies;
mod training;
mod uncertainty;

pub use explaining::BlockSummary;
pub use settings::{boosted_settings, settings};
