//! Choosing the blocks from the data, by forward selection.
//!
//! `forward` has the steps. It takes candidates of one variable from `variables`, and crosses from `crosses`.
//! Both are scored by `evidence`: the Bayes factor of a block, given the residuals of the fit so far.

mod crosses;
mod evidence;
mod forward;
mod variables;

pub use evidence::gains;
pub use forward::{FitUse, FittedBlocks, ForwardSelection, ROW_ID_VALUES_OF_UPDATES, SEARCHED_ROWS};
