//! A probit model with a Gaussian effect for each value of each block of columns, and trees on top of it.
//!
//! `search` chooses the blocks, `propagation` fits their effects, and `posterior` keeps them.
//! `stacking` adds the trees, and `boosted` keeps those.

mod bagging;
mod blocks;
mod boosted;
mod columns;
mod evidence;
mod fitting;
mod merging;
mod normal;
mod posterior;
mod propagation;
mod readings;
mod search;
mod settings;
mod stacking;
mod tallies;
mod training;
mod uncertainty;

pub use posterior::BlockSummary;
pub use settings::{boosted_settings, settings};
