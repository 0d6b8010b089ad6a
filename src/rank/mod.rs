//! The best items for each query, in memory that does not grow with queries × items.
//!
//! A model supplies [`Scores`]. The filters and the choice of the top n are the same for all.

mod catalogue;
mod scan;
mod shortlist;
mod sketch;
mod sums;
mod top;

pub use catalogue::Catalogue;
pub use scan::{DotProducts, pair_scores};
pub use shortlist::{Filter, Shortlist};
pub use sums::Sums;
pub use top::{Ranked, Ranking, Scores, scores_of_pairs, top_n};
