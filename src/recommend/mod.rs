//! Recommenders: models of who has had what.
//!
//! Read in this order. Each part uses only earlier ones.
//!
//! 1. `log`: the events, and the [`Query`] that every model scores items for.
//! 2. `scorer`, `algorithm`: each kind of model is a [`RecommenderAlgorithm`], which fits an
//!    [`ItemScorer`].
//! 3. The kinds: `popularity`, the shortest; `als` and `nmf`, which share `factors` and `pass`; `neighbors`,
//!    with `sparse`; `ranker`; `blend`.
//! 4. `model`: a [`Recommender`] is a log and a scorer of any kind. Its answers are in `ranking`, `recent` and
//!    `similar`, under the rules in `request`; `evaluation` measures them.
//! 5. `hpf`: one more kind, which has answers of its own.
//! 6. `cluster`: a fit on many machines. A kind that has one keeps its part in a file of that name.

mod algorithm;
pub mod als;
mod blend;
pub mod cluster;
mod evaluation;
mod factors;
pub mod hpf;
mod log;
mod model;
pub mod neighbors;
pub mod nmf;
mod pass;
pub mod popularity;
pub mod ranker;
mod ranking;
mod recent;
mod request;
mod scorer;
mod similar;
mod sparse;

pub use algorithm::{RecommenderAlgorithm, RecommenderSettings};
pub use evaluation::{Evaluation, TestRules};
pub use factors::noise;
pub use log::{
    Aims, EventColumns, EventDetails, Forgetting, Ids, Interactions, InteractionsBuilder, Queries, Query,
    Side,
};
pub use model::Recommender;
pub use recent::Recent;
pub use request::{Cap, Request, Rule};
pub use scorer::ItemScorer;
