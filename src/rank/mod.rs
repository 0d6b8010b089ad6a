//! The best items for each query, by dot product, in memory that does not grow with queries × items.

mod catalogue;
mod scan;
mod shortlist;

pub use catalogue::Catalogue;
pub use scan::{Exclusions, Ranked, pair_scores, top_n};
