//! The best items for each query, in memory that does not grow with queries × items.
//!
//! A model offers its scores to a `shortlist` for each query, and `top` runs that for all of them. Dot products are
//! found by a `scan` of a `catalogue`, which `quantized` factors speed up. Sparse scores add up in an `accumulator`,
//! or in `slots` if each item has several.

mod accumulator;
mod catalogue;
mod quantized;
mod scan;
mod shortlist;
mod slots;
mod top;

pub use accumulator::Accumulator;
pub use catalogue::Catalogue;
pub use scan::{dot_products, pair_scores};
pub use shortlist::{Filter, Shortlist};
pub use slots::Slots;
pub use top::{Ranked, Ranking, Scores, by_falling, inverse, scores_by, scores_of_pairs, top_n};
