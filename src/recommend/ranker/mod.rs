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
//! | `member`, then `members/` | What a member does, and each of them. `tfidf`, `subspace` and `links` each serve two or more |
//! | `counts` | What a member counts of the fresh events, which it was not fitted on |
//! | `plan` | What a fit makes of order, sessions and kinds |
//! | `features` | How a feature is named, and finds its column |
//! | `candidates` | Stage 1 |
//! | `examples`, `next_examples`, `reranker` | Holding events out, for a period or for the next event, and fitting stage 2 |
//! | `calibration`, `seasonality` | What stands in where there are too few examples for trees |
//! | `scoring` | The fitted model, and its score for every item, candidate or not |
//! | `model` | Fitting, updating and loading the whole |

mod calibration;
mod candidates;
mod counts;
mod examples;
mod features;
mod links;
mod member;
mod members;
mod model;
mod next_examples;
mod plan;
mod reranker;
mod scoring;
mod seasonality;
mod subspace;
mod tfidf;

pub(super) use members::{TransitionCounter, UserItemGraph};
pub use model::settings;
