//! A recommender in two stages: candidate generation, and then re-ranking.
//!
//! 1. Several cheap models, the *members*, each propose some items for a query. All members score all those items.
//!    The best hundred by a weighted sum of the scores, the *fused score*, are the *candidates*.
//! 2. Boosted trees, the *re-ranker*, turn named features of each candidate into the chance of an event.
//!
//! The trees learn from members that were fitted with some events held out: a candidate is a positive example if it
//! was held out. The members that answer queries are then fitted on all the events.
//!
//! | Read | For |
//! | --- | --- |
//! | `member`, then `members/` | What a member does, and each of them. `tfidf` serves two |
//! | `features` | How a feature is named, and finds its column |
//! | `candidates` | Stage 1 |
//! | `examples`, `reranker` | Holding events out, and fitting stage 2 |
//! | `calibration`, `seasonality` | What stands in where there are too few examples for trees |
//! | `scoring` | The fitted model, and its score for every item, candidate or not |
//! | `model` | Fitting, updating and loading the whole |

mod calibration;
mod candidates;
mod examples;
mod features;
mod member;
mod members;
mod model;
mod reranker;
mod scoring;
mod seasonality;
mod tfidf;

pub use model::settings;
