//! Choosing the blocks from the data, by forward selection.
//!
//! `forward` has the steps. It takes candidates of one variable from `trends` and `variables`, and crosses from `moderator` and `crosses`.
//! With a time, `periods` leaves some out. Most are scored by `evidence`: the Bayes factor of a block, given the residuals of the fit so far.

mod crosses;
mod evidence;
mod forward;
mod moderator;
mod periods;
mod trends;
mod variables;

pub use forward::{
    FitUse, FittedBlocks, ROW_ID_VALUES_OF_UPDATES, SEARCHED_ROWS, most_searched_rows, select_and_fit,
};
